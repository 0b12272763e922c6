"""Arguments that can be known only when their task starts."""

from collections.abc import Callable
from typing import NamedTuple


class Derived(NamedTuple):
    """What `parts` returns for an object that was taken from another while that was changing."""

    source: object  # walked in the object's place
    get: Callable[[], object]  # brings the object up to date at the task's start, and returns it


class _Waits:
    count = 0  # goes up whenever the program waits for a task or a result


waits = _Waits()
