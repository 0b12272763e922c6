"""A colour for each task name, the same in every picture of one graph."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tensormap._graph.analysis import Analysis

# Mid-tones, which stand out on white and on near-black. Red means a failure and nothing else.
COLOURS = ("#4c8bf5", "#f2a33c", "#2fb39a", "#a678e8", "#8db84a", "#d9c84a", "#4fbfe0", "#b58a63")
OTHER = "#8d96a5"
FAILED = "#d1242f"
INK = "#14181f"  # of text, and of the critical path
NOT_RUN = ("skipped", "cancelled")  # statuses that are drawn hollow


class Palette(NamedTuple):
    labels: list[str]  # for each task: its name, with its line if that tells more
    colours: dict[str, str]  # for each label, the costliest first. The last ones share a grey


def make_palette(analysis: Analysis) -> Palette:
    """Native tasks go by line too: the tiles of one `tm.parallel` function all have its name."""
    tasks = analysis.tasks
    lines = Counter(name for name, _ in {(task.name, task.line) for task in tasks if task.native})
    labels = [
        f"{task.name}:{task.line}" if task.native and lines[task.name] > 1 else task.name
        for task in tasks
    ]
    totals: defaultdict[str, float] = defaultdict(float)
    for label, cost in zip(labels, analysis.costs, strict=True):
        totals[label] += cost
    ranked = sorted(totals, key=totals.__getitem__, reverse=True)
    return Palette(labels, dict.fromkeys(ranked, OTHER) | dict(zip(ranked, COLOURS, strict=False)))
