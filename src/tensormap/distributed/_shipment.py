"""From a call to a Dask task: what it reads, from which keys, and the versions that it makes."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensormap._native.layout import Described
from tensormap._runtime.calls import Call, name_of
from tensormap._runtime.tracking import Promised, Tracked
from tensormap.distributed._blocks import Block, block_of
from tensormap.distributed._cluster import Cluster, Key, Verdict
from tensormap.distributed._fragments import cut
from tensormap.distributed._host import FileUse
from tensormap.distributed._memory import Memory
from tensormap.distributed._objects import (
    ObjectStorage,
    holds_only_arrays,
    stateful_parts,
    with_attributes,
)
from tensormap.distributed._order import Task
from tensormap.distributed._pickling import dumps, dumps_call, pickled_once
from tensormap.distributed._state import require_state
from tensormap.distributed._transfer import Inputs
from tensormap.distributed._untracked import Unchanging, unmarked, unmarked_collections
from tensormap.distributed._versions import Storage
from tensormap.distributed._views import Located, host_blocks, locate, require_sendable
from tensormap.distributed._worker import Recipe, Stateful, Taken, Write, ambient, run

_FIXED = "on a cluster, it may only write to its arrays"


class _Cover(Described):
    """A block that holds a view whose axes interleave. A task is taken to use all of it."""

    def __init__(self, view: Any, located: Located, block: Block) -> None:
        strides, counts = zip(*block.axes, (1, block.run), strict=True)
        super().__init__(((located.storage, block.start, 1, counts, strides),), ())
        self._view = view  # so that its addresses stay its own


@dataclass
class _View:
    value: Any
    located: Located
    storage: Storage
    block: Block | None  # None if it is empty
    exact: bool
    read: bool = False
    written: bool = False


@dataclass
class _Object:
    name: str
    storage: ObjectStorage
    written: bool = False
    fixed: bool = False  # a container of arrays: they may be written, but it must stay as it is


def with_covers(tracked: list[Tracked]) -> list[Tracked]:
    """What a task or a wait conflicts by."""
    covered = list(tracked)
    for item in tracked:
        located = locate(item.value) if item.is_view else None
        if located and not located.span.is_empty:
            block, exact = block_of(*located.span)
            if not exact:
                covered.append(item._replace(value=_Cover(item.value, located, block)))
    return covered


class Shipment:
    """Making one checks a call and changes nothing; `send` then cannot be refused."""

    def __init__(self, call: Call, memory: Memory) -> None:
        self._call, self._memory = call, memory
        self._views: dict[int, _View] = {}
        self._objects: dict[int, _Object] = {}
        self._by_value: list[Block] = []
        self._unmarked = unmarked(call)
        given = with_attributes(call.tracked) + [
            Tracked(value, "In" if value.read_only else "InOut", False, name, is_view=False)
            for name, value in self._unmarked
            if memory.must_track(value)
        ]
        tracked = [*map(memory.as_view, given)]
        # By the id of an argument, that of the view which the task gets in its place.
        self._view_ids = {
            id(old.value): id(new.value)
            for old, new in zip(given, tracked, strict=True)
            if new.is_view
        }
        self.tracked = [self._add_view(item) if item.is_view else item for item in tracked]
        if not all(view.exact for view in self._views.values()):
            self.tracked = with_covers(self.tracked)
        for item in tracked:
            if not item.is_view:
                self._add_object(item)
        self._file_uses = [use for view in self._views.values() if (use := _file_use(view))]
        if any(one.clashes(other) for one in self._file_uses for other in self._file_uses):
            raise ValueError(
                f"submit: {name_of(call.fn)} gets the same bytes of a file through two mappings, "
                "which would not overlap on a worker; cut both views from one mapping"
            )

    def needs_download(self) -> bool:
        """Whether the task reaches bytes in a way that would miss their versions."""
        host = self._memory.host
        return host.clashes(self._file_uses) or not all(map(host.is_current, self._by_value))

    def pickle(self, remote: list[Promised]) -> None:
        """`remote` are the futures whose results the worker will get from other workers."""
        call, views = self._call, self._views.values()
        places = {view: at for at, view in enumerate([*self._views, *map(id, remote)])}
        labels = places | {old: places[new] for old, new in self._view_ids.items() if new in places}
        objects = [(each.storage.value, each.storage.members) for each in self._in_order()]
        marked = [item.value for item in call.tracked]
        watched = unmarked_collections(self._unmarked) + [
            Unchanging(each.storage.value, f"the task changed the container {each.name}; {_FIXED}")
            for each in self._in_order()
            if each.fixed
        ]
        self._remote = remote
        try:
            self._forms = dumps([view.located.form for view in views])
            bound = pickled_once(call.fn) or call.fn, call.args, call.kwargs, ambient(), watched
            self._pickled = dumps_call((objects, marked), bound, labels)
        except Exception as error:
            culprit = self._culprit(labels)
            raise TypeError(f"submit: {culprit} cannot be pickled for a worker: {error}") from error

    def send(
        self, cluster: Cluster, task: Task, results: list[Key], report: Callable[[Verdict], None]
    ) -> None:
        """Add the Dask task, given the keys of the remote futures, and enter its versions."""
        inputs, views = Inputs(cluster, task.id), [*self._views.values()]
        # Views of the same bytes, as in np.negative(a[1:], out=a[1:]), share a fragment.
        writers: dict[tuple[Storage, Block], list[int]] = {}
        for index, view in enumerate(views):
            storage, block = view.storage, view.block
            found = storage.read(block, view.value, task.id) if block and view.read else ([], [])
            inputs.add(storage, view.located.span, *found, storage.element)
            if block and view.written:
                writers.setdefault((storage, block), []).append(index)
        writes = [Write(indices, block.as_stored()) for (_, block), indices in writers.items()]
        recipe = self._recipe(inputs, writes, results)
        call = run, pickle.dumps(recipe), self._forms, self._pickled
        name, nbytes = name_of(self._call.fn), sum(write.stored.nbytes for write in writes)
        stay = inputs.follow_largest()
        key = task.key = cluster.add(name, task.id, call, inputs.keys, nbytes, report, stay)
        task.inputs = inputs.held
        task.written = {index: view.value for index, view in enumerate(views) if view.written}

        for fragment, ((storage, block), (first, *_)) in enumerate(writers.items()):
            task.versions.append((storage, storage.write(block, key, fragment, views[first].value)))
        changed = [each.storage for each in self._in_order() if each.written]
        for fragment, home in enumerate(changed, len(writes)):
            # A key of its own, so that an object's state does not keep the arrays' versions alive.
            state = cluster.extract(key, task.id, (cut, [(fragment, None)]))
            self._memory.objects[id(home.value)] = home
            task.versions.append((home, home.write(home.whole, state, 0, None)))
        for use in self._file_uses:
            self._memory.host.note(use)

    def _recipe(self, inputs: Inputs, writes: list[Write], results: list[Key]) -> Recipe:
        objects = []
        for each in self._in_order():
            state = each.storage.newest()
            source = inputs.position(state) if state else None
            objects.append(Stateful(source, each.written))
        futures = [
            Taken(promised.name, inputs.position(key), promised.mode is not None)
            for promised, key in zip(self._remote, results, strict=True)
        ]
        return Recipe(inputs.assembly(), writes, objects, futures)

    def _add_view(self, item: Tracked) -> Tracked:
        require_sendable(item.value, item.name)
        located = locate(item.value)
        if located is None:
            if item.mode != "In":
                raise TypeError(
                    f"submit: the task may write to {item.name}, but a cluster can only read an "
                    "array that is masked, sparse, lazily conjugated or of objects; mark it tm.In"
                )
            self._by_value += host_blocks(item.value)
            return item
        if item.marked and item.mode != "In" and not located.form.writable:  # a future's result
            raise ValueError(
                f"{item.mode}: {item.name} is read-only. On a cluster, a view that a task returns "
                "of its argument is a read-only copy; pass the view itself instead of the future"
            )
        storage = self._memory.storage_of(item.value, located, f"submit: {item.name}")
        if storage.read_only:
            if item.marked and item.mode != "In":
                raise ValueError(f"{item.mode}: {item.name} is read-only: {storage.read_only}")
            item = item._replace(mode="In")
            located = located._replace(form=located.form._replace(writable=False))
        block, exact = (None, True) if located.span.is_empty else block_of(*located.span)
        new = _View(item.value, located, storage, block, exact)
        view = self._views.setdefault(id(item.value), new)
        view.read |= item.mode != "Out" or not exact
        view.written |= item.mode != "In"
        return item

    def _add_object(self, item: Tracked) -> None:
        for value in stateful_parts(item):
            storage, written = self._memory.objects.get(id(value)), item.mode != "In"
            fixed = written and storage is None and holds_only_arrays(value, {*self._view_ids})
            if written:
                require_state(value, item.name)
            if written or storage:
                new = _Object(item.name, storage or ObjectStorage(value))
                each = self._objects.setdefault(id(value), new)
                each.fixed |= fixed
                each.written |= written and not fixed

    def _in_order(self) -> list[_Object]:
        return sorted(self._objects.values(), key=lambda each: each.storage.order)

    def _culprit(self, labels: dict[int, int]) -> str:
        call, name = self._call, name_of(self._call.fn)
        numbered = {f"{position + 1}": value for position, value in enumerate(call.args)}
        for place, value in (numbered | call.kwargs).items():
            try:
                dumps(value, labels)
            except Exception:
                return f"argument {place} of {name}"
        return f"the function {name}"


def _file_use(view: _View) -> FileUse | None:
    if view.located.file is None or view.block is None:
        return None
    file, shift = view.located.file
    return FileUse(file, shift, view.block.start + shift, view.block.end + shift, view.written)
