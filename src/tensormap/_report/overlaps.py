"""Which of a recording's views overlap, for the page to look up. It never works that out itself."""

from __future__ import annotations

from itertools import chain, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tensormap._graph.counting import Budget
from tensormap._graph.edges import conflicts
from tensormap._graph.sharing import Sharing, sharing
from tensormap._layout import overlaps
from tensormap._map import TensorMap

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tensormap._graph.analysis import Analysis
    from tensormap._graph.arrays import View
    from tensormap._report.shapes import Layout

    Integers = NDArray[np.int64]

_MAX_EDGES = 2_000_000  # that the page lists
_MAX_EXPLAINED = 300_000  # that it lists, if each must be explained by itself
_PAIRS_PER_EDGE, _LEAST_PAIRS = 2, 100_000  # how many pairs of views are worth finding
_MOST_DETAILED = 100_000  # different overlaps whose shared elements are found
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
    # A pair is a view, and one that it meets in an earlier task. They ascend by the first.
    later: Integers
    earlier: Integers
    answers: Integers  # for each pair, a position in `sharings`
    sharings: list[Sharing]
    before: list[list[int]]  # the edges to list. The pairs behind each of them are here
    complete: bool  # so are those behind any two tasks that conflict


def find_overlaps(analysis: Analysis) -> Overlaps:
    views = _distinct_views(analysis)
    most = max(_PAIRS_PER_EDGE * min(analysis.edge_count, _MAX_EXPLAINED), _LEAST_PAIRS)
    found = _every_pair(analysis, views, most)
    by_edge = found is None or analysis.recording.method != "exact"  # false edges have pairs too
    before = _trimmed(analysis, _MAX_EXPLAINED if by_edge else _MAX_EDGES)
    pairs = [_pairs_of_edges(analysis, views, before)] if by_edge else []
    later, earlier = np.hstack(pairs if found is None else [found, *pairs])
    size = max(len(views.view), 1)
    later, earlier = np.divmod(_distinct(later * size + earlier), size)
    answers, sharings = _answers(analysis, views, later, earlier)
    return Overlaps(views, later, earlier, answers, sharings, before, found is not None)


def _distinct(values: Integers) -> Integers:
    """As np.unique, which hashes integers and takes several times as long."""
    values = np.sort(values)
    return np.compress(np.diff(values, prepend=-1) != 0, values)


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


def _every_pair(analysis: Analysis, views: Views, most: int) -> Integers | None:
    """The overlaps in which one view is written somewhere. None if there are more than `most`."""
    uses = (
        (views.number[id(argument)], index, argument.mode != "In")
        for index, task in enumerate(analysis.tasks)
        for argument in task.arguments
        if id(argument) in views.number
    )
    view, task, writes = np.fromiter(chain.from_iterable(uses), np.int64).reshape(-1, 3).T
    first, last = np.full(len(views.view), len(analysis.tasks)), np.zeros(len(views.view), np.int64)
    np.minimum.at(first, view, task)
    np.maximum.at(last, view, task)
    index = TensorMap()
    for written in _distinct(view[writes == 1]).tolist():
        index.insert(views.view[written], written)
    met: list[int] = []
    counts = []
    for others in map(index.lookup_all, views.view):
        met += others
        counts.append(len(others))
        if len(met) > 2 * most:  # two written views find each other
            return None
    pairs = np.array([np.repeat(np.arange(len(counts)), counts), met], np.int64)
    pairs = np.hstack([pairs, pairs[::-1]])
    return pairs[:, first[pairs[1]] < last[pairs[0]]]


def _pairs_of_edges(analysis: Analysis, views: Views, before: list[list[int]]) -> Integers:
    pairs = {
        (views.number[id(b)], views.number[id(a)])
        for task, others in zip(analysis.tasks, before, strict=True)
        for other in others
        for a, b in conflicts(analysis.tasks[other], task, analysis.recording.method)
    }
    return np.array(list(pairs), np.int64).reshape(-1, 2).T


def _answers(
    analysis: Analysis, views: Views, later: Integers, earlier: Integers
) -> tuple[Integers, list[Sharing]]:
    """Two views share the same wherever they lie, so a loop over tiles asks the solver little.

    If it would be asked too much, the later answers say only whether the views overlap. The views
    of the critical path come first.
    """
    view = views.view
    layout, offset = np.array([views.layout, views.offset], np.int64)
    address = np.array([each.offset for each in view], np.int64)  # differs for a mapping
    columns = [layout[earlier] * len(views.layouts) + layout[later]]
    columns += [place[later] - place[earlier] for place in (offset, address)]
    order = np.lexsort(columns)
    is_new = np.diff(np.array(columns)[:, order], prepend=-1).any(axis=0)
    examples, kind = order[is_new], np.empty_like(order)
    kind[order] = np.cumsum(is_new) - 1

    path = [analysis.tasks[index] for index in analysis.critical_path]
    on_path = [views.number.get(id(argument), -1) for task in path for argument in task.arguments]
    urgent = np.zeros(len(examples), bool)
    urgent[kind[np.isin(later, on_path)]] = True
    turns = np.lexsort([examples, ~urgent])
    sharings = {Sharing("disjoint"): 0, Sharing("overlap"): 1}
    budget, found = Budget(_COUNTING_STEPS), list[int]()
    for a, b in np.array([earlier, later]).T[examples[turns]].tolist():
        if len(found) < _MOST_DETAILED:
            found.append(sharings.setdefault(sharing(view[a], view[b], budget), len(sharings)))
        else:
            found.append(overlaps(view[a], view[b]))
    answers = np.empty_like(turns)
    answers[turns] = found
    return answers[kind], list(sharings)


def _trimmed(analysis: Analysis, most: int) -> list[list[int]]:
    """Every edge, or if they are too many, each task's latest and the critical path's."""
    if analysis.edge_count <= most:
        return analysis.before
    keep = max(most // len(analysis.tasks), 1)
    before = [others[-keep:] for others in analysis.before]
    for a, b in pairwise(analysis.critical_path):
        before[b] = sorted({a, *before[b]})
    return before
