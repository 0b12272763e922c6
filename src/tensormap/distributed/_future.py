"""A `tm.Future` whose task is on a cluster."""

import weakref
from collections.abc import Callable
from typing import Any

from tensormap._calls.record import touches_of
from tensormap._runtime.future import Future
from tensormap.distributed._order import Task
from tensormap.distributed._outputs import Has
from tensormap.distributed._session import Session


class ClusterFuture(Future[Any]):
    """It holds its runtime, which is closed by a finalizer once nothing does."""

    def __init__(self, runtime: object, session: Session, task: Task) -> None:
        self.runtime, self.task, self._session = runtime, task, session
        self._location, self._serial = task.location, session.number
        self._is_current = False  # what its result leads to has been brought back
        task.future = weakref.ref(self)

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the task, and fetch its result or raise its exception."""
        result, session = super().result(timeout), self._session
        # A result that leads to the task's own arguments should show what it wrote to them.
        if self.task.has & Has.ALIASES and not self._is_current and session.is_running:
            with session.memory.lock:
                session.memory.download(session.memory.reached_by(touches_of(result, "In", "")))
            self._is_current = True
        session.warn(self.task.group)
        return result

    def done(self) -> bool:
        """Whether the task has finished, failed, been skipped or been cancelled."""
        if done := super().done():
            self._session.memory.host.observed()
        return done

    @property
    def _status(self) -> str:  # type: ignore[override]
        return self.task.state

    def _await(self, timeout: float | None) -> None:
        session = self._session
        if not self.done():
            session.require_waitable("result")
            session.cluster.send()
            session.waiter.until(self.done, timeout)
        if session.is_running:
            session.memory.watch_for_edits()

    def _outcome(self) -> Any:
        task = self.task
        if task.state != "done":
            return task.shown_error()
        if task.result:
            self._session.require_this_process("result")
        return self._session.results.value_of(task)

    def _cancel(self) -> bool:
        self._session.order.cancel([self.task])
        return self.cancelled()

    def _add_callback(self, callback: Callable[[Any], object], /) -> bool:
        def call() -> None:
            self._session.memory.host.observed()
            callback(self)

        with self._session.order.changed:
            if pending := not self.done():
                self.task.callbacks.append(call)
        return pending

    def _expect_wait(self) -> None:
        self._session.require_waitable("await")
