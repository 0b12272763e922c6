"""`tm.Runtime` and `tm.capture`: the runtime, put together with the graph and the checker."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from tensormap._checker import Checker
from tensormap._graph_api import Graph
from tensormap._runtime.base import close_and_report
from tensormap._runtime.capture import BaseCapture
from tensormap._runtime.observers import Observer
from tensormap._runtime.runtime import LocalRuntime, recording_of


class Runtime(LocalRuntime):
    """Runs tasks in parallel, so that memory ends as if they had run in the order of submission.

    `workers` is the number of threads: by default one for each bit of `core_mask`, or else for
    each CPU that the process may use. Workers are pinned to the mask's CPUs in turn. `submit`
    blocks while `window` tasks are unfinished, or while arrays that only unfinished tasks keep
    alive exceed `max_bytes`: by default a quarter of the memory that the process may use.
    `method` is the overlap test. `record` keeps `graph`. `check` verifies the marks, running one
    task at a time.

    Leaving the `with` block waits for every task and raises the earliest failure.

    >>> a = np.zeros((2, 4))
    >>> with tm.Runtime() as rt:
    ...     _ = rt.submit(a[:, :2].fill, 1)  # these two run at the same time
    ...     _ = rt.submit(a[:, 2:].fill, 2)
    ...     total = rt.submit(np.sum, tm.In(a))
    >>> float(total.result())
    12.0
    """

    __module__ = "tensormap"

    def __init__(
        self,
        workers: int | None = None,
        *,
        core_mask: int | None = None,
        window: int = 16384,
        method: str = "exact",
        record: bool = False,
        check: bool = False,
        max_bytes: int | None = None,
    ) -> None:
        observers = [make() for each in _forced for make in each.observers]
        # The checker needs to decide when tasks run, so it gives way to a tool's own observers.
        check = not observers and (check or any(each.check for each in _forced))
        if check:
            observers.append(Checker())
        super().__init__(
            workers,
            core_mask=core_mask,
            window=window,
            method=method,
            max_bytes=max_bytes,
            record=record or any(each.record for each in _forced),
            observers=observers,
            serial=check,
        )
        for each in _forced:
            each.runtimes.append(self)

    @property
    def graph(self) -> Graph:
        """The tasks so far, with their edges and times. It needs `record=True`."""
        recording = recording_of(self)
        if recording is None:
            raise RuntimeError("graph: nothing was recorded; make the runtime with record=True")
        return Graph(recording)


class Capture(BaseCapture, Graph):
    """What `tm.capture` returns."""

    def __init__(self, method: str) -> None:
        Graph.__init__(self)
        BaseCapture.__init__(self, method)


def capture(method: str = "exact") -> Capture:
    """Record tasks without running them: a Graph that also has `submit` and `run`.

    In its `with` block, calls to `@tm.task` functions are recorded too. It holds the arguments
    for as long as it lives. Logical tensors and tensors on a GPU are welcome.

    >>> a = np.ones(4)
    >>> with tm.capture() as g:
    ...     _ = g.submit(np.negative, tm.In(a[:2]), out=tm.Out(a[2:]))
    ...     _ = g.submit(np.add, tm.In(a), 1, out=tm.Out(a))
    >>> g.edges
    [(0, 1)]
    >>> with tm.Runtime() as rt:
    ...     g.run(rt)
    >>> a
    array([2., 2., 0., 0.])
    """
    return Capture(method)


class _Forced(NamedTuple):
    record: bool
    check: bool
    observers: Sequence[Callable[[], Observer]]
    runtimes: list[Runtime]


_forced: list[_Forced] = []


@contextmanager
def observing(
    record: bool, check: bool, observers: Sequence[Callable[[], Observer]] = ()
) -> Iterator[list[Runtime]]:
    """Force these options on each runtime made meanwhile, list them, and close them at the end.

    It lets a tool watch a program that it does not change.
    """
    forced = _Forced(record, check, observers, [])
    _forced.append(forced)
    try:
        yield forced.runtimes
    except KeyboardInterrupt:
        for runtime in forced.runtimes:
            close_and_report(runtime, cancel=True)
        raise
    finally:
        _forced.remove(forced)
        with ExitStack() as closing:  # closes all, whichever raise
            for runtime in forced.runtimes:
                closing.callback(runtime.close)
