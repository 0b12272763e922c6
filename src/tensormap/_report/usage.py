"""Account for every second of every worker, from the first submission to the last task's end."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tensormap._graph.analysis import cpu_time, ran

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tensormap._graph.analysis import Analysis

    Times = NDArray[np.float64]


class Usage(NamedTuple):
    workers: int
    wall: float
    python_cores: float  # used by tasks that can hold the GIL, while two could have been running
    # Shares of workers * wall, which add up to 1:
    working: float  # in a task, on a CPU
    stalled: float  # in a task, off the CPU
    starting: float  # idle, though a task was ready
    unsubmitted: float  # idle, though a task could have run had it been submitted
    blocked: float  # idle, with every task that was left waiting for a running one


def measure_usage(analysis: Analysis) -> Usage:
    """The usage of a run in which some task ran."""
    ends = [task.end if ran(task) else 0.0 for task in analysis.tasks]
    times = [
        (max(map(ends.__getitem__, others), default=0.0), task.submitted, task.start, task.end)
        for task, others in zip(analysis.tasks, analysis.before, strict=True)
        if ran(task)
    ]
    free, submitted, start, end = np.array(times).T
    submitted = np.minimum(submitted, start)
    free = np.clip(free, submitted.min(), start)
    ready = np.maximum(free, submitted)
    instants = np.unique([free, ready, start, end])

    def between(opened: Times, closed: Times, weights: Times | None = None) -> Times:
        return _open_between(instants, opened, closed, weights)

    tasks = [task for task in analysis.tasks if ran(task)]
    workers = max(analysis.recording.workers, 1 + max(task.worker for task in tasks))
    # A task with several threads is taken to keep each as busy as its own.
    threads = np.minimum([task.threads for task in tasks], workers).astype(float)
    seconds, running = np.diff(instants), between(start, end, threads)
    idle = np.maximum(workers - running, 0)
    starting = np.minimum(idle, between(ready, start))
    unsubmitted = np.minimum(idle - starting, between(free, ready))
    # While no task runs, what holds up the next one holds up its dependants too.
    starting = np.where((running == 0) & (starting > 0), idle - unsubmitted, starting)
    unsubmitted = np.where(running == 0, idle - starting, unsubmitted)
    cpu = np.array([cpu_time(task) for task in tasks]) * threads
    wall = max(float(seconds.sum()), 1e-9)
    parts = [cpu.sum(), ((end - start) * threads - cpu).sum()]
    parts += [(n * seconds).sum() for n in (starting, unsubmitted, idle - starting - unsubmitted)]
    # Each task's CPU time is spread evenly over its length.
    rate = np.where([task.native for task in tasks], 0, cpu / np.maximum(end - start, 1e-9))
    contended = seconds * ((running > 0) & (running + starting > 1))
    cores = (between(start, end, rate) * contended).sum() / max(contended.sum(), 1e-9)
    return Usage(workers, wall, float(cores), *(float(part) / (workers * wall) for part in parts))


def cores_together(analysis: Analysis, indices: list[int]) -> float:
    """The cores that these tasks used while two or more of them were running; 0 if never."""
    tasks = [task for task in map(analysis.tasks.__getitem__, indices) if ran(task)]
    if not tasks:
        return 0.0
    start, end, cpu = np.array([(task.start, task.end, cpu_time(task)) for task in tasks]).T
    instants = np.unique([start, end])
    seconds = np.diff(instants) * (_open_between(instants, start, end) > 1)
    cores = _open_between(instants, start, end, cpu / np.maximum(end - start, 1e-9))
    return float((cores * seconds).sum() / max(seconds.sum(), 1e-9))


def _open_between(
    instants: Times, opened: Times, closed: Times, weights: Times | None = None
) -> Times:
    """How many intervals, or how much of their weight, is open from each instant to the next."""
    entering, leaving = (
        np.bincount(np.searchsorted(instants, times), weights, len(instants))
        for times in (opened, closed)
    )
    return np.cumsum(entering - leaving, dtype=float)[:-1]
