"""The arrays that a task might write to without having declared them."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

from tensormap._checker.memory import keeps_memory, memories, whole_array
from tensormap._checker.snapshot import Snapshot

if TYPE_CHECKING:
    from collections.abc import Iterable

# Every watched array is copied and compared for every task, so only the latest ones are watched.
WATCHED_ARRAYS = 128
WATCHED_BYTES = 256 << 20


class Watched(NamedTuple):
    snapshot: Snapshot
    label: str


class WholeArrays:
    """One task at a time uses this."""

    def __init__(self) -> None:
        self._earlier: dict[int, tuple[weakref.ref[Any], str]] = {}  # by id, the latest last

    def copy(self, views: Iterable[tuple[Any, str]]) -> list[Watched]:
        """Copy the arrays behind these views, each with its label, and behind earlier tasks'."""
        wholes: dict[int, tuple[Any, str]] = {}
        for view, label in views:
            whole = whole_array(view)
            wholes.setdefault(id(whole), (whole, f"the array behind {label}"))
        for key, (reference, label) in reversed(self._earlier.items()):
            if (whole := reference()) is not None and len(wholes) < WATCHED_ARRAYS:
                wholes.setdefault(key, (whole, label))
        self._earlier = {
            key: (weakref.ref(whole), label)
            for key, (whole, label) in reversed(wholes.items())
            if keeps_memory(whole)
        }
        watched, room = [], WATCHED_BYTES
        for whole, label in wholes.values():
            for memory in memories(whole):
                if memory.array.nbytes <= room:
                    room -= memory.array.nbytes
                    watched.append(Watched(Snapshot(memory), label))
        return watched

    def forget(self) -> None:
        """After a wait, on any thread. NumPy refuses to resize an array with a weak reference."""
        self._earlier = {}
