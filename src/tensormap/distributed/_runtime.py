"""`DaskRuntime`."""

from __future__ import annotations

import os
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from contextvars import Token
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from tensormap._layout import LogicalTensor
from tensormap._runtime import Future, TaskSkipped, calls
from tensormap._runtime.progress import progress_bar
from tensormap._runtime.runtime import SLICE
from tensormap._runtime.scope import Scope, current
from tensormap._runtime.tracking import Promised, Tracked, track
from tensormap.distributed._cluster import Cluster, Key
from tensormap.distributed._future import ClusterFuture
from tensormap.distributed._interrupts import uninterrupted
from tensormap.distributed._job import Aliased, Returned, pickled_result, result_part
from tensormap.distributed._memory import Memory
from tensormap.distributed._order import Order, Task
from tensormap.distributed._pickling import loads
from tensormap.distributed._plan import Plan, with_covers

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")
_OWN_FOLDERS = tuple(os.path.dirname(file) + os.sep for file in (__file__, calls.__file__))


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
        # Neither callback may hold the runtime: the cluster's thread would keep it alive.
        unfetched = self._unfetched = weakref.WeakSet[Task]()
        order = self._order = Order(lambda task: _keep(cluster, unfetched, task))
        cluster: Cluster = Cluster(client, lambda: order.fail_all(cluster.loss))
        self._cluster = cluster
        self._memory = Memory(cluster, order.changed)
        self._turn = threading.RLock()  # for the memory; never held while waiting for a task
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
            self._block(lambda: len(self._order.live) < self._window)
        while True:
            with self._turn:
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
            self._wait(None if view is None else track(view, "InOut", "the view"), progress)

    def array(self, shape: int | Sequence[int], dtype: Any, fill: Any = 0) -> LogicalTensor:
        """A new array that lives on the cluster alone, and takes no memory until it is written.

        Slice it and pass it to tasks, which get NumPy arrays; read it with `gather`. It lasts
        until its last view is dropped or the runtime is closed.
        """
        self._require_open("array")
        with self._turn:
            return self._memory.new_array(shape, dtype, fill)

    def open_zarr(self, array: Any) -> LogicalTensor:
        """A `zarr.Array`, or the one at a path, as an array that the workers read and write.

        Slice it and pass it to tasks. Their writes reach the store at the next `wait`.
        """
        self._require_open("open_zarr")
        with self._turn:
            return self._memory.open_zarr(array)

    def gather(self, view: Any) -> np.ndarray[Any, Any]:
        """Wait for the tasks that write a view, and return its values as a new NumPy array.

        Raises the earliest failure that reached the view.
        """
        self._require_open("gather")
        self._require_waitable("gather")
        if not isinstance(view, LogicalTensor | np.ndarray):
            raise TypeError(f"gather: expected a view of an array, not {type(view).__name__}")
        tracked = track(view, "In", "the view")
        if isinstance(view, np.ndarray):
            self._wait(tracked)
            return np.array(view)
        covered = with_covers(tracked)
        self._wait_for(self._order.conflicting(covered))
        self._raise_failure_in(covered)
        with self._turn, self._interruptible():
            return self._memory.gather(view)

    def close(self) -> None:
        """Wait as `wait()` does, and free what is on the cluster. Closing again does nothing."""
        if not self._finalizer.alive or self._process != os.getpid():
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
        if isinstance(error, KeyboardInterrupt):
            self._order.abandon()
        try:
            self.close()
        except KeyboardInterrupt:
            if not isinstance(error, KeyboardInterrupt):
                self.close()  # for what had finished, short of a second ^C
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
        plan = Plan(call._replace(tracked=tracked), self._memory)
        if plan.needs_all_home():
            return self._synchronise
        if refusal is None:
            plan.pickle(remote)

        task = Task(call, plan.tracked, _call_site())
        own = [p.future._fn.task for p in call.promised if self._owns(p.future)]
        with uninterrupted(), self._order.changed:
            if not all(map(self._stays_remote, remote)):  # it has finished meanwhile
                return lambda: None
            future = ClusterFuture.of(self, task)
            self._order.add(task, own)
            if refusal is not None:
                self._order.refuse(task, refusal)
            elif not task.doomed:
                self._send(plan, task, remote)
            if task.doomed:
                self._order.report(task)
        return future

    def _send(self, plan: Plan, task: Task, remote: list[Promised]) -> None:
        try:
            results = [self._result_key(promised.future) for promised in remote]
            with self._cluster.one_batch:
                plan.send(self._cluster, task, results, partial(self._order.report, task))
        except Exception as error:  # no memory for an upload, say; the task has its id already
            self._order.refuse(task, error)

    def _owns(self, future: Future[Any]) -> bool:
        return isinstance(future, ClusterFuture) and future._runtime is self

    def _stays_remote(self, promised: Promised) -> bool:
        """Whether a future's result can go from worker to worker, as a value.

        If not, the driver fetches it, and it is an argument like any other.
        """
        if not self._owns(promised.future) or promised.mode in ("Out", "InOut"):
            return False
        task = promised.future._fn.task
        if task._state != "pending":
            return task.result is not None and not task.written
        # The result may turn out to be an array that the task wrote, so that must be the newest.
        return task.doomed or all(
            [version] == [newest for _, newest in storage.table.lookup(version.block)]
            for storage, version in task.versions
        )

    def _result_key(self, future: Future[Any]) -> Key:
        task: Task = future._fn.task
        if task.result is None:
            assert task.key is not None
            task.result = task.key
            if task.versions:
                task.result = self._cluster.extract(task.key, task._id, (result_part,))
        return task.result

    # Waiting

    def _wait(
        self, tracked: list[Tracked] | None, progress: bool = False, closing: bool = False
    ) -> None:
        order = self._order
        covered = None if tracked is None else with_covers(tracked)
        with order.changed:
            end = order.next_id
            tasks = order.conflicting(covered)
        self._wait_for(tasks, progress)
        del tasks
        with self._turn, self._interruptible():
            self._memory.bring_home(tracked)
            if closing:
                self._fetch_results(self._results_on_cluster())
            elif tracked is None and not (order.live or self._results_on_cluster()):
                self._memory.clean_up()
        if covered is not None:
            self._raise_failure_in(covered)
        elif (error := order.failure(end)) is not None:
            try:
                raise error
            finally:
                del error  # the traceback holds this frame

    def _wait_for(self, tasks: list[Task], progress: bool = False) -> None:
        live = self._order.live

        def settled() -> bool:
            while tasks and tasks[-1]._id not in live:
                tasks.pop()
            return not tasks

        with ExitStack() as stack:
            tick = None
            if progress:
                tick = stack.enter_context(progress_bar(lambda: sum(t._id in live for t in tasks)))
            self._cluster.send()
            self._block(settled, tick=tick)
        self._on_observed()

    def _raise_failure_in(self, tracked: list[Tracked]) -> None:
        order = self._order
        while order.is_spoiled(tracked):
            # Tasks submitted after the error must run, so none may follow a doomed one.
            with order.changed:
                doomed = [task for task in order.live.values() if task.doomed]
                if not doomed and (error := order.failure_in(tracked)) is not None:
                    raise error
            self._wait_for(doomed)

    def _synchronise(self) -> None:
        self._wait_for(self._order.conflicting(None))
        with self._turn:
            self._memory.bring_home(None)

    def _block(
        self,
        ready: Callable[[], bool],
        timeout: float | None = None,
        tick: Callable[[], None] | None = None,
    ) -> None:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        changed = self._order.changed
        with self._interruptible():
            while True:
                with uninterrupted(), changed:
                    if changed.wait_for(ready, max(0.0, min(SLICE, deadline - time.monotonic()))):
                        return
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"the task did not finish within {timeout} s")
                if not self._cluster.connected():
                    self._order.fail_all(self._cluster.loss)
                if tick:
                    tick()

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            self._order.abandon()
            raise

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
            self._block(future.done, timeout)

    def _results_on_cluster(self) -> list[Task]:
        with self._order.changed:
            return [task for task in self._unfetched if task.result and task.future()]

    def _fetch_results(self, tasks: list[Task]) -> None:
        if not any(task.result for task in tasks):
            return
        self._require_this_process("result")
        with self._turn:
            keys = {task: task.result for task in tasks if task.result}
            for task, value in zip(keys, self._cluster.fetch([*keys.values()]), strict=True):
                task.pickled_result, task.result = value.items[-1], None

    def _result_of(self, task: Task) -> Any:
        self._fetch_results([task])
        if task.pickled_result is not None:
            with self._turn:
                if (data := task.pickled_result) is not None:
                    task._outcome = loads(data, lambda alias: task.written[alias.view])
                    task.pickled_result = None
        return task._outcome

    def _update_aliases(self, task: Task) -> None:
        """A result that holds the task's own arguments should show what it wrote to them."""
        arrays = [view for view in task.written.values() if not isinstance(view, LogicalTensor)]
        if arrays and self._finalizer.alive:
            with self._turn:
                self._memory.bring_home(track(tuple(arrays), "In", "the result"))
        task.written = {}

    def _on_observed(self) -> None:
        self._memory.host.epoch += 1

    # Misuse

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


def _keep(cluster: Cluster, unfetched: weakref.WeakSet[Task], task: Task) -> None:
    """A task has succeeded. Part its result from its versions, so that each can die alone."""
    for _, version in task.versions:
        version.keep(cluster)
    kind, key = task.verdict, task.key
    task.result = None
    if kind in (Returned, Aliased) and key is not None and task.future() is not None:
        task.result = key
        if task.versions:
            task.result = cluster.extract(key, task._id, (pickled_result,))
        unfetched.add(task)
    if kind is not Aliased:
        task.written = {}


def _await(future: Future[Any]) -> None:
    with suppress(CancelledError):
        future.exception()


def _no_result(promised: Promised) -> TaskSkipped:
    error = TaskSkipped(f"the future passed as {promised.name} has no result")
    future = promised.future
    error.__cause__ = CancelledError() if future.cancelled() else future.exception()
    return error


def _call_site() -> tuple[str, int]:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_OWN_FOLDERS):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _dropped(process: int, cluster: Cluster, order: Order, memory: Memory) -> None:
    """An open runtime is collected, or the interpreter exits. Dask may be past working by now."""
    if process == os.getpid():
        unfinished = order.live or memory.has_changes()
        cluster.close(wait=False)
        if unfinished:
            message = "a DaskRuntime was never closed, so what its tasks wrote was not brought back"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
