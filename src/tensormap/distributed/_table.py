"""The version table: for every byte of a storage, where its newest value is."""

from collections.abc import Iterator
from typing import Generic, TypeVar

import numpy as np

from tensormap.distributed._blocks import Block, split

T = TypeVar("T")


class VersionTable(Generic[T]):
    """Disjoint pieces that cover a storage, each a block with the origin of its bytes.

    A piece is always a part of the block that was assigned, in the sense of `Block.within`.

    Splitting is exact but runs in Python, so two vectorised tests pick the candidates first: the
    bounds must meet, and so must the rows modulo the common pitch, which tells column blocks apart.
    """

    def __init__(self, whole: Block, origin: T) -> None:
        self._pieces: list[tuple[Block, T]] = []
        self._keys = np.empty((4, 16), np.int64)  # start, end, pitch and row width of each piece
        self._add(whole, origin)

    def __iter__(self) -> Iterator[tuple[Block, T]]:
        return iter(self._pieces)

    def lookup(self, block: Block) -> list[tuple[Block, T]]:
        """The pieces that make up `block`."""
        pieces = (self._pieces[slot] for slot in self._candidates(block))
        return [(part, origin) for piece, origin in pieces for part in split(piece, block)[0]]

    def assign(self, block: Block, origin: T) -> list[tuple[Block, T]]:
        """Give `block` a new origin. Assigning the returned pieces undoes it."""
        displaced = []
        for slot in reversed(self._candidates(block)):  # a removal moves only a later slot
            piece, former = self._pieces[slot]
            inside, outside = split(piece, block)
            if inside:
                displaced += [(part, former) for part in inside]
                self._remove(slot)
                for part in outside:
                    self._add(part, former)
        self._add(block, origin)
        return displaced

    def _candidates(self, block: Block) -> list[int]:
        if len(self._pieces) == 1:
            return [0]
        start, end, pitch, width = _key(block)
        keys = self._keys[:, : len(self._pieces)]
        (slots,) = ((keys[0] < end) & (keys[1] > start)).nonzero()
        if len(slots) > 4:
            starts, _, pitches, widths = keys[:, slots]
            common = np.maximum(np.gcd(pitches, pitch), 1)
            ahead = (starts - start) % common
            slots = slots[(ahead < width) | (common - ahead < widths)]
        found: list[int] = slots.tolist()
        return found

    def _add(self, block: Block, origin: T) -> None:
        if len(self._pieces) == self._keys.shape[1]:
            self._keys = np.concatenate([self._keys, self._keys], axis=1)
        self._keys[:, len(self._pieces)] = _key(block)
        self._pieces.append((block, origin))

    def _remove(self, slot: int) -> None:
        self._keys[:, slot] = self._keys[:, len(self._pieces) - 1]
        self._pieces[slot] = self._pieces[-1]
        self._pieces.pop()


def _key(block: Block) -> tuple[int, int, int, int]:
    if not block.axes:
        return block.start, block.end, 0, block.run
    return block.start, block.end, block.axes[0][0], block.row(0).end - block.start
