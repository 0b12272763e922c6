"""What two views share, by the exact solver. `Graph.why` and the report both take it from here."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NamedTuple

from tensormap._graph.arrays import place_of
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
    (storage, first, _), (other, second, _) = place_of(a), place_of(b)
    if storage != other:  # a mapping and a plain view of its pages, which meet by their addresses
        first, second = first._replace(offset=a.offset), second._replace(offset=b.offset)
    return Sharing(verdict, (index_a, index_b), count_shared(first, second, budget) or None)
