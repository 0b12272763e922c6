"""Holders that tasks have written. Each is a storage of one byte, whose value is its state."""

from collections.abc import Hashable
from typing import Any

from tensormap._calls.record import Touch
from tensormap.distributed._state import (
    Entries,
    Snapshot,
    Variable,
    put_entries,
    stateful_parts,
)
from tensormap.distributed._versions import Storage, Version


class ObjectStorage(Storage):
    """The `owner` of each version is the task that wrote it."""

    def __init__(self, holder: Any) -> None:
        super().__init__(1)
        self.holder, self.snapshot = holder, Snapshot(holder)

    def newest(self) -> Version | None:
        """The state that a task submitted now reads, unless the driver has it."""
        return next(self.pieces(self.whole, ("void",)))[1]

    def newest_settled(self) -> Version | None:
        return self.settled(self.whole)[0][1]

    def is_among(self, objects: dict[Hashable, "ObjectStorage"]) -> bool:
        return objects.get(key_of(self.holder)) is self

    def was_edited(self, entries: Entries) -> bool:
        """Whether the program has assigned one of these too."""
        return any(name in entries for name in self.snapshot.changed())

    def receive(self, entries: Entries) -> None:
        put_entries(self.holder, entries)
        self.snapshot = Snapshot(self.holder)


def holders_of(touch: Touch) -> list[Any]:
    """What has the state behind a touch by identity."""
    if touch.identity is not None and touch.identity[1]:
        return [Variable(touch.value, touch.name)]
    return stateful_parts(touch.value)


def restoring_order(holder: Any) -> bool:
    """A legacy generator's state includes its bit generator's, which may be newer."""
    return not hasattr(type(holder), "get_state")


def key_of(holder: Any) -> Hashable:
    """The same for as long as the holder lives."""
    return (id(holder.namespace), holder.name) if isinstance(holder, Variable) else id(holder)
