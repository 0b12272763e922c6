"""Find a recording's edges again, this time with every task still alive."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from tensormap._layout import overlaps
from tensormap._map import TensorMap
from tensormap._recording import collector_paused

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from tensormap._graph.arrays import Array
    from tensormap._recording import Argument, TaskRecord


_FEW_PAIRS = 64


class Dependencies(NamedTuple):
    before: list[list[int]]  # for each task, the tasks that it follows, ascending
    overruns: int  # overlap tests that ran out of budget and answered "may overlap"


@collector_paused()
def find_dependencies(
    tasks: Sequence[TaskRecord], arrays: list[list[Array]], method: str
) -> Dependencies:
    reused = {array.allocation for group in arrays if len(group) > 1 for array in group} - {0}
    tensor_map = TensorMap(method=method)
    before = []
    for index, task in enumerate(tasks):
        reads = [argument.view for argument in task.arguments if argument.mode == "In"]
        writes = [argument.view for argument in task.arguments if argument.mode != "In"]
        found = tensor_map.add_task(index, reads, writes)
        if reused and any(argument.allocation in reused for argument in task.arguments):
            # The map knows only addresses, and these once belonged to another array.
            found = [other for other in found if any(conflicts(tasks[other], task, method))]
        before.append(sorted({*found, *task.futures}) if task.futures else found)
    return Dependencies(before, tensor_map.stats()["budget_overruns"])


def conflicts(
    first: TaskRecord, second: TaskRecord, method: str
) -> Iterator[tuple[Argument, Argument]]:
    """The pairs of arguments that overlap by `method`, where at least one is written."""
    for a, b in _overlapping(first.arguments, second.arguments, method):
        same_memory = a.allocation == b.allocation or not (a.allocation and b.allocation)
        if same_memory and not a.mode == b.mode == "In":
            yield a, b


def _overlapping(
    first: Sequence[Argument], second: Sequence[Argument], method: str
) -> Iterator[tuple[Argument, Argument]]:
    if len(first) * len(second) <= _FEW_PAIRS:
        return ((a, b) for a in first for b in second if overlaps(a.view, b.view, method))
    index = TensorMap(method=method)  # a task may take a list of thousands of tiles
    for position, a in enumerate(first):
        index.insert(a.view, position)
    return ((first[position], b) for b in second for position in index.lookup_all(b.view))
