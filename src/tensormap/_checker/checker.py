"""Compare memory before and after each task, and blame the task for what it did not declare."""

from __future__ import annotations

import threading
import time
import weakref
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import numpy as np

from tensormap._checker.memory import Memory, memories, owns_memory, whole_array
from tensormap._checker.poison import Poison, fields

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from numpy.typing import NDArray

# Every watched array is copied and compared for every task, so only the latest ones are watched.
WATCHED_ARRAYS = 128
WATCHED_BYTES = 256 << 20
# A task that uses no CPU for this many seconds may be waiting for the thread that submitted it.
PATIENCE = 1.0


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


class Tracked(Protocol):
    """An argument as the runtime binds it."""

    @property
    def value(self) -> Any: ...
    @property
    def mode(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def is_view(self) -> bool: ...


class Future(Protocol):
    def add_done_callback(self, fn: Callable[[Any], object], /) -> None: ...


F = TypeVar("F", bound=Future)


class Snapshot(NamedTuple):
    """A copy of memory that a task must leave alone, except where it declared a write."""

    memory: Memory
    label: str
    before: NDArray[np.uint8]

    @classmethod
    def of(cls, memory: Memory, label: str) -> Snapshot:
        return cls(memory, label, memory.bytes().copy(order="K"))

    def changes(self, outputs: list[Memory], within: list[Memory] | None = None) -> str | None:
        """Describe the changes outside `outputs`, and only inside `within` if that is given."""
        changed = self.memory.bytes() != self.before
        if not changed.any():
            return None
        changed &= ~self.memory.shared_with(outputs)
        if within is not None:
            changed &= self.memory.shared_with(within)
        return _count(self.memory, changed.any(axis=-1), "changed") if changed.any() else None


class Checker:
    """Checks the tasks of one runtime, which runs them one at a time.

    A comparison shows that memory changed, not who changed it. So `submit` holds its caller until
    the task is done, and every change to a watched array is then the task's. When the caller had to
    be let go, or several threads submit, only the views of unfinished tasks are judged: nobody else
    may write to those.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._random = np.random.default_rng()
        self._watched: dict[int, tuple[weakref.ref[Any], str]] = {}  # by id, the latest last
        self._pending: dict[object, Sequence[Tracked]] = {}
        self._submitters: set[threading.Thread] = set()
        self._hold: object | None = None  # stands for the `submit` call in progress
        self._running: tuple[int] | None = None  # a task's CPU clock, in a new tuple for each task
        self._blocked: tuple[int] | None = None  # the task that last outlasted our patience

    def submit(self, tracked: Sequence[Tracked], submit: Callable[[], F]) -> F:
        """Call `submit`, which queues a task with these arguments, and wait for that task."""
        hold, done = object(), threading.Event()

        def finish(_: object) -> None:
            with self._lock:
                del self._pending[hold]
            done.set()

        with self._lock:
            alive = {thread for thread in self._submitters if thread.is_alive()}
            self._submitters = alive | {threading.current_thread()}
            self._hold = hold if len(self._submitters) == 1 else None
        try:
            future = submit()
            with self._lock:
                self._pending[hold] = tracked
            future.add_done_callback(finish)
            self._wait(done)
        finally:
            self._hold = None
        return future

    def _wait(self, done: threading.Event) -> None:
        while (task := self._running) is None or task is not self._blocked:
            used = _cpu_time(task)
            if done.wait(PATIENCE):
                return
            if task is self._running and _cpu_time(task) - used < 0.05 * PATIENCE:
                self._blocked = task
                return

    @contextmanager
    def checking(
        self, name: str, file: str, line: int, tracked: Sequence[Tracked]
    ) -> Iterator[None]:
        """Surround one task, on its worker. Raises CheckError if the task broke its marks."""
        self._running = (time.pthread_getcpuclockid(threading.get_ident()),)
        try:
            with self._lock:
                hold, pending = self._hold, set(self._pending)
            views = [argument for argument in tracked if argument.is_view]
            outputs = _memories(views, "Out", "InOut")
            inputs = [
                Snapshot.of(memory, _label(argument))
                for argument in views
                if argument.mode == "In"
                for memory in memories(argument.value)
            ]
            watched = self._watch(name, views)
            with _poisoned(views, self._random) as faults:
                yield
            for snapshot in inputs:
                if changes := snapshot.changes(outputs):
                    faults.append(f"wrote to its In {snapshot.label}: {changes}. Mark it InOut.")
            outputs += _memories(views, "In")  # reported above
            for snapshot in watched:
                changes = snapshot.changes(outputs)
                # Asked after comparing, since the submitter may be let go during the comparison.
                if changes and (hold is None or hold is not self._hold):
                    changes = snapshot.changes(outputs, within=self._still_in_use(pending))
                if changes:
                    faults.append(
                        f"wrote outside its declared views, to {snapshot.label}: {changes}. "
                        "Pass that part as an Out or InOut argument."
                    )
            del inputs, watched, outputs  # the error's traceback would keep them
            if faults:
                raise CheckError(f"Task {name!r} ({file}:{line}) " + "\nIt also ".join(faults))
        finally:
            self._running = None

    def _watch(self, task: str, views: list[Tracked]) -> list[Snapshot]:
        """Copy the arrays that these views were cut from, and those of the tasks before."""
        arrays: dict[int, tuple[Any, str]] = {}
        for argument in views:
            whole = whole_array(argument.value)
            arrays[id(whole)] = whole, f"the array behind {_label(argument)} of task {task!r}"
        for reference, label in reversed(self._watched.values()):
            if (whole := reference()) is not None and len(arrays) < WATCHED_ARRAYS:
                arrays.setdefault(id(whole), (whole, label))
        self._watched = {
            key: (weakref.ref(whole), label)
            for key, (whole, label) in reversed(arrays.items())
            if owns_memory(whole)
        }
        snapshots, room = [], WATCHED_BYTES
        for whole, label in arrays.values():
            for memory in memories(whole):
                if memory.array.nbytes <= room:
                    room -= memory.array.nbytes
                    snapshots.append(Snapshot.of(memory, label))
        return snapshots

    def _still_in_use(self, pending: set[object]) -> list[Memory]:
        with self._lock:
            tasks = [tracked for hold, tracked in self._pending.items() if hold in pending]
        views = [argument for tracked in tasks for argument in tracked if argument.is_view]
        return _memories(views, "In", "Out", "InOut")


@contextmanager
def _poisoned(views: list[Tracked], random: np.random.Generator) -> Iterator[list[str]]:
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
    faults: list[str] = []
    try:
        yield faults
    except BaseException:
        for poison, left in [(poison, poison.survivors()) for _, poison in poisons]:
            poison.restore(left)
        raise
    unwritten = [poison.unwritten() for _, poison in poisons]
    unfinished: dict[str, str] = {}
    for (argument, poison), elements in zip(poisons, unwritten, strict=True):
        if elements is not None:
            poison.restore(elements)
            count = _count(poison.memory, elements, "were not written, or were read first")
            unfinished.setdefault(_label(argument), count)
    faults += [
        f"did not overwrite all of its Out {label}: {count}. Mark it InOut, or pass a smaller view."
        for label, count in unfinished.items()
    ]


def _memories(views: list[Tracked], *modes: str) -> list[Memory]:
    return [memory for view in views if view.mode in modes for memory in memories(view.value)]


def _label(argument: Tracked) -> str:
    name = argument.name
    return name if name.startswith("argument ") else f"argument {name!r}"


def _count(memory: Memory, elements: NDArray[np.bool_], verb: str) -> str:
    first = memory.index_of_first(elements)
    return f"{elements.sum():,} of {elements.size:,} elements {verb}, the first at {first}"


def _cpu_time(task: tuple[int] | None) -> float:
    try:
        return time.clock_gettime(task[0]) if task else 0.0
    except OSError:  # its worker has ended
        return 0.0
