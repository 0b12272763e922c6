"""Observers: what watches a runtime's tasks from Python, as the checker does."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

from tensormap._calls.record import Call, Touch
from tensormap._runtime.future import Future

# All tasks, room for another task, the users of some views, or one task.
Awaited = Literal["all", "room"] | list[Touch] | Future[Any]


class Observer:
    """Sees every task of one runtime, those of its replays too. Each method here does nothing."""

    def __init__(self) -> None:
        self.maker = threading.get_ident()  # the thread that makes the runtime

    def attached(self, resume: Callable[[Future[Any]], None]) -> None:
        """The runtime has started. `resume(future)` lets a parked task start."""

    def submitted(self, future: Future[Any], call: Call) -> None:
        """On the submitting thread. The task may have run already."""

    def parks(self, future: Future[Any]) -> bool:
        """On a worker, once, when the task's turn has come: whether it must wait to be resumed."""
        return False

    def running(self, future: Future[Any], call: Call) -> AbstractContextManager[object]:
        """On its worker: what the task runs in. `call` has the final arguments, and all touches."""
        return nullcontext()

    def finished(self, future: Future[Any]) -> None:
        """On a worker, for every outcome, once the future is done."""

    def waiting(self, what: Awaited) -> None:
        """The program is about to wait, or asks whether a task is done. It may be told again."""

    def following(self, future: Future[Any], is_wait: bool) -> None:
        """The program has added a callback: `is_wait` if for asyncio or `concurrent.futures`."""

    def waited(self, what: Awaited) -> None:
        """The program has waited. An exception here is raised to it."""

    # The native runtime calls these two, with its own form of a call.

    def on_submitted(self, future: Future[Any], record: tuple[Any, ...]) -> None:
        self.submitted(future, Call.of(record))

    def on_running(
        self,
        future: Future[Any],
        record: tuple[Any, ...],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> AbstractContextManager[object]:
        return self.running(future, Call.of(record)._replace(args=args, kwargs=kwargs))
