"""Which of a recording's views overlap, for the page to look up. It never works that out itself."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from tensormap._graph.counting import Budget
from tensormap._graph.edges import conflicts
from tensormap._graph.sharing import Sharing, sharing
from tensormap._map import TensorMap

if TYPE_CHECKING:
    from tensormap._graph.analysis import Analysis
    from tensormap._graph.arrays import View
    from tensormap._report.shapes import Layout

_MAX_EDGES = 2_000_000  # that the page lists
_MAX_EXPLAINED = 300_000  # that it lists, if each must be explained by itself
_PAIRS_PER_EDGE, _LEAST_PAIRS = 2, 100_000  # how many pairs of views are worth finding
_COUNTING_STEPS = 600_000


class Views(NamedTuple):
    """The distinct views of a recording, as columns, without the empty ones."""

    view: list[View]
    layout: list[int]  # a position in `layouts`
    offset: list[int]  # from the first byte of its group of arrays
    layouts: list[Layout]
    number: dict[int, int]  # each argument's view, by the argument's id


class Overlaps(NamedTuple):
    views: Views
    earlier: list[list[int]]  # for each view, those that it meets in earlier tasks
    answers: list[list[int]]  # for each of those, a position in `sharings`
    sharings: list[Sharing]
    before: list[list[int]]  # the edges to list. The pairs behind each of them are here
    complete: bool  # so are those behind any two tasks that conflict


def find_overlaps(analysis: Analysis) -> Overlaps:
    views = _distinct_views(analysis)
    most = max(_PAIRS_PER_EDGE * min(analysis.edge_count, _MAX_EXPLAINED), _LEAST_PAIRS)
    found = _every_pair(analysis, views.view, views.number, most)
    earlier = [[] for _ in views.view] if found is None else found
    by_edge = found is None or analysis.recording.method != "exact"  # false edges have pairs too
    before = _trimmed(analysis, _MAX_EXPLAINED if by_edge else _MAX_EDGES)
    if by_edge:
        for task, others in zip(analysis.tasks, before, strict=True):
            for other in others:
                for a, b in conflicts(analysis.tasks[other], task, analysis.recording.method):
                    earlier[views.number[id(b)]].append(views.number[id(a)])
        earlier = [sorted(set(others), reverse=True) for others in earlier]
    return Overlaps(views, earlier, *_answers(views, earlier), before, found is not None)


def _distinct_views(analysis: Analysis) -> Views:
    views, layout_of, offsets, _, number = found = Views([], [], [], [], {})
    layouts: dict[Layout, int] = {}
    by_history = analysis.recording.method == "hbb"
    for group in analysis.arrays:
        seen: dict[object, int] = {}
        zero = min(array.low for array in group)
        for array in group:
            for argument, geometry in array.views:
                view = argument.view
                layout = layouts.setdefault(geometry[1:], len(layouts))
                history = getattr(view, "history", ()) if by_history else ()
                key = layout, geometry.offset, view.offset, history
                if (row := seen.get(key)) is None:
                    row = seen[key] = len(views)
                    views.append(view)
                    layout_of.append(layout)
                    offsets.append(geometry.offset - zero)
                number[id(argument)] = row
    return found._replace(layouts=list(layouts))


def _every_pair(
    analysis: Analysis, views: list[View], number: dict[int, int], most: int
) -> list[list[int]] | None:
    """The overlaps in which one view is written somewhere. None if there are more than `most`."""
    first, last = [math.inf] * len(views), [0] * len(views)
    written = set()
    for index, task in enumerate(analysis.tasks):
        for argument in task.arguments:
            if (view := number.get(id(argument))) is not None:
                if index < first[view]:
                    first[view] = index
                last[view] = index
                if argument.mode != "In":
                    written.add(view)
    writes = TensorMap()
    for view in sorted(written):
        writes.insert(views[view], view)
    earlier: list[list[int]] = [[] for _ in views]
    most *= 2  # two written views find each other
    for view, others in enumerate(map(writes.lookup_all, views)):
        if (most := most - len(others)) < 0:
            return None
        for other in others:
            if first[other] < last[view]:
                earlier[view].append(other)
            if view not in written and first[view] < last[other]:
                earlier[other].append(view)
    return earlier


def _answers(views: Views, earlier: list[list[int]]) -> tuple[list[list[int]], list[Sharing]]:
    """Two views share the same wherever they lie, so a loop over tiles asks the solver little."""
    view, layout, offset, *_ = views
    address = [each.offset for each in view]  # which differs from the offset for a mapping
    budget = Budget(_COUNTING_STEPS)
    by_distance: dict[tuple[int, ...], int] = {}
    sharings: dict[Sharing, int] = {}
    answers = []
    for b, others in enumerate(earlier):
        row = []
        for a in others:
            key = layout[a], layout[b], offset[b] - offset[a], address[b] - address[a]
            if (answer := by_distance.get(key)) is None:
                found = sharing(view[a], view[b], budget)
                answer = by_distance[key] = sharings.setdefault(found, len(sharings))
            row.append(answer)
        answers.append(row)
    return answers, list(sharings)


def _trimmed(analysis: Analysis, most: int) -> list[list[int]]:
    """Every edge, or if they are too many, each task's latest and the critical path's."""
    if analysis.edge_count <= most:
        return analysis.before
    keep = max(most // len(analysis.tasks), 1)
    before = [others[-keep:] for others in analysis.before]
    for a, b in pairwise(analysis.critical_path):
        before[b] = sorted({a, *before[b]})
    return before
