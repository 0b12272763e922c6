"""A `tm.Future` whose task is on a cluster."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from tensormap._native.runtime import make_task
from tensormap._runtime.future import Future
from tensormap.distributed._order import Task

if TYPE_CHECKING:
    from tensormap.distributed._runtime import DaskRuntime


class _Link(NamedTuple):
    runtime: DaskRuntime
    task: Task


class ClusterFuture(Future[Any]):
    """The native task beneath never runs. It only holds the link, in place of a function."""

    __slots__ = ()

    @staticmethod
    def of(runtime: DaskRuntime, task: Task) -> ClusterFuture:
        future = make_task(cast("Any", _Link(runtime, task)), (), {}, [], False, False)
        future.__class__ = ClusterFuture  # only native code can make a future
        task.future, task.line = weakref.ref(future), "{}:{}".format(*future._location)
        return cast("ClusterFuture", future)

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the task, and fetch its result or raise its exception."""
        result = super().result(timeout)
        self._runtime._on_result(self._task)
        return result

    def done(self) -> bool:
        """Whether the task has finished, failed, been skipped or been cancelled."""
        done = super().done()
        if done:
            self._runtime._memory.host.observed()
        return done

    @property
    def _task(self) -> Task:
        return cast("Task", self._fn.task)

    @property
    def _runtime(self) -> Any:  # type: ignore[override]
        return self._fn.runtime

    @property
    def _id(self) -> int:  # type: ignore[override]
        return self._task.id

    @property
    def _state(self) -> str:  # type: ignore[override]
        return self._task.state

    @property
    def _outcome(self) -> Any:
        task = self._task
        if task.state == "done":
            return self._runtime._result_of(task)
        return task.error if task.state in ("failed", "skipped") else None

    def _cancel(self) -> bool:
        self._runtime._order.cancel([self._task])
        return self.cancelled()

    def _add_callback(self, callback: Callable[[Any], object], /) -> bool:
        def call() -> None:
            self._runtime._memory.host.observed()
            callback(self)

        with self._runtime._order.changed:
            if pending := not self.done():
                self._task.callbacks.append(call)
        return pending
