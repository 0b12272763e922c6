"""What two views share, by the exact solver. `Graph.why` and the report both take it from here."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NamedTuple

from tensormap._graph.arrays import geometry_of, place_of
from tensormap._graph.counting import Budget, count_shared
from tensormap._layout import explain

if TYPE_CHECKING:
    from tensormap._graph.arrays import View


class Sharing(NamedTuple):
    verdict: Literal["disjoint", "overlap", "unknown"]
    elements: tuple[tuple[int, ...], tuple[int, ...]] | None = None  # one of each, which meet
    size: int | None = None  # in elements of the view with the wider ones; None if not counted


def sharing(a: View, b: View, budget: Budget) -> Sharing:
    verdict, _, _, index_a, index_b = explain(a, b)
    if index_a is None or index_b is None:
        return Sharing(verdict)
    first, second = geometry_of(a), geometry_of(b)
    (storage_a, shift_a), (storage_b, shift_b) = place_of(a), place_of(b)
    if storage_a == storage_b and shift_a != shift_b:  # two mappings of one file
        second = second._replace(offset=second.offset + shift_b - shift_a)
    return Sharing(verdict, (index_a, index_b), count_shared(first, second, budget) or None)
