"""A colour for each task name, the same in every picture of one graph."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensormap._graph.analysis import Analysis

# Mid-tones, which stand out on white and on near-black. Red is kept for the critical path.
COLOURS = ("#4c8bf5", "#f2a33c", "#2fb39a", "#a678e8", "#8db84a", "#e583bd", "#4fbfe0", "#b58a63")
OTHER = "#8d96a5"
CRITICAL = "#e5484d"


def colours(analysis: Analysis) -> dict[str, str]:
    """Every task name, the costliest first. Those past the palette's end share a grey."""
    totals: defaultdict[str, float] = defaultdict(float)
    for task, cost in zip(analysis.tasks, analysis.costs, strict=True):
        totals[task.name] += cost
    names = sorted(totals, key=totals.__getitem__, reverse=True)
    return dict.fromkeys(names, OTHER) | dict(zip(names, COLOURS, strict=False))
