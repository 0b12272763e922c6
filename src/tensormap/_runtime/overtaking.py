"""Catches the one conflict that cannot be ordered in advance.

A task may return a view of an argument that it only reads, and a task that takes its future may
write through that view. A later reader of the same memory waits for neither, since nothing says
that it should until the result is known. If one may have started by then, the taker's write is an
error rather than a silent change of result.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensormap._native.runtime import Engine
from tensormap._runtime.future import Future
from tensormap._runtime.results import conflict
from tensormap._runtime.tracking import Promised, accesses, as_array, tracked_of


def watch(
    engine: Engine, taker: Future[Any], promised: Promised, replayed: Sequence[Future[Any]] = ()
) -> None:
    """Call before `taker` is submitted. It sets `promised.overtaken` when the future is done."""
    promised.overtaken = []
    arguments = tracked_of(promised.future)
    reads = [item for item in arguments if item.mode == "In" and item.is_view]
    if promised.mode == "In" or not reads:
        return

    def on_done(future: Future[Any]) -> None:
        if future._state != "done":
            return
        written = [
            item
            for item in promised.tracked_in_result()
            if isinstance(as_array(item.value), np.ndarray)
            and conflict([item], reads)
            and not any(item.value is other.value and other.mode != "In" for other in arguments)
        ]
        if not written:
            return
        if replayed:
            started = (
                task for task in replayed if task._id > taker._id and task._state != "pending"
            )
            overtaken = any(conflict(written, tracked_of(task)) for task in started)
        else:  # finished tasks have let go of their arguments, and the map drops covered reads
            users = engine._users(accesses(written))
            overtaken = any(user > taker._id for user in users) and _any_started(engine, taker._id)
        promised.overtaken = written if overtaken else []

    promised.future._add_callback(on_done)


def _any_started(engine: Engine, after: int) -> bool:
    end = engine._next_id
    pending = sum(
        task._id > after and task._state == "pending" for task in engine._live_before(end)
    )
    return pending < end - after - 1
