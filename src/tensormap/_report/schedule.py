"""Where each task goes on a timeline."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from tensormap._graph.analysis import ran

if TYPE_CHECKING:
    from tensormap._graph.analysis import Analysis

STEP = 1_000_000  # the length of a step, in a graph that never ran
_LANES = 16


class Schedule(NamedTuple):
    """For each task: its lane, or -1 if it has none, and its nanoseconds from `origin`."""

    lanes: int
    lane: list[int]
    start: list[int]
    length: list[int]
    origin: float  # the first submission, in the recording's seconds


def schedule(analysis: Analysis) -> Schedule:
    return _as_run(analysis) if analysis.timed else _as_early_as_possible(analysis.depths)


def _as_run(analysis: Analysis) -> Schedule:
    tasks = analysis.tasks
    origin = min(min(task.submitted, task.start) for task in tasks if ran(task))
    lane, start, length = [-1] * len(tasks), [0] * len(tasks), [0] * len(tasks)
    for index, task in enumerate(tasks):
        if ran(task):
            lane[index] = task.worker
            start[index] = round((task.start - origin) * 1e9)
            length[index] = round((task.end - origin) * 1e9) - start[index]
    return Schedule(max(analysis.recording.workers, max(lane) + 1), lane, start, length, origin)


def _as_early_as_possible(depths: list[int]) -> Schedule:
    """A step for each depth. A step with more tasks than there are lanes has narrower tasks."""
    sizes = Counter(depths)
    lanes = min(max(sizes.values(), default=0), _LANES)
    placed = dict.fromkeys(sizes, 0)
    lane, start, length = [], [], []
    for depth in depths:
        turn, row = divmod(placed[depth], lanes)
        placed[depth] += 1
        width = STEP // -(-sizes[depth] // lanes)
        lane.append(row)
        start.append(depth * STEP + turn * width)
        length.append(width)
    return Schedule(lanes, lane, start, length, 0.0)
