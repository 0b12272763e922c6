"""Whether workers can use a handle on a Zarr array, and one that means the same to them."""

import os
from typing import Any, NamedTuple

import zarr
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath, ZipStore

from tensormap._calls.stores import Place, Route, file_name, route_of

_REMEDY = "use a folder that all of them reach, or an object store"


class Handle(NamedTuple):
    """A Zarr array that workers can use."""

    array: Any  # what they get: it depends on no working folder
    place: Place
    read_only: str  # why they cannot write to it, if they cannot
    layout: str  # equal for handles that cut and encode their chunks in the same way
    given: Any  # it keeps an archive open, whose inode is part of the place


def opened(source: Any) -> Handle:
    """Raises, naming the store, unless the workers would find this array and no other."""
    if isinstance(source, str | os.PathLike):
        source = zarr.open_array(os.fspath(source), mode="r+")
    if not isinstance(source, zarr.Array):
        raise TypeError(f"open_zarr: expected a zarr.Array or a path, not {type(source).__name__}")
    route = route_of(source)
    if problem := obstacle(route):
        raise ValueError(f"open_zarr: {problem}")
    if source.dtype.hasobject or source.dtype.kind == "T":
        raise TypeError(f"open_zarr: the elements of dtype {source.dtype} have no fixed size")
    layout: dict[str, Any] = {**source.metadata.to_dict(), "attributes": None}
    if (grid := layout.get("chunk_grid", {}).get("name", "regular")) != "regular":
        raise ValueError(
            f"open_zarr: the chunk grid is {grid!r}, and only a regular one is supported; "
            "copy the array to one whose chunks all have one shape"
        )
    array = array_at(source, _absolute(source, route), source.config)
    return Handle(array, route.place, _why_read_only(source, route), repr(layout), source)


def obstacle(route: Route) -> str:
    """What keeps workers from sharing a store with the driver, if anything does."""
    innermost = type(route.layers[-1]).__name__
    if route.place.kind == "memory":
        return f"workers cannot share a {innermost}, which is in the driver's memory; {_REMEDY}"
    if route.place.kind == "unknown" or route.opaque is not None:
        name = innermost if route.opaque is None else type(route.opaque).__name__
        return (
            f"there is no telling which data a {name} leads to, so two handles on one array might "
            "not meet; use one of Zarr's own stores, on a folder, an archive or a known protocol"
        )
    for archive in _archives(route):
        if _mode(archive) != "r":
            return f"workers cannot share a {type(archive).__name__} that is open for writing"
    return ""


def travels_whole(node: Any) -> bool:
    """Whether the pickle of an array or a group holds its data."""
    return isinstance(route_of(node).layers[-1], MemoryStore)


def array_at(array: Any, where: StorePath, config: Any) -> Any:
    return zarr.Array(zarr.AsyncArray(array.metadata, where, config))


def require_reachable(array: Any) -> None:
    """On a worker. Zarr takes a chunk that it cannot find for one that holds the fill value."""
    document = "zarr.json" if array.metadata.zarr_format == 3 else ".zarray"
    if not sync((array.store_path / document).exists()):
        raise FileNotFoundError(f"a worker finds no Zarr array at {array.store_path}; {_REMEDY}")


def _why_read_only(array: Any, route: Route) -> str:
    if array.read_only:
        return "its Zarr array was opened that way"
    if _archives(route):
        return "its Zarr array is in an archive"
    for layer in route.layers:
        if any(cls.__name__ in ("CacheStore", "CachingFileSystem") for cls in type(layer).__mro__):
            return f"its Zarr array is behind a {type(layer).__name__}, which writes would outdate"
    return ""


def _archives(route: Route) -> list[Any]:
    return [
        layer
        for layer in route.layers
        if isinstance(layer, ZipStore) or type(layer).__name__ in ("ZipFileSystem", "TarFileSystem")
    ]


def _mode(archive: Any) -> str:
    return archive._zmode if isinstance(archive, ZipStore) else getattr(archive, "mode", "r")


def _absolute(array: Any, route: Route) -> StorePath:
    place, archives = route.place, _archives(route)
    if place.kind == "folder":
        return StorePath(LocalStore(os.path.join(*place.path), read_only=array.read_only))
    if place.kind != "archive" or len(archives) > 1:
        return StorePath(array.store, array.path)
    (archive,) = archives
    opener = archive if isinstance(archive, ZipStore) else getattr(archive, "of", None)
    path = os.path.realpath(getattr(opener, "path", ""))
    if not os.path.isfile(path) or file_name(path) != place.root:
        raise ValueError(
            f"open_zarr: workers cannot find the archive of this {type(archive).__name__}, since "
            "no path that it was given leads there now; open it by its absolute path"
        )
    if type(archive).__name__ == "TarFileSystem":
        store = FsspecStore.from_url(f"tar://::file://{path}", read_only=True)
        return StorePath(store, "/".join(place.path))
    return StorePath(ZipStore(path), "/".join(place.path))
