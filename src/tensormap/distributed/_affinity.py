"""A hint to Dask's scheduler: run this task where its largest input is.

Dask weighs a transfer against one task's wait. So a stencil's tile follows its halo whenever that
worker's queue is a little shorter, and moves back a step later. The hint is a loose restriction:
Dask ignores it if the worker is gone, and an idle worker may still steal the task.
"""

from typing import Any

from distributed import SchedulerPlugin

STAY = "stay"  # the last item of the key of a task that has the hint


class Affinity(SchedulerPlugin):
    name = "tensormap-affinity"
    idempotent = True

    async def start(self, scheduler: Any) -> None:
        self._tasks = scheduler.tasks

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        """Called before the scheduler places the tasks that this transition has made ready."""
        if finish == "waiting":
            _hint(self._tasks[key])
        elif finish == "memory":
            for waiter in self._tasks[key].waiters or ():
                _hint(waiter)


def _hint(task: Any) -> None:
    if not task.waiting_on and isinstance(task.key, tuple) and task.key[-1] == STAY:
        largest = max(task.dependencies, key=lambda dependency: dependency.get_nbytes())
        task.worker_restrictions = {worker.address for worker in largest.who_has or ()}
        task.loose_restrictions = True
