"""Which tasks follow which. A runtime forgets that once they finish, and an observer may not."""

from __future__ import annotations

from collections.abc import Iterable
from weakref import WeakKeyDictionary

from tensormap._calls.record import Touch, reads_and_writes
from tensormap._map import TensorMap


class Order:
    """Numbered steps, each with the earlier ones that it follows. The caller does the locking."""

    def __init__(self) -> None:
        self._map = TensorMap()
        self._next = 0
        self._before: dict[int, list[int]] = {}  # of the steps that are still open, oldest first
        self._steps: WeakKeyDictionary[object, int] = WeakKeyDictionary()

    def add(self, touches: Iterable[Touch], after: Iterable[int] = ()) -> tuple[int, list[int]]:
        """The new step's number, and the open steps that it follows directly."""
        step, self._next = self._next, self._next + 1
        before = {*self._map.add_task(step, *reads_and_writes(touches)), *after}
        self._before[step] = [earlier for earlier in before if earlier in self._before]
        return step, self._before[step]

    def name(self, step: int, future: object) -> None:
        self._steps[future] = step

    def steps_of(self, futures: Iterable[object]) -> list[int]:
        """Those that are open. Another runtime's futures have none."""
        steps = (self._steps.get(future, -1) for future in futures)
        return [step for step in steps if step in self._before]

    def open_steps(self) -> list[int]:
        return list(self._before)

    def leading_to(self, steps: Iterable[int], known: Iterable[int] = ()) -> set[int]:
        """These and all the open steps that they follow, short of those that are `known`."""
        found: set[int] = set()
        stack = list(steps)
        while stack:
            if (step := stack.pop()) in self._before and step not in found and step not in known:
                found.add(step)
                stack += self._before[step]
        return found

    def close(self, step: int) -> None:
        """No later step follows this one."""
        self._before.pop(step, None)
        if not self._before:
            self._map.retire(self._next)
