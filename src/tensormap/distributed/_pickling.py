"""Pickles with holes: chosen objects travel as labels, and the reader supplies its own."""

import io
import pickle
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import cloudpickle
import numpy as np

from tensormap._native.runtime import TASK_ATTRIBUTE
from tensormap._runtime import div_grad, task
from tensormap._runtime.tracking import Promised
from tensormap.distributed._views import Array, is_zarr

OnArray = Callable[[Array], Any]

_CONSTANTS = {type(None), bool, int, float, complex, str, bytes, ModuleType, CodeType}

# By function: what it referred to, and its pickle then. Making one is half the cost of a submit.
_functions: WeakKeyDictionary[FunctionType, tuple[list[Any], bytes]] = WeakKeyDictionary()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """`on_array` sees each NumPy array that has no label, and may return a reduction of it."""

    def __init__(self, labels: Mapping[int, Any] | None, on_array: OnArray | None = None) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file, protocol=5)
        self.labels, self.on_array = {} if labels is None else labels, on_array

    def persistent_id(self, value: Any) -> Any:
        return self.labels.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Promised):
            return _same, (value.future._outcome,)
        if self.on_array and isinstance(value, np.ndarray):
            return self.on_array(value) or NotImplemented
        if isinstance(value, MethodType) and is_zarr(value.__self__):  # it may arrive as NumPy's
            return getattr, (value.__self__, value.__name__)
        if isinstance(value, FunctionType) and value is not div_grad:
            wrapped = getattr(value, TASK_ATTRIBUTE, None)
            if wrapped is not None and wrapped.wrapper is value:
                return task, (wrapped.fn,)  # the wrapper refers to this process's context variable
        return super().reducer_override(value)


def dumps(
    value: Any, labels: Mapping[int, Any] | None = None, on_array: OnArray | None = None
) -> bytes:
    """Pickle `value`, with a label in place of each object whose id has one."""
    pickler = _Pickler(labels, on_array)
    pickler.dump(value)
    return pickler.file.getvalue()


def dumps_call(tracked: Any, call: Any, labels: Mapping[int, Any]) -> bytes:
    """Three pickles that share their objects: these two, and the arrays that only `call` holds."""
    pickler, hidden = _Pickler(labels), list[Array]()
    pickler.dump(tracked)
    pickler.on_array = hidden.append
    pickler.dump(call)
    pickler.dump([array for array in hidden if array.flags.writeable and not array.dtype.hasobject])
    return pickler.file.getvalue()


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: Any, supply: Callable[[Any], Any]) -> None:
        super().__init__(io.BytesIO(data))
        self.supply = supply

    def persistent_load(self, label: Any) -> Any:
        return self.supply(label)


def loads(data: Any, supply: Callable[[Any], Any]) -> Any:
    return _Unpickler(data, supply).load()


def loads_call(data: bytes, supply: Callable[[Any], Any]) -> tuple[Any, Any, list[Array]]:
    unpickler = _Unpickler(data, supply)
    return unpickler.load(), unpickler.load(), unpickler.load()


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
