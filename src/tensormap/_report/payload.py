"""The data that the report's scripts read: tables as columns, which compress and parse well."""

from __future__ import annotations

from collections import defaultdict
from functools import lru_cache
from itertools import count, pairwise
from typing import TYPE_CHECKING, Any

from tensormap._graph.arrays import geometry_of, is_object, place_of
from tensormap._layout import Region
from tensormap._report.palette import colours
from tensormap._report.schedule import STEP, schedule
from tensormap._report.shapes import shape_to_draw
from tensormap._text import printable, source_text

if TYPE_CHECKING:
    import numpy as np

    from tensormap._graph.analysis import Analysis

_MAX_EDGES = 2_000_000


def payload(analysis: Analysis) -> dict[str, Any]:
    tasks, slots, colour = analysis.tasks, schedule(analysis), colours(analysis)
    names = {name: index for index, name in enumerate(colour)}
    sources, statuses = _numbering(), _numbering()
    views, rows = _views(analysis)
    before = _trimmed(analysis)
    columns = {
        "name": [names[task.name] for task in tasks],
        "source": [sources[task.file, task.line] for task in tasks],
        "status": [statuses[task.status] for task in tasks],
        "lane": slots.lane,
        "start": slots.start,
        "length": slots.length,
        "submitted": [round((task.submitted - slots.origin) * 1e9) for task in tasks],
        "cpu": [None if task.cpu is None else round(task.cpu * 1e9) for task in tasks],
        "views": [[rows[id(a)] for a in task.arguments if id(a) in rows] for task in tasks],
        # Distances back, which repeat in a loop where indices do not.
        "before": [[index - other for other in others] for index, others in enumerate(before)],
        "futures": {index: task.futures for index, task in enumerate(tasks) if task.futures},
    }
    return views | {
        "tasks": columns,
        "names": [printable(name) for name in names],
        "colours": list(colour.values()),
        "sources": [printable(f"{file}:{line}") for file, line in sources],
        "code": [printable(source_text(*source)) for source in sources],
        "statuses": list(statuses),
        "critical": analysis.critical_path,
        "lanes": slots.lanes,
        "step": None if analysis.timed else STEP,
        "method": analysis.recording.method,
        "trimmed": before is not analysis.before,
    }


def _numbering() -> defaultdict[Any, int]:
    """Gives each new key the next number."""
    return defaultdict(count().__next__)


def _views(analysis: Analysis) -> tuple[dict[str, Any], dict[int, int]]:
    """The tables of views and arrays, and each argument's row by its id."""
    roles, layouts, views = _numbering(), _numbering(), _numbering()
    arrays: list[dict[str, Any]] = []
    rows = {}
    for space, group in enumerate(analysis.arrays):
        zero = min(array.low for array in group)  # JavaScript's numbers cannot hold every address
        for array in group:
            seen = set()
            for argument in array.arguments:
                geometry = geometry_of(argument.view)
                seen.add(layout := geometry[1:])
                offset = geometry.offset + place_of(argument.view)[1] - zero
                rows[id(argument)] = views[
                    roles[argument[:3]], len(arrays), layouts[layout], offset
                ]
            drawn, view = shape_to_draw(array, seen), array.arguments[0].view
            arrays.append(
                {
                    "space": space,
                    "known": bool(array.allocation),
                    "origin": drawn.offset - zero,
                    "layout": layouts[drawn[1:]],
                    "object": is_object(view),
                    "inferred": drawn != array.whole,
                    "dtype": None
                    if isinstance(view, Region)
                    else _dtype_name(view.dtype, drawn.itemsize),
                }
            )
    columns = zip(*views, strict=True)
    tables = {
        "roles": [(printable(name), mode, marked) for name, mode, marked in roles],
        "layouts": list(layouts),
        "arrays": arrays,
        "views": dict(zip(("role", "array", "layout", "offset"), columns, strict=False)),
    }
    return tables, rows


@lru_cache
def _dtype_name(dtype: np.dtype[Any], itemsize: int) -> str:
    known = dtype.itemsize == itemsize and not dtype.name.startswith("void")
    return dtype.name if known else f"{itemsize}-byte items"


def _trimmed(analysis: Analysis) -> list[list[int]]:
    """Every edge, or if they are too many, each task's latest and the critical path's."""
    if analysis.edge_count <= _MAX_EDGES:
        return analysis.before
    keep = max(_MAX_EDGES // len(analysis.tasks), 1)
    before = [others[-keep:] for others in analysis.before]
    for a, b in pairwise(analysis.critical_path):
        before[b] = sorted({a, *before[b]})
    return before
