"""Handles on HDF5 and Zarr data. Each stands for its place in its store, not for itself.

A place is spelled as `Region`s, so that the map orders stores as it orders memory:

- An HDF5 file is a storage. A dataset is the byte at its address there, which all its names share.
  A group is the whole file, since links make any object its member, and the files that it links to.
- Zarr's nodes form a tree of paths. A node is all of a storage of its own, and one byte of the
  storage of each node above it. So it meets what is above and below it, and nothing beside it.

A library is used only once a handle of its own has turned up, so nothing is imported for this.
"""

import os
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from hashlib import blake2b
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tensormap._layout import Region
from tensormap._native.calls import In
from tensormap._platform import real_path

STORE_TILE = 2**63 - 2  # keeps these regions apart from a user's, and from objects' identities
_WHOLE = 2**62


def parts_for(cls: type) -> Callable[[Any, bool], object] | None:
    """What gives the regions of this type's instances, or None if they are no handles."""
    if _is(cls, "h5py", "Dataset", "Group", "AttributeManager"):
        return partial(_remembered, _hdf5_parts)
    if _is(cls, "zarr", "Array", "Group", "AsyncArray", "AsyncGroup"):
        return partial(_remembered, _zarr_parts)
    return None


def _is(cls: type, module: str, *names: str) -> bool:
    """A class whose module nobody has imported has no instances."""
    loaded = sys.modules.get(module)
    return any(issubclass(cls, getattr(loaded, name, ())) for name in names)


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


def _region(name: Hashable, byte: int | None = None) -> Region:
    """All of the storage that has this name, or one byte of it."""
    offset, size = (0, _WHOLE) if byte is None else (byte % _WHOLE, 1)
    return Region(_number(name), offset, size, STORE_TILE)


def _number(name: Hashable) -> int:
    return int.from_bytes(blake2b(ascii(name).encode(), digest_size=8).digest())


def file_name(file: int | str | os.PathLike[str]) -> tuple[str, int, int]:
    """The same under every path and link of a file."""
    status = os.stat(file)
    return "file", status.st_dev, status.st_ino


# HDF5


def _hdf5_parts(handle: Any) -> list[Any]:
    h5py = sys.modules["h5py"]
    node = handle._id if isinstance(handle, h5py.AttributeManager) else handle.id
    if not node.valid:  # closed: the task fails as the plain call would
        return []
    file = h5py.File(h5py.h5i.get_file_id(node))
    name = _hdf5_name(file)
    if isinstance(node, h5py.h5d.DatasetID):
        regions = [_region(name, h5py.h5o.get_info(node).addr)]
        regions += _data_elsewhere(h5py.Dataset(node), file)
    else:
        regions = [_region(name), *_linked_files(_OpenFile(file))]
    return [*map(In, regions)] if file.mode == "r" else regions


def _hdf5_name(file: Any) -> Hashable:
    driver = file.driver
    if driver == "sec2":  # the default. Its descriptor outlasts a rename, or a change of folder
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
        yield from [_region(_hdf5_name(file))] if path == "." else _files_called(path, file)


def _files_called(path: str, origin: Any) -> Iterator[Region]:
    """HDF5 looks beside the file that gives the name, and in the working folder."""
    for candidate in {os.path.join(os.path.dirname(origin.filename), path), path}:
        with suppress(OSError):
            yield _region(file_name(candidate))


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


# Zarr


class Place(NamedTuple):
    """Where a Zarr array or group is. Equal for all handles on it, unless its kind is "unknown"."""

    kind: Literal["folder", "archive", "server", "memory", "unknown"]
    root: Hashable
    path: tuple[str, ...]

    def below(self, path: str) -> "Place":
        steps = (step for step in path.split("/") if step not in ("", "."))
        return self._replace(path=(*self.path, *steps))


class Route(NamedTuple):
    """How a handle reaches its place."""

    place: Place
    layers: tuple[Any, ...]  # the stores and file systems on the way, the outermost first
    # The first of them that may change the keys, so that the node is anywhere below `place`.
    opaque: Any = None


def route_of(node: Any) -> Route:
    """Follow a Zarr array or group through its stores."""
    route = _route_as_spelled(node)
    return route._replace(place=_resolved(route.place))


def _zarr_parts(node: Any) -> list[Any]:
    # As spelled too, so that a group meets the member that is a symbolic link to somewhere else.
    spelled = _route_as_spelled(node).place
    regions: dict[Region, None] = {}
    for place in {spelled, _resolved(spelled)}:
        own = place.root, place.path
        regions[_region(own)] = None
        for depth in range(len(place.path)):
            regions[_region((place.root, place.path[:depth]), _number(own))] = None
    return [*map(In, regions)] if node.store_path.read_only else [*regions]


def _resolved(place: Place) -> Place:
    return _folder(Path(*place.path)) if place.kind == "folder" else place


def _folder(path: str | os.PathLike[str]) -> Place:
    return Place("folder", "folders", Path(real_path(path)).parts)


def _route_as_spelled(node: Any) -> Route:
    store, layers = node.store_path.store, []
    while _is(type(store), "zarr.storage", "WrapperStore"):
        layers.append(store)
        store = store._store  # which WrapperStore documents
    layers.append(store)
    opaque = next(filter(_may_change_keys, layers), None)
    place = _store_place(store, layers)
    if opaque is None or (opaque is store and place.kind == "unknown"):
        place = place.below(node.store_path.path)
    return Route(place, tuple(layers), opaque)


def _may_change_keys(store: Any) -> bool:
    """Whether code that is not Zarr's own gets to choose what is read and written."""
    owners = (next(c for c in type(store).__mro__ if name in vars(c)) for name in ("get", "set"))
    return any(owner.__module__.partition(".")[0] != "zarr" for owner in owners)


def _store_place(store: Any, layers: list[Any]) -> Place:
    is_a = partial(_is, type(store), "zarr.storage")
    if is_a("LocalStore"):
        return _folder(store.root)
    if is_a("MemoryStore"):
        return Place("memory", id(store._store_dict), ())  # copies of the store share this
    if is_a("ZipStore"):
        return _archive(store, getattr(getattr(store, "_zf", None), "fp", None), store.path)
    if is_a("FsspecStore"):
        return _fsspec_place(store.fs, store.path, layers)
    if is_a("ObjectStore"):
        layers.append(store.store)
        return _obstore_place(store.store)
    return _unknown(store)


def _unknown(layer: Any) -> Place:
    return Place("unknown", id(layer), ())


def _archive(layer: Any, opened: Any, path: Any = None) -> Place:
    with suppress(AttributeError, OSError, ValueError):  # no file, or one that is closed
        return Place("archive", file_name(opened.fileno()), ())
    with suppress(TypeError, OSError):
        return Place("archive", file_name(path), ())
    return _unknown(layer)


# By an fsspec protocol, the options that choose the server. The rest, such as keys, do not.
_SERVER_OPTIONS = {
    "s3": ("endpoint_url",),
    "gs": ("endpoint_url",),
    "abfs": ("account_name", "account_host", "connection_string"),
    "hf": ("endpoint",),
    "http": (),
    "hdfs": ("host", "port"),
    "webhdfs": ("host", "port"),
    "smb": ("host", "port"),
    "ftp": ("host", "port", "username"),
    "sftp": ("host", "port", "username"),
    "reference": ("fo", "target", "remote_protocol", "remote_options", "template_overrides"),
}


def _fsspec_place(system: Any, path: str, layers: list[Any]) -> Place:
    layers.append(system)
    cls = type(system)
    if _is(cls, "fsspec.implementations.asyn_wrapper", "AsyncFileSystemWrapper"):
        return _fsspec_place(system.sync_fs, path, layers)
    if _is(cls, "fsspec.implementations.dirfs", "DirFileSystem"):
        return _fsspec_place(system.fs, f"{system.path}/{path}", layers)
    if _is(cls, "fsspec.implementations.cached", "CachingFileSystem"):
        return _fsspec_place(system.fs, path, layers)
    protocols = {system.protocol} if isinstance(system.protocol, str) else {*system.protocol}
    if "file" in protocols:
        return _folder(system._strip_protocol(path))
    if "memory" in protocols:
        return Place("memory", id(system.store), ()).below(system._strip_protocol(path))
    if protocols & {"zip", "tar"}:
        outer: Any = getattr(system, "of", None)  # how it opened the archive, if by name
        if hasattr(outer, "fs") and "file" not in outer.fs.protocol:
            place = _fsspec_place(outer.fs, outer.path, layers)
            return place._replace(root=(place.root, place.path), path=()).below(path)
        return _archive(system, system.fo).below(path)
    options = {**(system.storage_options.get("client_kwargs") or {}), **system.storage_options}
    for protocol in protocols & _SERVER_OPTIONS.keys():
        # References that are given as a dict have no name, and may be too many to spell out.
        if not isinstance(options.get("fo", ""), str):
            break
        server = system.storage_args, *map(options.get, _SERVER_OPTIONS[protocol])
        return _server(protocol, *server).below(system._strip_protocol(path))
    return _unknown(system).below(path)


def _obstore_place(store: Any) -> Place:
    kind = type(store).__name__
    if kind == "LocalStore":
        return _folder(store.prefix or os.sep)
    if kind == "MemoryStore":
        return Place("memory", id(store), ())
    if kind == "HTTPStore":
        return _server("http").below(store.url)
    if kind not in ("S3Store", "GCSStore", "AzureStore"):
        return _unknown(store)
    option = store.config.get
    protocol = {"S3Store": "s3", "GCSStore": "gs", "AzureStore": "abfs"}[kind]
    server = _server(protocol, option("account_name"), option("endpoint"))
    return server.below(f"{option('bucket') or option('container_name')}/{store.prefix or ''}")


def _server(protocol: str, *address: Any) -> Place:
    return Place("server", ascii([protocol, *filter(None, address)]), ())
