"""Fill in the report's page, and inline its style, scripts and data."""

from __future__ import annotations

import base64
import json
import zlib
from collections import defaultdict
from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING

from tensormap._graph.analysis import ran
from tensormap._recording import collector_paused
from tensormap._report.output import replacing
from tensormap._report.overview import overview
from tensormap._report.palette import colours
from tensormap._report.payload import payload
from tensormap._report.summary import Finding, summarise
from tensormap._report.svg import escape, to_svg
from tensormap._text import count, duration

if TYPE_CHECKING:
    from os import PathLike

    from tensormap._graph.analysis import Analysis
    from tensormap._report.usage import Usage

# They become one module, in this order, so each may use what those before it define.
_SCRIPTS = ("dom", "model", "footprint", "figure", "details", "timeline", "graph", "main")
_SHARES = {
    "working": "Working",
    "stalled": "In a task, off the CPU",
    "starting": "Task ready, not started",
    "unsubmitted": "Task not yet submitted",
    "blocked": "Waiting on dependencies",
}
_NAMES_LISTED = 20


@collector_paused()
def save_report(analysis: Analysis, path: str | PathLike[str], title: str) -> None:
    with replacing(path) as file:
        summary, picture = summarise(analysis), overview(analysis)
        data = json.dumps(payload(analysis), separators=(",", ":")).encode()
        page = Template(_source("report.html")).substitute(
            title=escape(title),
            settings=escape(_settings(analysis)),
            headline=escape(summary.headline),
            subhead=escape(summary.subhead),
            figures=_figures(analysis, summary.usage),
            usage=_usage(summary.usage) if summary.usage else "",
            findings="\n".join(map(_finding, summary.findings)),
            picture=to_svg(picture),
            picture_kind="groups" if picture.grouped else "tasks",
            names=_names(analysis),
            style=_source("report.css"),
            data=base64.b64encode(zlib.compress(data, 3)).decode(),
            script="\n".join(_source(f"{name}.js") for name in _SCRIPTS),
        )
        file.write(page)


def _source(name: str) -> str:
    return (files("tensormap._report") / "page" / name).read_text(encoding="utf-8")


def _settings(analysis: Analysis) -> str:
    recording = analysis.recording
    parts = [f'method "{recording.method}"']
    if recording.workers:
        parts = [count(recording.workers, "worker"), f"window {recording.window:,}", *parts]
    return " · ".join(parts if recording.gil else [*parts, "free-threaded"])


def _figures(analysis: Analysis, usage: Usage | None) -> str:
    figures = {"Tasks": f"{len(analysis.tasks):,}", "Edges": f"{analysis.edge_count:,}"}
    if usage:
        figures["Run time"] = duration(usage.wall)
        figures["Time in tasks"] = duration(sum(analysis.costs))
    figures["Critical path"] = _cost(analysis, analysis.span)
    figures["Parallelism"] = f"{analysis.parallelism:,.1f}"
    return "".join(f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in figures.items())


def _cost(analysis: Analysis, cost: float) -> str:
    return duration(cost) if analysis.timed else count(round(cost), "task")


def _usage(usage: Usage) -> str:
    bar = key = ""
    for name, label in _SHARES.items():
        share = getattr(usage, name)
        if share >= 0.005:
            bar += f'<i class="{name}" style="flex:{100 * share:.2f}" title="{label}"></i>'
            key += f'<li><i class="swatch {name}"></i>{label} <b>{share:.0%}</b></li>'
    return f'<div class="bar">{bar}</div><ul class="key">{key}</ul>'


def _finding(finding: Finding) -> str:
    kind = ' class="limiting"' if finding.limiting else ""
    return f"<li{kind}><b>{escape(finding.title)}.</b> {escape(finding.text)}</li>"


def _names(analysis: Analysis) -> str:
    """The table of task names, the costliest first. A row selects that name's longest task."""
    costs, on_path = analysis.costs, set(analysis.critical_path)
    by_name: defaultdict[str, list[int]] = defaultdict(list)
    for index, task in enumerate(analysis.tasks):
        by_name[task.name].append(index)
    headings = ["Name", "Tasks", *["Total", "Mean", "Longest"] * analysis.timed, "On critical path"]
    rows = ["<tr>" + "".join(f"<th>{heading}</th>" for heading in headings) + "</tr>"]
    for name, colour in list(colours(analysis).items())[:_NAMES_LISTED]:
        tasks = by_name[name]
        longest, total = max(tasks, key=costs.__getitem__), sum(costs[index] for index in tasks)
        cells = [
            f'<button data-task="{longest}"><i class="swatch" style="background:{colour}"></i>'
            f'<span class="name">{escape(name)}</span></button>',
            f"{len(tasks):,}",
        ]
        if analysis.timed:
            runs = sum(ran(analysis.tasks[index]) for index in tasks)
            cells += map(duration, (total, total / runs, costs[longest])) if runs else ["-"] * 3
        cells.append(f"{sum(costs[i] for i in on_path.intersection(tasks)) / analysis.span:.0%}")
        rows.append("<tr>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>")
    if (others := len(by_name) - _NAMES_LISTED) > 0:
        rows.append(f'<tr><td class="note">and {count(others, "other name")}</td></tr>')
    return "\n".join(rows)
