"""The graph in Graphviz's language."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

from tensormap._report.palette import FAILED, INK, NOT_RUN, make_palette
from tensormap._text import printable

if TYPE_CHECKING:
    from tensormap._graph.analysis import Analysis

# Graphviz reads entities such as &lt; in a label too.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "&": "&amp;"})


def to_dot(analysis: Analysis, edges: list[tuple[int, int]]) -> str:
    palette, critical = make_palette(analysis), set(pairwise(analysis.critical_path))
    lines = [
        "digraph tasks {",
        "  rankdir=LR;",
        '  node [shape=box, style="rounded,filled", penwidth=0, fontname="Helvetica"];',
    ]
    for index, task in enumerate(analysis.tasks):
        label = f"{index}: {printable(task.name).translate(_ESCAPES)}"
        style = f'fillcolor="{palette.colours[palette.labels[index]]}"'
        if task.status == "failed":
            label, style = f"{label} (failed)", f'fillcolor="{FAILED}", fontcolor="white"'
        elif task.status in NOT_RUN:
            label, style = f"{label} ({task.status})", 'style="rounded,dashed", penwidth=1'
        lines.append(f'  {index} [label="{label}", {style}];')
    for edge in edges:
        style = f' [color="{INK}", penwidth=3]' if edge in critical else ""
        lines.append(f"  {edge[0]} -> {edge[1]}{style};")
    return "\n".join([*lines, "}\n"])
