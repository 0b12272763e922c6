"""Short stand-ins for values, equal in two processes if the values are.

Nothing that differs between processes by chance goes in: no address, no order of a set, and no
padding between a structure's fields.
"""

from __future__ import annotations

import hashlib
import re
import reprlib
from collections import deque
from collections.abc import Iterator
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from tensormap._calls.libraries import is_library
from tensormap._checker.memory import Memory, is_array, memories

_ADDRESS = re.compile(r"\b0x[0-9a-fA-F]{6,}\b")
_SCALARS = (int, float, complex, np.generic, Decimal, Fraction, date, timedelta, range, slice)
_DEEPEST, _MOST_ITEMS = 16, 100_000
_MOST_REPEATS = 64 << 20  # bytes that a sliding window may name beyond those that it spans
_SHOWN = 4


class Digest(NamedTuple):
    code: str
    shown: str  # a glimpse of the value, for a person


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("0x…", text)


def of_text(text: str) -> Digest:
    text = without_addresses(text)
    return Digest(_code([text.encode(errors="backslashreplace")]), repr(text[:120]))


def of_view(view: Any) -> Digest:
    """The elements of anything that has host memory."""
    pieces = memories(view)
    code = _code(chunk for piece in pieces for chunk in _chunks(piece))
    return Digest(code, _glimpse(pieces[0].array) if pieces else "[]")


def of_value(value: Any, *, arrays: bool, objects: bool) -> Digest:
    """Scalars and containers, and if asked the arrays and the program's own objects in them.

    Anything else counts as its type. A library's object may hold caches, which fill in any order.
    """
    if arrays and is_array(value):
        return of_view(value)
    code = _Encoder(arrays, objects).encode(value, 0)
    plain = isinstance(value, (*_SCALARS, str)) or type(value) in (list, tuple, dict)
    shown = without_addresses(_Glimpse().repr(value)) if plain else type(value).__name__
    return Digest(code, "None" if value is None else shown)


class _Encoder:
    def __init__(self, arrays: bool, objects: bool) -> None:
        self._arrays, self._objects = arrays, objects
        self._room = _MOST_ITEMS

    def encode(self, value: Any, depth: int) -> str:
        return _code(part.encode(errors="backslashreplace") for part in self._parts(value, depth))

    def _parts(self, value: Any, depth: int) -> Iterator[str]:
        self._room -= 1
        yield type(value).__qualname__
        if isinstance(value, Enum):
            yield value.name
        elif isinstance(value, np.generic):
            yield of_view(np.asarray(value)).code
        elif isinstance(value, int):
            yield hex(value)
        elif isinstance(value, (*_SCALARS, bytes, str, PurePath)):
            yield without_addresses(repr(value))
        elif is_array(value):
            yield of_view(value).code if self._arrays else str(tuple(value.shape))
        elif depth < _DEEPEST and self._room > 0:
            yield from self._items(value, depth + 1)

    def _items(self, value: Any, depth: int) -> list[str]:
        if isinstance(value, list | tuple | deque):
            return [self.encode(item, depth) for item in list(value)]
        if isinstance(value, dict | set | frozenset):
            items = list(dict.items(value) if isinstance(value, dict) else value)
            # Which items the room would run out on depends on their order.
            fits = len(items) < self._room
            return sorted(self.encode(item, depth) for item in items) if fits else []
        if self._objects and not isinstance(value, type) and not is_library(type(value)):
            return [self.encode(object.__getstate__(value), depth)]
        return []


class _Glimpse(reprlib.Repr):
    """It runs none of the program's own `__repr__` methods."""

    def repr_instance(self, x: Any, level: int) -> str:
        if isinstance(x, np.generic):
            return str(x)
        return repr(x) if x is None or type(x) in (bool, float, complex) else type(x).__name__


def _chunks(memory: Memory) -> Iterator[Any]:
    array = memory.array
    yield f"{array.dtype.str}{array.shape}".encode()
    if memory.bytes().size > memory.extent().size + _MOST_REPEATS:
        return
    if array.dtype.names is not None:
        for name in array.dtype.names:
            yield from _chunks(memory.part(array[name]))
    elif array.dtype.hasobject:
        yield _Encoder(arrays=False, objects=False).encode(array.ravel().tolist(), 0).encode()
    elif array.dtype.type in (np.longdouble, np.clongdouble):  # x87 leaves six bytes unwritten
        yield array.astype(str).tobytes()
    else:
        yield np.ascontiguousarray(memory.bytes())


def _glimpse(array: np.ndarray[Any, Any]) -> str:
    first = [_Glimpse().repr(item) for item in array.flat[:_SHOWN]]
    return f"[{', '.join(first + ['...'] * (array.size > _SHOWN))}]"


def _code(chunks: Any) -> str:
    hasher = hashlib.sha1(usedforsecurity=False)
    for chunk in chunks:
        hasher.update(chunk)
        hasher.update(b"\0")
    return hasher.hexdigest()[:16]
