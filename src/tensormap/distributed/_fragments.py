"""What the cluster's keys hold, and how a worker puts views together from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensormap.distributed._blocks import Block, Bytes, copy_bytes, pack
from tensormap.distributed._private import Arena, Span, allocate


class Fragments:
    """The value of every key: flat arrays of bytes, which nothing ever changes."""

    def __init__(self, items: Sequence[Bytes]) -> None:
        self.items = items

    def __sizeof__(self) -> int:
        """Dask places tasks and spills to disk by this."""
        return sum(item.nbytes for item in self.items)

    def at(self, fragment: int, place: Block | None) -> Bytes:
        return self.items[fragment] if place is None else place.of(self.items[fragment])


def cut(wanted: Sequence[tuple[int, Block | None]], whole: Fragments) -> Fragments:
    """Dask moves whole keys, so a halo gets a key of its own, made where the tile is."""
    items = whole.items
    return Fragments(
        [items[at] if place is None else pack(place, items[at]) for at, place in wanted]
    )


class Copy(NamedTuple):
    """A part of a view, and the place in a fragment of one of the task's inputs that holds it."""

    view: int
    part: Block
    source: int
    fragment: int
    place: Block | None


class Fill(NamedTuple):
    """A part of a view of a cluster array that nothing has written yet."""

    view: int
    part: Block
    element: bytes

    def apply(self, arena: Arena) -> None:
        size, part = len(self.element), self.part
        # Only an address modulo the element's size matters, which makes the source small.
        folded = Block(part.start % size, part.run, tuple((s % size, n) for s, n in part.axes))
        pattern = np.frombuffer(self.element * -(-folded.end // size), np.uint8)
        copy_bytes(folded.of(pattern), arena.bytes(part))


class Assembly(NamedTuple):
    """How to rebuild some views, each a (storage, span), in private memory."""

    spans: list[tuple[int, Span]]
    copies: list[Copy]
    fills: list[Fill]
    blank: list[int]  # the views that those two do not cover

    def build(self, inputs: Sequence[Fragments]) -> list[Arena]:
        arenas = allocate(self.spans)
        for view in self.blank:
            arenas[view].clear()
        for view, part, source, fragment, place in self.copies:
            copy_bytes(inputs[source].at(fragment, place), arenas[view].bytes(part))
        for fill in self.fills:
            fill.apply(arenas[fill.view])
        return arenas
