"""Objects that are tracked by identity. Each is a storage of one byte, whose value is its state."""

from typing import Any

import numpy as np

from tensormap._runtime.tracking import Tracked, track
from tensormap.distributed._cluster import Key
from tensormap.distributed._state import attributes_of
from tensormap.distributed._versions import Piece, Storage


class ObjectStorage(Storage):
    def __init__(self, value: Any) -> None:
        super().__init__(1)
        self.value = value
        # A legacy generator's state includes its bit generator's, which may be newer.
        self.order = 0 if hasattr(value, "_bit_generator") else 1
        inside = with_attributes(track(value, "InOut", ""))
        self.members = [item.value for item in inside if item.value is not value]

    def newest(self) -> Key | None:
        """The state that a task submitted now reads, unless the driver has it."""
        return _key(next(self.pieces(self.whole, ("void",))))

    def newest_settled(self) -> Key | None:
        return _key(self.settled(self.whole)[0])


def _key(piece: Piece) -> Key | None:
    return piece[1].key if piece[1] else None


def with_attributes(tracked: list[Tracked]) -> list[Tracked]:
    """Add the arrays among the objects' attributes, so that they are written and not replaced."""
    return tracked + [
        held._replace(mode="In") if item.mode == "In" else held
        for item in tracked
        if not item.is_view
        for name, attribute in attributes_of(item.value).items()
        for held in track(attribute, None, f"{item.name}.{name}")
        if type(held.value) is np.ndarray and not held.value.dtype.hasobject
    ]


def stateful_parts(item: Tracked) -> list[Any]:
    """NumPy's generators keep their state in a bit generator, which they may share."""
    bits = getattr(item.value, "_bit_generator", None)
    if bits is None:
        return [item.value]
    return [item.value, bits] if hasattr(item.value, "get_state") else [bits]  # a spare normal too


def holds_only_arrays(value: Any, views: set[int]) -> bool:
    """Whether a container is there only to group views, whose ids are given."""
    if not isinstance(value, list | tuple | dict) or not value:
        return False
    items = value.values() if isinstance(value, dict) else value
    return all(id(item) in views or holds_only_arrays(item, views) for item in items)
