"""Which `with` block is open: where a call to a `@tm.task` function goes."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol

from tensormap._native.runtime import current_scope


class Scope(Protocol):
    """A runtime or a capture."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any: ...


# None outside every block, and inside every task.
current: ContextVar[Scope | None] = current_scope
