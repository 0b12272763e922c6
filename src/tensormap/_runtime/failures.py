"""Which memory a failure has spoiled, and so which tasks must be skipped.

The scheduler knows nothing of failure. While there is one, each task is checked against this
ledger when its turn comes; all that it conflicts with has finished by then. So a task is skipped
however late it was submitted, and never for a false edge of a cheap overlap method.
"""

import weakref
from dataclasses import dataclass
from typing import Any

from tensormap._layout import LogicalTensor, Region
from tensormap._map import TensorMap
from tensormap._native.runtime import owner_of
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
        self._maps = {False: TensorMap(), True: TensorMap()}  # by whether the view was written
        self._entries: list[_Spoiled] = []  # by their ids in the maps
        self._by_view: dict[tuple[Any, bool], _Spoiled] = {}

    def spoil(self, tracked: list[Tracked], causes: frozenset[Failure]) -> None:
        for item in tracked:
            view, written = item.view, item.mode != "In"
            key = view if isinstance(view, Region) else LogicalTensor.of(view), written
            entry = self._by_view.get(key)
            if entry is None or not entry.exists():
                entry = self._by_view[key] = _Spoiled(item.value)
                self._maps[written].insert(view, len(self._entries))
                self._entries.append(entry)
            if entry.causes is not causes:
                entry.causes = entry.causes | causes if entry.causes else causes

    def causes(self, tracked: list[Tracked], task: int) -> frozenset[Failure]:
        """The failures that reach a task with this id and these arguments."""
        found: set[Failure] = set()
        for item in tracked:
            for written in (True,) if item.mode == "In" else (True, False):
                for index in self._maps[written].lookup_all(item.view):
                    if self._entries[index].exists():
                        found |= self._entries[index].causes
        return frozenset(failure for failure in found if failure.affects(task))
