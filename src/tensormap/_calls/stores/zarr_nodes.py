"""Where a Zarr array or group is.

Zarr's nodes form a tree of paths. A node is all of a storage of its own, and one byte of the
storage of each node above it. So it meets what is above and below it, and nothing beside it.
"""

import os
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tensormap._calls.libraries import defining_class, package_of
from tensormap._calls.stores.regions import file_name, is_one_of, number_of, region_of
from tensormap._layout import Region
from tensormap._native.calls import In
from tensormap._platform import real_path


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


def zarr_parts(node: Any) -> list[Any]:
    # As spelled too, so that a group meets the member that is a symbolic link to somewhere else.
    spelled = _route_as_spelled(node).place
    regions: dict[Region, None] = {}
    for place in {spelled, _resolved(spelled)}:
        own = place.root, place.path
        regions[region_of(own)] = None
        for depth in range(len(place.path)):
            regions[region_of((place.root, place.path[:depth]), number_of(own))] = None
    return [*map(In, regions)] if node.store_path.read_only else [*regions]


def _resolved(place: Place) -> Place:
    return _folder(Path(*place.path)) if place.kind == "folder" else place


def _folder(path: str | os.PathLike[str]) -> Place:
    return Place("folder", "folders", Path(real_path(path)).parts)


def _route_as_spelled(node: Any) -> Route:
    store, layers = node.store_path.store, []
    while is_one_of(type(store), "zarr.storage", "WrapperStore"):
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
    owners = (defining_class(type(store), name) for name in ("get", "set"))
    return any(package_of(owner) != "zarr" for owner in owners)


def _store_place(store: Any, layers: list[Any]) -> Place:
    is_a = partial(is_one_of, type(store), "zarr.storage")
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
    if is_one_of(cls, "fsspec.implementations.asyn_wrapper", "AsyncFileSystemWrapper"):
        return _fsspec_place(system.sync_fs, path, layers)
    if is_one_of(cls, "fsspec.implementations.dirfs", "DirFileSystem"):
        return _fsspec_place(system.fs, f"{system.path}/{path}", layers)
    if is_one_of(cls, "fsspec.implementations.cached", "CachingFileSystem"):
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
