"""Say in words what limits a run."""

from __future__ import annotations

import textwrap
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from tensormap._graph.analysis import ran
from tensormap._graph.edges import conflicts, find_dependencies
from tensormap._layout import Region
from tensormap._recording import Argument, TaskRecord, collector_paused
from tensormap._report.usage import Usage, measure_usage
from tensormap._text import count, duration, printable

if TYPE_CHECKING:
    from collections.abc import Iterator

    from tensormap._graph.analysis import Analysis

_LIMITING = 0.15  # a cause that costs this share of the workers' time limits the run
_SMALL_TASK = 50e-6  # seconds: below this, handing a task over costs about as much as running it
_WORTH_SAYING = 1.2  # the gain in parallelism for which other marks or another method is advised
_EDGES_EXAMINED = 2000
_NAMED = 4  # unmarked arguments in one finding
_TASKS_WAIT = "Tasks wait"


class Finding(NamedTuple):
    title: str
    text: str
    cost: float = 0.0  # the share of the workers' time that it may explain

    @property
    def limiting(self) -> bool:
        return self.cost >= _LIMITING


@dataclass
class Summary:
    headline: str
    subhead: str
    findings: list[Finding]  # the main limit first
    usage: Usage | None  # None if no task ran

    def __str__(self) -> str:
        wrapper = textwrap.TextWrapper(100, break_long_words=False, break_on_hyphens=False)
        paragraphs = [f"{self.headline} {self.subhead}".rstrip()]
        paragraphs += [f"{title}. {text}" for title, text, _ in self.findings]
        return "\n\n".join(wrapper.fill(printable(text)) for text in paragraphs)


@collector_paused()
def summarise(analysis: Analysis) -> Summary:
    if not analysis.tasks:
        return Summary("No task was recorded.", "", [], None)
    usage = measure_usage(analysis) if analysis.timed else None
    # A needless edge costs no more than all edges do. Without times, it is always worth a warning.
    edge_cost = usage.blocked if usage else 1.0
    findings = [
        *_unmarked(analysis, edge_cost),
        *_false_edges(analysis, edge_cost),
        _critical_path(analysis, usage),
        *(_idle_workers(analysis, usage) if usage else ()),
    ]
    # A task may be meant to wait, so any other limit says more.
    findings.sort(key=lambda f: (not f.limiting, f.title == _TASKS_WAIT, -f.cost))
    headline, subhead = _headline(analysis, usage, findings[0])
    return Summary(headline, subhead, [*findings, *_caveats(analysis)], usage)


def _headline(analysis: Analysis, usage: Usage | None, worst: Finding) -> tuple[str, str]:
    if usage is None:
        return (
            "This graph has not run.",
            f"With tasks of equal length, it could keep {analysis.parallelism:,.1f} workers busy.",
        )
    busy = f"{count(usage.workers, 'worker')} spent {usage.working:.0%} of the time working."
    if worst.limiting:
        return f"The main limit: {worst.title[0].lower()}{worst.title[1:]}.", busy
    if analysis.parallelism > 1.5 * usage.workers:
        return "The main limit: the number of workers.", f"{busy} The graph has work for more."
    return "The main limit: the critical path.", f"{busy} More workers would gain little."


def _critical_path(analysis: Analysis, usage: Usage | None) -> Finding:
    path = analysis.critical_path
    by_name: defaultdict[str, float] = defaultdict(float)
    for index in path:
        by_name[analysis.tasks[index].name] += analysis.costs[index]
    name = max(by_name, key=by_name.__getitem__)
    text = f"The longest chain has {count(len(path), 'task')}"
    if usage:
        share = f"{part:.0%}" if (part := analysis.span / usage.wall) >= 0.01 else "under 1%"
        text += f" and takes {duration(analysis.span)}, {share} of the run"
    text += f"; {f'{by_name[name] / analysis.span:.0%}' if len(by_name) > 1 else 'all'} of it is "
    if analysis.parallelism < 1.05:
        text += f"{name}. Next to nothing can run beside it."
    else:
        text += f"{name}. Workers can be at most {analysis.parallelism:,.1f} times as fast as one."
    if usage and usage.blocked >= _LIMITING:
        text += f" Workers waited on it {usage.blocked:.0%} of the time: split the tasks on it."
    return Finding("The critical path", text, usage.blocked if usage else 0.0)


def _idle_workers(analysis: Analysis, usage: Usage) -> Iterator[Finding]:
    recording = analysis.recording
    mean = sum(analysis.costs) / sum(map(ran, analysis.tasks))
    window_full = recording.window_wait > _LIMITING * usage.wall
    late = 0.0 if window_full else usage.unsubmitted
    if window_full and usage.unsubmitted >= _LIMITING:
        yield Finding(
            "The window is too small",
            f"Submission waited {duration(recording.window_wait)} on a full window of "
            f"{count(recording.window, 'task')}, while workers idled {usage.unsubmitted:.0%} of "
            "the time for tasks beyond it. Raise window=.",
            usage.unsubmitted,
        )
    if mean < _SMALL_TASK and usage.starting + late >= _LIMITING:
        yield Finding(
            "Tasks are too small",
            f"A task takes {duration(mean)} on average, so {usage.starting + late:.0%} of the time "
            "goes on submitting tasks and handing them over. Give each task more to do: "
            "100 µs or more.",
            usage.starting + late,
        )
        return
    if late >= _LIMITING:
        yield Finding(
            "Tasks are submitted late",
            f"Workers idled {late:.0%} of the time for tasks that were not yet submitted. Look for "
            "wait(), result() or slow code between submissions.",
            late,
        )
    yield from _stalls(analysis, usage)


def _stalls(analysis: Analysis, usage: Usage) -> Iterator[Finding]:
    lost = usage.stalled + usage.starting
    if lost < _LIMITING:
        return
    # Threads that take turns use one core between them. Threads that sleep use none.
    cores = usage.python_cores
    cpus, in_use = analysis.recording.cpus, usage.working * usage.workers
    if 0 < cpus < usage.workers and in_use > 0.75 * cpus:
        title = "The number of cores"
        text = (
            f"The {usage.workers} workers share {count(cpus, 'core')}, and kept {in_use:.1f} busy. "
            "More workers than cores help only tasks that wait."
        )
    elif analysis.recording.gil and usage.workers > 1 and 0.5 < cores < 1.3:
        # Some thread always holds a contended GIL, so on its own it gives close to one core.
        title = "The GIL" if 0.85 < cores < 1.1 else "The GIL, or a busy machine"
        text = (
            f"Python tasks used {cores:.1f} cores between them, and workers waited {lost:.0%} of "
            "the time with a task to run. That is how tasks look that hold the GIL, or that share "
            "one free core. Use array operations or native tasks, which release it, or "
            "free-threaded Python."
        )
    elif usage.stalled >= usage.starting:
        title = _TASKS_WAIT
        text = (
            f"Workers spent {usage.stalled:.0%} of the time inside a task but off the CPU: asleep, "
            "or waiting for I/O, a lock, the GIL or a free core."
        )
    else:
        title = "Tasks are slow to start"
        text = (
            f"Workers idled {usage.starting:.0%} of the time though a task was ready. They were "
            "waking, or waiting for the GIL or a free core."
        )
    yield Finding(title, text, lost)


def _unmarked(analysis: Analysis, cost: float) -> Iterator[Finding]:
    """The unmarked arguments that the critical path would lose edges without."""
    tasks, blamed = analysis.tasks, Counter[tuple[str, str]]()

    def guessed(argument: Argument) -> bool:
        is_array = not isinstance(argument.view, Region)
        may_be_input = argument.name.partition("[")[0] != "out"
        return is_array and may_be_input and argument.mode == "InOut" and not argument.marked

    for a, b in pairwise(analysis.critical_path[:_EDGES_EXAMINED]):
        pairs = list(conflicts(tasks[a], tasks[b], "exact"))
        if all(guessed(argument) or argument.mode == "In" for pair in pairs for argument in pair):
            blamed.update(
                (tasks[index].name, argument.name)
                for pair in pairs
                for index, argument in zip((a, b), pair, strict=True)
                if guessed(argument)
            )
    if not blamed:
        return

    def marked_in(task: TaskRecord) -> TaskRecord:
        arguments = [
            Argument(old.name, "In", *old[2:])
            if (task.name, old.name) in blamed and guessed(old)
            else old
            for old in task.arguments
        ]
        return TaskRecord(task.name, task.file, task.line, tuple(arguments), task.futures)

    marked = [marked_in(task) for task in tasks]
    before = find_dependencies(marked, analysis.arrays, analysis.recording.method).before
    if (better := analysis.parallelism_of(before)) > _WORTH_SAYING * analysis.parallelism:
        most = max(blamed.values())
        chief = [suspect for suspect, edges in blamed.most_common() if 4 * edges >= most]
        names = ", ".join(f"{argument} of {task}" for task, argument in chief[:_NAMED])
        names += f" and {len(chief) - _NAMED:,} more" * (len(chief) > _NAMED)
        yield Finding(
            "Unmarked arguments",
            f"An unmarked array counts as written, and these order the critical path: {names}. "
            "Mark those that are only read with tm.In. That could raise the parallelism from "
            f"{analysis.parallelism:,.1f} to as much as {better:,.1f}.",
            cost,
        )


def _false_edges(analysis: Analysis, cost: float) -> Iterator[Finding]:
    method = analysis.recording.method
    if method == "exact":
        return
    before = find_dependencies(analysis.tasks, analysis.arrays, "exact").before
    better = analysis.parallelism_of(before)
    if better > _WORTH_SAYING * analysis.parallelism:
        yield Finding(
            "False edges",
            f'Method "{method}" orders tasks that share no byte. With "exact" the parallelism '
            f"would be {better:,.1f}, not {analysis.parallelism:,.1f}.",
            cost,
        )


def _caveats(analysis: Analysis) -> Iterator[Finding]:
    recording, statuses = analysis.recording, Counter(task.status for task in analysis.tasks)
    if analysis.timed and statuses["done"] < len(analysis.tasks):
        text = ", ".join(f"{n:,} {status}" for status, n in statuses.most_common()) + "."
        for index, task in enumerate(analysis.tasks):
            if task.status == "failed":
                text += f" The first to fail was task {index} ({task.name}), "
                text += f"submitted at {task.file}:{task.line}."
                break
        yield Finding("Not every task was done", text)
    if recording.checked:
        yield Finding(
            "The run was checked",
            "Tasks ran one at a time, and their times include the checks. Measure without check.",
        )
    if recording.dropped:
        yield Finding(
            "Recording stopped at its limit",
            f"These are the first {count(len(analysis.tasks), 'task')}. "
            f"Another {recording.dropped:,} ran unrecorded.",
        )
    if overruns := analysis.dependencies.overruns:
        yield Finding(
            "Some overlaps were not decided",
            f"The search ran out of budget in {count(overruns, 'test')}. "
            "Those views count as overlapping, so some edges may be false.",
        )
    if recording.runs > 1:
        yield Finding(
            "Several runtimes",
            f"The tasks of {recording.runs} runtimes are shown one runtime after another, "
            "without the time between them.",
        )
