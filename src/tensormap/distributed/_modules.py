"""The modules and classes that a worker has imported for itself.

Their code must see the driver's values. Usually the worker's own are equal to them, and tasks run
side by side. Otherwise a task has the modules to itself, with the driver's values put in.
"""

import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from operator import is_
from types import ModuleType
from typing import Any, NamedTuple

from tensormap._calls.libraries import is_library
from tensormap.distributed._namespaces import classes_of, data_in, path_of
from tensormap.distributed._state import Namespace, Special, Variable, is_cache, key_of, names_in

_TOKEN = os.urandom(8).hex()
_changed = threading.Condition()
_users = 0  # tasks that use the modules as they are, or -1 for the one that has changed them
_ever_swapped: set[Hashable] = set()  # so a change to these may be another thread's doing


class Imported(NamedTuple):
    """A variable of such a module or class, and the task's own copy of it."""

    name: str
    own: Variable
    copy: Variable
    assigned: bool


@contextmanager
def drivers_values(
    wanted: list[Imported], fingerprint: Callable[[Any], object], driver: tuple[str, int]
) -> Iterator[None]:
    """`fingerprint` must tell what the task may write from any copy of it."""

    def differs(each: Imported) -> bool:
        return each.assigned or fingerprint(each.own.get()) != fingerprint(each.copy.get())

    if not wanted:
        yield
        return
    with _using(alone=False):
        if (first := next(filter(differs, wanted), None)) is None:
            yield
            return
    if driver == this_process():
        raise RuntimeError(
            f"a worker in the driver's own process cannot have a copy of {first.name}, which "
            "belongs to an imported module; pass it as an argument, or use worker processes"
        )
    with _using(alone=True), _swapped(wanted):
        yield


def this_process() -> tuple[str, int]:
    return _TOKEN, os.getpid()


def users_namespaces() -> list[Namespace]:
    """The globals of all the modules that are no library's, and the classes among them."""
    modules = _users_modules(len(sys.modules))
    members = [each for names in modules for each in [*names.values()]]
    return [*modules, *classes_of(each for each in members if isinstance(each, type))]


class Assignments:
    """Notices those to any variable of some namespaces. It does not look into the values."""

    def __init__(self, namespaces: Iterable[Namespace]) -> None:
        self._before = {id(each): (each, names_in(each).copy()) for each in namespaces}

    def undeclared(self, declared: set[Hashable]) -> Iterator[str]:
        """The names of the variables that have been assigned since, unless they are caches."""
        for namespace, before in self._before.values():
            now = names_in(namespace).copy()
            if len(now) == len(before) and all(map(is_, now.values(), before.values())):
                continue
            for name in [*data_in(namespace), *(before.keys() - now.keys())]:
                variable, old = Variable(namespace, name), before.get(name, Special.DELETED)
                is_known = key_of(variable) in declared or key_of(variable) in _ever_swapped
                if not (old is variable.get() or is_known or is_cache(variable, name, old)):
                    yield path_of(namespace, name)


@lru_cache(1)
def _users_modules(_count: int) -> list[dict[str, Any]]:
    modules = [each for each in [*sys.modules.values()] if type(each) is ModuleType]
    return [vars(each) for each in modules if "__file__" in vars(each) and not is_library(each)]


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
def _swapped(variables: list[Imported]) -> Iterator[None]:
    _ever_swapped.update(key_of(each.own) for each in variables)
    before = [each.own.get() for each in variables]
    for each in variables:
        each.own.set(each.copy.get())
    try:
        yield
    finally:
        for each, old in zip(variables, before, strict=True):
            each.copy.set(each.own.get())
            each.own.set(old)
