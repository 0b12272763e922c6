"""Holders that tasks have written. Each is a storage of one byte, whose value is its state."""

from collections.abc import Hashable
from typing import Any

from tensormap.distributed._copies import Group
from tensormap.distributed._state import Entries, Snapshot, key_of, put_entries
from tensormap.distributed._versions import Storage, Version


class ObjectStorage(Storage):
    """The `owner` of each version is the task that wrote it."""

    def __init__(self, holder: Any) -> None:
        super().__init__(1)
        self.holder, self.snapshot = holder, Snapshot(holder)
        self.group: Group | None = None  # if its state has a part in common with a result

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
