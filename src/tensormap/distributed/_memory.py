"""Every storage that a runtime knows, and bringing their newest versions home."""

from __future__ import annotations

import threading
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from tensormap._calls.stores import Place, route_of
from tensormap._layout import LogicalTensor
from tensormap._layout.storage import HOST
from tensormap._recording import Mode
from tensormap._runtime.tracking import Tracked
from tensormap.distributed._blocks import Block, block_of, copy_bytes
from tensormap.distributed._cluster import Cluster
from tensormap.distributed._fragments import Fill
from tensormap.distributed._host import Host
from tensormap.distributed._interrupts import uninterrupted
from tensormap.distributed._objects import ObjectStorage, stateful_parts
from tensormap.distributed._private import Arena
from tensormap.distributed._state import restore
from tensormap.distributed._transfer import URGENT, download
from tensormap.distributed._versions import Filled, Storage
from tensormap.distributed._views import Array, Located, StorageName, host_blocks, is_zarr, locate

if TYPE_CHECKING:
    from tensormap.distributed._zarr import ZarrStorage


class Memory:
    """Hold `turn` to use it. `settling` holds the states of versions still."""

    def __init__(self, cluster: Cluster, settling: threading.Condition) -> None:
        self._cluster, self.settling = cluster, settling
        self.turn = threading.RLock()  # never held while waiting for a task
        self.host = Host(cluster)
        self.objects: dict[int, ObjectStorage] = {}
        self._logical: dict[StorageName, Storage] = {}
        self._zarr: dict[Place, ZarrStorage] = {}

    def new_array(self, shape: Any, dtype: Any, fill: Any) -> LogicalTensor:
        tensor = LogicalTensor(shape, dtype)
        if tensor.dtype.hasobject:
            raise TypeError(f"array: dtype {tensor.dtype} holds Python objects, not bytes")
        element = np.zeros((), tensor.dtype)
        if np.ndim(fill) and not (tensor.dtype.names and isinstance(fill, tuple)):
            raise ValueError(f"array: fill must be one value, but has shape {np.shape(fill)}")
        if type(fill) is not int or fill:
            element[()] = fill
        self._logical[tensor.storage] = Filled(tensor.nbytes, element.tobytes())
        weakref.finalize(tensor._root, self._logical.pop, tensor.storage, None)
        return tensor

    def open_zarr(self, source: Any) -> LogicalTensor:
        try:
            from tensormap.distributed import _zarr, _zarr_handles
        except ImportError as error:
            raise ImportError(
                f"open_zarr needs Zarr 3 ({error}); "
                "install it with: pip install 'tensormap-runtime[dask]'"
            ) from error
        handle = _zarr_handles.opened(source)
        storage = self._zarr.get(handle.place)
        if storage is None:
            storage = self._zarr[handle.place] = _zarr.ZarrStorage(self._cluster, handle)
            self._logical[storage.tensor.storage] = storage
        elif handle.layout != storage.handle.layout:
            where = handle.array.store_path
            raise ValueError(f"open_zarr: {where} was opened before with another shape or encoding")
        elif not handle.read_only:
            storage.use(handle)
        return storage.tensor

    def as_view(self, item: Tracked) -> Tracked:
        """A `zarr.Array` that is tracked stands for all of its tensor."""
        if not is_zarr(item.value):
            return item
        from tensormap.distributed import _zarr_handles

        if item.mode == "In" and _zarr_handles.travels_whole(item.value):
            return item
        # On one machine Out only orders the tasks on such an object, and each may write a part.
        mode: Mode = "In" if item.mode == "In" else "InOut"
        return item._replace(value=self.open_zarr(item.value), mode=mode, is_view=True)

    def must_track(self, value: Any) -> bool:
        """Whether this is a `zarr.Array` whose store a task cannot just use as it is."""
        if not is_zarr(value):
            return False
        from tensormap.distributed import _zarr_handles

        route = route_of(value)
        if route.place in self._zarr:
            return True
        is_copied = value.read_only and _zarr_handles.travels_whole(value)
        return not is_copied and bool(_zarr_handles.obstacle(route))

    def storage_of(self, view: Any, located: Located, name: str) -> Storage:
        if located.storage[0] == HOST and not isinstance(view, LogicalTensor):
            return self.host
        storage = self._logical.get(located.storage)
        if storage is None:
            raise ValueError(f"{name} has no memory, and is not an array of this runtime")
        return storage

    def has_changes(self) -> bool:
        """Whether anything that tasks wrote is still to go home."""
        with self.settling:
            return bool(self.objects) or any(home.changes([home.whole]) for home in self._homes())

    def download(self, tracked: list[Tracked] | None) -> None:
        """Store what finished tasks wrote to these views and objects, or to any."""
        self.host.sweep()
        if tracked is None:
            for home in self._homes():
                self._download_to(home, [home.whole])
            self._restore([*self.objects.values()])
        else:
            self._download_some(tracked)
        self.watch_for_edits()

    def watch_for_edits(self) -> None:
        """The program is about to learn that a task is done. This needs no `turn`."""
        if self.host.edits.unhashed:
            with self.turn:
                self.host.edits.start()

    def require_no_edits(self) -> None:
        """Raise, once, if what came home has overwritten a change of the program's own."""
        if self.host.edits.found:
            self.host.edits.found = False
            raise RuntimeError(
                "the program changed an array while a task's writes to it were still on the "
                "cluster, so later tasks missed the change and it is now overwritten; call "
                "rt.wait(array) before changing it, and mark what tasks only read tm.In"
            )

    def gather(self, tensor: LogicalTensor) -> Array:
        located = locate(tensor)
        if located is None:
            raise TypeError(f"gather: dtype {tensor.dtype} holds Python objects, not bytes")
        storage, span = self.storage_of(tensor, located, "gather: the view"), located.span
        if span.is_empty:
            return np.empty(span.shape, tensor.dtype)
        with self.settling:
            sources, blank = storage.sources(storage.settled(block_of(*span)[0]), None, URGENT)
        arena = Arena([span])
        arena.clear()
        for part in blank if storage.element else ():
            Fill(0, part, storage.element).apply(arena)
        for part, data in download(self._cluster, sources):
            copy_bytes(data, arena.bytes(part))
        view = arena.view(span, tensor.dtype)
        return view if view.flags.c_contiguous else view.copy()

    def clean_up(self) -> None:
        """Call when all is home. Then only a cluster array could make old tasks run again."""
        if not any(isinstance(storage, Filled) for storage in [*self._logical.values()]):
            for storage in self._zarr.values():
                storage.clean_up()

    def clear(self) -> None:
        self.host.forget(self.host.whole)
        self.objects.clear()
        self._logical.clear()
        try:
            self.clean_up()
        finally:
            self._zarr.clear()

    def _homes(self) -> list[Host | ZarrStorage]:
        return [self.host, *self._zarr.values()]

    def _download_some(self, tracked: list[Tracked]) -> None:
        blocks: dict[Storage, list[Block]] = {}
        objects = []
        for item in tracked:
            if not item.is_view:
                objects += [self.objects.get(id(part)) for part in stateful_parts(item)]
            elif not isinstance(item.value, LogicalTensor):
                blocks.setdefault(self.host, []).extend(host_blocks(item.value))
            elif located := locate(item.value):
                storage = self.storage_of(item.value, located, f"wait: {item.name}")
                if not located.span.is_empty and not isinstance(storage, Filled):
                    blocks.setdefault(storage, []).append(block_of(*located.span)[0])
        for storage, wanted in blocks.items():
            self._download_to(storage, wanted)
        self._restore([storage for storage in dict.fromkeys(objects) if storage])

    def _download_to(self, home: Any, blocks: list[Block]) -> None:
        with self.settling:
            changes = home.changes(blocks)
            # Another thread may have submitted tasks since the wait.
            done = [block for block in blocks if home.is_settled(block)]
        if changes:
            home.receive(changes)
        with uninterrupted():
            for block in done:
                home.forget(block)

    def _restore(self, storages: list[ObjectStorage]) -> None:
        with self.settling:
            keys = {storage: key for storage in storages if (key := storage.newest_settled())}
            done = [storage for storage in storages if storage.is_settled(storage.whole)]
        states = self._cluster.fetch([*keys.values()]) if keys else []
        with uninterrupted():
            pairs = sorted(zip(keys, states, strict=True), key=lambda pair: pair[0].order)
            for storage, state in pairs:
                restore(storage.value, storage.members, state.items[0])
            for storage in done:
                del self.objects[id(storage.value)]
