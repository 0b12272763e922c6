"""Keeps order on arrays that reach a task as the result of a future.

When such a task is submitted nobody knows what the result will be: a number, a new array, or a
view of one that other tasks use. So the map cannot hold that access. It is noted here once the
result is known, before any dependant of the future can start, and from then on a task whose turn
has come first waits for each earlier task that the map could not tell it about.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Iterator
from itertools import count
from operator import attrgetter
from typing import Any, NamedTuple

from tensormap._layout import overlaps
from tensormap._map import TensorMap
from tensormap._runtime.future import Future
from tensormap._runtime.tracking import Promised, Tracked, accesses, tracked_of

_by_id = attrgetter("_id")


def conflict(first: list[Tracked], second: list[Tracked]) -> bool:
    others = accesses(second)
    return any(
        (writes or other_writes) and overlaps(view, other)
        for view, writes in accesses(first)
        for other, other_writes in others
    )


class Accesses:
    """Finds the numbers of conflicting accesses. Unlike `add_task`, it drops none as covered."""

    def __init__(self) -> None:
        self._reads, self._writes = TensorMap(), TensorMap()

    def add(self, item: Tracked, number: int) -> None:
        (self._reads if item.mode == "In" else self._writes).insert(item.view, number)

    def conflicting(self, tracked: list[Tracked]) -> Iterator[list[int]]:
        """Lists of numbers, each descending."""
        for item in tracked:
            yield self._writes.lookup_all(item.view)
            if item.mode != "In":
                yield self._reads.lookup_all(item.view)

    def retire(self, lowest_kept: int) -> None:
        self._reads.retire(lowest_kept)
        self._writes.retire(lowest_kept)


class _Group(NamedTuple):
    """The unfinished tasks that got one view from a future, and use it in the same way."""

    number: int
    takers: list[Future[Any]]  # by id; one that has no id yet sorts last, where its id will put it


class Results:
    """The accesses that unfinished tasks got from futures. Its owner serialises the calls."""

    def __init__(self) -> None:
        self._awaited: dict[Future[Any], list[tuple[Future[Any], Promised]]] = {}
        self._tracked: dict[Future[Any], list[tuple[Tracked, Hashable]]] = {}
        self._groups: dict[Hashable, _Group] = {}  # by `Tracked.key`
        self._by_number: dict[int, _Group] = {}
        self._numbers, self._oldest = count(), 0
        self._index = Accesses()

    def __bool__(self) -> bool:
        return bool(self._tracked)

    def expect(self, taker: Future[Any], promised: Promised) -> bool:
        """Note that `taker` takes a future. True if that future is new here."""
        takers = self._awaited.setdefault(promised.future, [])
        takers.append((taker, promised))
        return len(takers) == 1

    def resolve(self, future: Future[Any]) -> None:
        """The future is done. Calling this again does nothing."""
        for taker, promised in self._awaited.pop(future, ()):
            for item in promised.tracked_in_result() if future._state == "done" else ():
                if (key := item.key) not in self._groups:
                    number = next(self._numbers)
                    self._groups[key] = self._by_number[number] = _Group(number, [])
                    self._index.add(item, number)
                insort(self._groups[key].takers, taker, key=_by_id)
                self._tracked.setdefault(taker, []).append((item, key))

    def of(self, task: Future[Any]) -> list[Tracked]:
        return [item for item, _ in self._tracked.get(task, ())]

    def forget(self, task: Future[Any]) -> None:
        for _, key in self._tracked.pop(task, ()):
            number, takers = self._groups[key]
            del takers[takers.index(task, bisect_left(takers, task._id, key=_by_id))]
            if not takers:
                del self._groups[key], self._by_number[number]
                while self._oldest <= number and self._oldest not in self._by_number:
                    self._oldest += 1
                self._index.retire(self._oldest)

    def withdraw(self, taker: Future[Any], promises: Iterable[Promised]) -> None:
        """Undo `expect` for a task that will not be submitted after all."""
        for promised in promises:
            if takers := self._awaited.get(promised.future):
                takers[:] = [pair for pair in takers if pair[0] is not taker]
        self.forget(taker)

    def newest_conflicting(self, tracked: list[Tracked], before: int) -> int | None:
        """The highest id below `before` of a task whose results conflict with these."""
        found = []
        for numbers in self._index.conflicting(tracked) if self._tracked else ():
            for _, takers in filter(None, map(self._by_number.get, numbers)):
                if position := bisect_left(takers, before, key=_by_id):
                    found.append(takers[position - 1]._id)
        return max(found, default=None)


class Users:
    """The own arguments of live tasks. The scheduler's map cannot say which of them came before a
    given task, since a later write drops what it covers."""

    def __init__(self) -> None:
        self.end = 0  # the tasks from this id on have not been added
        self._index = Accesses()

    def add(self, tasks: Iterable[Future[Any]], oldest: int) -> None:
        """Add tasks in the order of their ids, and forget those below `oldest`."""
        self._index.retire(oldest)
        for task in tasks:
            self.end = task._id + 1
            for item in tracked_of(task) if task._id >= oldest else ():
                self._index.add(item, task._id)

    def conflicting(self, tracked: list[Tracked], before: int) -> Iterator[int]:
        for ids in self._index.conflicting(tracked):
            yield from ids[bisect_left(ids, 1 - before, key=int.__neg__) :]
