"""Keeps order on arrays that reach a task as the result of a future.

When such a task is submitted nobody knows what the result will be: a number, a new array, or a
view of one that other tasks use. So the map cannot hold that access. It is noted here once the
result is known, before any dependant of the future can start, and from then on a task whose turn
has come first waits for each earlier task that the map could not tell it about.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any

from tensormap._layout import overlaps
from tensormap._runtime.future import Future
from tensormap._runtime.tracking import Promised, Tracked, accesses

_by_id = attrgetter("_id")


def conflict(first: list[Tracked], second: list[Tracked]) -> bool:
    others = accesses(second)
    return any(
        (writes or other_writes) and overlaps(view, other)
        for view, writes in accesses(first)
        for other, other_writes in others
    )


class Results:
    """The accesses that unfinished tasks got from futures. Its owner serialises the calls."""

    def __init__(self) -> None:
        self._awaited: dict[Future[Any], list[tuple[Future[Any], Promised]]] = {}
        self._tracked: dict[Future[Any], list[Tracked]] = {}
        # The keys of that, by id. One that has no id yet sorts last, where its id will put it.
        self._takers: list[Future[Any]] = []

    def __bool__(self) -> bool:
        return bool(self._takers)

    def expect(self, taker: Future[Any], promised: Promised) -> bool:
        """Note that `taker` takes a future. True if that future is new here."""
        takers = self._awaited.setdefault(promised.future, [])
        takers.append((taker, promised))
        return len(takers) == 1

    def resolve(self, future: Future[Any]) -> None:
        """The future is done. Calling this again does nothing."""
        for taker, promised in self._awaited.pop(future, ()):
            if future._state == "done" and (tracked := promised.tracked_in_result()):
                if taker not in self._tracked:
                    insort(self._takers, taker, key=_by_id)
                self._tracked.setdefault(taker, []).extend(tracked)

    def of(self, task: Future[Any]) -> list[Tracked]:
        return self._tracked.get(task, [])

    def forget(self, task: Future[Any]) -> None:
        if self._tracked.pop(task, None):
            self._takers.remove(task)

    def withdraw(self, taker: Future[Any], promises: Iterable[Promised]) -> None:
        """Undo `expect` for a task that will not be submitted after all."""
        for promised in promises:
            if takers := self._awaited.get(promised.future):
                takers[:] = [pair for pair in takers if pair[0] is not taker]
        self.forget(taker)

    def conflicting(self, tracked: list[Tracked], before: int) -> Iterator[int]:
        """The ids below `before` of the tasks whose results conflict with these, newest first."""
        for index in reversed(range(bisect_left(self._takers, before, key=_by_id))):
            if conflict(tracked, self._tracked[self._takers[index]]):
                yield self._takers[index]._id
