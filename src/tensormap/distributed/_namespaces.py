"""The attributes of users' modules and classes, which every process has for itself.

Each one that a call may use becomes a variable, which travels as a global does.
"""

import sys
from collections.abc import Iterable, Mapping
from enum import Enum
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from tensormap._calls.libraries import is_library
from tensormap._calls.members import assigned_by_methods, assigned_keys
from tensormap._calls.record import Call, Touch, touches_of
from tensormap.distributed._state import Namespace, is_namespace, names_in


def imported_module(namespace: Namespace) -> str | None:
    """The module that has these globals or this class, if a worker imports it for itself."""
    name = names_in(namespace).get("__name__" if isinstance(namespace, dict) else "__module__")
    found: Any = sys.modules.get(name) if isinstance(name, str) and name != "__main__" else None
    for step in ["__dict__"] if isinstance(namespace, dict) else namespace.__qualname__.split("."):
        found = getattr(found, step, None)
    by_value = cloudpickle.list_registry_pickle_by_value()
    if found is not namespace or any(f"{name}.".startswith(f"{each}.") for each in by_value):
        return None
    return name


def path_of(namespace: Namespace, name: str) -> str:
    owner = namespace.get("__name__") if isinstance(namespace, dict) else namespace.__name__
    return f"{owner}.{name}"


def data_in(namespace: Namespace) -> dict[str, Any]:
    """Its own attributes, but for definitions and what Python keeps there."""
    if isinstance(namespace, type) and issubclass(namespace, Enum):
        return {}
    return {
        name: value
        for name, value in names_in(namespace).copy().items()
        if not (name[:1] == name[-1:] == "_" or name in ("_abc_impl", "_is_protocol"))
        and not (is_namespace(value) or hasattr(type(value), "__get__"))
    }


def classes_of(values: Iterable[Any]) -> list[type]:
    """The user's classes that these are, or are instances of, and their bases."""
    kinds = dict.fromkeys(each if isinstance(each, type) else type(each) for each in values)
    return [*{base: 0 for kind in kinds for base in kind.__mro__[:-1] if not is_library(base)}]


def classes_reached(call: Call) -> list[type]:
    """Those that the walker has met. The call's pickle may hold more."""
    holders = (touch.value for touch in call.touches if not touch.is_view)
    return classes_of([*holders, *(watch.old for watch in call.watched)])


def functions_reached(call: Call) -> list[FunctionType]:
    reached = call.fn, getattr(call.fn, "__func__", None), *(watch.old for watch in call.watched)
    return [each for each in reached if isinstance(each, FunctionType)]


def attribute_touches(
    call: Call, classes: list[type], assigned: Mapping[type, set[str]]
) -> list[Touch]:
    """`config.rate` and `Solver.rate` are read, and `Solver.calls += 1` writes.

    `assigned` are the attributes that earlier tasks write, which the driver's classes may lack.
    """
    touches = [
        _variable(watch.holder, watch.key)
        for watch in call.watched
        if watch.kind == "entry" and "." in watch.name and imported_module(watch.holder)
    ]
    for cls in classes:
        touches += [
            _variable(cls, name) for name in sorted({*data_in(cls), *assigned.get(cls, ())})
        ]
    for touch in call.touches:
        if touch.mode != "In" and not touch.is_view and is_namespace(touch.value):
            touches += _assignments(touch.value, _assigned_names(call, classes))
    return touches


def _variable(namespace: Namespace, name: str) -> Touch:
    identity = id(namespace), id(sys.intern(name))
    return Touch(namespace, "In", False, path_of(namespace, name), "global", identity)


def _assigned_names(call: Call, classes: list[type]) -> set[str]:
    """By any code that the call reaches, to any object."""
    codes = [each.__code__ for each in functions_reached(call)]
    return set[str]().union(*map(assigned_keys, codes), *map(assigned_by_methods, classes))


def _assignments(owner: type | ModuleType, names: set[str]) -> list[Touch]:
    namespace = owner if isinstance(owner, type) else vars(owner)
    if is_library(owner) or not (isinstance(namespace, type) or imported_module(namespace)):
        return []
    data, touches = data_in(namespace), []
    for name in sorted(name for name in names if name in data or name not in vars(owner)):
        touches.append(variable := _variable(namespace, name)._replace(mode="InOut"))
        touches += touches_of(data.get(name), None, variable.name)  # `+=` may change it in place
    return touches
