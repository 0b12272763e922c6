"""The public face of a recording. What it calls on is imported on use, to keep start-up fast."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from tensormap._recording import Recording, TaskRecord

if TYPE_CHECKING:
    from os import PathLike

    from tensormap._graph.analysis import Analysis
    from tensormap._graph.methods import Comparison
    from tensormap._graph.reason import Reason


class Graph:
    """A program's tasks and the edges between them. Tasks go by submission index.

    Get one from `tm.capture()` or from `Runtime(record=True).graph`.

    >>> a = np.zeros(8)
    >>> with tm.capture() as g:
    ...     _ = g.submit(np.copyto, tm.Out(a[:4]), 1.0)
    ...     _ = g.submit(np.copyto, tm.Out(a[4:]), 2.0)
    ...     _ = g.submit(np.sum, tm.In(a[2:6]))
    >>> g.edges
    [(0, 2), (1, 2)]
    >>> g.why(0, 2).hazard, g.why(0, 1).kind
    ('read after write', 'independent')
    >>> g.critical_path(), g.parallelism()
    ([0, 2], 1.5)
    """

    __module__ = "tensormap"

    def __init__(self, recording: Recording | None = None) -> None:
        self._recording = Recording() if recording is None else recording
        self._cached: Analysis | None = None

    def _snapshot(self) -> Recording:
        """The recording as of now. Return a new object whenever its contents have changed."""
        return self._recording

    def _analysis(self) -> Analysis:
        from tensormap._graph.analysis import Analysis

        recording = self._snapshot()
        if self._cached is None or self._cached.recording is not recording:
            self._cached = Analysis(recording)
        return self._cached

    def __len__(self) -> int:
        return len(self._snapshot().tasks)

    def __repr__(self) -> str:
        from tensormap._text import count

        return f"<tensormap.Graph of {count(len(self), 'task')}>"

    @property
    def tasks(self) -> list[TaskRecord]:
        """Each task's `name`, `file`, `line`, `status`, `worker`, and `start` and `end` seconds.

        A failed task has its `failure`, and a skipped one the index of its `cause`.
        """
        return list(self._snapshot().tasks)

    @property
    def edges(self) -> list[tuple[int, int]]:
        """Every (before, after), ordered by `after`, even where `before` had already finished."""
        return _as_edges(self._analysis().before)

    def transitive_reduction(self) -> list[tuple[int, int]]:
        """The edges that no longer path implies. They give the same order."""
        return _as_edges(self._analysis().reduced)

    def why(self, i: int, j: int) -> Reason:
        """Why two tasks are ordered, if they are. The answer prints as a few sentences.

        Its `kind` is "conflict", "future", "path" or "independent". It has the `path` between the
        tasks and their `sources`, and for a conflict the `hazard`, the two `arguments`, in
        `elements` an index into each that names the same memory, and how many are `shared`.
        """
        from tensormap._graph.reason import why

        analysis = self._analysis()
        first, last = sorted(_task_index(index, len(analysis.tasks)) for index in (i, j))
        if first == last:
            raise ValueError(f"why: needs two different tasks, but both are task {first}")
        return why(analysis, first, last)

    def critical_path(self, *, timed: bool = True) -> list[int]:
        """The chain that took longest; if no task ran or not `timed`, that with most tasks."""
        from tensormap._graph.paths import longest_path

        analysis = self._analysis()
        if timed:
            return list(analysis.critical_path)
        return longest_path(analysis.before, [1.0] * len(analysis.tasks))

    def parallelism(self, *, timed: bool = True) -> float:
        """All the work divided by the critical path's: the most that more workers could gain."""
        analysis = self._analysis()
        if timed:
            return analysis.parallelism
        return len(analysis.tasks) / (max(analysis.depths, default=0) + 1)

    def compare_methods(self) -> Comparison:
        """For each overlap method: `edges`, `false_edges`, `critical_path` and `parallelism`.

        The answer is a dict by method, and prints as a table.
        """
        from tensormap._graph.methods import METHODS, Comparison, method_cost

        analysis = self._analysis()
        return Comparison({method: method_cost(analysis, method) for method in METHODS})

    def summary(self) -> str:
        """What failed or what limits the run, in words, as at the top of the report."""
        from tensormap._report.summary import summary_text

        return summary_text(self._analysis())

    def to_dot(self, *, reduced: bool = False) -> str:
        """The graph in Graphviz's language, with only the transitive reduction if `reduced`."""
        from tensormap._report.dot import to_dot

        return to_dot(self._analysis(), self.transitive_reduction() if reduced else self.edges)

    def to_networkx(self) -> Any:
        """A `networkx.DiGraph` on the task indices, with the fields of `tasks` as attributes."""
        try:
            import networkx
        except ImportError as error:
            raise ImportError("to_networkx: needs networkx (pip install networkx)") from error

        graph = networkx.DiGraph()
        fields = ("name", "file", "line", "status", "worker", "start", "end")
        for index, task in enumerate(self.tasks):
            graph.add_node(index, **{name: getattr(task, name) for name in fields})
        graph.add_edges_from(self.edges)
        return graph

    def save_trace(self, path: str | PathLike[str]) -> None:
        """Write Chrome trace JSON for Perfetto, with a lane per worker and an arrow per edge."""
        from tensormap._report.trace import save_trace

        save_trace(self._analysis(), path)

    def save_report(self, path: str | PathLike[str], *, title: str = "Task graph") -> None:
        """Write one HTML file that shows where the time went. It needs no network."""
        from tensormap._report.document import save_report

        save_report(self._analysis(), path, title)

    def _repr_svg_(self) -> str:
        from tensormap._report.overview import overview
        from tensormap._report.palette import make_palette
        from tensormap._report.svg import to_svg

        analysis = self._analysis()
        return to_svg(overview(analysis, make_palette(analysis)))


def _as_edges(before: list[list[int]]) -> list[tuple[int, int]]:
    return [(other, task) for task, others in enumerate(before) for other in others]


def _task_index(index: int, size: int) -> int:
    try:
        index = operator.index(index)
    except TypeError:
        kind = type(index).__name__
        raise TypeError(f"why: a task goes by its submission index, not by a {kind}") from None
    if not -size <= index < size:
        raise IndexError(f"why: there is no task {index} in a graph of {size}")
    return index % size
