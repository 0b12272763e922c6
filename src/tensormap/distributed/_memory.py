"""Every storage that a runtime knows, and downloading their newest versions."""

from __future__ import annotations

import threading
import weakref
from collections import defaultdict
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from tensormap._calls.record import Touch, touches_of
from tensormap._calls.stores import Place, parts_for, route_of
from tensormap._layout import LogicalTensor
from tensormap._layout.storage import HOST
from tensormap.distributed._arenas import Arena, repeated
from tensormap.distributed._blocks import Block, block_of, copy_bytes
from tensormap.distributed._cluster import Cluster, Key
from tensormap.distributed._copies import STORED, Copies
from tensormap.distributed._host import Host
from tensormap.distributed._interrupts import uninterrupted
from tensormap.distributed._objects import ObjectStorage
from tensormap.distributed._outputs import Has, originals
from tensormap.distributed._pickling import loads
from tensormap.distributed._requirements import require
from tensormap.distributed._state import Variable, holders_of, key_of, restoring_order
from tensormap.distributed._transfer import URGENT, download
from tensormap.distributed._versions import Filled, Storage, Version
from tensormap.distributed._views import Array, Located, StorageName, host_blocks, locate

if TYPE_CHECKING:
    from tensormap.distributed._zarr import ZarrStorage


class Memory:
    """Hold `lock` to use it. `order_lock` holds the states of versions still."""

    def __init__(self, cluster: Cluster, order_lock: threading.Condition, copies: Copies) -> None:
        self._cluster, self.order_lock, self._copies = cluster, order_lock, copies
        self.lock = threading.RLock()  # never held while waiting for a task
        self.host = Host(cluster)
        self.objects: dict[Hashable, ObjectStorage] = {}
        self.assigned: defaultdict[type, set[str]] = defaultdict(set)  # by any task, in classes
        self.newly_opened: list[Touch] = []  # places that tasks may still be using directly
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
        require("zarr", "open_zarr")
        from tensormap.distributed import _zarr, _zarr_handles

        handle = _zarr_handles.opened(source)
        storage = self._zarr.get(handle.place)
        if storage is None:
            storage = self._zarr[handle.place] = _zarr.ZarrStorage(self._cluster, handle)
            self._logical[storage.tensor.storage] = storage
            self.newly_opened += touches_of(handle.given, "InOut", "the array")
        elif handle.layout != storage.handle.layout:
            where = handle.array.store_path
            raise ValueError(f"open_zarr: {where} was opened before with another shape or encoding")
        elif not handle.read_only:
            storage.use(handle)
        return storage.tensor

    def as_view(self, touch: Touch) -> Touch:
        """The touch of a `zarr.Array` as one of all its tensor."""
        return touch._replace(value=self.open_zarr(touch.value), identity=None)

    def stands_for_tensor(self, touch: Touch) -> bool:
        """Whether a task gets a `zarr.Array` as a NumPy array."""
        from tensormap.distributed import _zarr_handles

        if touch.mode == "In" and _zarr_handles.travels_whole(touch.value):
            return False
        is_open = route_of(touch.value).place in self._zarr
        return is_open or (touch.marked and touch.reached == "argument")

    def can_use_directly(self, handle: Any, writes: bool, name: str) -> bool:
        """False if a task gets a copy of the data instead. Raises if it can have neither."""
        from tensormap.distributed import _zarr_handles

        if not writes and _zarr_handles.travels_whole(handle):
            return False
        if problem := _zarr_handles.obstacle(route_of(handle)):
            raise ValueError(f"submit: {name}: {problem}")
        return True

    def reached_by(self, touches: list[Touch]) -> list[Touch]:
        """These, and the tensors of the open arrays that Zarr handles among them lead to."""
        handles = [t for t in touches if self._zarr and parts_for(type(t.value))]
        return touches + [
            touch._replace(value=storage.tensor, identity=None)
            for touch in handles
            if hasattr(touch.value, "store_path")
            for storage in self.opened_within(route_of(touch.value).place)
        ]

    def opened_within(self, group: Place) -> list[ZarrStorage]:
        """The open arrays at or below a place."""
        return [
            storage
            for place, storage in self._zarr.items()
            if place._replace(path=place.path[: len(group.path)]) == group
        ]

    def state_of(self, holder: Any) -> Version | None:
        """The state that a task submitted now reads, unless the driver has it."""
        storage = self.objects.get(key_of(holder))
        return storage.newest() if storage else None

    def state_key(self, holder: Any) -> Key | None:
        version = self.state_of(holder)
        return version.key if version else None

    def write_state(self, holder: Any, key: Key, task: Any) -> tuple[Storage, Version]:
        storage = self.objects.get(key_of(holder)) or ObjectStorage(holder)
        self.objects[key_of(holder)] = storage
        if isinstance(holder, Variable) and isinstance(holder.namespace, type):
            self.assigned[holder.namespace].add(holder.name)
        version = storage.write(storage.whole, key, 0, None)
        version.owner = task
        return storage, version

    def forget_unchanged(self, storage: ObjectStorage, version: Version) -> None:
        """This version is as the driver has it. Hold `order_lock`, and not `lock`."""
        if storage.newest() is version and storage.is_among(self.objects):
            del self.objects[key_of(storage.holder)]

    def download_states(self, holders: list[Any]) -> None:
        """Put what finished tasks stored into these holders. Their arrays stay where they are."""
        self._restore([*filter(None, map(self.objects.get, dict.fromkeys(map(key_of, holders))))])

    def find_storage(self, view: Any, located: Located) -> Storage | None:
        if located.storage[0] == HOST and not isinstance(view, LogicalTensor):
            return self.host
        return self._logical.get(located.storage)

    def storage_of(self, view: Any, located: Located, name: str) -> Storage:
        if (storage := self.find_storage(view, located)) is None:
            raise ValueError(f"{name} has no memory, and is not an array of this runtime")
        return storage

    def has_changes(self) -> bool:
        """Whether anything that tasks wrote is still to be downloaded."""
        with self.order_lock:
            return bool(self.objects) or any(each.changes([each.whole]) for each in self._backed())

    def download(self, touches: list[Touch] | None) -> None:
        """Store what finished tasks wrote to these views and objects, or to any."""
        self.host.sweep()
        if touches is None:
            for storage in self._backed():
                self._download_to(storage, [storage.whole])
            self._restore([*self.objects.values()])
        else:
            self._download_some(touches)
        self.watch_for_edits()

    def watch_for_edits(self) -> None:
        """The program is about to learn that a task is done. This needs no `lock`."""
        if self.host.edits.unhashed:
            with self.lock:
                self.host.edits.start()

    def require_no_edits(self) -> None:
        """Raise, once, if a download has overwritten a change of the program's own."""
        if self.host.edits.found:
            self.host.edits.found = False
            raise RuntimeError(
                "the program changed an array or an object while a task's writes to it were still "
                "on the cluster, so later tasks missed the change and it is now overwritten; call "
                "rt.wait(array) before changing it, and mark what tasks only read tm.In"
            )

    def gather(self, tensor: LogicalTensor) -> Array:
        located = locate(tensor)
        if located is None:
            raise TypeError(f"gather: dtype {tensor.dtype} holds Python objects, not bytes")
        storage, span = self.storage_of(tensor, located, "gather: the view"), located.span
        if span.is_empty:
            return np.empty(span.shape, tensor.dtype)
        with self.order_lock:
            sources, blank = storage.sources(storage.settled(block_of(*span)[0]), None, URGENT)
        arena = Arena([span])
        arena.clear()
        for part in blank if any(storage.element) else ():
            copy_bytes(repeated(storage.element, part), arena.bytes(part))
        for part, data in download(self._cluster, sources):
            copy_bytes(data, arena.bytes(part))
        view = arena.view(span, tensor.dtype)
        return view if view.flags.c_contiguous else view.copy()

    def clean_up(self) -> None:
        """Call when all is downloaded. Then only a cluster array could make old tasks run again."""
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

    def _backed(self) -> list[Host | ZarrStorage]:
        """The storages that a wait downloads to."""
        return [self.host, *self._zarr.values()]

    def _download_some(self, touches: list[Touch]) -> None:
        blocks: dict[Storage, list[Block]] = {}
        holders = []
        for touch in touches:
            if not touch.is_view:
                holders += holders_of(touch)
            elif not isinstance(touch.value, LogicalTensor):
                blocks.setdefault(self.host, []).extend(host_blocks(touch.value))
                holders.append(touch.value)  # a tensor may have gained a gradient
            elif located := locate(touch.value):
                storage = self.storage_of(touch.value, located, f"wait: {touch.name}")
                if not located.span.is_empty and not isinstance(storage, Filled):
                    blocks.setdefault(storage, []).append(block_of(*located.span)[0])
        for storage, wanted in blocks.items():
            self._download_to(storage, wanted)
        self.download_states(holders)

    def _download_to(self, storage: Any, blocks: list[Block]) -> None:
        with self.order_lock:
            changes = storage.changes(blocks)
            # Another thread may have submitted tasks since the wait.
            done = [block for block in blocks if storage.is_settled(block)]
        if changes:
            storage.receive(changes)
        with uninterrupted():
            for block in done:
                storage.forget(block)

    def _restore(self, storages: list[ObjectStorage]) -> None:
        with self.order_lock:
            writers = {v.owner for each in storages if (v := each.newest_settled())}
            # Holders that one task linked may share what is new, so they come back together.
            linked = [each for task in writers if task.has & Has.LINKS for each in task.holders]
            storages = [*dict.fromkeys(storages + [x for x in linked if x.is_among(self.objects)])]
            versions = {each: version for each in storages if (version := each.newest_settled())}
            keys = {v.owner: v.key for v in versions.values() if v.key and v.owner.has & Has.STATE}
            done = [storage for storage in storages if storage.is_settled(storage.whole)]
        pickles = self._cluster.fetch([*keys.values()]) if keys else []
        states = {
            task: loads(data.items[0], originals(task.things))
            for task, data in zip(keys, pickles, strict=True)
        }
        changes = {
            each: states.get(versions[each].owner, {}).get(key_of(each.holder), {})
            for each in sorted(versions, key=lambda each: restoring_order(each.holder))
        }
        with uninterrupted():
            self.host.edits.found |= any(each.was_edited(new) for each, new in changes.items())
            for storage, entries in changes.items():
                storage.receive(entries)
            for storage in done:
                self.objects.pop(key_of(storage.holder), None)
        with self.order_lock:
            for storage, entries in changes.items():
                if storage.group is not None:
                    is_own = not versions[storage].owner.has & Has.LINKS
                    self._copies.fetch(storage.group, STORED, entries, is_own)
