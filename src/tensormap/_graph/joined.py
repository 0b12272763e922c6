"""Several runtimes' recordings as one."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from tensormap._graph.arrays import place_of
from tensormap._recording import Argument, Recording, collector_paused

if TYPE_CHECKING:
    from tensormap._layout.geometry import Geometry


@collector_paused()
def join(recordings: list[Recording]) -> Recording:
    """One run after another, under the method and window of the one with most tasks."""
    recordings = [recording for recording in recordings if recording.tasks]
    if len(recordings) <= 1:
        return recordings[0] if recordings else Recording()
    joined = replace(
        max(recordings, key=lambda recording: len(recording.tasks)),
        tasks=[],
        workers=max(recording.workers for recording in recordings),
        window_wait=sum(recording.window_wait for recording in recordings),
        bytes_wait=sum(recording.bytes_wait for recording in recordings),
        max_bytes=max(recordings, key=lambda recording: recording.bytes_wait).max_bytes,
        dropped=sum(recording.dropped for recording in recordings),
        runs=len(recordings),
    )
    clock, allocations = 0.0, _Allocations()
    for recording in recordings:
        first, shift = len(joined.tasks), clock - recording.tasks[0].submitted
        arguments = allocations.renumber(recording)
        joined.tasks += [
            task._replace(
                arguments=tuple(arguments[id(argument)] for argument in task.arguments),
                futures=tuple(first + index for index in task.futures),
                cause=None if task.cause is None else first + task.cause,
                submitted=task.submitted + shift,
                start=task.start and task.start + shift,
                end=task.end and task.end + shift,
            )
            for task in recording.tasks
        ]
        clock = max(max(task.submitted, task.end) for task in joined.tasks[first:])
    return joined


class _Allocations:
    """Each recorder numbers its allocations from 1. This gives them common numbers.

    A run's first array at some address is taken for the last one there, of the same layout, in the
    runs before. If it is not, the false edges only order runs that did follow each other.
    """

    def __init__(self) -> None:
        self._latest: dict[Geometry, int] = {}
        self._count = 0

    def renumber(self, recording: Recording) -> dict[int, Argument]:
        """The replacement of each argument, by its id."""
        distinct = {id(old): old for task in recording.tasks for old in task.arguments}
        numbers, met = {0: 0}, set()
        for old in distinct.values():
            if old.allocation in numbers:
                continue
            root = place_of(old.view)[2]
            if root in met or root not in self._latest:
                self._latest[root] = self._count = self._count + 1
            numbers[old.allocation] = self._latest[root]
            met.add(root)
        return {
            key: old._replace(allocation=numbers[old.allocation]) for key, old in distinct.items()
        }
