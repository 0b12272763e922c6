"""The parts of the page that need no script: figures, findings, failures and the table of times."""

from __future__ import annotations

from collections import Counter
from pathlib import PurePath
from typing import TYPE_CHECKING

from tensormap._report.failures import GROUPS_SHOWN, by_name, exception_text, frames, traceback_text
from tensormap._report.svg import escape
from tensormap._report.times import Times, times_by_line
from tensormap._text import clipped, count, duration, source_text

if TYPE_CHECKING:
    from tensormap._graph.analysis import Analysis
    from tensormap._recording import TaskRecord
    from tensormap._report.failures import FailureGroup
    from tensormap._report.finding import Finding
    from tensormap._report.palette import Palette
    from tensormap._report.usage import Usage

_SHARES = {
    "working": "Working",
    "stalled": "In a task, off the CPU",
    "starting": "Task ready, not started",
    "unsubmitted": "Task not yet submitted",
    "blocked": "Waiting on dependencies",
}
_NAMES_LISTED, _LINES_LISTED, _TASKS_LINKED = 20, 12, 8


def settings(analysis: Analysis) -> str:
    recording = analysis.recording
    parts = [f'method "{recording.method}"']
    if recording.window:
        parts.insert(0, f"window {recording.window:,}")
    if recording.workers:
        parts.insert(0, count(recording.workers, "worker"))
    return escape(" · ".join(parts if recording.gil else [*parts, "free-threaded"]))


def figures(analysis: Analysis, usage: Usage | None) -> str:
    shown = {"Tasks": f"{len(analysis.tasks):,}", "Edges": f"{analysis.edge_count:,}"}
    if usage:
        shown["Run time"] = duration(usage.wall)
        shown["Time in tasks"] = duration(sum(analysis.costs))
    span = analysis.span
    shown["Critical path"] = duration(span) if analysis.timed else count(round(span), "task")
    shown["Parallelism"] = f"{analysis.parallelism:,.1f}"
    return "".join(f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in shown.items())


def usage_bar(usage: Usage) -> str:
    bar = key = ""
    for name, label in _SHARES.items():
        share = getattr(usage, name)
        if share >= 0.005:
            bar += f'<i class="{name}" style="flex:{100 * share:.2f}" title="{label}"></i>'
            key += f'<li><i class="swatch {name}"></i>{label} <b>{share:.0%}</b></li>'
    return f'<div class="bar">{bar}</div><ul class="key">{key}</ul>'


def finding_item(finding: Finding) -> str:
    kind = ' class="limiting"' if finding.limiting else ""
    return f"<li{kind}><b>{escape(finding.title)}.</b> {escape(finding.text)}</li>"


def failure_items(tasks: list[TaskRecord], groups: list[FailureGroup]) -> str:
    items = [_failure(tasks, group) for group in groups[:GROUPS_SHOWN]]
    if others := [group.failed[0] for group in groups[GROUPS_SHOWN:]]:
        items.append(f"<p>{count(len(others), 'other error')}, first in {_links(others)}</p>")
    return "".join(f"<li>{item}</li>" for item in items)


def _failure(tasks: list[TaskRecord], group: FailureGroup) -> str:
    first, *others = group.failed
    task, text = tasks[first], ""
    if failure := task.failure:
        text += f'<pre class="exception">{escape(exception_text(failure))}</pre>'
        for role, file, line, function in frames(failure):
            text += _quote(f"{role.capitalize()} in {escape(function)}", file, line)
    text += _quote(f"Task {_links([first])} was submitted", task.file, task.line)
    if others:
        text += f"<p>{count(len(others), 'more task')} failed likewise: {_links(others)}</p>"
    if skipped := group.skipped:
        names = escape(by_name(tasks, skipped))
        text += f"<p>{count(len(skipped), 'task')} skipped ({names}): {_links(skipped)}</p>"
    if failure and failure.traceback:
        traceback = escape(traceback_text(failure))
        text += (
            f'<details><summary>Traceback</summary><pre class="code">{traceback}</pre></details>'
        )
    return text


def _quote(what: str, file: str, line: int) -> str:
    code = source_text(file, line)
    block = f'<pre class="code">{escape(code)}</pre>' * bool(code)
    return f"<p>{what} at {_place(file, line)}</p>{block}"


def _place(file: str, line: int) -> str:
    return f'<code title="{escape(file)}">{escape(PurePath(file).name)}:{line}</code>'


def _links(tasks: list[int]) -> str:
    links = [f'<a href="#{task}" data-task="{task}">{task}</a>' for task in tasks[:_TASKS_LINKED]]
    return ", ".join(links) + ", …" * (len(tasks) > _TASKS_LINKED)


def times_table(analysis: Analysis, times: list[Times], palette: Palette) -> str:
    """A row for each name, and below it one for each of its lines if it has several."""
    timed = ["Wall time", "CPU time", "On the CPU", "Mean"] * analysis.timed
    headings = ["Name", "Tasks", *timed, "On critical path"]
    rows = ["<tr>" + "".join(f'<th scope="col">{heading}</th>' for heading in headings) + "</tr>"]
    on_path = set(analysis.critical_path)

    def row(times: Times, label: str, kind: str) -> str:
        """A click selects its longest task."""
        longest = max(times.tasks, key=analysis.costs.__getitem__)
        colours = {palette.colours[palette.labels[index]] for index in times.tasks}
        fill = colours.pop() if len(colours) == 1 else "none"
        statuses = Counter(analysis.tasks[index].status for index in times.tasks)
        badges = "".join(
            f' <span class="badge {status}">{statuses[status]:,} {status}</span>'
            for status in ("failed", "skipped", "cancelled")
            if statuses[status]
        )
        swatch = f'<i class="swatch" style="background:{fill}"></i>'
        cells = [f'<button data-task="{longest}">{swatch}{label}</button>{badges}']
        cells.append(f"{len(times.tasks):,}")
        if analysis.timed:
            cells += [*times.cells(), duration(times.cost / times.runs) if times.runs else "-"]
        cost = sum(analysis.costs[index] for index in on_path.intersection(times.tasks))
        cells.append(f"{cost / analysis.span:.0%}")
        return f'<tr class="{kind}">' + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>"

    for named in times[:_NAMES_LISTED]:
        rows.append(row(named, f'<span class="name">{escape(named.name)}</span>', "by-name"))
        lines = times_by_line(analysis, named)
        for line in lines[:_LINES_LISTED] if len(lines) > 1 else ():
            task = analysis.tasks[line.tasks[0]]
            code = escape(clipped(" ".join(source_text(task.file, task.line).split()), 70))
            label = f'{_place(task.file, task.line)} <code class="note">{code}</code>'
            rows.append(row(line, label, "by-line"))
        rows.append(_remainder(len(lines) - _LINES_LISTED, "other line", "by-line"))
    rows.append(_remainder(len(times) - _NAMES_LISTED, "other name", "by-name"))
    return "\n".join(filter(None, rows))


def _remainder(number: int, noun: str, kind: str) -> str:
    return f'<tr class="{kind}"><td class="note">and {count(number, noun)}</td></tr>' * (number > 0)
