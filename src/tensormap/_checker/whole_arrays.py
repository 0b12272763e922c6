"""The arrays that a task might write to without having declared them."""

from __future__ import annotations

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
        # By id, the latest first. Not weakly: NumPy then refuses to resize an array.
        self._earlier: dict[int, tuple[Any, str]] = {}

    def copy(self, views: Iterable[tuple[Any, str]]) -> list[Watched]:
        """Copy the arrays behind these views, each with its label, and behind earlier tasks'."""
        wholes: dict[int, tuple[Any, str]] = {}
        for view, label in views:
            whole = whole_array(view)
            wholes.setdefault(id(whole), (whole, f"the array behind {label}"))
        for key, earlier in self._earlier.items():
            if len(wholes) < WATCHED_ARRAYS:
                wholes.setdefault(key, earlier)
        watched, kept, room = [], {}, WATCHED_BYTES
        for key, (whole, label) in wholes.items():
            for memory in memories(whole):
                if memory.array.nbytes <= room:
                    room -= memory.array.nbytes
                    watched.append(Watched(Snapshot(memory), label))
                    if keeps_memory(whole):
                        kept[key] = whole, label
        self._earlier = kept
        return watched

    def forget(self) -> None:
        """After a wait, on any thread."""
        self._earlier = {}
