"""What the tasks that nobody has waited for use. Until then the program must leave it alone.

Under the checker those tasks have finished, so the program's changes would do no harm in this
run. But in any other they might not have started yet.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tensormap._calls.record import Call, Touch
from tensormap._checker.memory import Memory, memories
from tensormap._checker.snapshot import Snapshot
from tensormap._checker.wording import label_of
from tensormap._layout import overlaps
from tensormap._native.calls import Watch
from tensormap._runtime.races import changed_name, may_use

# Past these, the oldest are compared one last time and let go.
MOST_KEPT = 1024
MOST_BYTES = 256 << 20


@dataclass(eq=False)
class _View:
    memory: Memory
    users: dict[int, tuple[str, str]] = field(default_factory=dict)  # task and label, by step
    writers: set[int] = field(default_factory=set)  # those under way
    snapshot: Snapshot | None = None  # None while there are writers


@dataclass(eq=False)
class _Variable:
    """Or a container, or an attribute."""

    watch: Watch
    digest: int = 0
    users: dict[int, tuple[str, Watch, Call]] = field(default_factory=dict)


class InUse:
    """The caller does the locking, and takes the `faults`."""

    def __init__(self) -> None:
        self.faults: list[str] = []
        self._views: dict[object, _View] = {}  # the latest used last
        self._variables: dict[object, _Variable] = {}
        self._bytes = 0
        self._task_runs = False

    def begin(self, step: int, task: str, call: Call) -> None:
        """A task is about to run. What it touches is compared now, since it may change that."""
        views = [touch for touch in call.touches if touch.is_view]
        pieces = [(touch, memory) for touch in views for memory in memories(touch.value)]
        for touch, memory in pieces:
            if touch.reached != "object" or may_use(call, touch.name):
                self._use_view(memory).users.setdefault(step, (task, label_of(touch)))
        for view in self._views.values():
            if modes := _modes_meeting(view.memory, pieces):
                self._compare_view(view)
                if modes != {"In"}:
                    view.writers.add(step)
                    view.snapshot = None
                elif view.snapshot is None and not view.writers:
                    view.snapshot = Snapshot(view.memory)
        for variable in self._variables.values():
            self._compare_variable(variable)
        for watch in call.watched:
            if watch.kind != "copy":  # an In container was copied at submit
                self._use_variable(watch).users[step] = task, watch, call
        self._task_runs = True

    def ran(self, blameless: bool) -> None:
        """What has changed since `begin` is the task's doing, even if it had no right."""
        for variable in self._variables.values():
            variable.digest = variable.watch.digest_now()
        for view in () if blameless else self._views.values():
            view.snapshot = view.snapshot and Snapshot(view.memory)
        self._task_runs = False

    def finished(self, step: int) -> None:
        """Its reductions are folded in too."""
        for view in self._views.values():
            if step in view.writers:
                view.writers.remove(step)
                view.snapshot = None if view.writers else Snapshot(view.memory)
        while len(self._views) > MOST_KEPT or self._bytes > MOST_BYTES:
            self._compare_view(self._views[key := next(iter(self._views))])
            self._drop_view(key)
        while len(self._variables) > MOST_KEPT:
            del self._variables[next(iter(self._variables))]

    def release(self, steps: set[int]) -> None:
        """The program has waited for these tasks."""
        for key, view in list(self._views.items()):
            if waited := view.users.keys() & steps:
                self._compare_view(view)
                if not _any_left(view.users, waited):
                    self._drop_view(key)
        for key, variable in list(self._variables.items()):
            if waited := variable.users.keys() & steps:
                self._compare_variable(variable)
                if not _any_left(variable.users, waited):
                    del self._variables[key]

    def _use_view(self, memory: Memory) -> _View:
        key = memory.places[None], memory.array.shape, memory.array.strides, memory.array.dtype
        if key in self._views and self._views[key].memory.has_moved():
            self._drop_view(key)
        if (view := self._views.pop(key, None)) is None:
            view = _View(memory)
            self._bytes += _size(memory)
        self._views[key] = view
        return view

    def _drop_view(self, key: object) -> None:
        self._bytes -= _size(self._views.pop(key).memory)

    def _use_variable(self, watch: Watch) -> _Variable:
        key = watch.kind, id(watch.holder), id(watch.key)
        variable = self._variables.pop(key, None) or _Variable(watch, watch.digest_now())
        self._variables[key] = variable
        return variable

    def _compare_view(self, view: _View) -> None:
        if view.snapshot is not None and (changed := view.snapshot.changed([])) is not None:
            task, label = next(reversed(view.users.values()))
            self._note(task, label, f": {view.memory.count(changed, 'changed')}")
            view.snapshot = Snapshot(view.memory)

    def _compare_variable(self, variable: _Variable) -> None:
        if self._task_runs or (digest := variable.watch.digest_now()) == variable.digest:
            return
        variable.digest = digest
        # The same code gives the same answer, and a loop may have left thousands of users.
        for task, watch, call in {user[0]: user for user in variable.users.values()}.values():
            if (name := changed_name(call, watch, has_run=False)) is not None:
                return self._note(task, repr(name), "")

    def _note(self, task: str, label: str, extent: str) -> None:
        self.faults.append(
            f"The program changed {label} of task {task} before it had waited for that "
            f"task{extent}. Wait first, make the change in a task, or give the task a copy."
        )


def _modes_meeting(memory: Memory, pieces: Iterable[tuple[Touch, Memory]]) -> set[str]:
    return {touch.mode for touch, other in pieces if overlaps(memory.array, other.array)}


def _size(memory: Memory) -> int:
    return min(memory.array.nbytes, memory.extent().size)


def _any_left(users: dict[int, Any], steps: Iterable[int]) -> bool:
    """Remove these steps."""
    for step in steps:
        del users[step]
    return bool(users)
