"""`tm.capture`: record tasks without running them, then run them as often as you like."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextvars import Token
from functools import partial
from typing import Any, Self, TypeVar

from tensormap import _kernels
from tensormap._graph_api import Graph
from tensormap._map import TensorMap
from tensormap._native.runtime import Recorder, Replay
from tensormap._recording import Recording, TaskRecord
from tensormap._runtime import resizable
from tensormap._runtime.calls import Call, bind
from tensormap._runtime.describe import (
    Description,
    describe,
    new_recording,
    read_descriptions,
    read_log,
)
from tensormap._runtime.future import Future
from tensormap._runtime.runtime import SLICE, Runtime
from tensormap._runtime.scope import Scope, current

T = TypeVar("T")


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


class Capture(Graph):
    """What `tm.capture` returns."""

    def __init__(self, method: str) -> None:
        TensorMap(method=method)  # refuses an unknown method now, not at the first question
        super().__init__()
        self._method = method
        self._calls: dict[Future[Any], Call] = {}
        self._indices: dict[Future[Any], int] = {}
        self._descriptions: list[Description] = []
        self._layouts = Recorder(0)  # notes the arguments, and logs no task
        self._tokens: list[Token[Scope | None]] = []
        self._adding, self._running = threading.RLock(), threading.Lock()
        self._recorded_run: tuple[Runtime, list[int]] | None = None
        self._current_recording: Recording | None = None
        self._compiled: _Compiled | None = None

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Record a call, as `Runtime.submit` would run it. Its future follows the latest run."""
        call = bind(fn, args, kwargs)
        call.tracked.extend(resizable.identities(call.tracked))
        futures = (promised.future for promised in call.promised)
        sources = [self._indices[future] for future in futures if future in self._indices]
        # A native call allocates its outputs once, but each run must return new ones.
        allocates = call.fn is _kernels.div_grad and call.kwargs.get("out") is None
        task = call.as_task(native=not allocates, kept=True)
        with self._adding:
            self._indices[task] = len(self._descriptions)
            self._calls[task] = call
            self._descriptions.append(describe(task, call, sources, self._layouts))
            self._recorded_run = self._current_recording = self._compiled = None
        return task

    def run(self, rt: Runtime) -> None:
        """Run the tasks on `rt` with no analysis, wait for them, and raise the earliest failure.

        They start once the runtime's earlier tasks have finished, and work on what the arrays hold
        then. If the runtime records, this graph gets the times of the run.
        """
        if not isinstance(rt, Runtime):
            raise TypeError(f"run: expected a tm.Runtime, but got {type(rt).__name__}")
        rt._require_open("run")
        with self._adding:
            compiled = self._compiled = self._compiled or _Compiled(
                self._calls, self._descriptions, self._method
            )
        for future in compiled.outside_futures:
            future.result()
        if not self._running.acquire(blocking=False):
            raise RuntimeError("run: this graph is running already")
        try:
            if rt._recorder is not None or rt._checker is not None:
                self._submit_each(rt, compiled)
            else:
                _replay(rt, compiled)
        except KeyboardInterrupt:
            rt._on_interrupt()
            raise
        finally:
            self._end_run(rt, compiled)

    def __enter__(self) -> Self:
        self._tokens.append(current.set(self))
        return self

    def __exit__(self, *exception: object) -> None:
        current.reset(self._tokens.pop())

    def _submit_each(self, rt: Runtime, compiled: _Compiled) -> None:
        """Recording and checking happen in `submit`, so this run goes through it."""
        rt.wait()
        for task in compiled.tasks:
            task._rearm()
        for task in compiled.tasks:
            rt._add(task, self._calls[task], self._calls[task].promised)
        if rt._recorder is not None:
            self._recorded_run = rt, [task._id for task in compiled.tasks]
            self._current_recording = None
        rt.wait()

    def _end_run(self, rt: Runtime, compiled: _Compiled) -> None:
        # The tasks may not be armed again, or freed, until the workers are done with them. Should
        # a second Ctrl-C cut this wait short, the graph stays locked and the runtime closed.
        compiled.replay.release()
        try:
            rt._block(partial(rt._wait_for_all_before, rt._next_id))
        except BaseException:
            rt._closed, rt._abandoned_replay = True, compiled
            raise
        if rt._gate.replayed is compiled.tasks:
            for task, call in compiled.takers:
                rt._gate.withdraw(rt, task, call.promised)
            rt._gate.replayed = ()
        self._running.release()

    def _snapshot(self) -> Recording:
        with self._adding:
            if self._current_recording is None:
                self._current_recording = self._build_recording()
            return self._current_recording

    def _build_recording(self) -> Recording:
        records, settings = read_descriptions(self._descriptions, self._layouts), {}
        if self._recorded_run is not None:
            rt, ids = self._recorded_run
            assert rt._recorder is not None
            log = read_log(rt._recorder)
            for index, run in enumerate(log[task] for task in ids if task < len(log)):
                records[index] = TaskRecord._make(records[index][:6] + run[6:])
            settings = {"workers": rt.workers, "window": rt._window}
        return new_recording(records, method=self._method, **settings)


class _Compiled:
    """What a run needs, worked out once."""

    def __init__(
        self, calls: dict[Future[Any], Call], descriptions: list[Description], method: str
    ) -> None:
        for call in calls.values():
            call.require_host("run")
        self.tasks = list(calls)
        self.takers = [(task, call) for task, call in calls.items() if call.promised]
        futures = (promised.future for _, call in self.takers for promised in call.promised)
        self.outside_futures = [future for future in futures if future not in calls]
        # From the real views: a record's tensors leave out such parts as a masked array's mask.
        live, before = TensorMap(method=method), []
        for index, call in enumerate(calls.values()):
            reads = [item.view for item in call.tracked if item.mode == "In"]
            writes = [item.view for item in call.tracked if item.mode != "In"]
            before.append([*live.add_task(index, reads, writes), *descriptions[index].futures])
        self.replay = Replay(self.tasks, before)


def _replay(rt: Runtime, compiled: _Compiled) -> None:
    while not compiled.replay.reserve(rt, SLICE):
        pass
    rt.wait()
    compiled.replay.arm(rt)
    rt._gate.replayed = compiled.tasks
    for task, call in compiled.takers:
        rt._expect(task, call.promised)
    while not compiled.replay.advance(SLICE):
        pass
    rt.wait()
