"""Arguments that can be known only when their task starts, and the waits that end such doubts."""

from collections.abc import Callable
from typing import NamedTuple


class Derived(NamedTuple):
    """What `parts` returns for an object that was taken from another while that was changing.

    One that stands among the parts replaces nothing: its `get` only runs as the task starts.
    """

    source: object  # walked in the object's place
    get: Callable[[], object]  # brings the object up to date at the task's start, and returns it


class _Waits:
    count = 0
    listeners: tuple[Callable[[], None], ...] = ()

    def note(self) -> None:
        """The program has waited for a task or a result."""
        self.count += 1
        for listener in self.listeners:
            listener()


waits = _Waits()
