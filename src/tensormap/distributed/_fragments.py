"""What the cluster's keys hold, and how a worker puts views together from them."""

from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

import numpy as np

from tensormap.distributed._arenas import Arena, Span, allocate, repeated
from tensormap.distributed._blocks import Block, Bytes, block_of, copy_bytes, pack, without

_COMPARED = 1 << 15  # elements at a time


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


class Assembly(NamedTuple):
    """How to rebuild some views, each a (storage, span), in private memory."""

    spans: list[tuple[int, Span]]
    copies: list[Copy]
    fills: list[Fill]
    blank: list[int]  # the views that are not read, and start as zeros
    frames: list[int]  # those that are neither read nor written, and only lie around others

    def build(self, inputs: Sequence[Fragments]) -> list[Arena]:
        arenas = allocate(self.spans, self.frames)
        for arena in {arenas[view] for view in self.frames}:
            arena.poison_around(self.named_in(arena, arenas))
        for view in [*self.blank, *(fill.view for fill in self.fills if not any(fill.element))]:
            arenas[view].clear()
        for view, part, source, fragment, place in self.copies:
            copy_bytes(inputs[source].at(fragment, place), arenas[view].bytes(part))
        for view, part, element in self.fills:
            if any(element):
                copy_bytes(repeated(element, part), arenas[view].bytes(part))
        return arenas

    def named_in(self, arena: Arena, arenas: list[Arena]) -> list[Block]:
        """The bytes of an arena's views, but for frames."""
        return [
            block_of(*span)[0]
            for view, (_, span) in enumerate(self.spans)
            if arenas[view] is arena and view not in self.frames and not span.is_empty
        ]

    def differs(
        self, view: int, arena: Arena, inputs: Sequence[Fragments], written: list[Block]
    ) -> bool:
        """Whether a view is no longer as it was built, outside these blocks."""
        copies = [each for each in self.copies if each.view == view]
        parts = [(c.part, inputs[c.source].at(c.fragment, c.place)) for c in copies]
        parts += [(f.part, repeated(f.element, f.part)) for f in self.fills if f.view == view]
        for part, built in parts:
            if (rest := without(part, written)) == [part]:
                pairs = [(part, built)]
            else:
                packed = np.ascontiguousarray(built).reshape(-1)
                pairs = [(piece, piece.within(part).of(packed)) for piece in rest]
            if not all(_equal(arena.bytes(piece), old) for piece, old in pairs):
                return True
        return False


def _equal(now: Bytes, old: Bytes) -> bool:
    """A slice at a time, since the page faults of one large mask would treble the time."""
    word = f"u{gcd(now.shape[-1], 8)}"
    now, old = now.view(word), old.reshape(now.shape).view(word)
    step = max(1, len(now) * _COMPARED // now.size)
    slices = (slice(start, start + step) for start in range(0, len(now), step))
    return not any(np.count_nonzero(now[each] != old[each]) for each in slices)
