"""The run in Chrome's trace event format, which Perfetto opens."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from tensormap._report.failures import exception_text
from tensormap._report.output import replacing
from tensormap._report.schedule import schedule

if TYPE_CHECKING:
    from collections.abc import Iterator
    from os import PathLike

    from tensormap._graph.analysis import Analysis


def save_trace(analysis: Analysis, path: str | PathLike[str]) -> None:
    encode = json.JSONEncoder(separators=(",", ":")).encode
    about = {"tasks": len(analysis.tasks), "unrecorded": analysis.recording.dropped}
    with replacing(path) as file:
        file.write(f'{{"displayTimeUnit":"ns","otherData":{encode(about)},"traceEvents":[')
        separator = "\n"
        for event in _events(analysis):
            file.write(separator + encode(event))
            separator = ",\n"
        file.write("\n]}\n")


def _events(analysis: Analysis) -> Iterator[dict[str, Any]]:
    lanes, lane, start, length, _ = schedule(analysis)

    def at(task: int, share: float) -> dict[str, Any]:
        """A place inside a task. Thread 0 is the kernel's idle thread to Perfetto, so skip it."""
        return {"pid": 1, "tid": lane[task] + 1, "ts": (start[task] + length[task] * share) / 1e3}

    process = "tensormap" if analysis.timed else "tensormap (never ran: 1 ms stands for a step)"
    yield {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": process}}
    for row in range(lanes):
        name = f"{'worker' if analysis.timed else 'lane'} {row}"
        yield {"ph": "M", "name": "thread_name", "pid": 1, "tid": row + 1, "args": {"name": name}}
    critical = set(analysis.critical_path)
    shown = [index for index, row in enumerate(lane) if row >= 0]
    for index in shown:
        task = analysis.tasks[index]
        details = {
            "task": index,
            "source": f"{task.file}:{task.line}",
            "status": task.status,
            "critical": index in critical,
        }
        if task.failure:
            details["error"] = exception_text(task.failure)
        event = {"ph": "X", "name": task.name, "cat": "task", "dur": length[index] / 1e3}
        yield event | at(index, 0) | {"args": details}
    edges = ((a, b) for b in shown for a in analysis.before[b] if lane[a] >= 0)
    for number, (a, b) in enumerate(edges):
        # An arrow's end binds to the task around it, and the middle is safe from rounding.
        arrow = {"name": "dependency", "cat": "edge", "id": number}
        yield {"ph": "s"} | arrow | at(a, 0.5)
        yield {"ph": "f", "bp": "e"} | arrow | at(b, 0.5)
