"""`tm.Runtime`. The plain path of `submit` is in its native base class; the rest is here."""

from __future__ import annotations

import operator
import sys
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import Token
from functools import partial
from types import TracebackType
from typing import Any, Self

from tensormap._checker import Checker
from tensormap._graph_api import Graph
from tensormap._native.runtime import MOST_WORKERS, Engine, Recorder, usable_cpus
from tensormap._recording import Recording, TaskRecord
from tensormap._runtime import lifetime, overtaking, resizable
from tensormap._runtime.calls import Call, bind, name_of
from tensormap._runtime.describe import describe, describe_result, new_recording, read_log
from tensormap._runtime.future import Future, TaskSkipped
from tensormap._runtime.gate import Gate
from tensormap._runtime.observe import observers
from tensormap._runtime.pools import pools
from tensormap._runtime.progress import progress_bar
from tensormap._runtime.scope import Scope, current
from tensormap._runtime.tracking import Promised, Scanner, accesses

SLICE = 0.05  # seconds that a native wait may last before Python looks for signals
RECORD_LIMIT = 250_000
_GRAD_ENABLED, _INFERENCE_MODE = 2, 4  # TorchModes in ambient.h


class Runtime(Engine):
    """Runs tasks in parallel, so that memory ends as if they had run in the order of submission.

    `workers` is the number of threads: by default one for each bit of `core_mask`, or else for
    each CPU that the process may use. Workers are pinned to the mask's CPUs in turn. At most
    `window` tasks are live; `submit` then blocks. `method` is the overlap test. `record` keeps
    `graph`. `check` verifies the marks, running one task at a time.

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
    _stopped = True  # until __init__ has succeeded
    _abandoned_replay: object = None  # one that a second Ctrl-C left running

    def __init__(
        self,
        workers: int | None = None,
        *,
        core_mask: int | None = None,
        window: int = 16384,
        method: str = "exact",
        record: bool = False,
        check: bool = False,
    ) -> None:
        super().__init__()
        cpus = usable_cpus()
        mask = 0 if core_mask is None else _positive("core_mask", core_mask, 2**64 - 1)
        if workers is None:
            workers = mask.bit_count() or cpus
        self._workers = _positive("workers", workers, MOST_WORKERS)
        self._window = _positive("window", window, sys.maxsize)
        if not isinstance(method, str):
            raise TypeError(f"Runtime: method must be a string, not {type(method).__name__}")
        self._method = method
        record = record or any(observer.record for observer in observers)
        self._recorder = Recorder(RECORD_LIMIT) if record else None
        self._checker: Checker | None = None
        if check or any(observer.check for observer in observers):
            self._checker, self._workers = Checker(), 1
        self._gate = Gate()
        self._tokens: list[Token[Scope | None]] = []
        self._taking_futures = threading.RLock()
        self._pools_lock = threading.RLock()
        self._threads_per_task = max(1, cpus // self._workers)
        self._pools_version = pools.discover()
        checking = self._checker is not None
        self._start(self._workers, mask, self._window, method, self._recorder, checking)
        self._stopped = False
        lifetime.opened(self)
        for observer in observers:
            observer.runtimes.append(self)

    @property
    def workers(self) -> int:
        """The number of worker threads."""
        return self._workers

    @property
    def graph(self) -> Graph:
        """The tasks so far, with their edges and times. It needs `record=True`."""
        if self._recorder is None:
            raise RuntimeError("graph: nothing was recorded; make the runtime with record=True")
        return Graph(self._recording(read_log(self._recorder)))

    def wait(self, view: Any = None, *, progress: bool = False) -> None:
        """Wait for every task so far, and raise the earliest failure.

        Given a view, or a container of them, wait only for the tasks that use it (with
        `tm.In(view)`, that write it) and raise only a failure that reached it. `progress` shows a
        bar if standard error is a terminal.
        """
        self._require_waitable("wait")
        end = self._next_id
        with ExitStack() as stack:
            tick = None
            if progress:
                tick = stack.enter_context(progress_bar(partial(self._count_unfinished, end)))
            if view is None:
                self._block(partial(self._wait_for_all_before, end), tick=tick)
                error = self._gate.report_all(self, end)
                if self._checker is not None:
                    self._checker.waited()
            else:
                error = self._wait_for_view(view, end, tick)
        self._rest_if_idle()
        if error is not None:
            try:
                raise error
            finally:
                del error  # the traceback holds this frame

    def close(self) -> None:
        """Wait as `wait()` does, and end the workers. Closing again does nothing."""
        if self._stopped or self._forked:
            return
        self._require_waitable("close")
        self._closed = True
        self._block(partial(self._wait_for_all_before, self._next_id))
        self._stop()
        self._stopped = True
        self.wait()

    def __enter__(self) -> Self:
        self._require_open("with")
        self._tokens.append(current.set(self))
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        current.reset(self._tokens.pop())
        cancelled = getattr(sys.modules.get("asyncio"), "CancelledError", KeyboardInterrupt)
        if isinstance(error, (KeyboardInterrupt, cancelled)):
            self._on_interrupt()
            lifetime.close_and_report(self)
            return
        try:
            self.close()
        except KeyboardInterrupt:
            lifetime.close_and_report(self)  # no task may be writing once the block is left
            raise

    def __del__(self) -> None:
        if not self._stopped and not self._forked:
            lifetime.dropped(self)

    def __repr__(self) -> str:
        return f"<tensormap.Runtime, {self._workers} workers{', closed' * self._closed}>"

    # Submitting

    def _on_general_call(self, fn: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        """`submit`, for a call that is not plain."""
        call = bind(fn, args, kwargs)
        call.require_host("submit")
        unknown = []
        for promised in call.promised:
            future = promised.future
            if future._runtime is self and not future.done():
                unknown.append(promised)
            else:  # it is done, or another runtime's
                call.tracked.extend(promised.tracked_when_done())
        call.tracked.extend(resizable.identities(call.tracked))
        return self._add(call.as_task(), call, unknown)

    def _add(self, task: Future[Any], call: Call, unknown: list[Promised]) -> Future[Any]:
        """Submit a task. The results of its `unknown` futures are not in `call.tracked`."""
        futures = (promised.future for promised in call.promised)
        after = [future._id for future in futures if future._belongs_to(self)]
        record = None
        if self._recorder is not None and not self._recorder.full:
            record = describe(task, call, after, self._recorder)
            for promised in unknown:
                describe_result(record, promised, self._recorder)

        def enqueue() -> Future[Any]:
            self._enqueue(task, accesses(call.tracked), after, record)
            return task

        def enqueue_taker() -> Future[Any]:
            with self._taking_futures:  # so that they get their ids in the order of `expect`
                try:
                    self._expect(task, unknown)
                    return enqueue()
                finally:
                    if not task._belongs_to(self):
                        self._gate.withdraw(self, task, unknown)

        submit = enqueue_taker if unknown else enqueue
        return self._checker.submit(call.tracked, submit) if self._checker else submit()

    def _expect(self, taker: Future[Any], unknown: list[Promised]) -> None:
        self._gate.expect(self, taker, unknown)
        for promised in unknown:
            overtaking.watch(self, taker, promised, self._gate.replayed)

    def _on_recording_full(self) -> None:
        message = f"tensormap records {RECORD_LIMIT:,} tasks at most; later ones run unrecorded"
        try:
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        except RuntimeWarning:  # warnings are errors here, but the run must go on
            print(message, file=sys.stderr)

    def _recording(self, tasks: list[TaskRecord]) -> Recording:
        assert self._recorder is not None
        return new_recording(
            tasks,
            method=self._method,
            workers=self._workers,
            window=self._window,
            window_wait=self._window_wait_ns / 1e9,
            dropped=self._next_id - len(tasks) if self._recorder.full else 0,
            checked=self._checker is not None,
        )

    # Waiting

    def _block(
        self,
        wait: Callable[[float], bool],
        timeout: float | None = None,
        tick: Callable[[], None] | None = None,
    ) -> None:
        """Call `wait(seconds)` until it returns True."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        try:
            while not wait(max(0.0, min(SLICE, deadline - time.monotonic()))):
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"the task did not finish within {timeout} s")
                if tick:
                    tick()
        except KeyboardInterrupt:
            self._on_interrupt()
            raise

    def _wait_for_view(
        self, view: Any, end: int, tick: Callable[[], None] | None
    ) -> BaseException | None:
        if isinstance(view, Future):
            raise TypeError("wait: expected a view; to wait for a future, call its result()")
        if isinstance(view, int | float | str):
            raise TypeError(f"wait: expected a view or a marked object, not {type(view).__name__}")
        scanner = Scanner(strict=False)
        scanner.scan(view, "InOut", "the view", own_mark=True)
        tracked = scanner.tracked
        for promised in scanner.promised:
            tracked += promised.tracked_when_done()
        tracked += resizable.identities(tracked)
        for task in self._conflicts(accesses(tracked)):
            self._block(partial(self._wait_for, task), tick=tick)
        while (taker := self._gate.newest_taker(tracked, end)) is not None:  # each may hand it on
            self._block(partial(self._wait_for, taker), tick=tick)
        return self._gate.report_for(tracked, end)

    def _await_future(self, future: Future[Any], timeout: float | None) -> None:
        if not future.done():
            self._require_waitable("result")
            self._block(lambda slice: self._wait_for(future._id, slice) or future.done(), timeout)
        if not self._forked:
            self._sweep()
            self._gate.resolve(self, future)  # the caller may pass the result on at once

    def _on_interrupt(self) -> None:
        """Ctrl-C. Newest first, so that no task starts whose predecessor was cancelled."""
        if not self._forked:
            end = self._gate.abandoned_before = self._next_id
            for task in [*reversed(self._gate.replayed), *self._live(0, end)]:
                task._cancel()

    # Thread pools of other libraries

    def _on_busy(self) -> None:
        """Before the first task after a rest, and after any import."""
        with self._pools_lock:
            self._pools_version = pools.discover()
            if self._workers > 1:
                pools.limit(id(self), self._threads_per_task, self._rest_if_idle)
            self._pools_limited = True

    def _rest_if_idle(self) -> None:
        with self._pools_lock:
            if self._pools_limited and self._oldest_id == self._next_id:
                self._pools_limited = False
                pools.release(id(self))

    # On a worker

    def _on_worker(self) -> None:
        if self._workers > 1:
            pools.limit_this_thread(self._threads_per_task)

    def _on_ready(self, task: Future[Any]) -> int | TaskSkipped | None:
        return self._gate.admit(self, task)

    def _on_finished(self, task: Future[Any], state: str, outcome: Any) -> None:
        self._gate.finish(self, task, state, outcome)

    def _on_run(self, task: Future[Any]) -> Any:
        """Run a task that is checked, or whose torch modes are not this thread's."""
        with ExitStack() as stack:
            if modes := task._torch_modes:
                torch = sys.modules["torch"]
                stack.enter_context(torch.inference_mode(bool(modes & _INFERENCE_MODE)))
                stack.enter_context(torch.set_grad_enabled(bool(modes & _GRAD_ENABLED)))
            if self._checker is not None:
                fn = task._fn.fn if isinstance(task._fn, Call) else task._fn
                about = fn, name_of(fn), task._location, self._gate.tracked(task)
                stack.enter_context(self._checker.checking(*about))
            return task._invoke()


def _positive(name: str, value: Any, most: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"Runtime: {name} must be an integer, not {type(value).__name__}")
    if not 1 <= value <= most:
        raise ValueError(f"Runtime: {name} must be from 1 to {most}, but it is {value}")
    return operator.index(value)
