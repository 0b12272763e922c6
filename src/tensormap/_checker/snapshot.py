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
        self._before = memory.bytes().copy(order="K")

    def changed(self, outside: list[Memory]) -> NDArray[np.bool_] | None:
        """Which of the memory's bytes differ now and belong to none of `outside`; None if none."""
        if self.memory.has_moved():
            return None
        changed: NDArray[np.bool_] = self.memory.bytes() != self._before
        if not changed.any():
            return None
        changed &= ~self.memory.shared_with(outside)
        return changed if changed.any() else None
