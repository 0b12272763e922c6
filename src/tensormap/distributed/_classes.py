"""Classes that travel by value, such as those of the main script.

cloudpickle keeps one such class in each process, and every pickle that it loads overwrites the
class's attributes. A result would then replace the driver's methods with copies that have other
globals, and a worker's threads would get each other's arrays. So here each task has classes of its
own, and only a call defines a class that is already known.
"""

import os
from collections.abc import Callable, MutableMapping
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

_of_process: WeakValueDictionary[str, type] = WeakValueDictionary()
_of_task: ContextVar[MutableMapping[str, type]] = ContextVar("classes", default=_of_process)
_keys: WeakKeyDictionary[type, str] = WeakKeyDictionary()  # equal for the copies of one class
_undefined: WeakSet[type] = WeakSet()


def use_own_classes() -> None:
    """From now on, in this context."""
    _of_task.set({})


def reduce_class(cls: type, reduced: tuple[Any, ...], defines: bool) -> tuple[Any, ...]:
    """From cloudpickle's reduction, whose last argument but one is its own key for the class."""
    make, (*args, _, last), state, _, _, set_state = reduced
    key = _keys.setdefault(cls, os.urandom(8).hex())
    _of_task.get().setdefault(key, cls)
    definition = set_state, state, defines
    return _class, (key, make, (*args, None, last)), definition, None, None, _define


def _class(key: str, make: Callable[..., type], args: tuple[Any, ...]) -> type:
    known = _of_task.get()
    if (cls := known.get(key)) is None:
        cls = known[key] = make(*args)
        _keys[cls] = key
        _undefined.add(cls)
    return cls


def _define(cls: type, definition: tuple[Callable[[type, Any], object], Any, bool]) -> None:
    set_state, state, defines = definition
    if defines or cls in _undefined:
        _undefined.discard(cls)
        set_state(cls, state)
