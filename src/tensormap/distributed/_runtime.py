"""`DaskRuntime`: the public methods, and waiting."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tensormap._calls.record import Touch, touches_of, unmarked
from tensormap._layout import LogicalTensor
from tensormap._native.calls import In
from tensormap._runtime.base import BaseRuntime
from tensormap._runtime.future import Future
from tensormap._runtime.options import integer
from tensormap.distributed._failures import Failure
from tensormap.distributed._session import Session
from tensormap.distributed._submitting import await_direct_users, submit
from tensormap.distributed._view_uses import with_covers
from tensormap.distributed._views import is_zarr

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")


class DaskRuntime(BaseRuntime):
    """Runs tasks on a Dask cluster, so that memory ends as if they had run in order.

    It has the `submit`, `wait`, futures and `with` block of `tm.Runtime`. What tasks write stays
    on the cluster until a `wait` or the end of the block brings it back. With no `client` it
    starts a `LocalCluster`, which ends with the runtime. `submit` blocks while `window` tasks are
    unfinished, or while the driver's arrays that were copied for such tasks exceed `max_bytes`.

    >>> from tensormap.distributed import DaskRuntime
    >>> a = np.zeros((2, 4))
    >>> with DaskRuntime() as rt:
    ...     _ = rt.submit(a[:, :2].fill, 1)
    ...     big = rt.array((10**6, 10**6), "float64", fill=2)
    ...     _ = rt.submit(np.copyto, tm.Out(a[:, 2:]), tm.In(big[:2, :2]))
    ...     total = rt.submit(np.sum, tm.In(a))
    >>> float(total.result()), a[0].tolist()
    (12.0, [1.0, 1.0, 2.0, 2.0])
    """

    __module__ = "tensormap.distributed"

    def __init__(
        self, client: Client | None = None, *, window: int = 4096, max_bytes: int | None = None
    ) -> None:
        self._window = _limit("window", window)
        self._max_bytes = sys.maxsize if max_bytes is None else _limit("max_bytes", max_bytes)
        self._session = Session(client)
        self._seen_error = 0  # the id of the last one to be reported, if a future had given it
        self._finalizer = weakref.finalize(self, self._session.drop)

    @property
    def client(self) -> Client:
        """The Dask client: the one that was given, or that of the runtime's own cluster."""
        client: Client = self._session.cluster.client
        return client

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Have a worker call `fn(*args, **kwargs)`, with arguments marked as for `tm.Runtime`.

        Raises TypeError, and changes nothing, if the function or an argument cannot be pickled.
        """
        session, order = self._session, self._session.order
        session.require_open("submit")

        def has_room() -> bool:
            return len(order.live) < self._window and order.uploaded <= self._max_bytes

        if not has_room() and not session.in_callback:
            session.cluster.send(at_least=len(order.live) // 2)  # or workers could be waiting too
            session.waiter.until(has_room)
        return submit(self, session, fn, args, kwargs)

    def wait(self, view: Any = None, *, progress: bool = False) -> None:
        """Wait for every task so far, bring back what they wrote, and raise the earliest failure.

        Given a view, or anything that holds some, wait only for the tasks that use it (with
        `tm.In(view)`, that write it), bring back only that, and raise only a failure that reached
        it. A view of a Zarr array goes to its store, and a cluster array stays where it is.
        `progress` shows a bar if standard error is a terminal.
        """
        super().wait(view, progress=progress)

    def array(self, shape: int | Sequence[int], dtype: Any, fill: Any = 0) -> LogicalTensor:
        """A new array that lives on the cluster alone, and takes no memory until it is written.

        Slice it and pass it to tasks, which get NumPy arrays; read it with `gather`. It lasts
        until its last view is dropped or the runtime is closed.
        """
        self._require_open("array")
        with self._session.memory.lock:
            return self._session.memory.new_array(shape, dtype, fill)

    def open_zarr(self, array: Any) -> LogicalTensor:
        """A `zarr.Array`, or the one at a path, as an array that the workers read and write.

        Slice it and pass it to tasks. Their writes reach the store at the next `wait`.
        """
        self._require_open("open_zarr")
        with self._session.memory.lock:
            tensor = self._session.memory.open_zarr(array)
        await_direct_users(self._session)
        return tensor

    def gather(self, view: Any) -> np.ndarray[Any, Any]:
        """Wait for the tasks that write a view, and return its values as a new NumPy array.

        Raises the earliest failure that reached the view.
        """
        session, view = self._session, unmarked(view)
        session.require_waitable("gather")
        if session.closed:
            raise RuntimeError(
                "gather: the runtime is closed and its arrays are gone; gather inside the block"
            )
        view = self.open_zarr(view) if is_zarr(view) else view
        if not isinstance(view, LogicalTensor | np.ndarray):
            raise TypeError(f"gather: expected a view of an array, not {type(view).__name__}")
        if isinstance(view, np.ndarray):
            self.wait(In(view))
            return np.array(view)
        covered = with_covers(touches_of(view, "In", "the view"))
        session.waiter.for_tasks(session.order.conflicting(covered))
        if (failure := session.waiter.failure_in(covered)) is not None:
            raise failure.error
        session.warn()
        with session.memory.lock, session.waiter.interruptible():
            session.memory.watch_for_edits()
            return session.memory.gather(view)

    def __repr__(self) -> str:
        return f"<tensormap.distributed.DaskRuntime{', closed' * self._session.closed}>"

    def _wait(self, view: Any, progress: bool) -> BaseException | None:
        if not self._session.is_running:
            return None
        failure = self._wait_for_all(progress) if view is None else self._wait_for(view, progress)
        if failure is None:
            return None
        self._seen_error = id(failure.error) * failure.seen
        return failure.error

    def _wait_for_all(self, progress: bool) -> Failure | None:
        session = self._session
        order, memory, results = session.order, session.memory, session.results
        with order.changed:
            end, tasks = order.next_id, order.conflicting(None)
        session.waiter.for_tasks(tasks, progress)
        with memory.lock:
            memory.download(None)
            if session.closed:
                results.fetch(results.on_cluster())
            elif not (order.live or results.on_cluster()):
                memory.clean_up()
            memory.require_no_edits()
        session.warn(everywhere=True)
        with order.changed:
            return order.failures.take_all(end)

    def _wait_for(self, view: Any, progress: bool) -> Failure | None:
        session, memory = self._session, self._session.memory
        covered: list[Touch] = []
        for _ in range(2):  # the second time, for what tasks have stored in its objects
            with memory.lock:
                touches = memory.reached_by(touches_of(view, "InOut", "the view"))
            covered += with_covers(touches)
            session.waiter.for_tasks(session.order.conflicting(covered), progress)
            with memory.lock:
                memory.download(touches)
                memory.require_no_edits()
            if all(touch.is_view for touch in touches):
                break
        session.warn()
        return session.waiter.failure_in(covered)

    def _is_running(self) -> bool:
        return self._session.is_running

    def _require_open(self, operation: str) -> None:
        self._session.require_open(operation)

    def _require_waitable(self, operation: str) -> None:
        self._session.require_waitable(operation)

    def _cancel_all(self) -> None:
        self._session.order.abandon()

    def _refuse_tasks(self) -> None:
        with self._session.memory.lock:
            self._session.closed = True

    def _release(self) -> None:
        self._finalizer.detach()
        self._session.release()

    def _was_seen(self, error: BaseException) -> bool:
        return self._seen_error == id(error)


def _limit(name: str, value: Any) -> int:
    if integer("DaskRuntime", name, value, -sys.maxsize, sys.maxsize) < 1:
        raise ValueError(f"DaskRuntime: {name} must be at least 1, but it is {value}")
    return int(value)
