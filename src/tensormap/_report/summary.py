"""Say in words what failed in a run, or what limits it."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tensormap._recording import collector_paused
from tensormap._report import failures, limits
from tensormap._report.advice import needless_edges
from tensormap._report.finding import Finding
from tensormap._report.times import Times, times_by_name, times_text
from tensormap._report.usage import Usage, measure_usage
from tensormap._text import count, printable

if TYPE_CHECKING:
    from collections.abc import Iterator

    from tensormap._graph.analysis import Analysis

# A task may be meant to wait, so waiting comes first only if it costs well over any other limit.
_WEIGHT_OF_WAITING = 0.6


@dataclass
class Summary:
    headline: str
    subhead: str
    failures: list[failures.FailureGroup]
    findings: list[Finding]  # the main limit first
    usage: Usage | None  # None if no task ran
    times: list[Times]


@collector_paused()
def summarise(analysis: Analysis) -> Summary:
    tasks = analysis.tasks
    if not tasks:
        return Summary("No task was recorded.", "", [], [], None, [])
    usage, times = measure_usage(analysis) if analysis.timed else None, times_by_name(analysis)
    failed = failures.failure_groups(tasks)
    # What limited a fragment of the program says little about the program.
    cut_short = failed and any(task.status in ("skipped", "cancelled") for task in tasks)
    findings = [] if cut_short else _limits(analysis, usage, times)
    if failed:
        headline = failures.failure_headline(tasks, failed[0].failed[0])
        subhead = f"Of {count(len(tasks), 'task')}: {failures.outcomes(tasks)}"
    else:
        headline, subhead = _headline(analysis, usage, findings[0])
        if any(task.status != ("done" if usage else "pending") for task in tasks):
            findings.append(Finding("Not every task was done", failures.outcomes(tasks)))
    return Summary(headline, subhead, failed, [*findings, *_caveats(analysis)], usage, times)


def summary_text(analysis: Analysis) -> str:
    summary = summarise(analysis)
    fill = textwrap.TextWrapper(100, break_long_words=False, break_on_hyphens=False).fill
    if summary.failures:
        parts = [f"{summary.headline}\n{summary.subhead}"]
        shown = summary.failures[: failures.GROUPS_SHOWN]
        parts += [failures.failure_text(analysis.tasks, group) for group in shown]
        if others := len(summary.failures) - len(shown):
            parts.append(f"And {count(others, 'other error')}.")
    else:
        parts = [fill(f"{summary.headline} {summary.subhead}")]
    parts += [fill(printable(f"{title}. {text}")) for title, text, _ in summary.findings]
    if summary.usage:
        parts.append(times_text(analysis, summary.times))
    return printable("\n\n".join(parts))


def _limits(analysis: Analysis, usage: Usage | None, times: list[Times]) -> list[Finding]:
    def weight(finding: Finding) -> tuple[bool, float]:
        waiting = finding.title == limits.TASKS_WAIT
        return finding.limiting, finding.cost * (_WEIGHT_OF_WAITING if waiting else 1)

    findings = [
        # Without times, a needless edge is always worth a warning.
        *needless_edges(analysis, usage.blocked if usage else 1.0),
        limits.critical_path(analysis, usage, times),
        *(limits.idle_workers(analysis, usage, times) if usage else ()),
    ]
    return sorted(findings, key=weight, reverse=True)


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


def _caveats(analysis: Analysis) -> Iterator[Finding]:
    recording = analysis.recording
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
