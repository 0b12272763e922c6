"""What a capture or a recording runtime knows about a program: plain data, and no array in it."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tensormap._layout import LogicalTensor, Region

Mode = Literal["In", "Out", "InOut", "Reduce"]
Reached = Literal["argument", "object", "closure", "global"]
Status = Literal["pending", "done", "failed", "skipped", "cancelled"]

# An object that is tracked by identity appears as Region(id(object), 0, 1, tile=IDENTITY_TILE).
IDENTITY_TILE = 2**63 - 1


class Argument(NamedTuple):
    """One tracked argument. Tasks that pass an equal one may share this object."""

    name: str  # the parameter's name where known, else "argument 2"; or "self.u", "table"
    # A Reduce is folded into its target after the task, in order of submission. Two of them give
    # no edge; against any other access, a Reduce is a write.
    mode: Mode
    marked: bool  # False when the mode is the safe default for an unmarked argument
    view: LogicalTensor | Region  # a Region stands for an object tracked by identity, too
    # Memory that was freed may come back at the same address. Two real arrays whose allocations
    # are both known (not 0) and differ never shared a byte, whatever their addresses say.
    allocation: int = 0
    reached: Reached = "argument"  # how the task gets at it


class Failure(NamedTuple):
    """What a task raised, as text. The file, line and function are those of the raising line.

    They are empty if no Python code raised it, as when the task is a built-in function.
    """

    type: str
    message: str
    file: str
    line: int
    function: str
    traceback: str
    # If it was raised further down: the file, line and function of the task's own code.
    through: tuple[str, int, str] | None = None


class TaskRecord(NamedTuple):
    """One task. Times are seconds from the start of the recording, and 0.0 until they happen."""

    name: str
    file: str  # where it was submitted
    line: int
    arguments: tuple[Argument, ...]
    futures: tuple[int, ...] = ()  # the tasks whose futures it takes, by submission index
    native: bool = False  # runs without the GIL
    status: Status = "pending"
    worker: int = -1  # -1 until it has started
    submitted: float = 0.0
    start: float = 0.0
    end: float = 0.0
    cpu: float | None = None  # its thread's CPU time; not measured for very short tasks
    failure: Failure | None = None
    cause: int | None = None  # of a skipped task: the failed or cancelled task it was skipped for
    priority: int = 0
    threads: int = 1  # how many workers' cores it took


@dataclass
class Recording:
    """The tasks in submission order, and the settings that they ran under."""

    tasks: list[TaskRecord] = field(default_factory=list)
    method: str = "exact"
    workers: int = 0  # 0 for a capture
    cpus: int = 0  # that the process could use; 0 if unknown
    window: int = 0
    gil: bool = True  # False on a free-threaded interpreter
    window_wait: float = 0.0  # seconds that submit spent blocked on a full window
    dropped: int = 0  # tasks that ran unrecorded, past the limit
    checked: bool = False  # the times include those of check=True
    runs: int = 1  # how many runtimes' recordings were joined to make this one
    bytes_wait: float = 0.0  # seconds that max_bytes held submit, or a ready producer
    max_bytes: int = 0


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause garbage collection while records are built or read. Also a decorator.

    That work makes millions of objects and no cycle: on 100,000 tasks, the collector's passes took
    longer than the work.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
