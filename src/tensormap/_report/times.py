"""Wall time against CPU time, by task name and by line."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

from tensormap._graph.analysis import cpu_time, ran
from tensormap._text import count, duration, shorten

if TYPE_CHECKING:
    from tensormap._graph.analysis import Analysis

_NAMES_PRINTED = 8


class Times(NamedTuple):
    """Of some tasks with one name. In a graph that never ran, `cost` counts tasks."""

    name: str
    tasks: list[int]
    runs: int
    cost: float
    cpu: float
    measured: bool  # whether any had its CPU time measured

    def cells(self) -> list[str]:
        """Wall time, CPU time, and the one as a share of the other."""
        if not self.runs:
            return ["-"] * 3
        if not self.measured:
            return [duration(self.cost), "-", "-"]
        return [duration(self.cost), duration(self.cpu), f"{self.cpu / self.cost:.0%}"]


def times_by_name(analysis: Analysis) -> list[Times]:
    """The costliest first."""
    groups: defaultdict[object, list[int]] = defaultdict(list)
    for index, task in enumerate(analysis.tasks):
        groups[task.name].append(index)
    return _ranked(analysis, groups)


def times_by_line(analysis: Analysis, named: Times) -> list[Times]:
    groups: defaultdict[object, list[int]] = defaultdict(list)
    for index in named.tasks:
        groups[analysis.tasks[index].file, analysis.tasks[index].line].append(index)
    return _ranked(analysis, groups)


def _ranked(analysis: Analysis, groups: dict[object, list[int]]) -> list[Times]:
    rows = []
    for members in groups.values():
        runs = [task for task in map(analysis.tasks.__getitem__, members) if ran(task)]
        cost, cpu = sum(map(analysis.costs.__getitem__, members)), sum(map(cpu_time, runs))
        name, measured = analysis.tasks[members[0]].name, any(t.cpu is not None for t in runs)
        rows.append(Times(name, members, len(runs), cost, cpu, measured))
    return sorted(rows, key=lambda row: row.cost, reverse=True)


def times_text(analysis: Analysis, rows: list[Times]) -> str:
    """Native tasks go by line too: the tiles of one `tm.parallel` function all have its name."""
    table = [["name", "tasks", "wall time", "CPU time", "on the CPU"]]
    for row in rows[:_NAMES_PRINTED]:
        table.append([" ".join(shorten(row.name).split()), f"{len(row.tasks):,}", *row.cells()])
        lines = times_by_line(analysis, row) if analysis.tasks[row.tasks[0]].native else []
        for part in lines[:_NAMES_PRINTED] if len(lines) > 1 else ():
            line = analysis.tasks[part.tasks[0]].line
            table.append([f"  line {line}", f"{len(part.tasks):,}", *part.cells()])
    width = max(len(cells[0]) for cells in table)
    text = [name.ljust(width) + "".join(f"{cell:>12}" for cell in rest) for name, *rest in table]
    if len(rows) > _NAMES_PRINTED:
        text.append(f"and {count(len(rows) - _NAMES_PRINTED, 'other name')}")
    return "\n".join(text)
