"""Noticing a change that nobody declared, and that would stay in one process's copy."""

import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tensormap._calls.record import Touch
from tensormap.distributed._pickling import dumps
from tensormap.distributed._state import Snapshot, holders_of, is_a_librarys, is_namespace, key_of

Changed = Callable[[], object]  # true once something differs from what it was


class Undeclared(NamedTuple):
    """Why a change is not brought back, and what to do. A `fatal` one fails its task."""

    advice: str
    fatal: bool = False


UNSEEN = Undeclared(
    "which its code was not seen to write; on a cluster, that needs the mark tm.InOut, on an "
    "argument or in touches=",
    fatal=True,
)
UNSTATED = Undeclared("which its touches= does not name as tm.Out or tm.InOut", fatal=True)
READ = Undeclared("which it was taken only to read, so the change is lost; mark it tm.InOut")
RESHAPED = Undeclared("which a cluster does not bring back; return a reshaped view instead")
NAMESPACE = Undeclared(
    "of which a worker has its own copy, so the change is lost; keep the value in an object "
    "that is marked tm.InOut"
)


class Watches:
    """What a task must leave as it is."""

    def __init__(self) -> None:
        self._watches: list[tuple[str, Changed, Undeclared]] = []
        self._things: dict[Hashable, list[Any]] = {}

    def add(self, name: str, changed: Changed, why: Undeclared) -> None:
        self._watches.append((name, changed, why))

    def add_holder(self, name: str, holder: Any, why: Undeclared) -> None:
        """A library's object may have public caches, so its change is never fatal."""
        if self._is_new(holder):
            snapshot = Snapshot(holder)
            is_plain = bool(snapshot.is_generator) or not is_a_librarys(holder)
            self.add(
                name, snapshot.changed_but_for_caches, why._replace(fatal=why.fatal & is_plain)
            )

    def add_view(self, name: str, view: Any, why: Undeclared) -> None:
        if self._is_new(view) and (not isinstance(view, np.ndarray) or view.flags.writeable):
            before = fingerprint(view)
            self.add(name, lambda: fingerprint(view) != before, why)

    def add_touches(self, touches: Iterable[Touch], why: Undeclared) -> None:
        for touch in touches:
            if touch.is_view:
                self.add_view(touch.name, touch.value, why)
            elif "._" not in touch.name and not is_namespace(touch.value):  # that may be a cache
                for holder in holders_of(touch):
                    self.add_holder(touch.name, holder, why)

    def changes(self) -> Iterator[tuple[str, Undeclared]]:
        return ((name, why) for name, changed, why in self._watches if changed())

    def _is_new(self, thing: Any) -> bool:
        return self._things.setdefault(key_of(thing), new := [thing]) is new


def fingerprint(value: Any, labels: dict[int, Any] | None = None) -> object:
    """Equal for equal values, within one process. What has a label counts by that."""
    if type(value) is np.ndarray and not (labels or value.dtype.hasobject) and value.nbytes:
        return zlib.crc32(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
    try:
        return hash(dumps(value, labels))
    except Exception:
        return id(value)
