"""Buffers that a task may resize, after which their bytes at submission say nothing."""

import array
import sys
import weakref
from typing import Any

from tensormap._runtime.tracking import Tracked

# Torch's idiom for an output of unknown shape is an empty tensor. Others are not resized unasked.
_once_empty: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def identities(tracked: list[Tracked]) -> list[Tracked]:
    """The same accesses by identity, for the values that need it."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    found = []
    for item in tracked:
        value = item.value
        if isinstance(value, tensor) and value.numel() == 0:
            _once_empty[id(value)] = value
        if isinstance(value, bytearray | array.array) or (_once_empty and id(value) in _once_empty):
            found.append(item._replace(is_view=False))
    return found
