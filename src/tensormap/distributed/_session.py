"""The parts that a runtime and its futures share."""

import itertools
import os
import threading
import warnings
from contextlib import ExitStack
from typing import Any

from tensormap._text import printable
from tensormap._warnings import RaceWarning, warn_once
from tensormap.distributed._cluster import Cluster
from tensormap.distributed._copies import Copies, Group, Warnings
from tensormap.distributed._memory import Memory
from tensormap.distributed._order import Order
from tensormap.distributed._results import Results
from tensormap.distributed._waiting import Waiter

_numbers = itertools.count(-1, -1)  # the local runtimes count upwards


class Session:
    """It does not hold the runtime, or the cluster's thread would keep that alive."""

    def __init__(self, client: Any) -> None:
        self.cluster: Cluster = Cluster(client, lambda: self.order.fail_all(self.cluster.loss))
        changed = threading.Condition()
        self._warnings: Warnings = {}  # any thread may add one
        self._copies = Copies(self._warnings)
        self.memory = Memory(self.cluster, changed, self._copies)
        self.results = Results(self.cluster, self.memory, self._copies, self._warnings)
        self.order: Order = Order(changed, self.results.keep)
        self.waiter = Waiter(self.order, self.cluster, self.memory.host.observed)
        self.number = next(_numbers)
        self.closed = False  # to new tasks
        self._process, self._released = os.getpid(), False

    @property
    def is_running(self) -> bool:
        return not self._released and self._process == os.getpid()

    @property
    def in_callback(self) -> bool:
        return threading.current_thread() is self.cluster.thread

    def warn(self, group: Group | None = None, everywhere: bool = False) -> None:
        """Of changes that were lost. First look for the program's own, in a group or in all."""
        if not (group or everywhere or self._warnings) or self._process != os.getpid():
            return
        with self.order.changed:
            if group or everywhere:
                self._copies.look_for_edits(group)
            locations = [*self._warnings]
        for location in locations:
            if text := self._warnings.pop(location, None):
                warn_once(RaceWarning, printable(text()), location, self.number)

    def release(self) -> None:
        """Free what is on the cluster."""
        self._released = True
        self._warnings.clear()
        with ExitStack() as stack:
            stack.callback(self.cluster.close)
            stack.callback(self.memory.clear)

    def drop(self) -> None:
        """The runtime is collected, or the interpreter exits. Dask may be past working by now."""
        if self.is_running:
            self._released = True
            unfinished = self.order.live or self.memory.has_changes()
            self.cluster.close(wait=False)
            if unfinished:
                message = (
                    "a DaskRuntime was never closed, so what its tasks wrote was not brought back"
                )
                warnings.warn(message, RuntimeWarning, stacklevel=1)

    def require_this_process(self, operation: str) -> None:
        if self._process != os.getpid():
            raise RuntimeError(f"{operation}: this runtime belongs to the process before the fork")

    def require_open(self, operation: str) -> None:
        self.require_this_process(operation)
        if self.closed:
            raise RuntimeError(f"{operation}: the runtime is closed")

    def require_waitable(self, operation: str) -> None:
        self.require_this_process(operation)
        if self.in_callback:
            raise RuntimeError(f"{operation}: a future's callback cannot wait for other tasks")
