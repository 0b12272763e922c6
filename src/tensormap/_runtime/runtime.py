"""The runtime that runs tasks on this process's threads. Its `submit` is native."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import nullcontext
from functools import partial
from typing import Any

from tensormap._calls.record import bind, touches_of
from tensormap._native.calls import In, InOut
from tensormap._native.runtime import MOST_WORKERS, Engine, Submitter, usable_cpus
from tensormap._platform import usable_memory
from tensormap._recording import Recording
from tensormap._runtime import lifetime, recording
from tensormap._runtime.advice import Advice
from tensormap._runtime.base import BaseRuntime
from tensormap._runtime.failures import Failures
from tensormap._runtime.observers import Awaited, Observer
from tensormap._runtime.options import integer
from tensormap._runtime.progress import progress_bar
from tensormap._runtime.thread_limits import ThreadLimits

SLICE = 0.05  # seconds between two updates of a progress bar, or two looks for signals


class LocalRuntime(Submitter, BaseRuntime):
    """`tm.Runtime`, which documents it, less the options that choose observers."""

    def __init__(
        self,
        workers: int | None,
        *,
        core_mask: int | None,
        window: int,
        method: str,
        max_bytes: int | None,
        record: bool,
        observers: Sequence[Observer],
        serial: bool,
    ) -> None:
        """If `serial`, it has one worker, whose tasks still get the BLAS threads of `workers`."""
        mask = 0 if core_mask is None else integer("Runtime", "core_mask", core_mask, 1, 2**64 - 1)
        if workers is None:
            workers = mask.bit_count() or usable_cpus()
        workers = integer("Runtime", "workers", workers, 1, MOST_WORKERS)
        self._workers = 1 if serial else workers
        window = integer("Runtime", "window", window, 1, sys.maxsize)
        if max_bytes is None:
            max_bytes = usable_memory() // 4
        max_bytes = integer("Runtime", "max_bytes", max_bytes, 1, sys.maxsize)
        if not isinstance(method, str):
            raise TypeError(f"Runtime: method must be a string, not {type(method).__name__}")
        self._settings = {"method": method, "window": window, "max_bytes": max_bytes}
        self._observers = tuple(observers)
        self._failures = Failures()
        self._raised = 0, False  # the id of the last error to be reported, and whether it was seen
        self._recorder = recording.new_recorder(recording.RECORD_LIMIT) if record else None
        engine = self._engine = Engine()
        self._limits = ThreadLimits(workers, mask or None, _idleness(engine))
        advice = Advice(self._workers)
        parts = self._failures, self._limits, advice, self._recorder, self._observers
        engine.start(self._workers, mask, window, method, max_bytes, *parts)
        lifetime.opened(self)
        for observer in observers:
            observer.attached(_resumer(engine))

    @property
    def workers(self) -> int:
        """The number of worker threads."""
        return self._workers

    def __del__(self) -> None:
        if hasattr(self, "_engine") and self._engine.running:
            lifetime.dropped(self)

    def __repr__(self) -> str:
        return f"<tensormap.Runtime, {self._workers} workers{', closed' * self._engine.closed}>"

    def _is_running(self) -> bool:
        return self._engine.running

    def _require_open(self, operation: str) -> None:
        self._engine.require_open(operation)

    def _require_waitable(self, operation: str) -> None:
        self._engine.require_waitable(operation)

    def _cancel_all(self) -> None:
        self._engine.cancel_all()

    def _refuse_tasks(self) -> None:
        self._engine.refuse_tasks()

    def _release(self) -> None:
        self._limits.rest()
        self._engine.stop()
        self._limits.rest()  # another thread's last task may have slipped in

    def _was_seen(self, error: BaseException) -> bool:
        return self._raised == (id(error), True)

    def _wait(self, view: Any, progress: bool) -> BaseException | None:
        engine, end = self._engine, self._engine.next_id
        what: Awaited = "all"
        if view is not None and self._observers:
            what = touches_of(view, "InOut", "the view")
        for observer in self._observers:
            observer.waiting(what)
        wait: Callable[[float | None], bool] = (
            partial(engine.wait_for_all_before, end)
            if view is None
            else partial(engine.wait_for_users, view, end)
        )
        bar = progress_bar(partial(engine.unfinished_before, end)) if progress else nullcontext()
        with bar as update:
            while not wait(SLICE if update else None):
                if update:
                    update()
        self._limits.rest()
        try:
            for observer in self._observers:
                observer.waited(what)
        except Exception as error:  # a `close` has no later wait to raise a task's failure
            error.__cause__ = self._report(view, end) if self._failures else None
            raise
        return self._report(view, end) if self._failures else None

    def _report(self, view: Any, end: int) -> BaseException | None:
        """Settle the failures that this wait is for, and return the earliest."""
        engine, failures = self._engine, self._failures
        # The scheduler is told first: until a failure is marked here, the next wait raises it.
        if view is None:
            engine.forgive(None, end)
            failure = failures.report(end)
        elif (cause := engine.cause_for(view, end)) is None:
            return None
        else:
            engine.forgive(cause, end)
            failure = failures[cause]
            failure.reported_at = end
        failures.drop_settled(engine.oldest_id)
        if failure is None:
            return None
        self._raised = id(failure.error), failure.seen
        return CancelledError() if failure.error is None else failure.error


def _idleness(engine: Engine) -> Callable[[], bool]:
    """The engine holds whoever gets this, so it must not hold the engine."""
    weak = weakref.ref(engine)
    return lambda: (engine := weak()) is None or engine.rest_if_idle()


def _resumer(engine: Engine) -> Callable[[Any], None]:
    weak = weakref.ref(engine)

    def resume(future: Any) -> None:
        if (engine := weak()) is not None:
            engine.resume(future)

    return resume


def recording_of(runtime: LocalRuntime) -> Recording | None:
    """What a runtime has recorded so far, or None if it does not record."""
    if runtime._recorder is None:
        return None
    engine, tasks = runtime._engine, recording.read_log(runtime._recorder)
    is_full = len(tasks) >= recording.RECORD_LIMIT
    return recording.new_recording(
        tasks,
        workers=runtime.workers,
        window_wait=engine.window_wait,
        bytes_wait=engine.bytes_wait,
        dropped=engine.submitted - len(tasks) if is_full else 0,
        checked=bool(runtime._observers),
        **runtime._settings,
    )


def wait_for_call(
    runtime: BaseRuntime, fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> None:
    """Wait for the tasks that a call must follow, so that the caller can make it itself."""
    for _ in range(2):  # the second time, for what those tasks have stored in its objects
        call = bind(fn, args, kwargs)
        touched = [(touch.mode, touch.view) for touch in call.touches]
        touched += [(each.mode or "InOut", each.future) for each in call.futures]
        marked = tuple((In if mode == "In" else InOut)(value) for mode, value in touched)
        runtime.wait(None if call.limit else marked)
        if all(touch.is_view for touch in call.touches):
            return
