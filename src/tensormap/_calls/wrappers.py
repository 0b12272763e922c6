"""The arrays inside other libraries' objects.

Each function here takes an object, and whether the task may write it, and returns what the walker
visits in its place; a dict gives each part a suffix for its name. They go by a class's module and
name, so that no library is imported, and by private attributes where the public ones would load
or copy data.
"""

import gc
import sys
import weakref
from collections.abc import Callable, ItemsView, KeysView, ValuesView
from contextlib import suppress
from types import CellType, GeneratorType, MappingProxyType, SimpleNamespace
from typing import Any

import numpy as np

from tensormap._calls import frames
from tensormap._calls.libraries import is_library, package_of
from tensormap._native.calls import In, InOut

Parts = Callable[[Any, bool], object]

# Stands for data that is not in arrays, so that its holder is ordered as any holder of arrays is.
_UNSEEN = np.empty(0)


def parts_for(cls: type) -> Parts | None:
    """What gives the parts of this type's instances, or None if it is no wrapper."""
    for base in cls.__mro__:
        if (parts := _BY_NAME.get((package_of(base), base.__name__))) is not None:
            return parts
    if issubclass(cls, _BUILT_IN_VIEWS) or (
        hasattr(cls, "__next__") and package_of(cls) in _BUILT_IN_ITERATORS and is_library(cls)
    ):
        return _referents
    own_protocol = issubclass(cls, np.ndarray | np.generic) or hasattr(cls, "__dlpack__")
    # An image makes its array by copying.
    if hasattr(cls, "__array_interface__") and not own_protocol and package_of(cls) != "PIL":
        return _interface
    return None


def _attributes(obj: Any, writes: bool) -> dict[str, object]:
    return {f".{name}": value for name, value in getattr(obj, "__dict__", {}).items()}


def interface_view(obj: Any) -> object:
    """The array that `obj` describes, which keeps it alive."""
    interface = obj.__array_interface__
    if interface.get("data") is None:
        interface = {**interface, "data": obj}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=obj))


def _interface(obj: Any, writes: bool) -> dict[str, object]:
    return {"": interface_view(obj)} | ({} if is_library(type(obj)) else _attributes(obj, writes))


# Iterators

_BUILT_IN_ITERATORS = ("builtins", "itertools", "collections", "_collections", "array")
_BUILT_IN_VIEWS = (MappingProxyType, KeysView, ValuesView, ItemsView)


def _referents(obj: Any, writes: bool) -> list[object]:
    """Such objects show what they hold to the garbage collector alone."""
    held = gc.get_referents(obj)
    if type(obj) is GeneratorType:
        held += gc.get_referents(*(cell for cell in held if type(cell) is CellType))
    return held


def _operands(iterator: Any, writes: bool) -> object:
    with suppress(ValueError):  # it is closed
        return iterator.operands
    return ()


# xarray


def _variable(variable: Any, writes: bool) -> object:
    data = variable._data
    while package_of(type(data)) == "xarray" and hasattr(data, "array"):  # a lazy index, a cache
        data = data.array
    package = package_of(type(data))
    if package == "pandas":
        return In(data)
    is_lazy = package in ("xarray", "dask") or type(data).__name__.endswith("ArrayWrapper")
    return _UNSEEN if is_lazy else data


def _index_variable(variable: Any, writes: bool) -> object:
    return In(variable._data.array)


def _data_array(array: Any, writes: bool) -> dict[str, object]:
    """Its coordinates are shared with all of its dataset's other arrays, and are only read."""
    return {"": array._variable} | _variables(array._coords, array._coords, array._variable._attrs)


def _dataset(dataset: Any, writes: bool) -> dict[str, object]:
    return _variables(dataset._variables, dataset._indexes, dataset._attrs)


def _data_tree(tree: Any, writes: bool) -> dict[str, object]:
    own = tree._node_coord_variables | tree._data_variables | tree._children
    parts = _variables(own, tree._node_indexes, tree._attrs)
    while (tree := tree._parent) is not None:  # a node inherits coordinates
        inherited = tree._node_coord_variables
        parts = _variables(inherited, inherited, None) | parts
    return parts


def _variables(variables: Any, only_read: Any, attrs: object) -> dict[str, object]:
    parts: dict[str, object] = {
        f"[{name!r}]": In(variable) if name in only_read else variable
        for name, variable in list(variables.items())
    }
    return parts | {".attrs": In(attrs)} if attrs else parts


# pandas; frames.py has DataFrame and Series


def _index(index: Any, writes: bool) -> list[object]:
    own = vars(index)
    held = (own.get("_data"), *own.get("_levels", ()), *own.get("_codes", ()))
    return [In(part) for part in held if part is not None]


def _extension_array(array: Any, writes: bool) -> list[object]:
    held = [getattr(array, "_ndarray", None), *getattr(array, "__dict__", {}).values()]
    return [_UNSEEN, *(part for part in held if hasattr(type(part), "__array__"))]


# scipy.sparse


def _sparse(matrix: Any, writes: bool) -> dict[str, object]:
    if matrix.format in ("lil", "dok"):  # Python's lists and dicts of numbers
        return {"": _UNSEEN}
    own = vars(matrix)
    indexes = ("indices", "indptr", "offsets", "coords", "row", "col")
    return {".data": matrix.data} | {f".{name}": In(own[name]) for name in indexes if name in own}


# PyArrow. Its arrays cannot be written, but one of numbers may be a view of a NumPy array.


def _arrow_array(array: Any, writes: bool) -> object:
    kind = array.type
    if type(kind).__name__ == "FixedSizeListType":
        return array.values
    if not sys.modules["pyarrow"].types.is_primitive(kind) or kind.num_buffers != 2:
        return ()
    values, width = array.buffers()[1], kind.bit_width // 8
    if values is None or not values.is_cpu or not width:
        return ()
    return In(values.slice(array.offset * width, len(array) * width))


# torch


def _module(module: Any, writes: bool) -> dict[str, object]:
    own = vars(module)
    parts: dict[str, object] = {}
    for name, value in list(own.items()):
        if name in ("_parameters", "_buffers", "_modules"):
            parts.update({f".{key}": item for key, item in list(value.items())})
        elif name[0] != "_" or not isinstance(value, dict | set) or value:  # no empty hook table
            parts[f".{name}"] = value
    # Calling a normalisation layer that is being trained updates its statistics.
    if own.get("track_running_stats") and module.training:
        parts.update({f".{key}": InOut(b) for key, b in module._buffers.items() if b is not None})
    return parts


def _optimizer(optimizer: Any, writes: bool) -> dict[str, object]:
    return {".param_groups": optimizer.param_groups, ".state": optimizer.state}


def weak_target(reference: Any, writes: bool) -> list[object]:
    """A scheduler replaces its optimiser's `step` by a function that holds the optimiser weakly."""
    target = weakref.ref.__call__(reference)
    is_optimizer = parts_for(type(target)) is _optimizer
    return [InOut(target) if is_optimizer else target]


OF_ATTRIBUTES = (_module, _optimizer)  # their parts last, and so can be watched for changes
_BY_NAME: dict[tuple[str, str], Parts] = {
    ("numpy", "flatiter"): lambda iterator, _: iterator.base,
    ("numpy", "nditer"): _operands,
    ("numpy", "ndenumerate"): lambda iterator, _: iterator.iter,
    ("numpy", "broadcast"): lambda iterator, _: iterator.iters,
    ("xarray", "IndexVariable"): _index_variable,
    ("xarray", "Variable"): _variable,
    ("xarray", "DataArray"): _data_array,
    ("xarray", "Dataset"): _dataset,
    ("xarray", "DataTree"): _data_tree,
    ("pandas", "DataFrame"): frames.frame_parts,
    ("pandas", "Series"): frames.series_parts,
    ("pandas", "Index"): _index,
    ("pandas", "ExtensionArray"): _extension_array,
    ("scipy", "_spbase"): _sparse,
    ("pyarrow", "Array"): _arrow_array,
    ("pyarrow", "ChunkedArray"): lambda array, _: array.chunks,
    ("pyarrow", "_Tabular"): lambda table, _: table.columns,
    ("pyarrow", "Scalar"): lambda scalar, _: (),
    ("torch", "Module"): _module,
    ("torch", "Optimizer"): _optimizer,
}
