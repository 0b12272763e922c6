"""Which tasks count, and in what order.

Dask knows only the read-after-write edges, so it may run a task that one machine would skip: one
that overwrites what a failed task read, say. That is harmless, since a task changes nothing until
it *settles* here, and it settles only after every earlier task that conflicts with it. Its versions
are kept if it succeeded and so did all of those. Otherwise they are void.

A task with reductions is two Dask tasks, its function and its fold, and has succeeded once both
have. Its touches of the targets have the mode "Reduce", and conflict as writes do.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, Literal, cast

from tensormap._calls.record import Touch, reads_and_writes
from tensormap._layout import LogicalTensor, overlaps
from tensormap._map import TensorMap
from tensormap._runtime.failures import label_of
from tensormap._runtime.future import skipped_error
from tensormap.distributed._cluster import Key, Outcome
from tensormap.distributed._copies import Change, Group
from tensormap.distributed._failures import Failure, Failures, earliest
from tensormap.distributed._objects import ObjectStorage
from tensormap.distributed._outputs import Has
from tensormap.distributed._versions import Storage, Version


class Task:
    """The driver's record of a call, from `submit` for as long as its future lives."""

    def __init__(
        self, name: str, location: tuple[str, int], touches: list[Touch], priority: int = 0
    ) -> None:
        self.id, self.name, self.touches, self.priority = -1, name, touches, priority
        self.location = location  # the file and line that submitted it
        self.state: Literal["pending", "done", "failed", "skipped", "cancelled"] = "pending"
        self.future: Callable[[], Any] = lambda: None  # a weak reference
        self.callbacks: list[Callable[[], None]] = []

        self.waiting_for = 0
        self.predecessors: list[Task] = []  # until it is sent
        self.successors: list[Task] = []
        # The first later task to write what it touches, while its result may still be used.
        self.overwritten_by: Change | None = None
        self.will_fail = False  # or be skipped, whatever Dask says
        self.reports: list[Outcome | None] = []  # what Dask has said of each of `keys`
        self.outcome: Outcome | None = None  # of them all
        self.cause: Failure | None = None  # its own failure, or the one that it is skipped for

        self.keys: list[Key] = []  # its function's, and then its fold's if it has reductions
        self.inputs: list[Key] = []  # held so that later tasks can share the loads and cuts
        self.versions: list[tuple[Storage, Version]] = []
        self.uploaded = 0  # bytes of the driver's that were copied for it
        self.has = Has(0)  # what its output holds, once it has succeeded
        self.things: dict[int, Any] = {}  # what it was given, by label, while its output needs that
        self.holders: list[ObjectStorage] = []  # whose states it uses; then, those that it linked
        self.producers: list[Task] = []  # of the results that it gets copies of
        self.consumers = 0  # the unsettled tasks that get a copy of its result
        self.group: Group | None = None  # once a copy of its result has been made
        self.result: Key | None = None  # while it is on the cluster alone
        self.pickled_result: Any = None  # once fetched, until it is asked for
        self.value: Any = None  # from then on

    @property
    def rank(self) -> int:
        """Of the tasks that are ready, Dask runs those of lowest rank first."""
        return self.id - self.priority * 2**30

    def is_first_overwritten_by(self, later: Task) -> bool:
        return self.overwritten_by is None and writes_into(later.touches, self.touches)

    def predecessors_of_function(self) -> list[Task]:
        """Without those that only its fold must follow."""
        own = [touch for touch in self.touches if touch.mode != "Reduce"]
        if len(own) == len(self.touches):
            return self.predecessors
        return [x for x in self.predecessors if x in self.producers or _conflict(own, x.touches)]

    def as_change(self) -> Change:
        return Change(self.id, f"task {self.name}", self.location)

    def shown_error(self) -> BaseException:
        """Of a task that failed or was skipped, for its future."""
        cause = self.cause
        assert cause is not None
        if self.state == "failed":
            cause.seen = True
            return cause.error
        if self.value is None:
            error = None if cause.cancelled else cause.error
            self.value = skipped_error(label_of(self.name, self.location), cause.label, error)
        return cast("BaseException", self.value)


class Order:
    """The unsettled tasks. `changed` guards them, the failures, and the states of versions."""

    def __init__(self, changed: threading.Condition, on_success: Callable[[Task], None]) -> None:
        self.changed = changed
        self.live: OrderedDict[int, Task] = OrderedDict()
        self.failures = Failures()
        self.next_id = 0
        self.uploaded = 0  # bytes of the driver's that were copied for the live tasks
        self._on_success = on_success
        self._map = TensorMap()
        self._abandoned_before = 0  # Ctrl-C cancelled these tasks, which leaves nothing spoiled

    def add(self, task: Task, producers: list[Task]) -> None:
        """With the lock held. If the task will fail, there is no point in sending it."""
        reads, writes = reads_and_writes(task.touches)
        earlier = {*self._map.add_task(self.next_id, reads, writes), *(t.id for t in producers)}
        task.id = self.next_id
        self.next_id += 1
        folded = [touch for touch in task.touches if touch.mode == "Reduce"]
        if folded and writes_into(folded, task.touches):  # after its function has returned
            task.overwritten_by = task.as_change()
        # Once a producer's failure has been raised, the consumer has one of its own to raise.
        causes = [each.cause for each in producers if each.cause and not each.cause.raised]
        task.cause = earliest([self.failures.cause_for(task.touches), *causes])
        task.will_fail = task.cause is not None
        for before in filter(None, map(self.live.get, earlier)):
            task.predecessors.append(before)
            before.successors.append(task)
            is_wanted = before.consumers or before.future() is not None
            if is_wanted and before.is_first_overwritten_by(task):
                before.overwritten_by = task.as_change()
            task.waiting_for += 1
            task.will_fail |= before.will_fail
        self.live[task.id] = task

    def count_upload(self, task: Task, nbytes: int) -> None:
        task.uploaded = nbytes
        self.uploaded += nbytes

    def refuse(self, task: Task, error: BaseException) -> None:
        """With the lock held. The task cannot be sent, and will fail unless it is skipped."""
        task.outcome = error
        _void(task)

    def report(self, task: Task, position: int, outcome: Outcome) -> None:
        """Dask has finished `task.keys[position]`."""
        with self.changed:
            if not task.will_fail and task.id in self.live:
                task.reports[position] = outcome
                task.outcome = _combined(task.reports)
            finished = self._settle([task])
        _call_back(finished)

    def report_unsent(self, task: Task) -> None:
        """With the lock held. The task will fail, and is too new to have callbacks."""
        self._settle([task])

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
        """No more outcomes will come."""
        with self.changed:
            tasks = [*self.live.values()]
            for task in tasks:
                task.outcome = error() if task.outcome is None else task.outcome
            finished = self._settle(tasks[::-1])
        _call_back(finished)

    def conflicting(self, touches: list[Touch] | None) -> list[Task]:
        """The live tasks that conflict with these, or all."""
        with self.changed:
            tasks = self.live.values()
            return [task for task in tasks if touches is None or _conflict(touches, task.touches)]

    def _settle(self, ready: list[Task]) -> list[Task]:
        finished = []
        while ready:
            task = ready.pop()
            known = task.will_fail or task.outcome is not None
            if task.waiting_for or not known or task.id not in self.live:
                continue
            self._decide(task)
            del self.live[task.id]
            self.uploaded -= task.uploaded
            for successor in task.successors:
                successor.waiting_for -= 1
                successor.cause = earliest([successor.cause, task.cause])
            ready += task.successors
            for producer in task.producers:
                producer.consumers -= 1
            task.producers, task.holders = [], task.holders if task.has & Has.LINKS else []
            task.touches, task.keys, task.reports, task.outcome = [], [], [], None
            task.successors, task.inputs, task.versions = [], [], []
            finished.append(task)
        if finished:
            self._map.retire(next(iter(self.live), self.next_id))
            self.changed.notify_all()
        return finished

    def _decide(self, task: Task) -> None:
        if task.state == "cancelled":
            task.cause = Failure(task.id, task.name, task.location, None)
            task.cause.raised = task.id < self._abandoned_before
        elif task.cause is not None:
            task.state = "skipped"
        elif isinstance(task.outcome, BaseException):
            task.cause = Failure(task.id, task.name, task.location, task.outcome)
            task.state = "failed"
        else:
            self._on_success(task)
            task.state = "done"
            return
        _void(task)
        if task.state != "skipped" and not task.cause.raised:
            self.failures.add(task.cause)
        self.failures.spoil(task.touches, task.cause)


def _combined(reports: list[Outcome | None]) -> Outcome | None:
    """The first error, or else the function's outcome. None until that is known."""
    for report in reports:
        if report is None or isinstance(report, BaseException):
            return report
    return reports[0]


def _conflict(first: Iterable[Touch], second: list[Touch]) -> bool:
    pairs = ((one, other) for one in first for other in second)
    return any(
        (one.mode != "In" or other.mode != "In") and overlaps(one.view, other.view)
        for one, other in pairs
    )


def writes_into(later: list[Touch], earlier: list[Touch]) -> bool:
    """Whether one task writes something that the result of an earlier one could lead to."""
    return _conflict((touch for touch in later if touch.mode != "In"), returnable(earlier))


def returnable(touches: list[Touch]) -> list[Touch]:
    """A result gets a copy of what its task read of a cluster array, and never sees a target."""
    seen = (touch for touch in touches if touch.mode != "Reduce")
    return [t for t in seen if t.mode != "In" or not isinstance(t.value, LogicalTensor)]


def _void(first: Task) -> None:
    """Void the versions of a task and of all that follow it. Dask drops what nobody wants."""
    ahead = [first]
    while ahead:
        task = ahead.pop()
        if not task.will_fail:
            task.will_fail = True
            for _, version in task.versions:
                version.void()
            task.keys, task.result, task.inputs, task.things = [], None, [], {}
            ahead += task.successors


def _call_back(tasks: list[Task]) -> None:
    for task in tasks:
        callbacks, task.callbacks = task.callbacks, []
        for callback in callbacks:
            callback()
