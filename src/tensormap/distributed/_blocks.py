"""Sets of bytes as nested strided blocks, and the exact splitting of one by another.

A block is `{start + Σ i·stride + j : 0 <= i < count for each axis, 0 <= j < run}`. It is *nested*:
a row (one step of the outermost axis) ends before the next begins, and so on inwards. Slices,
steps, transposes and reshapes of one array only ever make nested blocks.

`split(a, b)` cuts `a` into blocks inside and outside `b`. Two strided blocks meet in a pattern that
repeats every lcm of their outer strides, so one period is solved and repeated, and only the rows at
`b`'s two ends are solved alone. With equal pitches that is box arithmetic, whatever the sizes. With
unrelated pitches (a diagonal against a tile) it costs a step a row.

The parts of `a` keep its axes: these are cut or subdivided, never merged. So a part is also a
strided block of the *packed* copy of `a`, which holds its bytes in order without gaps (`within`).
"""

from collections.abc import Iterable, Iterator
from math import lcm, prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]


class Block(NamedTuple):
    """Runs of `run` bytes along `axes`, which are (stride, count) from the outermost in."""

    start: int
    run: int
    axes: tuple[tuple[int, int], ...] = ()

    @property
    def end(self) -> int:
        """One past the last byte."""
        end = self.start + self.run
        for stride, count in self.axes:
            end += stride * (count - 1)
        return end

    @property
    def nbytes(self) -> int:
        return self.run * prod(count for _, count in self.axes)

    def as_stored(self) -> "Block":
        """What a task returns if it wrote this: with the gaps, if that is cheaper than a copy."""
        extent = self.end - self.start
        return Block(self.start, extent) if 8 * extent <= 9 * self.nbytes else self

    def shifted(self, by: int) -> "Block":
        return Block(self.start + by, self.run, self.axes)

    def row(self, index: int) -> "Block":
        return Block(self.start + index * self.axes[0][0], self.run, self.axes[1:])

    def repeated(self, stride: int, count: int) -> "Block":
        return self if count == 1 else Block(self.start, self.run, ((stride, count), *self.axes))

    def rows(self, first: int, stop: int) -> list["Block"]:
        """Rows `first` to `stop` as one block, or as none."""
        return [self.row(first).repeated(self.axes[0][0], stop - first)] if first < stop else []

    def within(self, whole: "Block") -> "Block":
        """Where this part of `whole` lies in the packed copy of `whole`."""
        start = whole._rank(self.start)
        axes = tuple((whole._rank(self.start + step) - start, count) for step, count in self.axes)
        return Block(start, self.run, axes)

    def _rank(self, address: int) -> int:
        rest, row = address - self.start, 0
        for stride, count in self.axes:
            index, rest = divmod(rest, stride)
            row = row * count + index
        return row * self.run + rest

    def of(self, memory: Bytes) -> Bytes:
        """These bytes of a flat array, as a view of it. NumPy checks the bounds."""
        shape = (*(count for _, count in self.axes), self.run)
        strides = (*(stride for stride, _ in self.axes), 1)
        return np.ndarray(shape, np.uint8, memory, self.start, strides)


Parts = tuple[list[Block], list[Block]]


def block_of(
    offset: int, shape: Iterable[int], strides: Iterable[int], itemsize: int
) -> tuple[Block, bool]:
    """The bytes of a view that is not empty, and whether the block is exactly those.

    Where axes interleave, which takes `as_strided`, the block covers the gaps between them too.
    """
    steps = [(stride, count) for count, stride in zip(shape, strides, strict=True) if count > 1]
    offset += sum(stride * (count - 1) for stride, count in steps if stride < 0)
    block, exact = Block(offset, itemsize), True
    for stride, count in sorted((abs(stride), count) for stride, count in steps if stride):
        extent = block.end - offset
        pitch, rows = block.axes[0] if block.axes else (1, block.run)
        if stride % pitch == 0 and stride <= pitch * rows:  # it lengthens the axis inside it
            rows += stride // pitch * (count - 1)
            block = block.row(0).repeated(pitch, rows) if block.axes else Block(offset, rows)
        elif stride >= extent:
            block = block.repeated(stride, count)
        else:
            block, exact = Block(offset, extent + stride * (count - 1)), False
    return block, exact


def copy_bytes(source: Bytes, target: Bytes) -> None:
    """Copy between two views made by `Block.of`."""
    if source.shape[-1] in (2, 4, 8, 16):  # NumPy is slow along an inner axis of a few bytes
        item = np.dtype((np.void, source.shape[-1]))
        source, target = source.view(item), target.view(item)
    target[...] = source


def pack(block: Block, memory: Bytes) -> Bytes:
    """A flat copy of the block's bytes, in order."""
    source = block.of(memory)
    packed = np.empty(source.shape, np.uint8)
    copy_bytes(source, packed)
    return packed.reshape(-1)


def without(block: Block, others: Iterable[Block]) -> list[Block]:
    """Disjoint blocks that make up what is left of one."""
    rest = [block]
    for other in others:
        rest = _split_each(rest, other)[1]
    return rest


def split(a: Block, b: Block) -> Parts:
    """Disjoint blocks that make up `a`: those inside `b`, and those outside it."""
    if a == b:
        return [a], []
    if a.end <= b.start or b.end <= a.start:
        return [], [a]
    if not b.axes:
        inside, outside = _clip(a, b.start, b.end)
    elif not a.axes:
        inside = _clip(b, a.start, a.end)[0]
        outside = list(_between(inside, a.start, a.end))
    else:
        inside, outside = _split_strided(a, b)
    if inside and outside:
        return inside, outside
    return ([a], []) if inside else ([], [a])


def _clip(a: Block, low: int, high: int) -> Parts:
    """Split by the bytes from `low` up to `high`. The parts inside come in ascending order."""
    if low <= a.start and a.end <= high:
        return [a], []
    if not a.axes:
        inside = [Block(max(a.start, low), min(a.end, high) - max(a.start, low))]
        return inside, list(_between(inside, a.start, a.end))
    touched = _rows_touching(a, low, high)
    outside = a.rows(0, touched.start) + a.rows(touched.stop, a.axes[0][1])
    first, stop = touched.start, touched.stop
    head: Parts = ([], [])
    tail: Parts = ([], [])
    if first < stop and a.row(first).start < low:
        head = _clip(a.row(first), low, high)
        first += 1
    if first < stop and a.row(stop - 1).end > high:
        tail = _clip(a.row(stop - 1), low, high)
        stop -= 1
    return head[0] + a.rows(first, stop) + tail[0], outside + head[1] + tail[1]


def _rows_touching(a: Block, low: int, high: int) -> range:
    """The rows whose bounds meet the bytes from `low` up to `high`."""
    stride, count = a.axes[0]
    first = min(count, max(0, (low - a.row(0).end) // stride + 1))
    return range(first, max(first, min(count, (high - 1 - a.start) // stride + 1)))


def _between(ascending: list[Block], low: int, high: int) -> Iterator[Block]:
    """The bytes from `low` up to `high` that are in none of the blocks."""
    for block in ascending:
        if low < block.start:
            yield Block(low, block.start - low)
        yield from _gaps(block)
        low = block.end
    if low < high:
        yield Block(low, high - low)


def _gaps(a: Block) -> Iterator[Block]:
    if a.axes:
        (stride, count), row = a.axes[0], a.row(0)
        if gap := a.start + stride - row.end:
            yield Block(row.end, gap).repeated(stride, count - 1)
        yield from (inner.repeated(stride, count) for inner in _gaps(row))


def _split_strided(a: Block, b: Block) -> Parts:
    stride, count = a.axes[0]
    period = lcm(stride, b.axes[0][0])
    if period == stride:
        return _split_periodic(a, b)
    mine, theirs = _rows_touching(a, b.start, b.end), _rows_touching(b, a.start, a.end)
    group = period // stride
    if (periods := len(mine) // group) >= 2:
        stop = mine.start + periods * group
        grouped = a.row(mine.start).repeated(stride, group).repeated(period, periods)
        inside, outside = _split_each([grouped, *a.rows(stop, mine.stop)], b)
    elif len(mine) <= len(theirs):
        inside, outside = _split_each(map(a.row, mine), b)
    else:
        return _split_by_each(a, map(b.row, theirs))
    return inside, outside + a.rows(0, mine.start) + a.rows(mine.stop, count)


def _split_periodic(a: Block, b: Block) -> Parts:
    """`a`'s stride is a multiple of `b`'s: all its rows meet `b` alike, except at `b`'s ends."""
    (stride, count), (pitch, rows) = a.axes[0], b.axes[0]
    step = stride // pitch
    # If `b` had no ends, row i of `a` would touch its rows low + i·step to high + i·step.
    low = (a.start - b.row(0).end) // pitch + 1
    high = (a.row(0).end - 1 - b.start) // pitch
    touched = range(max(0, -(high // step)), min(count, (rows - 1 - low) // step + 1))
    if low > high or not touched:
        return [], [a]
    alike = range(max(0, -(low // step)), min(count, (rows - 1 - high) // step + 1))
    ends = {touched[0], touched[-1]}
    inside, outside = _split_each((a.row(i) for i in sorted(ends) if i not in alike), b)
    if alike:
        within, beyond = split(a.row(alike.start), b)
        inside += [part.repeated(stride, len(alike)) for part in within]
        outside += [part.repeated(stride, len(alike)) for part in beyond]
    return inside, outside + a.rows(0, touched.start) + a.rows(touched.stop, count)


def _split_each(blocks: Iterable[Block], b: Block) -> Parts:
    parts = [split(a, b) for a in blocks]
    return [x for inside, _ in parts for x in inside], [x for _, outside in parts for x in outside]


def _split_by_each(a: Block, ascending: Iterable[Block]) -> Parts:
    inside: list[Block] = []
    outside: list[Block] = []
    ahead = [a]
    for b in ascending:
        within, beyond = _split_each(ahead, b)
        inside += within
        outside += [part for part in beyond if part.end <= b.end]
        ahead = [part for part in beyond if part.end > b.end]
    return inside, outside + ahead
