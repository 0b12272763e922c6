"""Which memory the failures that nobody has raised yet have spoiled.

A task that is submitted while its predecessor is live learns of a failure from the predecessor.
This record is for those that come later, and for waits.
"""

import heapq
import weakref
from collections.abc import Hashable, Iterable
from concurrent.futures import CancelledError
from functools import cached_property
from typing import Any

from tensormap._calls.record import Touch
from tensormap._map import TensorMap
from tensormap._native.layout import parts_of
from tensormap._native.runtime import owner_of
from tensormap._runtime.failures import add_note, label_of
from tensormap.distributed._errors import TaskError


class Failure:
    """A task that raised `error`, or with None, was cancelled. The least is raised first."""

    def __init__(
        self, task: int, name: str, location: tuple[str, int], error: BaseException | None
    ) -> None:
        self.task, self.name, self.location = task, name, location
        self.seen = False  # its future has given the error to the program
        self.cancelled, self.raised = error is None, False
        self._error = error

    def __lt__(self, other: "Failure") -> bool:
        return (self.cancelled, self.task) < (other.cancelled, other.task)

    @property
    def label(self) -> str:
        return label_of(self.name, self.location)

    @cached_property
    def error(self) -> BaseException:
        """A worker's exception stays a pickle, with no frames, until somebody asks for it."""
        if self._error is None:
            return CancelledError()
        error = self._error.original() if isinstance(self._error, TaskError) else self._error
        add_note(error, "Task {} was submitted at {}:{}".format(self.name, *self.location))
        return error


def earliest(failures: Iterable[Failure | None]) -> Failure | None:
    return min(filter(None, failures), default=None)


class _Spoiled:
    """One view that failed or skipped tasks used, in one way."""

    def __init__(self, value: Any) -> None:
        self.causes: list[Failure] = []  # a heap
        # Freed memory comes back under new arrays, which the failure must not touch. Where we
        # cannot learn of the freeing, we prevent it.
        owner = owner_of(value)
        self._held = value if owner is None else None
        self._owner = None if owner is None else weakref.ref(owner)

    def cause(self) -> Failure | None:
        while self.causes and self.causes[0].raised:
            heapq.heappop(self.causes)
        exists = self._owner is None or self._owner() is not None
        return self.causes[0] if self.causes and exists else None


class Failures:
    """Its owner serialises the calls."""

    def __init__(self) -> None:
        self._clear()

    def add(self, failure: Failure) -> None:
        self._unraised.add(failure)

    def spoil(self, touches: list[Touch], cause: Failure) -> None:
        """A task that failed or was skipped touches these."""
        for touch in touches if cause in self._unraised else ():
            entry = self._by_key.get(key := _key(touch))
            if entry is None or entry.cause() is None:
                entry = self._by_key[key] = _Spoiled(touch.value)
                index = self._reads if touch.mode == "In" else self._writes
                index.insert(touch.view, len(self._entries))
                self._entries.append(entry)
            if entry.cause() is not cause:
                heapq.heappush(entry.causes, cause)

    def cause_for(self, touches: list[Touch]) -> Failure | None:
        """A failure that keeps a new task from running, if there is one."""
        return earliest(map(self._some_cause, touches)) if self._unraised else None

    def take_for(self, touches: list[Touch]) -> Failure | None:
        """The earliest failure that reached these views. It spoils nothing from now on."""
        first = earliest(entry.cause() for touch in touches for entry in self._meeting(touch))
        if first is None:
            return None
        self._forget([first])
        return first

    def take_all(self, end: int) -> Failure | None:
        """Likewise for all failures of the tasks below `end`. A cancellation is not raised."""
        taken = sorted(failure for failure in self._unraised if failure.task < end)
        self._forget(taken)
        failed = [failure for failure in taken if not failure.cancelled]
        if len(failed) > 1:
            add_note(failed[0].error, f"{len(failed) - 1} more failed, first {failed[1].label}")
        return failed[0] if failed else None

    def _some_cause(self, touch: Touch) -> Failure | None:
        """Many tasks may read one view that many failures wrote, so the answer is remembered."""
        entry = self._answers.get(key := _key(touch))
        if entry is None or entry.cause() is None:
            causes = {cause: each for each in self._meeting(touch) if (cause := each.cause())}
            if not causes:
                return None
            entry = self._answers[key] = causes[min(causes)]
        return entry.cause()

    def _meeting(self, touch: Touch) -> list[_Spoiled]:
        indexes = [self._writes] if touch.mode == "In" else [self._writes, self._reads]
        return [self._entries[at] for index in indexes for at in index.lookup_all(touch.view)]

    def _forget(self, failures: list[Failure]) -> None:
        for failure in failures:
            failure.raised = True
            self._unraised.remove(failure)
        if failures and not self._unraised:
            self._clear()

    def _clear(self) -> None:
        self._unraised: set[Failure] = set()
        # The maps give positions in `_entries` where they would give tasks.
        self._reads, self._writes = TensorMap(), TensorMap()
        self._entries: list[_Spoiled] = []
        self._by_key: dict[Hashable, _Spoiled] = {}
        self._answers: dict[Hashable, _Spoiled] = {}


def _key(touch: Touch) -> Hashable:
    """Equal for touches that conflict with the same others."""
    return touch.mode == "In", *parts_of(touch.view)
