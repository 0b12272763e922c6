"""Pickles with holes: chosen objects travel as labels, and the reader supplies its own."""

import io
import pickle
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import cloudpickle
import numpy as np

from tensormap._calls.libraries import is_library
from tensormap._layout import LogicalTensor
from tensormap._native.calls import TASK_ATTRIBUTE
from tensormap._runtime.decorator import task
from tensormap._runtime.kernels import div_grad
from tensormap.distributed._views import Array, is_tensor, is_zarr

_ARRAYS = np.ndarray, LogicalTensor
_CONSTANTS = {type(None), bool, int, float, complex, str, bytes, ModuleType, CodeType}

# By function: what it referred to, and its pickle then. Making one is half the cost of a submit.
_functions: WeakKeyDictionary[FunctionType, tuple[list[Any], bytes | None]] = WeakKeyDictionary()


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes `labels[id(x)]` in place of `x`. What it dumps in turn shares its objects."""

    def __init__(self, labels: Mapping[int, Any] | None = None) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file, protocol=5)
        self.labels = {} if labels is None else labels
        self.labelled: set[int] = set()  # the ids that it has written a label for
        self.arrays: list[Any] = []  # the arrays and tensors that it has copied
        self.functions: list[FunctionType] = []  # those that travel by value
        self.names_users_code = False  # which the reader will import, with globals of its own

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
                return _same, (value.detach(),)
        elif isinstance(value, MethodType) and is_zarr(value.__self__):  # it may arrive as NumPy's
            return getattr, (value.__self__, value.__name__)
        elif isinstance(value, FunctionType | type | ModuleType):
            return self._reduce_definition(value)
        return super().reducer_override(value)

    def _reduce_definition(self, value: Any) -> Any:
        is_function = isinstance(value, FunctionType)
        if is_function and value is not div_grad:
            wrapped = getattr(value, TASK_ATTRIBUTE, None)
            if wrapped is not None and wrapped.wrapper is value:
                return task, (wrapped.fn,)  # the wrapper refers to this process's context variable
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            self.names_users_code |= not is_library(value.__code__ if is_function else value)
        elif is_function:
            self.functions.append(value)
        return reduced


class SharingPickler(Pickler):
    """Keeps closures' cells shared, where cloudpickle gives each function a copy of its own."""

    def __init__(self, labels: Mapping[int, Any], cells: Iterable[CellType]) -> None:
        super().__init__(labels)
        self._cells = {*map(id, cells)}
        self._blanks: dict[FunctionType, FunctionType] = {}

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CellType and id(value) in self._cells:
            # Filled afterwards, since its contents may lead back to it.
            return _new_cell, (), _contents(value), None, None, _fill_cell
        if isinstance(value, FunctionType) and self._cells & {*map(id, value.__closure__ or ())}:
            if value not in self._blanks:
                self._blanks[value] = _with_cells(
                    value, *(CellType() for _ in value.__closure__ or ())
                )
            return _with_cells, (self._blanks[value], *(value.__closure__ or ()))
        return super().reducer_override(value)


def _new_cell() -> CellType:
    return CellType()


def _contents(cell: CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # it is not assigned
        return []


def _fill_cell(cell: CellType, contents: list[Any]) -> None:
    for value in contents:
        cell.cell_contents = value


def _with_cells(fn: FunctionType, *cells: CellType) -> FunctionType:
    copy = FunctionType(fn.__code__, fn.__globals__, fn.__name__, fn.__defaults__, cells)
    copy.__kwdefaults__, copy.__qualname__ = fn.__kwdefaults__, fn.__qualname__
    copy.__dict__.update(fn.__dict__)
    return copy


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


def _same(value: Any) -> Any:
    return value


def read_only_copy(array: Any) -> Any:
    """A reduction of an array whose copy cannot pass a write on to it."""
    return (_read_only, (array.copy("K"),)) if isinstance(array, np.ndarray) else None


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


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
