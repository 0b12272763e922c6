"""The arrays that a function can reach without being passed them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import (
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from tensormap._checker.memory import is_array

_MOST_VISITS = 2000  # objects looked at for one task
_MOST_ITEMS = 64  # of one container


def reachable_arrays(fn: Any) -> Iterator[tuple[str, Any]]:
    """Each array with its name in the source, the nearest first. It runs none of the user's code.

    It follows closures, defaults, the globals that the code names, containers, attributes, and the
    functions that these lead to in the same file.
    """
    queue, seen, file = [("self", fn)], {id(fn)}, None
    for name, value in islice(queue, _MOST_VISITS):  # the queue grows meanwhile
        if is_array(value):
            yield name, value
            continue
        if type(value) is FunctionType:
            file = file or value.__code__.co_filename
            if value.__code__.co_filename != file and not hasattr(value, "__wrapped__"):
                continue
        for link in _links(name, value):
            if id(link[1]) not in seen:
                seen.add(id(link[1]))
                queue.append(link)


def _links(name: str, value: Any) -> list[tuple[str, Any]]:
    kind = type(value)
    if kind is FunctionType:
        return list(_variables(value))
    if kind is MethodType:
        return [(name, value.__func__), ("self", value.__self__)]
    if kind is partial:
        return [(name, value.func)]  # its arguments are tracked
    if issubclass(kind, type | ModuleType):  # `_variables` takes what the code names in these
        return []
    return [*_items(name, value), *_fields(name, value)]


def _items(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Through the built-in base, whose methods a subclass may have replaced."""
    if issubclass(type(value), dict):
        for key, item in _entries(value):
            yield f"{name}[{repr(key) if type(key) in (str, int) else '…'}]", item
    for base in list, tuple, deque:
        if issubclass(type(value), base):
            for index, item in enumerate(list(islice(base.__iter__(value), _MOST_ITEMS))):
                yield f"{name}[{index}]", item


def _fields(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Through built-in descriptors alone, since even `__dict__` can be a property."""
    for members in map(vars, type(value).__mro__):
        for key in list(members) if "__slots__" in members else ["__dict__"]:
            if type(members.get(key)) not in (GetSetDescriptorType, MemberDescriptorType):
                continue
            with suppress(AttributeError):  # a slot that is not assigned yet
                field = members[key].__get__(value)
                if key != "__dict__":
                    yield f"{name}.{key}", field
                elif issubclass(type(field), dict):
                    yield from ((f"{name}.{k}", item) for k, item in _entries(field))


def _entries(table: dict[Any, Any]) -> list[tuple[Any, Any]]:
    return list(islice(dict.items(table), _MOST_ITEMS))


def _variables(fn: FunctionType) -> Iterator[tuple[str, Any]]:
    """What the function's names stand for, and what it names inside modules and classes."""
    names = dict.fromkeys(_names(fn.__code__))
    for name, value in _bindings(fn, names):
        yield name, value
        if issubclass(type(value), type | ModuleType):
            members = object.__getattribute__(value, "__dict__")
            yield from ((f"{name}.{key}", members[key]) for key in names if key in members)


def _bindings(fn: FunctionType, names: Iterable[str]) -> Iterator[tuple[str, Any]]:
    code, defaults = fn.__code__, fn.__defaults__ or ()
    for name, cell in zip(code.co_freevars, fn.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            yield name, cell.cell_contents
    yield from zip(code.co_varnames[: code.co_argcount][::-1], defaults[::-1], strict=False)
    yield from (fn.__kwdefaults__ or {}).items()
    yield from ((name, fn.__globals__[name]) for name in names if name in fn.__globals__)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
