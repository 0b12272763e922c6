"""A task's private memory, laid out so that its views behave as the originals do.

Views whose bounds meet share one buffer, at their original distances, strides and alignment. So
they overlap as before, and NumPy picks the same loops and order of summation: the same bits.

A few columns of a large matrix would make that buffer mostly gaps. Then the unused columns are
squeezed out. That keeps the order of addresses, their alignment, and which axes are contiguous.
"""

import mmap
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from tensormap.distributed._blocks import Block, Bytes, block_of, pack
from tensormap.distributed._buffers import borrow

_ALIGNMENT = 64
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # Linux's; Python names it from 3.13
_VAST = 1 << 32  # a view of this many bytes is likely a frame around what touches= names
_SLACK = 1 << 18  # gaps of this many bytes are not worth any trouble


class Span(NamedTuple):
    """A view's place in its storage, in bytes."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape or not self.itemsize

    @property
    def steps(self) -> list[tuple[int, int]]:
        """(stride, count) of the axes along which the address moves, with strides made positive."""
        return [(abs(s), n) for s, n in zip(self.strides, self.shape, strict=True) if s and n > 1]


class _Squeeze(NamedTuple):
    """A map of addresses that cuts the unused columns out of rows of `pitch` bytes."""

    base: int
    pitch: int
    new_pitch: int
    columns: list[int]  # where each stretch of used columns starts
    shifts: list[int]  # and how far left it moves

    def __call__(self, address: int) -> int:
        row, column = divmod(address - self.base, self.pitch)
        shift = self.shifts[bisect_right(self.columns, column) - 1]
        return self.base + row * self.new_pitch + column - shift

    def undo(self, address: int) -> int:
        row, column = divmod(address - self.base, self.new_pitch)
        starts = [start - shift for start, shift in zip(self.columns, self.shifts, strict=True)]
        return self.base + row * self.pitch + column + self.shifts[bisect_right(starts, column) - 1]


class Arena:
    """One buffer that stands for the bytes of some views. It holds anything until it is cleared."""

    def __init__(self, spans: Sequence[Span]) -> None:
        blocks, exact = zip(*(block_of(*span) for span in spans), strict=True)
        first, last = min(b.start for b in blocks), max(b.end for b in blocks) - 1
        self._bounds = first, last + 1
        roomy = 2 * sum(block.nbytes for block in blocks) + _SLACK
        self._squeeze = None
        if last - first > roomy and all(exact):
            self._squeeze = min(
                _squeezes(spans, blocks), key=lambda to: to(last) - to(first), default=None
            )
        low, high = (self._squeeze(first), self._squeeze(last)) if self._squeeze else (first, last)
        size = high - low + 1 + _ALIGNMENT
        if size > min(roomy, _VAST):  # NumPy asks for huge pages, which would commit the gaps too
            sparse = mmap.mmap(-1, size, mmap.MAP_PRIVATE | _NO_RESERVE)
            self._memory, self._is_zero = np.frombuffer(sparse, np.uint8), True
        else:
            self._memory, self._is_zero = borrow(size)
        self._shift = (low - self._memory.ctypes.data) % _ALIGNMENT - low

    @property
    def nbytes(self) -> int:
        return self._memory.size

    def holds(self, address: int) -> bool:
        return 0 <= address - self._memory.ctypes.data < self.nbytes

    def origin(self, private: Span) -> Span | None:
        """Which of the original bytes a view of the buffer stands for, if they are a view too."""

        def undo(address: int) -> int:
            address -= self._memory.ctypes.data + self._shift
            return self._squeeze.undo(address) if self._squeeze else address

        offset, axes = undo(private.offset), [*zip(private.strides, private.shape, strict=True)]
        strides = tuple(undo(private.offset + s) - offset if n > 1 else s for s, n in axes)
        last = undo(private.offset + sum(s * (n - 1) for s, n in axes))
        span = private._replace(offset=offset, strides=strides)
        block = block_of(*span)[0]
        is_strided = last == offset + sum(
            s * (n - 1) for s, n in zip(strides, span.shape, strict=True)
        )
        inside = self._bounds[0] <= block.start and block.end <= self._bounds[1]
        return span if is_strided and inside else None

    def clear(self) -> None:
        """Make it all zero. Call it before anything is written."""
        if not self._is_zero:
            self._memory[:], self._is_zero = 0, True

    def view(self, span: Span, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
        strides = [
            self._stride(span.offset, stride) if count > 1 else stride
            for stride, count in zip(span.strides, span.shape, strict=True)
        ]
        return np.ndarray(span.shape, dtype, self._memory, self._locate(span.offset), strides)

    def bytes(self, part: Block) -> Bytes:
        """Where a part of one of the views lies."""
        return self._block(part).of(self._memory)

    def packed(self, part: Block) -> Bytes:
        if not part.axes and part.run >= self.nbytes - _ALIGNMENT:
            return self.bytes(part)
        return pack(self._block(part), self._memory)

    def _block(self, part: Block) -> Block:
        axes = tuple((self._stride(part.start, stride), count) for stride, count in part.axes)
        return Block(self._locate(part.start), part.run, axes)

    def _stride(self, address: int, stride: int) -> int:
        return self._locate(address + stride) - self._locate(address)

    def _locate(self, address: int) -> int:
        return (self._squeeze(address) if self._squeeze else address) + self._shift


def allocate(spans: Sequence[tuple[int, Span]]) -> list[Arena]:
    """The arena of each (storage, span)."""
    blocks = [block_of(*span)[0] for _, span in spans]
    groups: list[list[int]] = []
    reach = (-1, 0)
    for index in sorted(range(len(spans)), key=lambda i: (spans[i][0], blocks[i].start)):
        storage, block = spans[index][0], blocks[index]
        if (storage, block.start) >= reach:
            groups.append([])
        groups[-1].append(index)
        reach = max(reach, (storage, block.end))
    arenas: dict[int, Arena] = {}
    for group in groups:
        arenas |= dict.fromkeys(group, Arena([spans[index][1] for index in group]))
    return [arenas[index] for index in range(len(spans))]


def _squeezes(spans: Sequence[Span], blocks: Sequence[Block]) -> Iterator[_Squeeze]:
    """One squeeze for each pitch at which all the views are narrow columns."""
    first = min(block.start for block in blocks)
    strides = sorted({stride for span in spans for stride, _ in span.steps})
    for pitch in {gcd(*strides[index:]) for index in range(len(strides))}:
        base = first - pitch // 2  # mid-row, so that neighbours on either side do not wrap
        used = []
        for span, block in zip(spans, blocks, strict=True):
            column = (block.start - base) % pitch
            width = span.itemsize + sum(s * (n - 1) for s, n in span.steps if s % pitch)
            used.append((column, column + width))
        # Under half a row wide, a step within a view cannot be mistaken for one to the next row.
        if all(stop <= pitch and 2 * (stop - start) < pitch for start, stop in used):
            inner = max((stride for stride in strides if stride % pitch), default=0)
            yield _squeeze(base, pitch, sorted(used), inner)


def _squeeze(base: int, pitch: int, used: list[tuple[int, int]], inner_stride: int) -> _Squeeze:
    columns, shifts = [], []
    shift, reach = 0, -1
    for start, stop in used:
        if start > reach:
            shift += (start - reach - 1) // _ALIGNMENT * _ALIGNMENT
            columns.append(start)
            shifts.append(shift)
        reach = max(reach, stop)
    # Without this margin the next row could continue an inner axis, and NumPy would merge the two.
    least = reach - shift + inner_stride + 1
    return _Squeeze(base, pitch, least + (pitch - least) % _ALIGNMENT, columns, shifts)
