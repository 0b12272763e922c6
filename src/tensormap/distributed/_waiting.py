"""Blocking until tasks have settled, with an eye on Ctrl-C and on the connection."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from tensormap._calls.record import Touch
from tensormap._runtime.progress import progress_bar
from tensormap._runtime.runtime import SLICE
from tensormap.distributed._cluster import Cluster
from tensormap.distributed._failures import Failure
from tensormap.distributed._interrupts import uninterrupted
from tensormap.distributed._order import Order, Task


class Waiter:
    """Any number of threads may wait at once. None of them may hold the memory's lock."""

    def __init__(self, order: Order, cluster: Cluster, on_observed: Callable[[], None]) -> None:
        self._order, self._cluster, self._on_observed = order, cluster, on_observed

    def for_tasks(self, tasks: list[Task], progress: bool = False) -> None:
        """Empties the list."""
        live = self._order.live

        def settled() -> bool:
            while tasks and tasks[-1].id not in live:
                tasks.pop()
            return not tasks

        with ExitStack() as stack:
            tick = None
            if progress:
                tick = stack.enter_context(progress_bar(lambda: sum(t.id in live for t in tasks)))
            self._cluster.send()
            self.until(settled, tick=tick)
        self._on_observed()

    def failure_in(self, touches: list[Touch]) -> Failure | None:
        """The earliest failure that reached these views, which the caller must raise."""
        order = self._order
        while True:
            with order.changed:
                if order.failures.cause_for(touches) is None:
                    return None
                # Tasks submitted after the error must run, so none may follow one that will fail.
                failing = [task for task in order.live.values() if task.will_fail]
                if not failing and (failure := order.failures.take_for(touches)) is not None:
                    return failure
            self.for_tasks(failing)

    def until(
        self,
        ready: Callable[[], bool],
        timeout: float | None = None,
        tick: Callable[[], None] | None = None,
    ) -> None:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        changed = self._order.changed
        with self.interruptible():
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
    def interruptible(self) -> Iterator[None]:
        """Ctrl-C in this block cancels every unfinished task."""
        try:
            yield
        except KeyboardInterrupt:
            self._order.abandon()
            raise
