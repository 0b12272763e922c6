"""Where an HDF5 dataset or group is.

A file is a storage. A dataset is the byte at its address there, which all its names share. A group
is the whole file, since links make any object its member, and the files that it links to.
"""

import os
import sys
import weakref
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from tensormap._calls.stores.regions import file_name, region_of
from tensormap._layout import Region
from tensormap._native.calls import In


def hdf5_parts(handle: Any) -> list[Any]:
    h5py = sys.modules["h5py"]
    node = handle._id if isinstance(handle, h5py.AttributeManager) else handle.id
    if not node.valid:  # closed: the task fails as the plain call would
        return []
    file = h5py.File(h5py.h5i.get_file_id(node))
    name = _hdf5_name(file)
    if isinstance(node, h5py.h5d.DatasetID):
        regions = [region_of(name, h5py.h5o.get_info(node).addr)]
        regions += _data_elsewhere(h5py.Dataset(node), file)
    else:
        regions = [region_of(name), *_linked_files(_OpenFile(file))]
    return [*map(In, regions)] if file.mode == "r" else regions


def _hdf5_name(file: Any) -> Hashable:
    driver = file.driver
    if driver in ("sec2", "windows"):  # the default, whose descriptor outlasts a rename or a chdir
        return file_name(file.id.get_vfd_handle())
    if driver != "fileobj" and (driver != "core" or file.id.get_access_plist().get_fapl_core()[1]):
        with suppress(OSError):
            return file_name(file.filename)
    return "hdf5", file.id.fileno  # the library's own number for what it has open


def _data_elsewhere(dataset: Any, file: Any) -> Iterator[Region]:
    """The sources of a virtual dataset, and the raw files of an external one."""
    for path, _, _ in dataset.external or ():
        yield from _files_called(path, file)
    sources = dataset.virtual_sources() if dataset.is_virtual else ()
    for path in {source.file_name for source in sources}:
        yield from [region_of(_hdf5_name(file))] if path == "." else _files_called(path, file)


def _files_called(path: str, origin: Any) -> Iterator[Region]:
    """HDF5 looks beside the file that gives the name, and in the working folder."""
    for candidate in {os.path.join(os.path.dirname(origin.filename), path), path}:
        with suppress(OSError):
            yield region_of(file_name(candidate))


class _OpenFile:
    """A key for a cache, which does not keep the file open."""

    def __init__(self, file: Any) -> None:
        self.number = file.id.fileno
        self.file: Any = weakref.proxy(file)

    def __hash__(self) -> int:
        return hash(self.number)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _OpenFile) and self.number == other.number


@lru_cache(256)
def _linked_files(opened: _OpenFile) -> tuple[Region, ...]:
    """The targets of external links. Listing them reads every name, so it is done once an open."""
    h5py, root = sys.modules["h5py"], opened.file["/"]
    names: list[bytes] = []

    def note(name: bytes, link: Any) -> None:
        if link.type == h5py.h5l.TYPE_EXTERNAL:
            names.append(name)

    root.id.links.visit(note, info=True)
    paths = {os.fsdecode(root.id.links.get_val(name)[0]) for name in names}
    return tuple(region for path in paths for region in _files_called(path, opened.file))
