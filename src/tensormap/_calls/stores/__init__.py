"""Handles on HDF5 and Zarr data. Each stands for its place in its store, not for itself.

A library is used only once a handle of its own has turned up, so nothing is imported for this.
"""

import os
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from tensormap._calls.stores.hdf5_nodes import hdf5_parts
from tensormap._calls.stores.regions import STORE_TILE, file_name, is_one_of
from tensormap._calls.stores.zarr_nodes import Place, Route, route_of, zarr_parts

__all__ = ["STORE_TILE", "Place", "Route", "file_name", "parts_for", "route_of"]


def parts_for(cls: type) -> Callable[[Any, bool], object] | None:
    """What gives the regions of this type's instances, or None if they are no handles."""
    if is_one_of(cls, "h5py", "Dataset", "Group", "AttributeManager"):
        return partial(_remembered, hdf5_parts)
    if is_one_of(cls, "zarr", "Array", "Group", "AsyncArray", "AsyncGroup"):
        return partial(_remembered, zarr_parts)
    return None


# By a handle's id: what removes the entry, the folder that its paths were relative to, its parts.
_known: dict[int, tuple[weakref.ref[Any], str, list[Any]]] = {}


def _remembered(find: Callable[[Any], list[Any]], handle: Any, writes: bool) -> list[Any]:
    """Finding a place asks the file system, and h5py's lock, which a running task may hold."""
    key, folder = id(handle), _working_folder()
    known = _known.get(key)
    if known is None or known[1] != folder:
        forget = partial(_known.pop, key)  # the reference that it is called with is the default
        known = _known[key] = weakref.ref(handle, forget), folder, find(handle)
    return known[2]


def _working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:  # it was deleted, which handles with absolute paths do not mind
        return ""
