"""Which tasks count, and in what order.

Dask knows only the read-after-write edges, so it may run a task that one machine would skip: one
that overwrites what a failed task read, say. That is harmless, since a task changes nothing until
it *settles* here, and it settles only after every earlier task that conflicts with it. Then the
ledger of `tm.Runtime` decides whether its versions are kept or void.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any

from tensormap._map import TensorMap
from tensormap._runtime.calls import Call
from tensormap._runtime.future import TaskSkipped
from tensormap._runtime.gate import Gate
from tensormap._runtime.results import conflict
from tensormap._runtime.tracking import Tracked, accesses
from tensormap.distributed._cluster import Key, Verdict
from tensormap.distributed._versions import Storage, Version


class Task:
    """The driver's record of a call. The names with an underscore are those that a Gate reads."""

    def __init__(self, call: Call | None, tracked: list[Tracked]) -> None:
        self._id = -1
        self._fn = call
        self._tracked = tracked
        self._location = "", 0
        self._state = "pending"
        self._outcome: Any = None
        self.future: Callable[[], Any] = lambda: None  # a weak reference
        self.callbacks: list[Callable[[], None]] = []

        self.waiting_for = 0
        self.successors: list[Task] = []
        self.doomed = False  # it will not succeed, whatever Dask says
        self.verdict: Verdict | None = None

        self.key: Key | None = None
        self.inputs: list[Key] = []  # held so that later tasks can share the loads and cuts
        self.versions: list[tuple[Storage, Version]] = []
        self.written: dict[int, Any] = {}  # its views by position, for a result that holds them
        self.result: Key | None = None  # while it is on the cluster alone
        self.pickled_result: Any = None  # once fetched, until it is asked for


class Order:
    """The unsettled tasks. `changed` guards them, and the states of their versions."""

    def __init__(self, changed: threading.Condition, on_success: Callable[[Task], None]) -> None:
        self.changed = changed
        self.live: OrderedDict[int, Task] = OrderedDict()
        self.next_id = 0
        self._on_success = on_success
        self._map = TensorMap()
        self._gate: Any = Gate()  # it takes this object for its engine
        self._gated = False

    @property
    def _oldest_id(self) -> int:
        return next(iter(self.live), self.next_id)

    def add(self, task: Task, after: Iterable[Task]) -> None:
        """With the lock held. If the task is doomed then, there is no point in sending it."""
        views = accesses(task._tracked)
        reads = [view for view, written in views if not written]
        writes = [view for view, written in views if written]
        earlier = {*self._map.add_task(self.next_id, reads, writes), *(t._id for t in after)}
        task._id = self.next_id
        self.next_id += 1
        for before in filter(None, map(self.live.get, earlier)):
            before.successors.append(task)
            task.waiting_for += 1
            task.doomed |= before.doomed
        task.doomed |= self._gated and self._gate.admit(self, task) is not None
        self.live[task._id] = task

    def refuse(self, task: Task, error: BaseException) -> None:
        """With the lock held. The task cannot be sent, and will fail unless it is skipped."""
        task.verdict = error
        _doom(task)

    def report(self, task: Task, verdict: Verdict | None = None) -> None:
        """Dask has finished the task, or will never see it."""
        with self.changed:
            if not task.doomed and task._id in self.live:
                task.verdict = verdict
            finished = self._settle([task])
        _call_back(finished)

    def cancel(self, tasks: list[Task]) -> None:
        with self.changed:
            tasks = [task for task in tasks if task._state == "pending"]
            for task in tasks:
                task._state = "cancelled"
                _doom(task)
            finished = self._settle(tasks[::-1])
            self.changed.notify_all()
        _call_back([*tasks, *finished])

    def abandon(self) -> None:
        """Ctrl-C: cancel everything, which leaves no memory spoiled."""
        with self.changed:
            self._gate.abandoned_before = self.next_id
            tasks = [*self.live.values()]
        self.cancel(tasks)

    def fail_all(self, error: Callable[[], BaseException]) -> None:
        """No more verdicts will come."""
        with self.changed:
            tasks = [*self.live.values()]
            for task in tasks:
                task.verdict = error() if task.verdict is None else task.verdict
            finished = self._settle(tasks[::-1])
        _call_back(finished)

    def conflicting(self, tracked: list[Tracked] | None) -> list[Task]:
        """The live tasks that conflict with these views, or all."""
        with self.changed:
            tasks = self.live.values()
            return [task for task in tasks if tracked is None or conflict(tracked, task._tracked)]

    def failure(self, end: int) -> BaseException | None:
        """The earliest failure not yet raised. The tasks before `end` must have settled."""
        with self.changed:
            error: BaseException | None = self._gate.report_all(self, end)
            return error

    def is_spoiled(self, tracked: list[Tracked]) -> bool:
        probe = Task(None, tracked)
        with self.changed:
            probe._id = self.next_id
            return self._gated and self._gate.admit(self, probe) is not None

    def failure_in(self, tracked: list[Tracked]) -> BaseException | None:
        """The earliest failure that reached these views. No doomed task may be live."""
        error: BaseException | None = self._gate.report_for(tracked, self.next_id)
        return error

    def _settle(self, ready: list[Task]) -> list[Task]:
        finished = []
        while ready:
            task = ready.pop()
            known = task.doomed or task.verdict is not None
            if task.waiting_for or not known or task._id not in self.live:
                continue
            self._decide(task)
            del self.live[task._id]
            for successor in task.successors:
                successor.waiting_for -= 1
            ready += task.successors
            task._fn, task._tracked, task.key, task.verdict = None, [], None, None
            task.successors, task.inputs, task.versions = [], [], []
            finished.append(task)
        if finished:
            self._map.retire(self._oldest_id)
            self.changed.notify_all()
        return finished

    def _decide(self, task: Task) -> None:
        outcome: Any = None
        if task._state == "cancelled":
            state = "cancelled"
        elif self._gated and (outcome := self._gate.admit(self, task)):
            state = "skipped"
        elif isinstance(task.verdict, BaseException):
            state, outcome = "failed", task.verdict
        elif task.doomed:  # by an overlap that the map could not rule out, but the ledger could
            state, outcome = "failed", TaskSkipped("the task may depend on one that failed")
        else:
            self._on_success(task)
            task._state = "done"
            return
        _doom(task)
        self._gate.finish(self, task, state, outcome)
        task._outcome, task._state = outcome, state


def _doom(first: Task) -> None:
    """Void the versions of a task and of all that follow it. Dask drops what nobody wants."""
    ahead = [first]
    while ahead:
        task = ahead.pop()
        if not task.doomed:
            task.doomed = True
            for _, version in task.versions:
                version.void()
            task.key, task.result, task.inputs, task.written = None, None, [], {}
            ahead += task.successors


def _call_back(tasks: list[Task]) -> None:
    for task in tasks:
        callbacks, task.callbacks = task.callbacks, []
        for callback in callbacks:
            callback()
