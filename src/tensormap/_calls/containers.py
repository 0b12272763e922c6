"""The containers that the walker looks into, and how to rebuild each with other items."""

import copy
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tensormap._native.calls import is_inert

CONTAINERS = (list, tuple, dict, deque, set, frozenset)


def with_items(container: Any, changes: Mapping[Any, Any]) -> Any:
    """A copy with these items replaced, by key or by position.

    A partial has three: its function, its arguments, and its keywords' values.
    """
    if isinstance(container, partial):
        parts = container.func, container.args, container.keywords.values()
        func, args, values = (changes.get(index, part) for index, part in enumerate(parts))
        return partial(func, *args, **dict(zip(container.keywords, values, strict=True)))
    if isinstance(container, tuple | set | frozenset):
        items = [changes.get(index, item) for index, item in enumerate(container)]
        return getattr(type(container), "_make", type(container))(items)  # a named tuple has _make
    rebuilt = copy.copy(container)
    for key, item in changes.items():
        rebuilt[key] = item
    return rebuilt


def replace(value: Any, change: Callable[[Any], Any], seen: dict[int, Any] | None = None) -> Any:
    """Put `change(item)` for each item, to any depth. Only what differs is copied."""
    if (changed := change(value)) is not value or not isinstance(value, (*CONTAINERS, partial)):
        return changed
    seen = {} if seen is None else seen
    if id(value) in seen:
        return seen[id(value)][1]
    seen[id(value)] = value, value  # for a container that holds itself; and its id stays its own
    if isinstance(value, partial):
        pairs: Any = enumerate((value.func, value.args, tuple(value.keywords.values())))
    else:
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
    changes = {}
    for key, item in list(pairs):
        if not is_inert(item) and (other := replace(item, change, seen)) is not item:
            changes[key] = other
    if changes:
        seen[id(value)] = value, with_items(value, changes)
    return seen[id(value)][1]
