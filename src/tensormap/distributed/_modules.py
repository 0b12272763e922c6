"""The globals of a module that a worker has imported for itself.

Its functions must see the driver's values. Usually the worker's own are equal to them, and tasks
run side by side. Otherwise a task has the modules to itself, with the driver's values put in.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tensormap.distributed._errors import unseen_change
from tensormap.distributed._state import Special, Variable, put_entries

_TOKEN = os.urandom(8).hex()
_changed = threading.Condition()
_users = 0  # tasks that use the modules as they are, or -1 for the one that has changed them


class Imported(NamedTuple):
    """A global of such a module, and the task's own copy of it."""

    module: str
    variable: Variable
    assigned: bool


@contextmanager
def drivers_globals(
    wanted: list[Imported], fingerprint: Callable[[Any], object], driver: tuple[str, int]
) -> Iterator[None]:
    """`fingerprint` must tell what the task may write from any copy of it."""
    pairs = [
        (Variable(vars(sys.modules[each.module]), each.variable.name), each)
        for each in wanted
        if each.module in sys.modules
    ]
    if not pairs:
        yield
        return
    if not any(each.assigned for _, each in pairs):
        with _using(alone=False):
            before = [fingerprint(_value(own)) for own, _ in pairs]
            if before == [fingerprint(_value(each.variable)) for _, each in pairs]:
                yield
                for (own, _), old in zip(pairs, before, strict=True):
                    if fingerprint(_value(own)) != old:
                        raise unseen_change(f"the global {own.name}")
                return
    if driver == this_process():
        raise RuntimeError(
            "a worker in the driver's own process cannot have other values for the globals of "
            f"{pairs[0][1].module} than the driver has; pass them as arguments, or use processes"
        )
    with _using(alone=True), _swapped([(own, each.variable) for own, each in pairs]):
        yield


def this_process() -> tuple[str, int]:
    return _TOKEN, os.getpid()


@contextmanager
def _using(alone: bool) -> Iterator[None]:
    global _users
    step = -1 if alone else 1
    with _changed:
        _changed.wait_for(lambda: _users == 0 or (_users > 0 and not alone))
        _users += step
    try:
        yield
    finally:
        with _changed:
            _users -= step
            _changed.notify_all()


@contextmanager
def _swapped(pairs: list[tuple[Variable, Variable]]) -> Iterator[None]:
    values = [(_value(own), _value(copy)) for own, copy in pairs]
    for (own, _), (_, given) in zip(pairs, values, strict=True):
        put_entries(own, {own.name: given})
    try:
        yield
    finally:
        for (own, copy), (old, given) in zip(pairs, values, strict=True):
            if _value(own) is not given:
                put_entries(copy, {copy.name: _value(own)})
            put_entries(own, {own.name: old})


def _value(variable: Variable) -> Any:
    return variable.namespace.get(variable.name, Special.DELETED)
