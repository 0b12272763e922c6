"""What follows from one recording, each part worked out when it is first needed."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from tensormap._graph import paths
from tensormap._graph.arrays import Array, find_arrays
from tensormap._graph.edges import Dependencies, find_dependencies

if TYPE_CHECKING:
    from tensormap._recording import Recording, TaskRecord


def ran(task: TaskRecord) -> bool:
    """Whether a task has both a start and an end."""
    return task.worker >= 0 and task.status in ("done", "failed")


def cpu_time(task: TaskRecord) -> float:
    """Of a task that ran. One that was too short to measure counts as on the CPU throughout."""
    wall = task.end - task.start
    return wall if task.cpu is None else min(task.cpu, wall)


class Analysis:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.tasks = recording.tasks

    @cached_property
    def arrays(self) -> list[list[Array]]:
        return find_arrays(self.tasks)

    @cached_property
    def dependencies(self) -> Dependencies:
        return find_dependencies(self.tasks, self.arrays, self.recording.method)

    @property
    def before(self) -> list[list[int]]:
        return self.dependencies.before

    @cached_property
    def edge_count(self) -> int:
        return sum(map(len, self.before))

    @cached_property
    def reduced(self) -> list[list[int]]:
        return paths.transitive_reduction(self.before)

    @cached_property
    def depths(self) -> list[int]:
        return paths.depths(self.before)

    @cached_property
    def timed(self) -> bool:
        return any(map(ran, self.tasks))

    @cached_property
    def costs(self) -> list[float]:
        """Each task's seconds, or 1 each if none ran. Never 0, so a path goes on to its end."""
        if not self.timed:
            return [1.0] * len(self.tasks)
        return [max(task.end - task.start if ran(task) else 0.0, 1e-9) for task in self.tasks]

    @cached_property
    def critical_path(self) -> list[int]:
        path = paths.longest_path(self.before, self.costs)
        while self.timed and self.tasks[path[-1]].status in ("skipped", "cancelled") and path[1:]:
            path.pop()  # it ends where the run did
        return path

    @cached_property
    def span(self) -> float:
        """The cost of the critical path."""
        return sum(self.costs[task] for task in self.critical_path)

    @property
    def parallelism(self) -> float:
        return sum(self.costs) / self.span if self.tasks else 0.0

    def parallelism_of(self, before: list[list[int]]) -> float:
        """The parallelism that the same tasks would have with other edges."""
        span = sum(self.costs[task] for task in paths.longest_path(before, self.costs))
        return sum(self.costs) / span if self.tasks else 0.0
