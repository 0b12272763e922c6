"""What each overlap method would cost one program."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from tensormap._graph.edges import conflicts, find_dependencies
from tensormap._graph.paths import depths

if TYPE_CHECKING:
    from tensormap._graph.analysis import Analysis

METHODS = ("bbox", "hbb", "gcd", "exact")


class MethodCost(NamedTuple):
    edges: int
    false_edges: int  # between tasks that have no byte in conflict
    critical_path: int  # the number of tasks in the longest chain
    parallelism: float


class Comparison(dict[str, MethodCost]):
    """The answer of `Graph.compare_methods`: a dict by method that prints as a table."""

    def __repr__(self) -> str:
        lines = ["method      edges  false edges  critical path  parallelism"]
        lines += [
            f"{method:<6} {edges:>10,} {false:>12,} {path:>14,} {parallelism:>12,.2f}"
            for method, (edges, false, path, parallelism) in self.items()
        ]
        return "\n".join(lines)


def method_cost(analysis: Analysis, method: str) -> MethodCost:
    tasks = analysis.tasks
    if method == analysis.recording.method:
        before = analysis.before
    else:
        before = find_dependencies(tasks, analysis.arrays, method).before
    false_edges = sum(
        other not in task.futures and not any(conflicts(tasks[other], task, "exact"))
        for task, others in zip(tasks, before, strict=True)
        for other in others
    )
    length = max(depths(before), default=-1) + 1
    return MethodCost(sum(map(len, before)), false_edges, length, analysis.parallelism_of(before))
