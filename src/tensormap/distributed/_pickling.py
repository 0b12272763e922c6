"""Pickles with holes: chosen objects travel as labels, and the reader supplies its own."""

import io
import pickle
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import cloudpickle

from tensormap._native.runtime import TASK_ATTRIBUTE
from tensormap._runtime import div_grad, task
from tensormap._runtime.tracking import Promised

_CONSTANTS = {type(None), bool, int, float, complex, str, bytes, ModuleType, CodeType}

# By function: what it referred to, and its pickle then. Making one is half the cost of a submit.
_functions: WeakKeyDictionary[FunctionType, tuple[list[Any], bytes]] = WeakKeyDictionary()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    labels: Mapping[int, Any]

    def persistent_id(self, value: Any) -> Any:
        return self.labels.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Promised):
            return _same, (value.future._outcome,)
        if isinstance(value, FunctionType) and value is not div_grad:
            wrapped = getattr(value, TASK_ATTRIBUTE, None)
            if wrapped is not None and wrapped.wrapper is value:
                return task, (wrapped.fn,)  # the wrapper refers to this process's context variable
        return super().reducer_override(value)


def dumps(value: Any, labels: Mapping[int, Any] | None = None) -> bytes:
    """Pickle `value`, with a label in place of each object whose id has one."""
    file = io.BytesIO()
    pickler = _Pickler(file, protocol=5)
    pickler.labels = {} if labels is None else labels
    pickler.dump(value)
    return file.getvalue()


class _Unpickler(pickle.Unpickler):
    supply: Callable[[Any], Any]

    def persistent_load(self, label: Any) -> Any:
        return self.supply(label)


def loads(data: Any, supply: Callable[[Any], Any]) -> Any:
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.supply = supply
    return unpickler.load()


def _same(value: Any) -> Any:
    return value


def pickled_once(fn: Any) -> bytes | None:
    """The pickle of a function that refers to nothing but modules and constants, or else None."""
    if not isinstance(fn, FunctionType) or fn.__closure__ or fn.__dict__ or fn.__kwdefaults__:
        return None
    named = (fn.__globals__.get(name) for name in _names_in(fn.__code__))
    now = [fn.__code__, *named, *(fn.__defaults__ or ())]
    if not _CONSTANTS.issuperset(map(type, now)):
        return None
    then, pickled = _functions.get(fn, ([], b""))
    if [*map(id, now)] != [*map(id, then)]:
        _functions[fn] = now, (pickled := dumps(fn))
    return pickled


@lru_cache(256)
def _names_in(code: CodeType) -> tuple[str, ...]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return code.co_names + tuple(name for each in inner for name in _names_in(each))
