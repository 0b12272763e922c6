"""The attributes of users' modules and classes, which every process has for itself."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import cloudpickle

from tensormap._calls.functions import WRITE, Variable, function_rule
from tensormap._calls.record import Call, Touch

_written: WeakKeyDictionary[CodeType, list[Variable]] = WeakKeyDictionary()


def importable_name(namespace: dict[str, Any]) -> str | None:
    """The module that has these globals, if a worker imports it instead of getting a copy."""
    name = namespace.get("__name__")
    if (
        name == "__main__"
        or getattr(sys.modules.get(name or ""), "__dict__", None) is not namespace
    ):
        return None
    by_value = cloudpickle.list_registry_pickle_by_value()
    return None if any(f"{name}.".startswith(f"{each}.") for each in by_value) else name


def module_attributes(call: Call) -> list[Touch]:
    """`config.rate` is a global of that module, which the worker must see as the driver does."""
    return [
        Touch(watch.holder, "In", False, watch.key, "global", (id(watch.holder), id(watch.key)))
        for watch in call.watched
        if watch.kind == "entry" and "." in watch.name and importable_name(watch.holder)
    ]


def require_no_assignments(functions: Iterable[Any]) -> None:
    """`Counter.calls += 1` would change a worker's class, and never the driver's."""
    for fn in (getattr(each, "__func__", each) for each in functions):
        if not isinstance(fn, FunctionType):
            continue
        if fn.__code__ not in _written:
            variables = function_rule(fn).variables
            _written[fn.__code__] = [each for each in variables if each.effect == WRITE]
        for variable in _written[fn.__code__]:
            if isinstance(_value_of(variable, fn), type | ModuleType):
                raise TypeError(
                    f"submit: {fn.__name__} assigns an attribute of "
                    f"{'.'.join((variable.name, *variable.path))}, and a worker has its own copy "
                    "of a class or a module; keep the value in an object or a global"
                )


def _value_of(variable: Variable, fn: FunctionType) -> Any:
    with suppress(KeyError, ValueError, TypeError):  # it is not assigned, or is no plain attribute
        cells = fn.__closure__ or ()
        is_global = variable.cell < 0
        root = fn.__globals__[variable.name] if is_global else cells[variable.cell].cell_contents
        return reduce(lambda owner, name: vars(owner)[name], variable.path, root)
    return None
