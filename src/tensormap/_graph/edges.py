"""Find a recording's edges again, this time with every task still alive."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from tensormap._graph.arrays import Array, View
from tensormap._graph.reductions import reduction_edges
from tensormap._layout import overlaps
from tensormap._map import TensorMap
from tensormap._recording import collector_paused

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from tensormap._recording import Argument, Mode, TaskRecord


_FEW_PAIRS = 64
_SHARED_MODES = ("In", "Reduce")  # accesses that do not conflict with their own kind


class Dependencies(NamedTuple):
    before: list[list[int]]  # for each task, the tasks that it follows, ascending
    overruns: int  # overlap tests that ran out of budget and answered "may overlap"


@collector_paused()
def find_dependencies(
    tasks: Sequence[TaskRecord], arrays: list[list[Array]], method: str
) -> Dependencies:
    reused = {array.allocation for group in arrays if len(group) > 1 for array in group} - {0}
    tensor_map = TensorMap(method=method)
    through_reductions = reduction_edges(tasks, method)
    before = []
    for index, task in enumerate(tasks):
        shared, exclusive, suspect = list[View](), list[View](), False
        for argument in task.arguments:
            (shared if argument.mode in _SHARED_MODES else exclusive).append(argument.view)
            suspect = suspect or argument.allocation in reused
        found = tensor_map.add_task(index, shared, exclusive)
        if index in through_reductions:
            found = sorted(through_reductions[index].union(found))
        if suspect:  # the map knows only addresses, and these once belonged to another array
            found = [other for other in found if any(conflicts(tasks[other], task, method))]
        before.append(sorted({*found, *task.futures}) if task.futures else found)
    return Dependencies(before, tensor_map.stats()["budget_overruns"])


def hazard(earlier: Mode, later: Mode) -> str | None:
    """What orders two accesses to the same byte, if anything does."""
    if earlier == later and earlier in _SHARED_MODES:
        return None
    if earlier == "In":
        return "write after read"
    return "write after write" if later == "Out" else "read after write"


def conflicts(
    first: TaskRecord, second: TaskRecord, method: str
) -> Iterator[tuple[Argument, Argument]]:
    """The pairs of arguments that overlap by `method` and have a hazard."""
    return (
        pair for pair in overlapping(first, second, method) if hazard(pair[0].mode, pair[1].mode)
    )


def overlapping(
    first: TaskRecord, second: TaskRecord, method: str
) -> Iterator[tuple[Argument, Argument]]:
    """The pairs of arguments that overlap by `method`, in the order of their positions."""
    ours, theirs = first.arguments, second.arguments
    if len(ours) * len(theirs) <= _FEW_PAIRS:
        for a in ours:
            for b in theirs:
                if _coexist(a, b) and overlaps(a.view, b.view, method):
                    yield a, b
        return
    index = TensorMap(method=method)  # a task may take a list of thousands of tiles
    for position, b in enumerate(theirs):
        index.insert(b.view, position)
    for a in ours:
        for position in reversed(index.lookup_all(a.view)):
            if _coexist(a, theirs[position]):
                yield a, theirs[position]


def _coexist(a: Argument, b: Argument) -> bool:
    """False if one's memory had been freed when the other's was allocated."""
    return a.allocation == b.allocation or not (a.allocation and b.allocation)
