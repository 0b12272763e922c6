"""Compare memory before and after each task, and blame the task for what it did not declare."""

from __future__ import annotations

import threading
import time
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from tensormap._calls.record import Call, Touch
from tensormap._checker.memory import Memory, memories
from tensormap._checker.poison import Poison, fields
from tensormap._checker.snapshot import Snapshot
from tensormap._checker.watch import Watch, Watched
from tensormap._native.runtime import site_of
from tensormap._runtime.observers import Awaited, Observer
from tensormap._text import printable

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

# A task that uses no CPU for this many seconds may be waiting for the thread that submitted it.
PATIENCE = 1.0
_MODES = "In", "Out", "InOut"
_PASS_IT = "Pass that part as an Out or InOut argument."


class CheckError(RuntimeError):
    """A task broke the promise of its marks, under `Runtime(check=True)`.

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


class Checker(Observer):
    """Checks the tasks of one runtime, which runs them one at a time.

    A comparison shows that memory changed, not who changed it. So `submit` holds its caller until
    the task is done, and every change to a watched array is then the task's. When the caller had to
    be let go, or several threads submit, only the views of unfinished tasks are judged: nobody else
    may write to those.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._random = np.random.default_rng()
        self._watch = Watch()
        self._pending: dict[object, Sequence[Touch]] = {}
        self._announced: dict[object, threading.Event] = {}
        self._submitters: set[threading.Thread] = set()
        self._hold: object | None = None  # stands for the `submit` call in progress
        self._running: tuple[int] | None = None  # a task's CPU clock, in a new tuple for each task
        self._blocked: tuple[int] | None = None  # the task that last outlasted our patience

    def submitted(self, future: Any, call: Call) -> None:
        """Wait for the task, which starts only once this has been called."""
        hold, done = object(), threading.Event()

        def finish(_: object) -> None:
            with self._lock:
                del self._pending[hold]
            done.set()

        with self._lock:
            alive = {thread for thread in self._submitters if thread.is_alive()}
            self._submitters = alive | {threading.current_thread()}
            self._hold = hold if len(self._submitters) == 1 else None
            self._pending[hold] = call.touches
            self._announced.setdefault(future, threading.Event()).set()
        try:
            future.add_done_callback(finish)
            self._wait(done)
        finally:
            self._hold = None

    def running(self, future: Any, call: Call) -> AbstractContextManager[object]:
        self._announced.setdefault(future, threading.Event()).wait(PATIENCE)
        return self.checking(call.fn, call.name, site_of(future), call.touches)

    def finished(self, future: Any) -> None:
        self._announced.pop(future, None)

    def _wait(self, done: threading.Event) -> None:
        while (task := self._running) is None or task is not self._blocked:
            used = _cpu_time(task)
            if done.wait(PATIENCE):
                return
            if task is self._running and _cpu_time(task) - used < 0.05 * PATIENCE:
                self._blocked = task
                return

    def waited(self, what: Awaited) -> None:
        if isinstance(what, str):  # for every task, so later ones cannot race with those
            self._watch.forgive()

    @contextmanager
    def checking(
        self, fn: Any, name: str, location: tuple[str, int], tracked: Sequence[Touch]
    ) -> Iterator[None]:
        """Surround one task, on its worker. Raises CheckError if the task broke its marks."""
        self._running = (time.pthread_getcpuclockid(threading.get_ident()),)
        try:
            with self._lock:
                hold, pending = self._hold, set(self._pending)
            task = printable(f"{name!r} ({location[0]}:{location[1]})")
            views = [argument for argument in tracked if argument.is_view]
            self._refuse_strays(task, views)
            outputs, declared = _memories(views, "Out", "InOut"), _memories(views, *_MODES)
            inputs = [
                (_label(argument), Snapshot(memory))
                for argument in views
                if argument.mode == "In"
                for memory in memories(argument.value)
            ]
            labelled = ((view.value, f"{_label(view)} of task {name!r}") for view in views)
            watched = self._watch.copy(fn, labelled)
            with _poisoned(views, self._random) as faults:
                yield
            faults += _writes_to_inputs(inputs, outputs)
            faults += self._writes_elsewhere(task, watched, declared, hold, pending)
            del inputs, watched, outputs, declared  # the error's traceback would keep them
            if faults:
                raise CheckError(f"Task {task} " + "\nIt also ".join(faults))
        finally:
            self._running = None

    def _refuse_strays(self, task: str, views: list[Touch]) -> None:
        for argument in views if self._watch.has_strays else ():
            for culprit, variable, changes in self._watch.strays_in(memories(argument.value)):
                raise CheckError(
                    f"Task {culprit} wrote outside its declared views, to {variable}, which task "
                    f"{task} then takes as {_label(argument)}: {changes}. {_PASS_IT}"
                )

    def _writes_elsewhere(
        self,
        task: str,
        watched: list[Watched],
        declared: list[Memory],
        hold: object | None,
        pending: set[object],
    ) -> Iterator[str]:
        for array in watched:
            memory, changed = array.snapshot.memory, array.snapshot.changed(outside=declared)
            if changed is None:
                continue
            # Asked after comparing, since the submitter may be let go during the comparison.
            if hold is None or hold is not self._hold:
                changed &= memory.shared_with(self._still_in_use(pending))
            elif array.argument is None:
                self._watch.note_stray(task, array, changed)
                continue
            if changed.any():
                names = array.variable, array.argument and f"the array behind {array.argument}"
                yield (
                    f"wrote outside its declared views, to {', '.join(filter(None, names))}: "
                    f"{memory.count(changed, 'changed')}. {_PASS_IT}"
                )

    def _still_in_use(self, pending: set[object]) -> list[Memory]:
        with self._lock:
            tasks = [tracked for hold, tracked in self._pending.items() if hold in pending]
        views = [argument for tracked in tasks for argument in tracked if argument.is_view]
        return _memories(views, *_MODES)


def _writes_to_inputs(inputs: list[tuple[str, Snapshot]], outputs: list[Memory]) -> Iterator[str]:
    for label, snapshot in inputs:
        if (changed := snapshot.changed(outside=outputs)) is not None:
            changes = snapshot.memory.count(changed, "changed")
            yield f"wrote to its In {label}: {changes}. Mark it InOut."


@contextmanager
def _poisoned(views: list[Touch], random: np.random.Generator) -> Iterator[list[str]]:
    """Poison the Out arguments meanwhile. The list receives a line for each one left unfinished."""
    inputs = _memories(views, "In", "InOut")
    poisons = [
        (argument, Poison(field, inputs))
        for argument in views
        # A masked or sparse array has several pieces, and a full write need not touch them all.
        if argument.mode == "Out" and len(pieces := memories(argument.value)) == 1
        for field in fields(pieces[0])
    ]
    for _, poison in poisons:
        poison.plant(random)
    for _, poison in poisons:
        poison.note()

    def in_place() -> list[tuple[Touch, Poison]]:
        return [pair for pair in poisons if not pair[1].memory.has_moved()]

    faults: list[str] = []
    try:
        yield faults
    except BaseException:
        for poison, left in [(poison, poison.survivors()) for _, poison in in_place()]:
            poison.restore(left)
        raise
    unfinished: dict[str, str] = {}
    for argument, poison, elements in [(*pair, pair[1].unwritten()) for pair in in_place()]:
        if elements is not None:
            poison.restore(elements)
            count = poison.memory.count(elements[..., None], "were not written, or were read first")
            unfinished.setdefault(_label(argument), count)
    faults += [
        f"did not overwrite all of its Out {label}: {count}. Mark it InOut, or pass a smaller view."
        for label, count in unfinished.items()
    ]


def _memories(views: list[Touch], *modes: str) -> list[Memory]:
    return [memory for view in views if view.mode in modes for memory in memories(view.value)]


def _label(argument: Touch) -> str:
    name = argument.name
    return name if name.startswith("argument ") else f"argument {name!r}"


def _cpu_time(task: tuple[int] | None) -> float:
    try:
        return time.clock_gettime(task[0]) if task else 0.0
    except OSError:  # its worker has ended
        return 0.0
