"""What a capture or a recording runtime knows about a program: plain data, and no array in it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tensormap._layout import LogicalTensor, Region

Mode = Literal["In", "Out", "InOut"]
Status = Literal["pending", "done", "failed", "skipped", "cancelled"]

# An object that is tracked by identity appears as Region(id(object), 0, 1, tile=IDENTITY_TILE).
IDENTITY_TILE = 2**63 - 1


class Argument(NamedTuple):
    """One tracked argument. Tasks that pass an equal one may share this object."""

    name: str  # the parameter's name where known, else "argument 2"
    mode: Mode
    marked: bool  # False when the mode is the safe default for an unmarked argument
    view: LogicalTensor | Region  # a Region stands for an object tracked by identity, too
    # Memory that was freed may come back at the same address. Two real arrays whose allocations
    # are both known (not 0) and differ never shared a byte, whatever their addresses say.
    allocation: int = 0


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
