"""What tasks return. It stays on the cluster, for other tasks, until the program asks for it."""

import weakref
from functools import partial
from typing import Any

from tensormap._runtime.failures import label_of
from tensormap.distributed._cluster import Cluster, Key
from tensormap.distributed._copies import (
    ALL_PARTS,
    ALWAYS,
    STORED,
    Copies,
    Group,
    Location,
    Member,
    Warnings,
)
from tensormap.distributed._memory import Memory
from tensormap.distributed._objects import ObjectStorage
from tensormap.distributed._order import Task, returnable
from tensormap.distributed._outputs import (
    Has,
    contents,
    originals,
    pickled_result,
    result_part,
    shared_parts,
    warning_part,
)
from tensormap.distributed._pickling import loads


class Results:
    """Hold the lock of the tasks' `Order`, except to fetch."""

    def __init__(
        self,
        cluster: Cluster,
        memory: Memory,
        copies: Copies,
        warnings: Warnings,
    ) -> None:
        self._cluster, self._memory, self._copies = cluster, memory, copies
        self._warnings = warnings
        self._unfetched = weakref.WeakSet[Task]()
        self._seen: dict[tuple[str, Location], Has] = {}  # in the outputs of each function and line

    def note_submitted(self, task: Task, producers: list[Task]) -> None:
        """The task gets copies of these tasks' results."""
        self._copies.note_writes(task.touches, task.as_change())
        task.producers = producers
        for producer in producers:
            producer.consumers += 1
            producer.group = producer.group or Group()
            self._copies.use(producer.group, _member(producer), task.id)

    def keep(self, task: Task) -> None:
        """The task has succeeded. Part its result from its versions, so that each can die alone."""
        task.has, key = contents(task.outcome), task.keys[0]
        site = task.name, task.location
        self._seen[site] = self._seen.get(site, Has(0)) | task.has
        self._note_copies(task)
        task.holders = [each for each, _ in task.versions if isinstance(each, ObjectStorage)]
        for storage, version in task.versions:
            version.keep(self._cluster)
            if isinstance(storage, ObjectStorage) and not task.has & Has.STATE:
                self._memory.forget_unchanged(storage, version)
        if task.has & Has.WARNING and task.location not in self._warnings:
            text = self._cluster.extract(key, task.rank, (warning_part,))
            self._warnings[task.location] = partial(self._warning, task.name, text)
        task.result = None
        if task.has & Has.RESULT and task.future() is not None:
            task.result = key
            if task.versions or task.has & Has.ALIASES:
                task.result = self._cluster.extract(key, task.rank, (pickled_result,))
            self._unfetched.add(task)
        if not task.has & (Has.ALIASES | Has.LINKS):
            task.things = {}

    def seen_from_line(self, task: Task) -> Has | None:
        """What the outputs of finished tasks from the same line have held, if there are any."""
        return self._seen.get((task.name, task.location))

    def key_of(self, task: Task) -> Key:
        """Where a worker finds a copy of the result. The task is unfinished, or has no aliases."""
        if task.result is None:
            task.result = task.keys[0]
            if task.versions:
                task.result = self._cluster.extract(task.keys[0], task.rank, (result_part,))
        return task.result

    def on_cluster(self) -> list[Task]:
        """The finished tasks whose results the program may still ask for."""
        with self._memory.order_lock:
            return [task for task in self._unfetched if task.result and task.future() is not None]

    def fetch(self, tasks: list[Task]) -> None:
        if not any(task.result for task in tasks):
            return
        with self._memory.lock:
            keys = {task: task.result for task in tasks if task.result}
            for task, value in zip(keys, self._cluster.fetch([*keys.values()]), strict=True):
                task.pickled_result, task.result = value.items[-1], None

    def value_of(self, task: Task) -> Any:
        self.fetch([task])
        if task.pickled_result is not None:
            with self._memory.lock:
                if (data := task.pickled_result) is not None:
                    task.value, task.pickled_result = loads(data, originals(task.things)), None
                    task.things = task.things if task.has & Has.LINKS else {}
                    self._note_fetched(task)
        return task.value

    def _warning(self, name: str, text: Key) -> str:
        (fetched,) = self._cluster.fetch([text])
        return f"task {name} {fetched.items[0].tobytes().decode()}"

    def _note_fetched(self, task: Task) -> None:
        with self._memory.order_lock:
            group = task.group
            if group and task.has & Has.MUTABLE and (task.consumers or len(group.root.used) > 1):
                self._copies.fetch(group, _member(task), task.value, not task.has & Has.ALIASES)

    def _note_copies(self, task: Task) -> None:
        copies, has = self._copies, task.has
        if has & Has.ALIASES and task.consumers and task.group:  # which are of the driver's arrays
            copies.expose(task.group, _member(task), returnable(task.touches))
            if task.overwritten_by:
                copies.change(task.group, _member(task), task.overwritten_by)
        stored = [each.group for each in task.holders if each.group]
        for group in stored if has & Has.REWRITES else ():
            copies.change(group, STORED, task.as_change())
        if not has & (Has.SHARED_RESULT | Has.SHARED_STATE):
            return
        groups = [x.group for x in task.producers if x.group and x.has & Has.MUTABLE]
        if has & Has.SHARED_RESULT:
            task.group = task.group or Group()
            copies.use(task.group, _member(task), -1)
            if not has & Has.SHARED_STATE:
                task.group.root.parts[_member(task)] = _parts_shared(task)
            groups.append(task.group)
        if has & Has.SHARED_STATE:
            copies.use(new := Group(), STORED, ALWAYS)
            groups += [new, *stored]
            for storage in task.holders:
                storage.group = new
        copies.join(groups)


def _parts_shared(task: Task) -> int:
    """The worker's mask is of the producers' parts. If those share theirs, it takes their masks."""
    mask = shared_parts(task.outcome)
    for each in task.producers:
        if each.group and each.has & Has.SHARED_RESULT:
            mask |= each.group.root.parts.get(_member(each), ALL_PARTS)
    return mask


def _member(task: Task) -> Member:
    return Member(task.id, f"the result of {label_of(task.name, task.location)}", task.location)
