"""`Runtime(check=True)`: who may be blamed for a change, and when.

marks.py judges what a task does, and in_use.py what the program does between tasks.
"""

from __future__ import annotations

import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tensormap._checker.in_use import InUse
from tensormap._checker.marks import checking, memories_of
from tensormap._checker.order import Order
from tensormap._checker.whole_arrays import WholeArrays
from tensormap._checker.wording import task_label
from tensormap._platform import cpu_clock
from tensormap._runtime.observers import Awaited, Observer

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from tensormap._calls.record import Call, Touch
    from tensormap._checker.memory import Memory
    from tensormap._runtime.future import Future

# A task that uses no CPU for this many seconds may be waiting for the thread that submitted it.
PATIENCE = 1.0


class CheckError(RuntimeError):
    """Under `Runtime(check=True)`: a task broke its marks, or the program did not wait for one.

    >>> def scale(x):
    ...     x *= 2
    >>> try:
    ...     with tm.Runtime(check=True) as rt:
    ...         _ = rt.submit(scale, tm.In(np.ones(4)))
    ... except tm.CheckError as error:
    ...     print(str(error).partition(") ")[2])
    wrote to its In argument 'x': 4 of 4 elements changed, the first at [0]. Mark it InOut.
    """

    __module__ = "tensormap"


@dataclass(eq=False)
class _Task:
    """It may run, and even finish, before `submitted` is called."""

    step: int = -1
    touches: list[Touch] = field(default_factory=list)
    announced: bool = False
    done: threading.Event = field(default_factory=threading.Event)


class Checker(Observer):
    """Checks the tasks of one runtime, one at a time.

    A comparison shows that memory changed, not who changed it. So `submit` holds its caller until
    the task is done, and every change meanwhile is then the task's. When the caller had to be let
    go, or several threads submit, only the views of unfinished tasks are judged: nobody else may
    write to those.
    """

    def __init__(self) -> None:
        super().__init__()
        self._turn = threading.Lock()  # the running task holds it, and with it these two
        self._random, self._wholes = np.random.default_rng(), WholeArrays()
        self._lock = threading.RLock()  # guards the rest
        self._order, self._in_use = Order(), InUse()
        self._tasks: dict[Future[Any], _Task] = {}  # until they are both announced and done
        self._submitters: set[threading.Thread] = set()
        self._hold: _Task | None = None  # whose `submit` is in progress, if only one thread submits
        self._running: Callable[[], float] | None = None  # a CPU clock, a new one for each task
        self._blocked: Callable[[], float] | None = None  # the last to outlast our patience

    def submitted(self, future: Future[Any], call: Call) -> None:
        with self._lock:
            task = self._enter(future, call)
            task.announced = True
            if task.done.is_set():
                del self._tasks[future]
            alive = {thread for thread in self._submitters if thread.is_alive()}
            self._submitters = alive | {threading.current_thread()}
            self._hold = task if len(self._submitters) == 1 else None
        try:
            self._wait(task.done)
        finally:
            self._hold = None
        self._raise_programs_faults()

    @contextmanager
    def running(self, future: Future[Any], call: Call) -> Iterator[None]:
        with self._turn:
            label, blameless = task_label(future, call), False
            with self._lock:
                task = self._enter(future, call)
                hold, live = self._hold if task.announced else task, list(self._tasks.values())
                self._in_use.begin(task.step, label, call)
            others = (touch for other in live if other is not task for touch in other.touches)
            off_limits = partial(self._off_limits, hold, live)
            self._running = cpu_clock()
            try:
                folding = memories_of(others, "Reduce")
                with checking(call, self._wholes, self._random, folding, off_limits) as faults:
                    yield
                blameless = not faults
            finally:
                self._running = None
                with self._lock:
                    self._in_use.ran(blameless)
        if faults:
            raise CheckError(f"Task {label} " + "\nIt also ".join(faults))

    def finished(self, future: Future[Any]) -> None:
        with self._lock:
            task = self._tasks.setdefault(future, _Task())
            task.done.set()
            task.touches = []
            if task.announced:
                del self._tasks[future]
            self._in_use.finished(task.step)

    def following(self, future: Future[Any], is_wait: bool) -> None:
        """A callback is a way to wait, and we cannot see when the program has heard from it."""
        self._release(future)

    def waited(self, what: Awaited) -> None:
        self._release(what)
        self._raise_programs_faults()

    def _enter(self, future: Future[Any], call: Call) -> _Task:
        task = self._tasks.setdefault(future, _Task())
        if task.step < 0:
            after = self._order.steps_of(each.future for each in call.futures)
            task.step, _ = self._order.add(call.touches, after)
            self._order.name(task.step, future)
        if not task.done.is_set():
            task.touches = call.touches
        return task

    def _wait(self, done: threading.Event) -> None:
        while (clock := self._running) is None or clock is not self._blocked:
            used = clock() if clock else 0.0
            if done.wait(PATIENCE):
                return
            if clock and clock is self._running and clock() - used < 0.05 * PATIENCE:
                self._blocked = clock

    def _off_limits(self, hold: _Task | None, live: list[_Task]) -> list[Memory] | None:
        with self._lock:
            if hold is not None and (hold is self._hold or not hold.announced):
                return None
            touches = [touch for task in live for touch in task.touches]
        return memories_of(touches, "In", "Out", "InOut")

    def _release(self, what: Awaited) -> None:
        with self._lock:
            if isinstance(what, str):
                steps = self._order.open_steps()
            elif isinstance(what, list):
                steps = [self._order.add(what)[0]]
            else:
                steps = self._order.steps_of([what])
            waited = self._order.leading_to(steps)
            self._in_use.release(waited)
            self._wholes.forget()
            for step in waited:
                self._order.close(step)

    def _raise_programs_faults(self) -> None:
        with self._lock:
            faults, self._in_use.faults = self._in_use.faults, []
        if faults:
            raise CheckError(faults[0])
