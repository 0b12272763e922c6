"""Find the elements of an output that a task did not write.

Comparing with the old values cannot tell "not written" from "written with the same value". So the
output is filled with poison first, and what is still poison afterwards gets its old value back.

Floats get a NaN with a payload, booleans a byte that is neither 0 nor 1, and objects a sentinel:
no task writes those. An integer has no such value, so each element gets its own, drawn from the B
values whose top bits are 10. A written element in that band equals its poison with probability
1/B, whatever the task computes, and survivors count only when chance would leave as many less
than once in 10^7.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Iterator

    from numpy.typing import NDArray

    from tensormap._checker.memory import Memory

_SURPRISE = math.log(1e7)
_BAND_MASK, _BAND = 0xC0, 0x80
_SENTINEL = object()


def fields(memory: Memory) -> Iterator[Memory]:
    """The parts of an output that hold one scalar an element. Padding belongs to none."""
    array = memory.array
    if array.dtype.names is not None:
        for name in array.dtype.names:
            yield from fields(memory.part(array[name]))
    elif array.dtype.kind == "c":
        yield memory.part(array.real)
        yield memory.part(array.imag)
    elif array.dtype.kind != "T" and array.nbytes:  # a StringDType's bytes are NumPy's own business
        yield memory


class Poison:
    """One field of an output. Make all of a task's, plant them all, and then note them all."""

    def __init__(self, memory: Memory, inputs: list[Memory]) -> None:
        self.memory = memory
        dtype = memory.array.dtype
        self._free = np.asarray(~memory.shared_with(inputs).any(axis=-1))  # the rest may be read
        self._is_float = (dtype.kind == "f" and dtype.itemsize <= 8) or dtype.name == "bfloat16"
        self._bytes = memory.bytes()[..., :: -1 if dtype.str[0] == ">" else 1]  # top byte last
        # Objects are counted references, so they move by assignment and never as bytes.
        long_axes = memory.long_axes()
        squeeze = [slice(None) if axis in long_axes else 0 for axis in range(memory.array.ndim)]
        self._items = memory.array[(*squeeze, ..., None)] if dtype.hasobject else self._bytes
        self._old = self._items.copy()
        self._planted = self._bytes

    def plant(self, random: np.random.Generator) -> None:
        poison: Any = _SENTINEL
        if self._is_float:
            poison = random.integers(0, 256, self._bytes.shape[-1], np.uint8)
            poison[-2:] = random.integers(0xF8, 0xFF), 0x7F  # a quiet NaN in every float format
        elif self._items is self._bytes:
            poison = random.integers(0, 256, self._bytes.shape, np.uint8)
            poison[..., -1] = poison[..., -1] & (0xFF ^ _BAND_MASK) | _BAND
        np.copyto(self._items, poison, where=self._free[..., None])

    def note(self) -> None:
        """Remember what is there now: outputs that overlap overwrite each other's poison."""
        self._planted = self._bytes.copy()

    def unwritten(self) -> NDArray[np.bool_] | None:
        """The elements that the task left alone, or None if it seems to have written them all."""
        left = self.survivors()
        if not left.any():
            return None
        if self._is_float or self.memory.array.dtype.kind in "bO":
            return left
        in_band = self._free & (self._bytes[..., -1] & _BAND_MASK == _BAND)
        log_band = (8 * self._bytes.shape[-1] - 2) * math.log(2)
        beyond_chance = _too_many(int(left.sum()), int(in_band.sum()), log_band)
        return left if beyond_chance or _too_long_a_run(left, log_band) else None

    def survivors(self) -> NDArray[np.bool_]:
        return np.asarray(self._free & (self._bytes == self._planted).all(axis=-1))

    def restore(self, elements: NDArray[np.bool_]) -> None:
        np.copyto(self._items, self._old, where=elements[..., None])


def _too_many(hits: int, trials: int, log_band: float) -> bool:
    """Whether so many hits, at one in exp(log_band) each, are a surprise by Chernoff's bound."""
    if hits >= trials:
        return hits * log_band > _SURPRISE
    share, chance = hits / trials, math.exp(-log_band)
    surprise = hits * (math.log(share) + log_band)
    surprise += (trials - hits) * (math.log1p(-share) - math.log1p(-chance))
    return share > chance and surprise > _SURPRISE


def _too_long_a_run(left: NDArray[np.bool_], log_band: float) -> bool:
    """Whether survivors line up along an axis, as a forgotten row of a large image does."""
    length = math.ceil((_SURPRISE + math.log(left.size * max(left.ndim, 1))) / log_band)
    for axis in range(left.ndim):
        run = np.moveaxis(left, axis, 0)
        for _ in range(length - 1):
            run = run[1:] & run[:-1]
        if run.any():
            return True
    return False
