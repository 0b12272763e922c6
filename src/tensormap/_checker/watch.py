"""The arrays that a task might write to without being passed them."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

from tensormap._checker.memory import Memory, keeps_memory, memories, whole_array
from tensormap._checker.reach import reachable_arrays
from tensormap._checker.snapshot import Snapshot

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    import numpy as np
    from numpy.typing import NDArray

# Every watched array is copied and compared for every task, so only the latest ones are watched.
WATCHED_ARRAYS = 128
WATCHED_BYTES = 256 << 20


class Watched(NamedTuple):
    whole: Any
    snapshot: Snapshot
    variable: str | None  # the name by which the task can reach it
    argument: str | None  # the last one cut from it; None if no task has been passed it


class Stray(NamedTuple):
    """Writes to an array that no task had been passed. They are a fault once a task is."""

    whole: weakref.ref[Any]
    changed: NDArray[np.bool_]


class Watch:
    """Only the one worker uses this, but for `forgive`."""

    def __init__(self) -> None:
        self._passed: dict[int, tuple[weakref.ref[Any], str]] = {}  # by id, the latest last
        self._strays: dict[tuple[int, str, str], Stray] = {}  # by id, culprit and variable

    def copy(self, fn: Any, views: Iterable[tuple[Any, str]]) -> list[Watched]:
        """Copy the arrays behind these views, those that `fn` can reach, and earlier tasks'."""
        own = {id(whole := whole_array(view)): (whole, label) for view, label in views}
        passed = dict(own)
        for key, (reference, label) in reversed(self._passed.items()):
            if (whole := reference()) is not None and len(passed) < WATCHED_ARRAYS:
                passed.setdefault(key, (whole, label))
        self._passed = {
            key: (weakref.ref(whole), label)
            for key, (whole, label) in reversed(passed.items())
            if keeps_memory(whole)
        }
        reached: dict[int, tuple[Any, str]] = {}
        for variable, view in reachable_arrays(fn):
            if keeps_memory(whole := whole_array(view)):
                name = repr(variable) if view is whole else f"the array behind {variable!r}"
                reached.setdefault(id(whole), (whole, name))
        watched, room = [], WATCHED_BYTES
        for key, (whole, _) in (own | reached | passed).items():
            names = [table[key][1] if key in table else None for table in (reached, passed)]
            for memory in memories(whole):
                if memory.array.nbytes <= room:
                    room -= memory.array.nbytes
                    watched.append(Watched(whole, Snapshot(memory), *names))
        return watched

    @property
    def has_strays(self) -> bool:
        return bool(self._strays)

    def note_stray(self, culprit: str, watched: Watched, changed: NDArray[np.bool_]) -> None:
        key = id(watched.whole), culprit, watched.variable or ""
        old = self._strays.get(key)
        if old and old.whole() is watched.whole and old.changed.shape == changed.shape:
            changed |= old.changed
        self._strays[key] = Stray(weakref.ref(watched.whole), changed)

    def strays_in(self, views: list[Memory]) -> Iterator[tuple[str, str, str]]:
        """The culprit, the variable and the extent of each stray write into these views, once."""
        strays = self._strays
        for key, stray in list(strays.items()):
            whole = stray.whole()
            pieces = [] if whole is None else memories(whole)
            if not pieces or pieces[0].bytes().shape != stray.changed.shape:
                del strays[key]
            elif (hit := stray.changed & pieces[0].shared_with(views)).any():
                del strays[key]
                yield *key[1:], pieces[0].count(hit, "changed")

    def forgive(self) -> None:
        self._strays = {}
