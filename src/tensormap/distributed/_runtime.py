"""`DaskRuntime`: the public methods, and the path from `submit` to a task in Dask's hands."""

from __future__ import annotations

import asyncio
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from contextvars import Token
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import numpy as np

from tensormap._layout import LogicalTensor
from tensormap._recording import Mode
from tensormap._runtime import Future, TaskSkipped, calls
from tensormap._runtime.lifetime import close_and_report
from tensormap._runtime.scope import Scope, current
from tensormap._runtime.tracking import MODES, Promised, Tracked, track
from tensormap.distributed._cluster import Cluster
from tensormap.distributed._future import ClusterFuture
from tensormap.distributed._interrupts import uninterrupted
from tensormap.distributed._memory import Memory
from tensormap.distributed._objects import with_attributes
from tensormap.distributed._order import Order, Task
from tensormap.distributed._results import Results, travels_as_value
from tensormap.distributed._shipment import Shipment, with_covers
from tensormap.distributed._views import is_zarr
from tensormap.distributed._waiting import Waiter

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")


class DaskRuntime:
    """Runs tasks on a Dask cluster, so that memory ends as if they had run in order.

    It has the `submit`, `wait`, futures and `with` block of `tm.Runtime`. What tasks write stays
    on the cluster until a `wait` or the end of the block brings it back. With no `client` it
    starts a `LocalCluster`, which ends with the runtime. At most `window` tasks are live; `submit`
    then blocks.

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

    def __init__(self, client: Client | None = None, *, window: int = 4096) -> None:
        if isinstance(window, bool) or not hasattr(window, "__index__"):
            raise TypeError(f"DaskRuntime: window must be an integer, not {type(window).__name__}")
        if window < 1:
            raise ValueError(f"DaskRuntime: window must be at least 1, but it is {window}")
        self._window = window
        # No callback may hold the runtime: the cluster's thread would keep it alive.
        cluster: Cluster = Cluster(client, lambda: order.fail_all(cluster.loss))
        changed = threading.Condition()
        self._cluster, self._memory = cluster, Memory(cluster, changed)
        self._results = Results(cluster, self._memory)
        order = self._order = Order(changed, self._results.keep)
        self._waiter = Waiter(order, cluster, self._memory.host.observed)
        self._tokens: list[Token[Scope | None]] = []
        self._process, self._closed = os.getpid(), False
        self._finalizer = weakref.finalize(
            self, _dropped, os.getpid(), cluster, order, self._memory
        )

    @property
    def client(self) -> Client:
        """The Dask client: the one that was given, or that of the runtime's own cluster."""
        client: Client = self._cluster.client
        return client

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Have a worker call `fn(*args, **kwargs)`, with arguments marked as for `tm.Runtime`.

        Raises TypeError, and changes nothing, if the function or an argument cannot be pickled.
        """
        self._require_open("submit")
        call = calls.bind(fn, args, kwargs)
        call.require_host("submit")
        if len(self._order.live) >= self._window and not self._in_callback():
            self._cluster.send(at_least=self._window // 2)  # or the workers could be waiting too
            self._waiter.until(lambda: len(self._order.live) < self._window)
        while True:
            with self._memory.turn:
                self._require_open("submit")
                self._cluster.require_connection()
                outcome = self._try_submit(call)
            if isinstance(outcome, ClusterFuture):
                return outcome
            self._require_waitable("submit")
            outcome()

    def wait(self, view: Any = None, *, progress: bool = False) -> None:
        """Wait for every task so far, bring back what they wrote, and raise the earliest failure.

        Given a view, or a container of them, wait only for the tasks that use it (with
        `tm.In(view)`, that write it), bring back only that, and raise only a failure that reached
        it. A view of a Zarr array goes to its store, and a cluster array stays where it is.
        `progress` shows a bar if standard error is a terminal.
        """
        self._require_waitable("wait")
        if isinstance(view, Future):
            raise TypeError("wait: expected a view; to wait for a future, call its result()")
        if isinstance(view, int | float | str):
            raise TypeError(f"wait: expected a view or a marked object, not {type(view).__name__}")
        if self._finalizer.alive:
            self._wait(None if view is None else self._tracked(view, "InOut"), progress)

    def array(self, shape: int | Sequence[int], dtype: Any, fill: Any = 0) -> LogicalTensor:
        """A new array that lives on the cluster alone, and takes no memory until it is written.

        Slice it and pass it to tasks, which get NumPy arrays; read it with `gather`. It lasts
        until its last view is dropped or the runtime is closed.
        """
        self._require_open("array")
        with self._memory.turn:
            return self._memory.new_array(shape, dtype, fill)

    def open_zarr(self, array: Any) -> LogicalTensor:
        """A `zarr.Array`, or the one at a path, as an array that the workers read and write.

        Slice it and pass it to tasks. Their writes reach the store at the next `wait`.
        """
        self._require_open("open_zarr")
        with self._memory.turn:
            return self._memory.open_zarr(array)

    def gather(self, view: Any) -> np.ndarray[Any, Any]:
        """Wait for the tasks that write a view, and return its values as a new NumPy array.

        Raises the earliest failure that reached the view.
        """
        self._require_waitable("gather")
        if self._closed:
            raise RuntimeError(
                "gather: the runtime is closed and its arrays are gone; gather inside the block"
            )
        view = view.value if type(view) in MODES else view
        view = self.open_zarr(view) if is_zarr(view) else view
        if not isinstance(view, LogicalTensor | np.ndarray):
            raise TypeError(f"gather: expected a view of an array, not {type(view).__name__}")
        tracked = self._tracked(view, "In")
        if isinstance(view, np.ndarray):
            self._wait(tracked)
            return np.array(view)
        covered = with_covers(tracked)
        self._waiter.for_tasks(self._order.conflicting(covered))
        self._waiter.raise_failure_in(covered)
        with self._memory.turn, self._waiter.interruptible():
            self._memory.watch_for_edits()
            return self._memory.gather(view)

    def close(self) -> None:
        """Wait as `wait()` does, and free what is on the cluster. Closing again does nothing."""
        if not self._is_running():
            return
        self._require_waitable("close")
        self._closed = True
        try:
            self._wait(None, closing=True)
        except KeyboardInterrupt:  # closing again brings back the rest
            raise
        except BaseException:
            self._release()
            raise
        self._release()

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
        if isinstance(error, KeyboardInterrupt | asyncio.CancelledError):
            self._order.abandon()
            close_and_report(cast("Any", self))
            return
        try:
            self.close()
        except KeyboardInterrupt:
            close_and_report(cast("Any", self))  # for what had finished, short of a second ^C
            raise

    def __repr__(self) -> str:
        return f"<tensormap.distributed.DaskRuntime{', closed' * self._closed}>"

    # Submitting

    def _try_submit(self, call: calls.Call) -> ClusterFuture | Callable[[], object]:
        """The future, or else what must be waited for before trying again."""
        self._memory.host.sweep()
        remote, refusal = [], None
        tracked = list(call.tracked)
        for promised in call.promised:
            future = promised.future
            with self._order.changed:
                if self._stays_remote(promised):
                    remote.append(promised)
                    continue
            if not future.done():
                return partial(_await, future)
            if future._state == "done":
                tracked += promised.tracked_in_result()
            else:
                refusal = refusal or _no_result(promised)
        shipment = Shipment(call._replace(tracked=tracked), self._memory)
        if shipment.needs_download():
            return self._synchronise
        if refusal is None:
            shipment.pickle(remote)

        task = Task(calls.name_of(call.fn), shipment.tracked)
        own = [_task_of(p) for p in call.promised if self._owns(p.future)]
        with uninterrupted(), self._order.changed:
            if not all(map(self._stays_remote, remote)):  # it has finished meanwhile
                return lambda: None
            future = ClusterFuture.of(self, task)
            self._order.add(task, own)
            if refusal is not None:
                self._order.refuse(task, refusal)
            elif not task.will_fail:
                self._send(shipment, task, remote)
            if task.will_fail:
                self._order.report(task)
        return future

    def _send(self, shipment: Shipment, task: Task, remote: list[Promised]) -> None:
        try:
            results = [self._results.key_of(_task_of(promised)) for promised in remote]
            with self._cluster.one_batch:
                shipment.send(self._cluster, task, results, partial(self._order.report, task))
        except Exception as error:  # no memory for an upload, say; the task has its id already
            self._order.refuse(task, error)

    def _owns(self, future: Future[Any]) -> bool:
        return isinstance(future, ClusterFuture) and future._runtime is self

    def _stays_remote(self, promised: Promised) -> bool:
        """If not, the driver fetches the result, and it is an argument like any other."""
        read_only = promised.mode in (None, "In")
        return read_only and self._owns(promised.future) and travels_as_value(_task_of(promised))

    # Waiting

    def _wait(
        self, tracked: list[Tracked] | None, progress: bool = False, closing: bool = False
    ) -> None:
        order = self._order
        covered = None if tracked is None else with_covers(tracked)
        with order.changed:
            end, tasks = order.next_id, order.conflicting(covered)
        self._waiter.for_tasks(tasks, progress)
        with self._memory.turn, self._waiter.interruptible():
            self._memory.download(tracked)
            if closing:
                self._results.fetch(self._results.on_cluster())
            elif tracked is None and not (order.live or self._results.on_cluster()):
                self._memory.clean_up()
            self._memory.require_no_edits()
        if covered is not None:
            self._waiter.raise_failure_in(covered)
            return
        with order.changed:
            error = order.failures.take_all(end)
        if error is not None:
            try:
                raise error
            finally:
                del error  # the traceback holds this frame

    def _synchronise(self) -> None:
        self._waiter.for_tasks(self._order.conflicting(None))
        with self._memory.turn:
            self._memory.download(None)

    def _tracked(self, view: Any, mode: Mode) -> list[Tracked]:
        tracked = with_attributes(track(view, mode, "the view"))
        with self._memory.turn:
            return [*map(self._memory.as_view, tracked)]

    def _release(self) -> None:
        self._finalizer.detach()
        with ExitStack() as stack:
            stack.callback(self._cluster.close)
            stack.callback(self._memory.clear)

    # For futures

    def _await_future(self, future: ClusterFuture, timeout: float | None) -> None:
        if not future.done():
            self._require_waitable("result")
            self._cluster.send()
            self._waiter.until(future.done, timeout)
        if self._is_running():
            self._memory.watch_for_edits()

    def _result_of(self, task: Task) -> Any:
        if task.result:
            self._require_this_process("result")
        return self._results.value_of(task)

    def _on_result(self, task: Task) -> None:
        if self._is_running():
            self._results.update_aliases(task)

    # Misuse

    def _is_running(self) -> bool:
        return self._finalizer.alive and self._process == os.getpid()

    def _in_callback(self) -> bool:
        return threading.current_thread() is self._cluster.thread

    def _require_this_process(self, operation: str) -> None:
        if self._process != os.getpid():
            raise RuntimeError(f"{operation}: this runtime belongs to the process before the fork")

    def _require_open(self, operation: str) -> None:
        self._require_this_process(operation)
        if self._closed:
            raise RuntimeError(f"{operation}: the runtime is closed")

    def _require_waitable(self, operation: str) -> None:
        self._require_this_process(operation)
        if self._in_callback():
            raise RuntimeError(f"{operation}: a future's callback cannot wait for other tasks")


def _task_of(promised: Promised) -> Task:
    return cast("ClusterFuture", promised.future)._task


def _await(future: Future[Any]) -> None:
    with suppress(CancelledError):
        future.exception()


def _no_result(promised: Promised) -> TaskSkipped:
    error = TaskSkipped(f"the future passed as {promised.name} has no result")
    future = promised.future
    error.__cause__ = CancelledError() if future.cancelled() else future.exception()
    return error


def _dropped(process: int, cluster: Cluster, order: Order, memory: Memory) -> None:
    """An open runtime is collected, or the interpreter exits. Dask may be past working by now."""
    if process == os.getpid():
        unfinished = order.live or memory.has_changes()
        cluster.close(wait=False)
        if unfinished:
            message = "a DaskRuntime was never closed, so what its tasks wrote was not brought back"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
