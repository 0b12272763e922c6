"""What tasks return. It stays on the cluster, for other tasks, until the program asks for it."""

import weakref
from typing import Any

from tensormap._layout import LogicalTensor
from tensormap._runtime.tracking import track
from tensormap.distributed._cluster import Cluster, Key
from tensormap.distributed._memory import Memory
from tensormap.distributed._order import Task
from tensormap.distributed._pickling import loads
from tensormap.distributed._worker import Aliased, Returned, pickled_result, result_part


class Results:
    def __init__(self, cluster: Cluster, memory: Memory) -> None:
        self._cluster, self._memory = cluster, memory
        self._unfetched = weakref.WeakSet[Task]()

    def keep(self, task: Task) -> None:
        """The task has succeeded. Part its result from its versions, so that each can die alone."""
        for _, version in task.versions:
            version.keep(self._cluster)
        kind, key = task.verdict, task.key
        task.result = None
        if kind in (Returned, Aliased) and key is not None and task.future() is not None:
            task.result = key
            if task.versions:
                task.result = self._cluster.extract(key, task.id, (pickled_result,))
            self._unfetched.add(task)
        if kind is not Aliased:
            task.written = {}

    def key_of(self, task: Task) -> Key:
        """Where a worker finds the result. The task must pass `travels_as_value`."""
        if task.result is None:
            assert task.key is not None
            task.result = task.key
            if task.versions:
                task.result = self._cluster.extract(task.key, task.id, (result_part,))
        return task.result

    def on_cluster(self) -> list[Task]:
        """The finished tasks whose results the program may still ask for."""
        with self._memory.settling:
            return [task for task in self._unfetched if task.result and task.future()]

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
                    task.value = loads(data, lambda alias: task.written[alias.view])
                    task.pickled_result = None
        return task.value

    def update_aliases(self, task: Task) -> None:
        """A result that holds the task's own arguments should show what it wrote to them."""
        arrays = [view for view in task.written.values() if not isinstance(view, LogicalTensor)]
        if arrays:
            with self._memory.turn:
                self._memory.download(track(tuple(arrays), "In", "the result"))
        task.written = {}


def travels_as_value(task: Task) -> bool:
    """Whether a task's result can go from worker to worker. Hold the lock of its `Order`."""
    if task.state != "pending":
        return task.result is not None and not task.written
    # The result may turn out to be an array that the task wrote, so that must be the newest.
    return task.will_fail or all(
        [version] == [newest for _, newest in storage.table.lookup(version.block)]
        for storage, version in task.versions
    )
