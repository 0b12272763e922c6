"""Which tasks count, and in what order.

Dask knows only the read-after-write edges, so it may run a task that one machine would skip: one
that overwrites what a failed task read, say. That is harmless, since a task changes nothing until
it *settles* here, and it settles only after every earlier task that conflicts with it. Its versions
are kept if it succeeded and so did all of those. Otherwise they are void.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Literal

from tensormap._layout import overlaps
from tensormap._map import TensorMap
from tensormap._runtime.future import TaskSkipped
from tensormap._runtime.tracking import Tracked
from tensormap._text import printable
from tensormap.distributed._cluster import Key, Verdict
from tensormap.distributed._failures import Failure, Failures, earliest
from tensormap.distributed._versions import Storage, Version


class Task:
    """The driver's record of a call, from `submit` for as long as its future lives."""

    def __init__(self, name: str, touches: list[Tracked]) -> None:
        self.id, self.name, self.touches = -1, name, touches
        self.line = ""  # that submitted it, as "file:number"
        self.state: Literal["pending", "done", "failed", "skipped", "cancelled"] = "pending"
        self.future: Callable[[], Any] = lambda: None  # a weak reference
        self.callbacks: list[Callable[[], None]] = []

        self.waiting_for = 0
        self.successors: list[Task] = []
        self.will_fail = False  # or be skipped, whatever Dask says
        self.verdict: Verdict | None = None
        self.cause: Failure | None = None  # its own failure, or the one that it is skipped for

        self.key: Key | None = None
        self.inputs: list[Key] = []  # held so that later tasks can share the loads and cuts
        self.versions: list[tuple[Storage, Version]] = []
        self.written: dict[int, Any] = {}  # its views by position, for a result that holds them
        self.result: Key | None = None  # while it is on the cluster alone
        self.pickled_result: Any = None  # once fetched, until it is asked for
        self.value: Any = None  # from then on

    @cached_property
    def error(self) -> BaseException:
        """Of a task that failed or was skipped."""
        assert self.cause is not None
        if self.state == "failed":
            return self.cause.error
        fate = "was cancelled" if self.cause.cancelled else "failed"
        label = printable(f"{self.name} ({self.line})")
        error = TaskSkipped(f"{label} was skipped: it depends on {self.cause.label}, which {fate}")
        error.__cause__ = self.cause.error
        return error


class Order:
    """The unsettled tasks. `changed` guards them, the failures, and the states of versions."""

    def __init__(self, changed: threading.Condition, on_success: Callable[[Task], None]) -> None:
        self.changed = changed
        self.live: OrderedDict[int, Task] = OrderedDict()
        self.failures = Failures()
        self.next_id = 0
        self._on_success = on_success
        self._map = TensorMap()
        self._abandoned_before = 0  # Ctrl-C cancelled these tasks, which leaves nothing spoiled

    def add(self, task: Task, producers: list[Task]) -> None:
        """With the lock held. If the task will fail, there is no point in sending it."""
        reads = [touch.view for touch in task.touches if touch.mode == "In"]
        writes = [touch.view for touch in task.touches if touch.mode != "In"]
        earlier = {*self._map.add_task(self.next_id, reads, writes), *(t.id for t in producers)}
        task.id = self.next_id
        self.next_id += 1
        # Once a producer's failure has been raised, the consumer has one of its own to raise.
        causes = [each.cause for each in producers if each.cause and not each.cause.raised]
        task.cause = earliest([self.failures.cause_for(task.touches), *causes])
        task.will_fail = task.cause is not None
        for before in filter(None, map(self.live.get, earlier)):
            before.successors.append(task)
            task.waiting_for += 1
            task.will_fail |= before.will_fail
        self.live[task.id] = task

    def refuse(self, task: Task, error: BaseException) -> None:
        """With the lock held. The task cannot be sent, and will fail unless it is skipped."""
        task.verdict = error
        _void(task)

    def report(self, task: Task, verdict: Verdict | None = None) -> None:
        """Dask has finished the task, or will never see it."""
        with self.changed:
            if not task.will_fail and task.id in self.live:
                task.verdict = verdict
            finished = self._settle([task])
        _call_back(finished)

    def cancel(self, tasks: list[Task]) -> None:
        with self.changed:
            tasks = [task for task in tasks if task.state == "pending"]
            for task in tasks:
                task.state = "cancelled"
                _void(task)
            finished = self._settle(tasks[::-1])
            self.changed.notify_all()
        _call_back([*tasks, *finished])

    def abandon(self) -> None:
        """Ctrl-C: cancel everything, which leaves no memory spoiled."""
        with self.changed:
            self._abandoned_before = self.next_id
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

    def conflicting(self, touches: list[Tracked] | None) -> list[Task]:
        """The live tasks that conflict with these, or all."""
        with self.changed:
            tasks = self.live.values()
            return [task for task in tasks if touches is None or _conflict(touches, task.touches)]

    def _settle(self, ready: list[Task]) -> list[Task]:
        finished = []
        while ready:
            task = ready.pop()
            known = task.will_fail or task.verdict is not None
            if task.waiting_for or not known or task.id not in self.live:
                continue
            self._decide(task)
            del self.live[task.id]
            for successor in task.successors:
                successor.waiting_for -= 1
                successor.cause = earliest([successor.cause, task.cause])
            ready += task.successors
            task.touches, task.key, task.verdict = [], None, None
            task.successors, task.inputs, task.versions = [], [], []
            finished.append(task)
        if finished:
            self._map.retire(next(iter(self.live), self.next_id))
            self.changed.notify_all()
        return finished

    def _decide(self, task: Task) -> None:
        if task.state == "cancelled":
            task.cause = Failure(task.id, task.name, task.line, None)
            task.cause.raised = task.id < self._abandoned_before
        elif task.cause is not None:
            task.state = "skipped"
        elif isinstance(task.verdict, BaseException):
            task.cause = Failure(task.id, task.name, task.line, task.verdict)
            task.state = "failed"
        else:
            self._on_success(task)
            task.state = "done"
            return
        _void(task)
        if task.state != "skipped" and not task.cause.raised:
            self.failures.add(task.cause)
        self.failures.spoil(task.touches, task.cause)


def _conflict(first: Iterable[Tracked], second: list[Tracked]) -> bool:
    pairs = ((one, other) for one in first for other in second)
    return any(
        (one.mode != "In" or other.mode != "In") and overlaps(one.view, other.view)
        for one, other in pairs
    )


def _void(first: Task) -> None:
    """Void the versions of a task and of all that follow it. Dask drops what nobody wants."""
    ahead = [first]
    while ahead:
        task = ahead.pop()
        if not task.will_fail:
            task.will_fail = True
            for _, version in task.versions:
                version.void()
            task.key, task.result, task.inputs, task.written = None, None, [], {}
            ahead += task.successors


def _call_back(tasks: list[Task]) -> None:
    for task in tasks:
        callbacks, task.callbacks = task.callbacks, []
        for callback in callbacks:
            callback()
