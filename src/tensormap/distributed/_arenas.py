"""A task's private memory, laid out so that its views behave as the originals do.

Views whose bounds meet share one buffer, at their original distances, strides and alignment. So
they overlap as before, and NumPy picks the same loops and order of summation: the same bits.

A few columns of a large matrix would make that buffer mostly gaps. Then the unused columns are
squeezed out. That keeps the order of addresses, their alignment, and which axes are contiguous.

With `touches=`, a task has the whole of an array, its *frame*, but only the slices that are named
are filled in. Their pages hold poison around them, and the other pages are never touched. So a
write outside the slices shows, at a cost that does not grow with the frame.
"""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from math import gcd
from mmap import PAGESIZE
from typing import Any, NamedTuple

import numpy as np

from tensormap._platform import RESIDENT_MEANS_TOUCHED, resident_pages, sparse_zeros
from tensormap.distributed._blocks import Block, Bytes, block_of, copy_bytes, pack
from tensormap.distributed._buffers import borrow

_ALIGNMENT = 64
# By the size of an element: signalling NaNs, so that arithmetic in place changes them too.
_POISON = {2: 0x7DA5_7DA5_7DA5_7DA5, 4: 0x7FA5_A5A5_7FA5_A5A5, 8: 0x7FF4_A5A5_7FA5_A5A5}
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

    def __init__(self, spans: Sequence[Span], frame: Span | None = None) -> None:
        self.frame = frame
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
        if frame or size > roomy:  # NumPy asks for huge pages, which would commit the gaps too
            self._mapping = sparse_zeros(-(-size // PAGESIZE) * PAGESIZE)
            self._memory, self._is_zero = np.frombuffer(self._mapping, np.uint8), True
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

    def poison_around(self, named: Sequence[Block]) -> None:
        """Call it before anything is written. These blocks stay zero."""
        blocks = [Block(0, self.nbytes)] if self.nbytes <= _SLACK else map(self._block, named)
        self._poisoned = np.unique(np.concatenate([self._touched(), *map(_pages_of, blocks)]))
        self._pages()[self._poisoned] = self._poison()
        for block in named:
            self.bytes(block)[...] = 0

    def was_used_around(self, named: Sequence[Block]) -> bool:
        """Whether poison is gone, or another page has been touched. This ruins the blocks."""
        for block in named:
            copy_bytes(repeated(self._poison().tobytes(), block), self.bytes(block))
        pages = np.union1d(self._poisoned, self._touched())
        return bool((self._pages()[pages] != self._poison()).any())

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
        if not (self.frame or part.axes) and part.run >= self.nbytes - _ALIGNMENT:
            return self.bytes(part)
        return pack(self._block(part), self._memory)

    def _pages(self) -> np.ndarray[Any, Any]:
        return self._memory.view(np.uint64).reshape(-1, PAGESIZE // 8)

    def _touched(self) -> np.ndarray[Any, Any]:
        pages = np.flatnonzero(np.frombuffer(resident_pages(self._mapping), np.uint8) & 1)
        return pages if RESIDENT_MEANS_TOUCHED else pages[self._pages()[pages].any(axis=1)]

    def _poison(self) -> np.uint64:
        assert self.frame is not None
        return np.uint64(_POISON.get(self.frame.itemsize, _POISON[8]))

    def _block(self, part: Block) -> Block:
        axes = tuple((self._stride(part.start, stride), count) for stride, count in part.axes)
        return Block(self._locate(part.start), part.run, axes)

    def _stride(self, address: int, stride: int) -> int:
        return self._locate(address + stride) - self._locate(address)

    def _locate(self, address: int) -> int:
        return (self._squeeze(address) if self._squeeze else address) + self._shift


def _pages_of(block: Block) -> np.ndarray[Any, Any]:
    """The numbers of the pages that a block meets, some of them twice."""
    starts = np.array([block.start])
    while block.axes and block.axes[0][0] > PAGESIZE:
        stride, count = block.axes[0]
        starts, block = np.add.outer(starts, stride * np.arange(count)).ravel(), block.row(0)
    length = block.end - block.start
    steps = np.append(np.arange(0, length, PAGESIZE), length - 1)
    return np.asarray(np.add.outer(starts, steps).ravel() // PAGESIZE)


def repeated(element: bytes, part: Block) -> Bytes:
    """What a part holds if its storage is all this element."""
    size = len(element)
    # Only an address modulo the element's size matters, which makes the source small.
    folded = Block(part.start % size, part.run, tuple((s % size, n) for s, n in part.axes))
    return folded.of(np.frombuffer(element * -(-folded.end // size), np.uint8))


def allocate(spans: Sequence[tuple[int, Span]], frames: Collection[int] = ()) -> list[Arena]:
    """The arena of each (storage, span). `frames` are indexes."""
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
        frame = next((spans[index][1] for index in group if index in frames), None)
        arenas |= dict.fromkeys(group, Arena([spans[index][1] for index in group], frame))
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
