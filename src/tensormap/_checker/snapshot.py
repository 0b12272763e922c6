"""A copy of memory that a task must leave alone, except where it declared a write."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tensormap._checker.memory import Memory


class Snapshot:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        own, extent = memory.bytes(), memory.extent()
        # A sliding window names each byte many times, and a dense copy would hold them all.
        self._repeats = own.size > extent.size
        self._live = extent if self._repeats else own
        self._before = None if memory.has_moved() else self._live.copy(order="K")

    def changed(self, outside: list[Memory]) -> NDArray[np.bool_] | None:
        """Which of the memory's bytes differ now and belong to none of `outside`; None if none."""
        if self._before is None or self.memory.has_moved():
            return None
        changed: NDArray[np.bool_] = self._live != self._before
        if not changed.any():
            return None
        if self._repeats:
            changed = self.memory.bytes_in(changed.view(np.uint8)).astype(bool)
        changed &= ~self.memory.shared_with(outside)
        return changed if changed.any() else None
