"""Pickles with holes: chosen objects travel as labels, and the reader supplies its own."""

import io
import pickle
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from operator import methodcaller
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import cloudpickle
import numpy as np

from tensormap._calls.libraries import is_library
from tensormap._layout import LogicalTensor
from tensormap._native.calls import TASK_ATTRIBUTE
from tensormap._runtime.decorator import task
from tensormap._runtime.kernels import div_grad
from tensormap.distributed._classes import reduce_class
from tensormap.distributed._views import Array, is_tensor, is_zarr

_ARRAYS = np.ndarray, LogicalTensor
_NEVER_LABELLED = frozenset([type(None), bool, int, float, str])
_CONSTANTS = {type(None), bool, int, float, complex, str, bytes, ModuleType, CodeType}

# By function: what it referred to, and its pickle then. Making one is half the cost of a submit.
_functions: WeakKeyDictionary[FunctionType, tuple[list[Any], bytes | None]] = WeakKeyDictionary()
_read_only_copies: WeakValueDictionary[int, Array] = WeakValueDictionary()


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes `labels[id(x)]` in place of `x`. What it dumps in turn shares its objects."""

    defines_classes = False  # whether its classes replace those that the reader has

    def __init__(self, labels: Mapping[int, Any] | None = None) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file, protocol=5)
        self.labels = {} if labels is None else labels
        self.labelled: set[int] = set()  # the ids that it has written a label for
        self.arrays: list[Any] = []  # the arrays and tensors that it has copied
        self.functions: list[FunctionType] = []  # those that travel by value
        self.classes: list[type] = []  # the user's
        self.names_users_code = False  # which the reader will import, with globals of its own
        self._tensors: dict[tuple[int, Any], Any] = {}

    def label_array(self, array: Any) -> Any:
        """A label for an array or a tensor that has none in `labels`, or None to copy it."""
        return None

    def pickled(self, *values: Any) -> bytes:
        for value in values:
            self.dump(value)
        return self.file.getvalue()

    def copied(self) -> dict[int, Any]:
        """By id, the objects that it has copied so far."""
        return {identity: value for identity, (_, value) in self.memo.copy().items()}

    def persistent_id(self, value: Any) -> Any:
        if type(value) in _NEVER_LABELLED:  # most of what is pickled, so this comes first
            return None
        label = self.labels.get(id(value))
        if label is None and (isinstance(value, _ARRAYS) or is_tensor(value)):
            label = self.label_array(value)
        if label is not None:
            self.labelled.add(id(value))
        return label

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) or is_tensor(value):
            self.arrays.append(value)
            if is_tensor(value) and value.grad_fn is not None:  # its history cannot go with it
                return same, (value.detach(),)
            if is_tensor(value) and (first := self._first_on_storage(value)) is not value:
                layout = tuple(value.shape), value.stride(), value.storage_offset()
                return methodcaller("as_strided", *layout), (first,)
        elif isinstance(value, MethodType) and is_zarr(value.__self__):  # it may arrive as NumPy's
            return getattr, (value.__self__, value.__name__)
        elif type(value) is cached_property:  # before Python 3.12 it holds a lock
            return cached_property, (value.func,), {"attrname": value.attrname}
        elif isinstance(value, FunctionType | type | ModuleType):
            return self._reduce_definition(value)
        return super().reducer_override(value)

    def _first_on_storage(self, tensor: Any) -> Any:
        """Torch would give each tensor a storage of its own."""
        if str(tensor.layout) != "torch.strided" or tensor.requires_grad or tensor.is_conj():
            return tensor
        address = tensor.untyped_storage().data_ptr()
        return self._tensors.setdefault((address, tensor.dtype), tensor) if address else tensor

    def _reduce_definition(self, value: Any) -> Any:
        is_function = isinstance(value, FunctionType)
        if is_function and value is not div_grad:
            wrapped = getattr(value, TASK_ATTRIBUTE, None)
            if wrapped is not None and wrapped.wrapper is value:
                return task, (wrapped.fn,)  # the wrapper refers to this process's context variable
        reduced = super().reducer_override(value)
        is_users = not is_library(value.__code__ if is_function else value)
        if is_users and isinstance(value, type):
            self.classes.append(value)
        if reduced is NotImplemented:
            self.names_users_code |= is_users
        elif is_function:
            self.functions.append(value)
        elif isinstance(value, type) and len(reduced) > 2:  # or else it is one of Python's own
            return reduce_class(value, reduced, self.defines_classes)
        return reduced


def dumps(value: Any, labels: Mapping[int, Any] | None = None) -> bytes:
    return Pickler(labels).pickled(value)


class Unpickler(pickle.Unpickler):
    """`supply(label)` gives what a label stands for."""

    def __init__(self, data: Any, supply: Callable[[Any], Any]) -> None:
        super().__init__(io.BytesIO(data))
        self.supply = supply

    def persistent_load(self, label: Any) -> Any:
        return self.supply(label)


def loads(data: Any, supply: Callable[[Any], Any]) -> Any:
    return Unpickler(data, supply).load()


def same(value: Any) -> Any:
    """In a reduction, it has one value travel in place of another."""
    return value


def read_only_copy(array: Array) -> Any:
    """A reduction of an array whose copy cannot pass a write on to it."""
    return _read_only, (array.copy("K"),)


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    _read_only_copies[id(array)] = array
    return array


def is_read_only_copy(array: Any) -> bool:
    return id(array) in _read_only_copies


def pickled_once(fn: Any) -> bytes | None:
    """The pickle of a function that travels by value, and names only libraries and constants."""
    if not isinstance(fn, FunctionType) or fn.__closure__ or fn.__dict__ or fn.__kwdefaults__:
        return None
    named = (fn.__globals__.get(name) for name in _names_in(fn.__code__))
    now = [fn.__code__, *named, *(fn.__defaults__ or ())]
    if not _CONSTANTS.issuperset(map(type, now)):
        return None
    then, pickled = _functions.get(fn, ([], None))
    if [*map(id, now)] != [*map(id, then)]:
        pickled = (pickler := Pickler()).pickled(fn)
        _functions[fn] = now, (pickled := None if pickler.names_users_code else pickled)
    return pickled


@lru_cache(256)
def _names_in(code: CodeType) -> tuple[str, ...]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return code.co_names + tuple(name for each in inner for name in _names_in(each))
