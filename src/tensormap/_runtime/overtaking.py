"""Catches the one conflict that cannot be ordered in advance.

A task may return a view of an argument that it only reads, and a task that takes its future may
write through that view. A later reader of the same memory waits for neither, since nothing says
that it should until the result is known. If one may have started by then, the taker's write is an
error rather than a silent change of result.
"""

from collections.abc import Sequence
from typing import Any

from tensormap._native.runtime import Engine
from tensormap._runtime.calls import Call
from tensormap._runtime.future import Future
from tensormap._runtime.results import conflict
from tensormap._runtime.tracking import Promised, Tracked, accesses, tracked_of


def watch(
    engine: Engine, taker: Future[Any], promised: Promised, replayed: Sequence[Future[Any]]
) -> None:
    """Call before `taker` is submitted. It fills in `promised` when the future is done."""
    promised.shared, promised.overtaken = [], []
    arguments, call = tracked_of(promised.future), promised.future._fn
    upstream = call.promised if isinstance(call, Call) else []
    if promised.mode == "In" or not (upstream or any(item.mode == "In" for item in arguments)):
        return

    def on_done(future: Future[Any]) -> None:
        if future._state != "done" or not (result := promised.tracked_in_result()):
            return
        reads = [item for item in arguments if item.mode == "In"]
        for source in upstream:
            reads += source.tracked_in_result() if source.mode == "In" else source.shared
        outputs = {id(item.value) for item in arguments if item.mode != "In"}
        promised.shared = [
            item
            for item in result
            if item.is_view and id(item.value) not in outputs and conflict([item], reads)
        ]
        if promised.shared and _may_have_been_read(engine, promised.shared, taker._id, replayed):
            promised.overtaken = promised.shared

    promised.future._add_callback(on_done)


def _may_have_been_read(
    engine: Engine, views: list[Tracked], after: int, replayed: Sequence[Future[Any]]
) -> bool:
    if replayed:
        started = (task for task in replayed if task._id > after and task._state != "pending")
        return any(conflict(views, tracked_of(task)) for task in started)
    # Finished tasks have let go of their arguments, and the map drops covered reads.
    if all(user <= after for user in engine._users(accesses(views))):
        return False
    end = engine._next_id
    pending = sum(task._state == "pending" for task in engine._live(after + 1, end))
    return pending < end - after - 1
