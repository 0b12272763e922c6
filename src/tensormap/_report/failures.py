"""What failed in a run, and what was skipped for it."""

from __future__ import annotations

import textwrap
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, NamedTuple

from tensormap._report.finding import listed
from tensormap._text import clipped, count, source_text

if TYPE_CHECKING:
    from tensormap._recording import Failure, TaskRecord

GROUPS_SHOWN = 5
_LONGEST_HEADLINE, _LONGEST_MESSAGE, _LONGEST_TRACEBACK = 160, 2000, 20_000
_STATUSES = ("failed", "skipped", "cancelled", "pending", "done")


class FailureGroup(NamedTuple):
    """The tasks of one name that raised one type of exception on one line."""

    failed: list[int]
    skipped: list[int]


def failure_groups(tasks: list[TaskRecord]) -> list[FailureGroup]:
    """In the order of their first task, so the first is what a sequential run would have raised."""
    groups: defaultdict[object, FailureGroup] = defaultdict(lambda: FailureGroup([], []))
    group_of = {}
    for index, task in enumerate(tasks):
        if task.status == "failed":
            failure = task.failure
            place = failure and (failure.type, *frames(failure))
            group_of[index] = groups[task.name, place]
            group_of[index].failed.append(index)
    for index, task in enumerate(tasks):
        if task.status == "skipped" and task.cause in group_of:
            group_of[task.cause].skipped.append(index)
    return list(groups.values())


def frames(failure: Failure) -> list[tuple[str, str, int, str]]:
    """The raising line and the task's own, each as its role, file, line and function."""
    found = [("raised", failure.file, failure.line, failure.function)] * bool(failure.file)
    if failure.through and failure.through[:2] != (failure.file, failure.line):
        found.append(("called", *failure.through))
    return found


def exception_text(failure: Failure, most: int = _LONGEST_MESSAGE) -> str:
    return f"{failure.type}: {clipped(failure.message, most)}" if failure.message else failure.type


def traceback_text(failure: Failure) -> str:
    """A long one loses its middle: the raising line is at the end."""
    text, half = failure.traceback, _LONGEST_TRACEBACK // 2
    return text if len(text) <= 2 * half else f"{text[:half]}\n…\n{text[-half:]}"


def failure_headline(tasks: list[TaskRecord], index: int) -> str:
    task = tasks[index]
    if task.failure is None:
        return f"Task {index} ({task.name}) failed."
    first_line = exception_text(task.failure, _LONGEST_HEADLINE).partition("\n")[0]
    return f"Task {index} ({task.name}) failed with {first_line}"


def outcomes(tasks: list[TaskRecord]) -> str:
    statuses = Counter[str](task.status for task in tasks)
    return ", ".join(f"{statuses[name]:,} {name}" for name in _STATUSES if statuses[name]) + "."


def by_name(tasks: list[TaskRecord], indices: list[int]) -> str:
    names = Counter(tasks[index].name for index in indices)
    return listed([f"{number:,} {name}" for name, number in names.most_common()])


def failure_text(tasks: list[TaskRecord], group: FailureGroup) -> str:
    """Lines that must not be wrapped: they hold code and the exception's own text."""
    first, *others = group.failed
    task = tasks[first]
    lines = [f"An error in task {first} ({task.name}), submitted at {task.file}:{task.line}"]
    lines.append(textwrap.indent(source_text(task.file, task.line), " " * 4))
    if failure := task.failure:
        for role, file, line, function in frames(failure):
            lines.append(f"  {role} at {file}:{line}, in {function}")
            lines.append(textwrap.indent(source_text(file, line), " " * 4))
        lines.append(textwrap.indent(exception_text(failure), " " * 2))
    if others:
        lines.append(f"  {count(len(others), 'more task')} failed likewise: {_ranges(others)}")
    if group.skipped:
        lines.append(f"  {count(len(group.skipped), 'task')} skipped: {_ranges(group.skipped)}")
        lines.append(f"    ({by_name(tasks, group.skipped)})")
    return "\n".join(filter(None, lines))


def _ranges(indices: list[int]) -> str:
    """Such as "3 to 7, 9"."""
    spans: list[list[int]] = []
    for index in indices:
        if spans and spans[-1][1] == index - 1:
            spans[-1][1] = index
        else:
            spans.append([index, index])
    words = [f"{first} to {last}" if first < last else str(first) for first, last in spans[:8]]
    return ", ".join(words) + ", …" * (len(spans) > len(words))
