"""Why workers were idle, or in a task but off the CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensormap._report.advice import updated_in_turn
from tensormap._report.finding import LIMITING, Finding, listed
from tensormap._report.usage import cores_together
from tensormap._text import count, duration, size_in_bytes

if TYPE_CHECKING:
    from collections.abc import Iterator

    from tensormap._graph.analysis import Analysis
    from tensormap._report.times import Times
    from tensormap._report.usage import Usage

TASKS_WAIT = "Tasks wait"
_SMALL_TASK = 50e-6  # seconds: below this, handing a task over costs about as much as running it
_NAMES_EXAMINED = 8


def critical_path(analysis: Analysis, usage: Usage | None, times: list[Times]) -> Finding:
    path = set(analysis.critical_path)
    costs = {
        row.name: sum(analysis.costs[i] for i in path.intersection(row.tasks)) for row in times
    }
    chief = max(times, key=lambda row: costs[row.name])
    text = f"The longest chain has {count(len(path), 'task')}"
    if usage:
        share = f"{part:.0%}" if (part := analysis.span / usage.wall) >= 0.01 else "under 1%"
        text += f" and takes {duration(analysis.span)}, {share} of the run"
    share = "all" if path <= set(chief.tasks) else f"{costs[chief.name] / analysis.span:.0%}"
    text += f"; {share} of it is {chief.name}"
    if usage and chief.cpu < 0.5 * chief.cost:
        text += f", which is off the CPU {1 - chief.cpu / chief.cost:.0%} of its time"
    if analysis.parallelism < 1.05:
        text += ". Next to nothing can run beside it."
    else:
        text += f". Workers can be at most {analysis.parallelism:,.1f} times as fast as one."
    if usage and usage.blocked >= LIMITING:
        text += f" Workers waited on it {usage.blocked:.0%} of the time: split the tasks on it."
    if name := updated_in_turn(analysis):
        text += f" Each task updates {name}: if they just add to it, mark it tm.Reduce."
    return Finding("The critical path", text, usage.blocked if usage else 0.0)


def idle_workers(analysis: Analysis, usage: Usage, times: list[Times]) -> Iterator[Finding]:
    recording = analysis.recording
    starting, late = usage.starting, usage.unsubmitted
    if recording.bytes_wait > 0.01 * usage.wall:
        # It also holds back producers that are ready, which looks like a slow start.
        held = recording.bytes_wait > max(LIMITING * usage.wall, recording.window_wait)
        lost = late + starting if held else 0.0
        yield _max_bytes(analysis, lost)
        if held:
            starting = late = 0.0
    if recording.window_wait > LIMITING * usage.wall:
        if late >= LIMITING:
            yield Finding(
                "The window is too small",
                f"Submission waited {duration(recording.window_wait)} on a full window of "
                f"{count(recording.window, 'task')}, while workers idled {late:.0%} of the time "
                "for tasks beyond it. Raise window=.",
                late,
            )
        late = 0.0
    mean = sum(analysis.costs) / sum(row.runs for row in times)
    # To wait on a chain of tiny tasks is to wait for them to be handed over.
    is_tiny_chain = analysis.span < _SMALL_TASK * len(analysis.critical_path)
    handing_over = starting + late + usage.blocked * is_tiny_chain
    if mean < _SMALL_TASK and handing_over >= LIMITING:
        yield Finding(
            "Tasks are too small",
            f"A task takes {duration(mean)} on average, so {handing_over:.0%} of the time goes "
            "on submitting tasks and handing them over. Give each task more to do: 100 µs or more.",
            handing_over,
        )
        return
    if late >= LIMITING:
        yield Finding(
            "Tasks are submitted late",
            f"Workers idled {late:.0%} of the time for tasks that were not yet submitted. Look for "
            "wait(), result() or slow code between submissions.",
            late,
        )
    if usage.stalled + starting >= LIMITING:
        yield _stall(analysis, usage._replace(starting=starting), times)


def _max_bytes(analysis: Analysis, lost: float) -> Finding:
    recording = analysis.recording
    text = (
        f"New tasks waited {duration(recording.bytes_wait)} because unfinished tasks kept more "
        f"than {size_in_bytes(recording.max_bytes)} of arrays alive. "
    )
    if lost >= LIMITING:
        text += (
            f"Workers idled {lost:.0%} of the time. Raise max_bytes= if there is memory to spare, "
            "or give the tasks smaller arrays."
        )
    else:
        text += "That cost the workers little, so a larger max_bytes= would gain little."
    return Finding("max_bytes holds submit", text, lost)


def _stall(analysis: Analysis, usage: Usage, times: list[Times]) -> Finding:
    cpus, in_use = analysis.recording.cpus, usage.working * usage.workers
    if 0 < cpus < usage.workers and in_use > 0.75 * cpus:
        return Finding(
            "The number of cores",
            f"The {usage.workers} workers share {count(cpus, 'core')}, and kept {in_use:.1f} busy. "
            "More workers than cores help only tasks that wait.",
            usage.stalled + usage.starting,
        )
    if gil := _the_gil(analysis, usage, times):
        return gil
    if usage.stalled < usage.starting:
        held = analysis.recording.max_bytes and any(task.futures for task in analysis.tasks)
        return Finding(
            "Tasks are slow to start",
            f"Workers idled {usage.starting:.0%} of the time though a task was ready. They were "
            "waking, or waiting for the GIL or a free core."
            + " A task that returns arrays also waits while they exceed max_bytes."
            * bool(held),
            usage.starting,
        )
    worst = max(times, key=lambda row: row.cost - row.cpu)
    return Finding(
        TASKS_WAIT,
        f"Workers spent {usage.stalled:.0%} of the time inside a task but off the CPU: asleep, or "
        f"waiting for I/O, a lock, the GIL or a free core. The largest part is {_against(worst)}. "
        "More workers help tasks that sleep or wait for I/O.",
        usage.stalled,
    )


def _the_gil(analysis: Analysis, usage: Usage, times: list[Times]) -> Finding | None:
    """Threads that take turns use one core between them. Threads that sleep use none."""
    if not analysis.recording.gil or usage.workers < 2:
        return None
    python = [row for row in times if not analysis.tasks[row.tasks[0]].native]
    python = sorted(python, key=lambda row: row.cpu, reverse=True)[:_NAMES_EXAMINED]
    together = {row.name: cores_together(analysis, row.tasks) for row in python}
    total = sum(row.cpu for row in python)
    # Waiting for the GIL takes no CPU time, so it is held by those that have some.
    suspects = [row for row in python if row.cpu >= 0.15 * total and together[row.name] < 1.3]
    cores, who = usage.python_cores, "Python tasks"
    if cores >= 1.3:  # some release it, and may hide others that do not
        lost = LIMITING * usage.workers * usage.wall
        suspects = [row for row in suspects if row.cost - row.cpu >= lost][:1]
        if not suspects:
            return None
        cores, who = together[suspects[0].name], f"The tasks of {suspects[0].name}"
    # Some thread always holds a contended GIL, so on its own it gives close to one core.
    clear = 0.85 < cores < 1.1
    if cores <= 0.5 or (usage.stalled > 0.75 and not clear):
        return None
    return Finding(
        "The GIL" if clear else "The GIL, or a busy machine",
        f"{who} used {cores:.1f} cores between them, and workers waited "
        f"{usage.stalled + usage.starting:.0%} of the time with a task to run. That is how tasks "
        "look that hold the GIL, or that share one free core. "
        f"Look at {listed(list(map(_against, suspects or python[:1])))}. Use array operations or "
        "native tasks, which release it, or free-threaded Python.",
        usage.stalled + usage.starting,
    )


def _against(row: Times) -> str:
    return f"{row.name} ({duration(row.cpu)} on the CPU in {duration(row.cost)})"
