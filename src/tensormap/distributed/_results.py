"""What tasks return. It stays on the cluster, for other tasks, until the program asks for it."""

import weakref
from typing import Any

from tensormap.distributed._cluster import Cluster, Key
from tensormap.distributed._memory import Memory
from tensormap.distributed._objects import ObjectStorage
from tensormap.distributed._order import Task
from tensormap.distributed._outputs import Has, contents, originals, pickled_result, result_part
from tensormap.distributed._pickling import loads


class Results:
    def __init__(self, cluster: Cluster, memory: Memory) -> None:
        self._cluster, self._memory = cluster, memory
        self._unfetched = weakref.WeakSet[Task]()
        self._seen: dict[
            tuple[str, tuple[str, int]], Has
        ] = {}  # in the outputs of each function and line

    def keep(self, task: Task) -> None:
        """The task has succeeded. Part its result from its versions, so that each can die alone."""
        task.has, key = contents(task.verdict), task.key
        site = task.name, task.location
        self._seen[site] = self._seen.get(site, Has(0)) | task.has
        for storage, version in task.versions:
            version.keep(self._cluster)
            if isinstance(storage, ObjectStorage) and task.has & Has.LINKS:
                task.holders.append(storage)
            elif isinstance(storage, ObjectStorage) and not task.has & Has.STATE:
                self._memory.forget_unchanged(storage, version)
        task.result = None
        if task.has & Has.RESULT and key is not None and task.future() is not None:
            task.result = key
            if task.versions or task.has & Has.ALIASES:
                task.result = self._cluster.extract(key, task.rank, (pickled_result,))
            self._unfetched.add(task)
        if not task.has & (Has.ALIASES | Has.LINKS):
            task.things = {}

    def habit_of(self, task: Task) -> Has | None:
        """What the outputs of finished tasks from the same line have held, if there are any."""
        return self._seen.get((task.name, task.location))

    def key_of(self, task: Task) -> Key:
        """Where a worker finds a copy of the result. The task is unfinished, or has no aliases."""
        if task.result is None:
            assert task.key is not None
            task.result = task.key
            if task.versions:
                task.result = self._cluster.extract(task.key, task.rank, (result_part,))
        return task.result

    def on_cluster(self) -> list[Task]:
        """The finished tasks whose results the program may still ask for."""
        with self._memory.settling:
            return [task for task in self._unfetched if task.result and task.future() is not None]

    def fetch(self, tasks: list[Task]) -> None:
        if not any(task.result for task in tasks):
            return
        with self._memory.turn:
            keys = {task: task.result for task in tasks if task.result}
            for task, value in zip(keys, self._cluster.fetch([*keys.values()]), strict=True):
                task.pickled_result, task.result = value.items[-1], None

    def value_of(self, task: Task) -> Any:
        self.fetch([task])
        if task.pickled_result is not None:
            with self._memory.turn:
                if (data := task.pickled_result) is not None:
                    task.value, task.pickled_result = loads(data, originals(task.things)), None
                    task.things = task.things if task.has & Has.LINKS else {}
        return task.value
