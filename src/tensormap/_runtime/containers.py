"""The containers that the argument rules look into, and how to rebuild each with new contents."""

import copy
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

CONTAINERS = (list, tuple, dict, deque, set, frozenset, partial)


def map_items(container: Any, change: Callable[[Any, Any], Any]) -> Any:
    """Apply `change(key, item)` to each item. The container is copied only if an item changes."""
    if isinstance(container, partial):
        parts = container.func, container.args, container.keywords
        func, args, keywords = map_items(parts, change)
        same = func is parts[0] and args is parts[1] and keywords is parts[2]
        return container if same else partial(func, *args, **keywords)

    pairs = list(container.items() if isinstance(container, dict) else enumerate(container))
    items = [change(key, item) for key, item in pairs]
    changed = {key: new for (key, old), new in zip(pairs, items, strict=True) if new is not old}
    if not changed:
        return container
    if isinstance(container, tuple | set | frozenset):
        return getattr(type(container), "_make", type(container))(items)  # a named tuple has _make
    rebuilt = copy.copy(container)
    for key, item in changed.items():
        rebuilt[key] = item
    return rebuilt
