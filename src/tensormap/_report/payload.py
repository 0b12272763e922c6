"""The data that the report's scripts read: tables as columns, which compress and parse well."""

from __future__ import annotations

from collections import defaultdict
from functools import lru_cache
from itertools import count
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from tensormap._graph.arrays import Array, is_object
from tensormap._graph.counting import runs_of
from tensormap._graph.edges import hazard
from tensormap._graph.reason import VERBS, manner
from tensormap._layout import Region
from tensormap._layout.geometry import Geometry
from tensormap._recording import Mode
from tensormap._report.failures import exception_text, frames, traceback_text
from tensormap._report.overlaps import Overlaps, find_overlaps
from tensormap._report.palette import Palette
from tensormap._report.schedule import STEP, schedule
from tensormap._report.shapes import Layout, shape_to_draw
from tensormap._text import printable, source_text

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tensormap._graph.analysis import Analysis
    from tensormap._recording import Argument, TaskRecord

_TRACEBACKS = 100
_BRIEF_MESSAGE = 120  # of the failures after those
_EXACT = 2**53  # JavaScript's numbers hold the integers below this


def payload(analysis: Analysis, palette: Palette) -> dict[str, Any]:
    tasks, slots, overlaps = analysis.tasks, schedule(analysis), find_overlaps(analysis)
    labels = {label: index for index, label in enumerate(palette.colours)}
    names, sources, statuses = _numbering(), _numbering(), _numbering()
    tables, rows = _arguments(analysis, overlaps)
    columns = {
        "name": [names[task.name] for task in tasks],
        "label": [labels[label] for label in palette.labels],
        "source": [sources[task.file, task.line] for task in tasks],
        "status": [statuses[task.status] for task in tasks],
        "lane": slots.lane,
        "start": slots.start,
        "length": slots.length,
        "submitted": [round((task.submitted - slots.origin) * 1e9) for task in tasks],
        "cpu": [None if task.cpu is None else round(task.cpu * 1e9) for task in tasks],
        "arguments": [[rows[id(a)] for a in task.arguments if id(a) in rows] for task in tasks],
        # Distances back, which repeat in a loop where indices do not.
        "before": [[i - other for other in others] for i, others in enumerate(overlaps.before)],
        # These are by index, for the tasks that have one.
        "futures": {i: task.futures for i, task in enumerate(tasks) if task.futures},
        "cause": {i: task.cause for i, task in enumerate(tasks) if task.cause is not None},
        "priority": {i: task.priority for i, task in enumerate(tasks) if task.priority},
        "threads": {i: task.threads for i, task in enumerate(tasks) if task.threads > 1},
        "failure": _failures(tasks, sources),
    }
    return tables | {
        "tasks": columns,
        "names": [printable(name) for name in names],
        "labels": [printable(label) for label in labels],
        "colours": list(palette.colours.values()),
        "sources": [printable(f"{file}:{line}") for file, line in sources],
        "code": [printable(source_text(*source)) for source in sources],
        "statuses": list(statuses),
        "critical": analysis.critical_path,
        "lanes": slots.lanes,
        "step": None if analysis.timed else STEP,
        "method": analysis.recording.method,
        "verbs": VERBS,
        "hazards": {a: {b: hazard(a, b) for b in get_args(Mode)} for a in get_args(Mode)},
        "sharings": [_for_javascript(found) for found in overlaps.sharings],
        "everyPair": overlaps.complete,
        "everyEdge": overlaps.before is analysis.before,
    }


def _numbering(first: Sequence[Any] = ()) -> defaultdict[Any, int]:
    """Gives each new key the next number."""
    return defaultdict(count(len(first)).__next__, zip(first, count()))


def _for_javascript(value: Any) -> Any:
    """With each integer that a double would round as a string, which BigInt reads."""
    if isinstance(value, tuple | list):
        return [
            item if type(item) is int and -_EXACT < item < _EXACT else _for_javascript(item)
            for item in value
        ]
    return str(value) if type(value) is int else value


def _failures(tasks: list[TaskRecord], sources: defaultdict[Any, int]) -> dict[int, Any]:
    failures: dict[int, Any] = {}
    for index, task in enumerate(tasks):
        if failure := task.failure:
            whole = len(failures) < _TRACEBACKS
            text = exception_text(failure) if whole else exception_text(failure, _BRIEF_MESSAGE)
            failures[index] = {
                "text": printable(text),
                "frames": [
                    (role.capitalize(), printable(function), sources[file, line])
                    for role, file, line, function in frames(failure)
                ],
                "traceback": whole and printable(traceback_text(failure)),
            }
    return failures


def _arguments(analysis: Analysis, overlaps: Overlaps) -> tuple[dict[str, Any], dict[int, int]]:
    """The tables of arguments, views and arrays, and each argument's row by its id."""
    views, kinds = overlaps.views, _numbering()
    layouts = _numbering(views.layouts)
    roles: dict[object, tuple[int, Argument]] = {}
    arrays, arguments, rows = list[tuple[int, int, int]](), _numbering(), {}
    for space, group in enumerate(analysis.arrays):
        zero = min(array.low for array in group)
        described: dict[object, tuple[int, int, int]] = {}
        for array in group:
            seen = set()
            for argument, _ in array.views:
                name, mode, marked, view, allocation, reached = argument
                role = roles.setdefault((name, mode, marked, reached), (len(roles), argument))[0]
                number = views.number[id(argument)]
                seen.add(views.layout[number])
                rows[id(argument)] = arguments[role, number, len(arrays), allocation]
            # Temporaries come back to the same place, with the same views.
            key = *array[1:4], frozenset(seen), getattr(view, "dtype", None)
            if key not in described:
                drawn = shape_to_draw(array, [views.layouts[layout] for layout in seen])
                dtype = None if isinstance(view, Region) else _element_name(array, drawn.itemsize)
                kind = kinds[layouts[drawn[1:]], dtype, is_object(view), drawn != array.whole]
                described[key] = space, drawn.offset - zero, kind
            arrays.append(described[key])
    tables = {
        "roles": [(printable(a.name), a.mode, manner(a)) for _, a in roles.values()],
        "layouts": [_layout(layout) for layout in layouts],
        "kinds": list(kinds),
        "arrays": _columns(arrays, "space", "origin", "kind"),
        "arguments": _columns(list(arguments), "role", "view", "array", "allocation"),
        "views": {
            "layout": views.layout,
            "offset": _column(views.offset),
            "pairs": np.bincount(overlaps.later, minlength=len(views.view)).tolist(),
        },
        "pairs": {
            "distance": (overlaps.later - overlaps.earlier).tolist(),
            "sharing": overlaps.answers.tolist(),
        },
    }
    return tables, rows


def _column(values: list[int]) -> Any:
    return values if max(values, default=0) < _EXACT else _for_javascript(values)


def _columns(rows: list[Any], *names: str) -> dict[str, Any]:
    return {name: _column([row[i] for row in rows]) for i, name in enumerate(names)}


def _layout(layout: Layout) -> Any:
    """As it was given, and as runs of bytes to draw."""
    return _for_javascript((*layout, *runs_of(Geometry(0, *layout))))


def _element_name(array: Array, itemsize: int) -> str:
    """The type of a view whose elements are the array's. `z.real` is not one."""
    for argument, geometry in array.views:
        if geometry.itemsize == itemsize and not isinstance(argument.view, Region):
            return _dtype_name(argument.view.dtype)
    return f"items of {itemsize} bytes"


@lru_cache
def _dtype_name(dtype: np.dtype[Any]) -> str:
    return f"items of {dtype.itemsize} bytes" if dtype.name.startswith("void") else dtype.name
