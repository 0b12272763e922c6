"""The check before each task, which is on only while there are failures or results to heed."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import filterfalse
from operator import attrgetter
from typing import Any

from tensormap._native.runtime import Engine
from tensormap._runtime.calls import Call, name_of
from tensormap._runtime.failures import Failure, Failures
from tensormap._runtime.future import Future, TaskSkipped, cancelled_error
from tensormap._runtime.results import Results, Users
from tensormap._runtime.tracking import Promised, Tracked, accesses, tracked_of
from tensormap._text import printable


class Gate:
    """Joins the two ledgers to an engine, which it is handed so as not to keep it alive."""

    def __init__(self) -> None:
        self.abandoned_before = 0  # Ctrl-C cancelled these tasks, which leaves nothing spoiled
        self.replayed: Sequence[Future[Any]] = ()  # they are neither in the map nor listed as live
        self._lock = threading.RLock()  # a finalizer may come back in
        self._failures = Failures()
        self._results = Results()
        self._users = Users()

    def expect(self, engine: Engine, taker: Future[Any], promises: list[Promised]) -> None:
        """Call before `taker` is submitted, for its futures whose results are not yet tracked."""
        for promised in promises:
            future = promised.future
            with self._lock:
                new = self._results.expect(taker, promised)
            if future.done() or (new and not future._add_callback(partial(self.resolve, engine))):
                self.resolve(engine, future)

    def withdraw(self, engine: Engine, taker: Future[Any], promises: list[Promised]) -> None:
        with self._lock:
            self._results.withdraw(taker, promises)
            self._switch(engine)

    def resolve(self, engine: Engine, future: Future[Any]) -> None:
        with self._lock:
            self._results.resolve(future)
            self._switch(engine)

    def newest_taker(self, tracked: list[Tracked], before: int) -> int | None:
        with self._lock:
            return self._results.newest_conflicting(tracked, before)

    def tracked(self, task: Future[Any]) -> list[Tracked]:
        """A running task's arguments, with those that it got from futures."""
        with self._lock:
            return tracked_of(task) + self._results.of(task)

    def admit(self, engine: Engine, task: Future[Any]) -> int | TaskSkipped | None:
        """None to run the task, the id of a task to wait for first, or the reason to skip it."""
        with self._lock:
            received = self._results.of(task)
            tracked = tracked_of(task) + received
            blocker = self._results.newest_conflicting(tracked, task._id)
            if blocker is None and received:
                blocker = self._direct_user(engine, received, task._id)
            if blocker is not None or not self._failures.by_task or task._state == "cancelled":
                return blocker
            causes = self._failures.causes(tracked, task._id, self._causes_of_futures(task))
        if not causes:
            return None
        first = min(causes, key=attrgetter("task"))
        fate = "was cancelled" if first.cancelled else "failed"
        error = TaskSkipped(
            f"{_label(task)} was skipped: it depends on {first.label}, which {fate}"
        )
        error.__cause__, error._causes = first.error, causes
        return error

    def finish(self, engine: Engine, task: Future[Any], state: str, outcome: Any) -> None:
        with self._lock:
            causes: frozenset[Failure] = frozenset()
            if state == "skipped":
                causes = outcome._causes
            elif state == "failed":
                causes = self._add(Failure(task._id, _label(task), outcome))
                file, line = task._location
                note = f"Task {name_of(task._fn)} was submitted at {file}:{line}"
                _add_note(outcome, note)
            elif state == "cancelled" and task._id >= self.abandoned_before:
                causes = self._add(Failure(task._id, _label(task), cancelled_error(), True))
            if causes:
                engine._gated = True
                self._failures.spoil(self.tracked(task), causes)
            self._results.forget(task)
            self._switch(engine)

    def report_all(self, engine: Engine, end: int) -> BaseException | None:
        """Settle the failures of the tasks below `end`, all finished, and return the earliest."""
        with self._lock:
            known = self._failures.by_task.values()
            fresh = [f for f in known if f.task < end and f.reported_at is None]
            for failure in fresh:
                failure.reported_at = end
            oldest = engine._oldest_id if known else 0
            if known and not any(failure.affects(oldest) for failure in known):
                self._failures = Failures()
                self._switch(engine)
        failed = sorted((f for f in fresh if not f.cancelled), key=lambda failure: failure.task)
        if len(failed) > 1:
            _add_note(failed[0].error, f"{len(failed) - 1} more failed, first {failed[1].label}")
        return failed[0].error if failed else None

    def report_for(self, tracked: list[Tracked], end: int) -> BaseException | None:
        """Settle the earliest failure that spoiled these views, and return it."""
        with self._lock:
            causes = self._failures.causes(tracked, end) if self._failures.by_task else ()
            if not causes:
                return None
            first = min(causes, key=lambda failure: (failure.cancelled, failure.task))
            first.reported_at = end
            return first.error

    def _add(self, failure: Failure) -> frozenset[Failure]:
        self._failures.by_task[failure.task] = failure
        return frozenset([failure])

    def _switch(self, engine: Engine) -> None:
        engine._gated = bool(self._failures.by_task or self._results)

    def _causes_of_futures(self, task: Future[Any]) -> Iterator[frozenset[Failure]]:
        # A future whose failure was reported already makes its taker fail, so that it is not lost.
        for promised in task._fn.promised if isinstance(task._fn, Call) else ():
            future = promised.future
            if future._state == "skipped":
                yield future._outcome._causes
            elif future._state != "done" and future._id in self._failures.by_task:
                yield frozenset([self._failures.by_task[future._id]])

    def _direct_user(self, engine: Engine, received: list[Tracked], before: int) -> int | None:
        """An earlier, unfinished task whose own arguments conflict with a result."""
        begin = self._users.end
        fresh: Sequence[Future[Any]]
        if self.replayed:
            fresh = self.replayed if begin <= self.replayed[0]._id else ()
        else:
            users = [user for user in engine._conflicts(accesses(received)) if user != before]
            if max(users, default=-1) < before:  # so no later write hides an earlier user
                return max(users, default=None)
            fresh = engine._live(begin, engine._next_id)[::-1]
        self._users.add(fresh, engine._oldest_id)
        return next(
            filterfalse(engine._has_finished, self._users.conflicting(received, before)), None
        )


def _add_note(error: BaseException, note: str) -> None:
    with suppress(Exception):  # a frozen dataclass takes none
        error.add_note(printable(note))


def _label(task: Future[Any]) -> str:
    file, line = task._location
    return printable(f"{name_of(task._fn)} ({file}:{line})")
