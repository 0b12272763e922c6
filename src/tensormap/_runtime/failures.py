"""The tasks that failed or were cancelled, until a wait has reported them.

The scheduler decides which tasks a failure skips, and names it by its task's id. This keeps the
exceptions.
"""

import traceback
from contextlib import suppress
from dataclasses import dataclass

from tensormap._text import printable


@dataclass(eq=False)
class Failure:
    task: int  # the scheduler's id
    number: int  # its index in a recording
    label: str
    error: BaseException | None  # None if it was cancelled
    reported_at: int | None = None  # tasks with this id or a later one pay it no heed
    seen: bool = False  # its future has given the error to the program

    def affects(self, task: int) -> bool:
        return self.reported_at is None or task < self.reported_at


class Failures(dict[int, Failure]):
    """By task id. Workers add to it while a waiting thread reads it, so it takes no lock."""

    _earliest: Failure | None = None

    def add(
        self,
        task: int,
        number: int,
        name: str,
        location: tuple[str, int],
        error: BaseException | None,
    ) -> Failure:
        failure = self[task] = Failure(task, number, label_of(name, location), error)
        if error is None:
            return failure
        add_note(error, f"Task {name} was submitted at {location[0]}:{location[1]}")
        # A frame holds its function's arrays, so only the failure that will be raised keeps them.
        earliest, later = self._earliest, failure
        if earliest is None or earliest.reported_at is not None:
            self._earliest = failure
            return failure
        if task < earliest.task:
            earliest, later = failure, earliest
            self._earliest = earliest
        if later.error is not earliest.error:
            _clear_frames(later.error)
        return failure

    def report(self, end: int) -> Failure | None:
        """Settle the failures of the tasks below `end`, all finished, and return the earliest."""
        fresh = [
            each for each in self.copy().values() if each.task < end and each.reported_at is None
        ]
        failed = sorted((each for each in fresh if each.error is not None), key=lambda f: f.task)
        for failure in fresh:
            failure.reported_at = end
        if len(failed) > 1:
            add_note(failed[0].error, f"{len(failed) - 1} more failed, first {failed[1].label}")
        return failed[0] if failed else None

    def drop_settled(self, oldest: int) -> None:
        """Forget what no task from `oldest` on can be skipped for."""
        for failure in self.copy().values():
            if not failure.affects(oldest):
                self.pop(failure.task, None)
                if failure is self._earliest:
                    self._earliest = None


def label_of(name: str, location: tuple[str, int]) -> str:
    return printable(f"{name} ({location[0]}:{location[1]})")


def add_note(error: BaseException | None, note: str) -> None:
    with suppress(Exception):  # a frozen dataclass takes none
        if error is not None and printable(note) not in getattr(error, "__notes__", ()):
            error.add_note(printable(note))


def _clear_frames(error: BaseException | None) -> None:
    """The traceback keeps its lines, and loses its variables."""
    errors, seen = [error], set()
    while errors:
        if (error := errors.pop()) is not None and id(error) not in seen:
            seen.add(id(error))
            traceback.clear_frames(error.__traceback__)
            errors += [error.__cause__, error.__context__]
            errors += error.exceptions if isinstance(error, BaseExceptionGroup) else ()
