"""The state of an object that is tracked by identity, such as a list or a random generator.

Workers and the driver do the same with it: put the newest state into their own copy, in place.
"""

from collections.abc import Iterator, Sequence
from types import MemberDescriptorType
from typing import Any

from tensormap.distributed._pickling import dumps, loads
from tensormap.distributed._untracked import COLLECTIONS


def require_state(value: Any, name: str) -> None:
    """Raise unless a worker's changes to `value` can be carried back."""
    known = hasattr(value, "__setstate__") or hasattr(value, "__dict__") or _slots(value)
    if isinstance(value, Iterator) or not (known or type(value) in (*COLLECTIONS, object)):
        raise TypeError(
            f"submit: the task may change {name} ({type(value).__name__}), and a worker's changes "
            "to such an object cannot be brought back; pass a list, or mark it tm.In"
        )


def state_of(value: Any, members: Sequence[Any]) -> bytes:
    """`members` are the tracked things inside `value`. They have versions of their own."""
    labels = {id(member): index for index, member in enumerate(members)}
    if hasattr(value, "__setstate__"):
        return dumps(value.__reduce_ex__(5)[2], labels)
    items = None
    if isinstance(value, COLLECTIONS):
        items = list(value.items() if isinstance(value, dict) else value)
    return dumps((items, attributes_of(value)), labels)


def attributes_of(value: Any) -> dict[str, Any]:
    """Slots among them: a class that travels by value can lose its slots on the way."""
    slots = {name: getattr(value, name) for name in _slots(value) if hasattr(value, name)}
    return {**getattr(value, "__dict__", {}), **slots}


def restore(value: Any, members: Sequence[Any], data: Any) -> None:
    state = loads(data, members.__getitem__)
    if hasattr(value, "__setstate__"):
        value.__setstate__(state)
        return
    items, attributes = state
    if isinstance(value, COLLECTIONS):
        value.clear()
        if isinstance(value, dict):
            for key, item in items:  # a Counter's update() would count the pairs
                value[key] = item
        else:
            (value.update if isinstance(value, set) else value.extend)(items)
    for name in _slots(value):
        if name in attributes:
            object.__setattr__(value, name, attributes.pop(name))
        elif hasattr(value, name):
            object.__delattr__(value, name)
    if hasattr(value, "__dict__"):
        vars(value).clear()
        vars(value).update(attributes)


def _slots(value: Any) -> list[str]:
    return [
        name
        for kind in type(value).__mro__
        if "__slots__" in vars(kind)
        for name, member in vars(kind).items()
        if isinstance(member, MemberDescriptorType)
    ]
