"""Recording tasks without running them, to run them as often as you like."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

from tensormap._native.runtime import CapturedTasks, engine_of
from tensormap._recording import Recording
from tensormap._runtime.base import Scope
from tensormap._runtime.future import Future
from tensormap._runtime.recording import new_recorder, new_recording, read_log
from tensormap._runtime.runtime import LocalRuntime, recording_of

T = TypeVar("T")
_OF_A_RUN = "status", "worker", "submitted", "start", "end", "cpu", "failure", "threads"


class BaseCapture(Scope):
    """What `tm.capture` returns, less the graph."""

    def __init__(self, method: str) -> None:
        self._method = method
        self._recorder = new_recorder(sys.maxsize)
        self._tasks = CapturedTasks(method, self._recorder)
        self._last_run: tuple[LocalRuntime, list[int]] | None = None
        self._known: tuple[int, object, Recording] | None = None

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Record a call, as `Runtime.submit` would run it. Its future follows the latest run."""
        return self._tasks.add(fn, args, kwargs)

    def run(self, rt: LocalRuntime) -> None:
        """Run the tasks on `rt` with no analysis, wait for them, and raise the earliest failure.

        They start once the runtime's earlier tasks have finished, and work on what the arrays hold
        then. If the runtime records, this graph gets the times of the run.
        """
        if not isinstance(rt, LocalRuntime):
            raise TypeError(f"run: expected a tm.Runtime, but got {type(rt).__name__}")
        engine = engine_of(rt)
        engine.require_open("run")
        rt.wait()
        self._tasks.run(rt)
        if engine.records:
            self._last_run = rt, self._tasks.numbers()
        rt.wait()

    def _snapshot(self) -> Recording:
        size, run = len(self._recorder), self._last_run
        if self._known is None or self._known[0] != size or self._known[1] is not run:
            self._known = size, run, self._read(run)
        return self._known[2]

    def _read(self, run: tuple[LocalRuntime, list[int]] | None) -> Recording:
        tasks = read_log(self._recorder)
        log = recording_of(run[0]) if run and len(run[1]) == len(tasks) else None
        if run is None or log is None:
            return new_recording(tasks, method=self._method)
        indices: dict[int | None, int] = {
            number: index for index, number in enumerate(run[1]) if number < len(log.tasks)
        }
        for index in indices.values():
            ran = log.tasks[run[1][index]]
            facts = {field: getattr(ran, field) for field in _OF_A_RUN}
            tasks[index] = tasks[index]._replace(**facts, cause=indices.get(ran.cause))
        return new_recording(tasks, method=self._method, workers=log.workers, window=log.window)
