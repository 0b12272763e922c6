"""Which memory a failure has spoiled, and so which tasks must be skipped.

The scheduler knows nothing of failure. While there is one, each task is checked against this
ledger when its turn comes; all that it conflicts with has finished by then. So a task is skipped
however late it was submitted, and never for a false edge of a cheap overlap method.
"""

import weakref
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from tensormap._native.runtime import owner_of
from tensormap._runtime.results import Accesses
from tensormap._runtime.tracking import Tracked


@dataclass(eq=False)
class Failure:
    """A task that raised or was cancelled."""

    task: int
    label: str
    error: BaseException
    cancelled: bool = False
    reported_at: int | None = None  # tasks with this id or a later one pay it no heed

    def affects(self, task: int) -> bool:
        return self.reported_at is None or task < self.reported_at


class _Spoiled:
    """One view that failed or skipped tasks used."""

    def __init__(self, value: Any) -> None:
        self.causes: frozenset[Failure] = frozenset()
        # Freed memory comes back under new arrays, which the failure must not touch. Where we
        # cannot learn of the freeing, we prevent it.
        owner = owner_of(value)
        self._held = value if owner is None else None
        self._owner = None if owner is None else weakref.ref(owner)

    def exists(self) -> bool:
        return self._owner is None or self._owner() is not None


class Failures:
    """The ledger. Its owner serialises the calls."""

    def __init__(self) -> None:
        self.by_task: dict[int, Failure] = {}
        self._index = Accesses()
        self._entries: list[_Spoiled] = []  # by their numbers in the index
        self._by_key: dict[Hashable, _Spoiled] = {}

    def spoil(self, tracked: list[Tracked], causes: frozenset[Failure]) -> None:
        for item in tracked:
            entry = self._by_key.get(key := item.key)
            if entry is None or not entry.exists():
                entry = self._by_key[key] = _Spoiled(item.value)
                self._index.add(item, len(self._entries))
                self._entries.append(entry)
            entry.causes = _union([causes, entry.causes])

    def causes(
        self, tracked: list[Tracked], task: int, more: Iterable[frozenset[Failure]] = ()
    ) -> frozenset[Failure]:
        """The failures that reach a task with this id and these arguments, or through `more`."""
        entries = (self._entries[i] for found in self._index.conflicting(tracked) for i in found)
        causes = _union([*more, *(entry.causes for entry in entries if entry.exists())])
        if not any(map(attrgetter("reported_at"), causes)):
            return causes
        return frozenset(cause for cause in causes if cause.affects(task))


def _union(sets: list[frozenset[Failure]]) -> frozenset[Failure]:
    """One of the sets itself if it holds the others, so that a chain of tasks shares one."""
    largest = max(sets, key=len, default=frozenset[Failure]())
    others = [each for each in sets if each is not largest and not each <= largest]
    return largest.union(*others) if others else largest
