"""The graph in Graphviz's language."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

from tensormap._report.palette import CRITICAL, colours
from tensormap._text import printable

if TYPE_CHECKING:
    from tensormap._graph.analysis import Analysis

# Graphviz reads entities such as &lt; in a label too.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "&": "&amp;"})


def to_dot(analysis: Analysis, edges: list[tuple[int, int]]) -> str:
    colour, critical = colours(analysis), set(pairwise(analysis.critical_path))
    lines = [
        "digraph tasks {",
        "  rankdir=LR;",
        '  node [shape=box, style="rounded,filled", penwidth=0, fontname="Helvetica"];',
    ]
    for index, task in enumerate(analysis.tasks):
        label = printable(task.name).translate(_ESCAPES)
        lines.append(f'  {index} [label="{index}: {label}", fillcolor="{colour[task.name]}"];')
    for edge in edges:
        style = f' [color="{CRITICAL}", penwidth=2]' if edge in critical else ""
        lines.append(f"  {edge[0]} -> {edge[1]}{style};")
    return "\n".join([*lines, "}\n"])
