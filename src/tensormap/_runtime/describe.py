"""Turns calls, and the native recorder's log of them, into the records that a Graph reads."""

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from tensormap._layout import LogicalTensor, Region
from tensormap._native.runtime import Recorder, phantom, usable_cpus
from tensormap._recording import Argument, Mode, Recording, TaskRecord, collector_paused
from tensormap._runtime.calls import Call, name_of, parameter_name
from tensormap._runtime.future import Future
from tensormap._runtime.tracking import Promised, Tracked

# An argument as it is noted while tasks run: its name or position, its mode, whether it was marked,
# its allocation, and its layout. That is bytes for a plain array, since a tensor is slow to build.
Noted = tuple[str | int, Mode, bool, int, bytes | LogicalTensor | Region]


class Description(NamedTuple):
    """A call from the general path. It holds none of the call's arrays."""

    name: str
    location: tuple[str, int]
    arguments: list[Noted]
    futures: tuple[int, ...]
    native: bool


def describe(
    task: Future[Any], call: Call, futures: Iterable[int], recorder: Recorder
) -> Description:
    arguments = [_noted(item, recorder) for item in call.tracked]
    sources = tuple(sorted(set(futures)))
    return Description(name_of(call.fn), task._location, arguments, sources, task._native)


def describe_result(description: Description, promised: Promised, recorder: Recorder) -> None:
    """Add what a future brings to its taker's arguments, once that is known."""

    def add(future: Future[Any]) -> None:
        if future._state == "done":
            received = promised.tracked_in_result()
            description.arguments.extend([_noted(item, recorder) for item in received])

    promised.future.add_done_callback(add)


def _noted(item: Tracked, recorder: Recorder) -> Noted:
    view = item.view
    allocation, words = recorder.note(view)
    layout = words or (view if isinstance(view, Region) else LogicalTensor.of(view))
    return item.name, item.mode, item.marked, allocation, layout


def new_recording(tasks: list[TaskRecord], **settings: Any) -> Recording:
    gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    return Recording(tasks, gil=gil, cpus=usable_cpus(), **settings)


@collector_paused()
def read_descriptions(descriptions: list[Description], recorder: Recorder) -> list[TaskRecord]:
    """The records of tasks that have not run."""
    reader = _Reader(recorder.snapshot()[2])
    return [reader.record(description) for description in descriptions]


@collector_paused()
def read_log(recorder: Recorder) -> list[TaskRecord]:
    calls, runs, owners = recorder.snapshot()
    reader = _Reader(owners)
    heads = [reader.record(_description_of(*call))[:6] for call in calls]
    return [TaskRecord(*heads[run[0]], *run[1:]) for run in runs]


def _description_of(
    callee: Any, name: str | None, location: tuple[str, int], native: bool, arrays: list[Noted]
) -> Description:
    if isinstance(callee, Description):
        return callee
    named: list[Noted] = [
        (parameter_name(callee, noted[0]), *noted[1:]) if isinstance(noted[0], int) else noted
        for noted in arrays
    ]
    return Description(name or name_of(callee), location, named, (), native)


class _Reader:
    """Builds each distinct argument once."""

    def __init__(self, owners: list[object]) -> None:
        self._owners = owners
        self._arguments: dict[Noted, Argument] = {}
        self._alike: dict[tuple[int, bytes], LogicalTensor] = {}

    def record(self, description: Description) -> TaskRecord:
        name, location, noted, futures, native = description
        return TaskRecord(name, *location, tuple(map(self._argument, noted)), futures, native)

    def _argument(self, noted: Noted) -> Argument:
        name, mode, marked, allocation, layout = noted
        if not isinstance(layout, bytes):
            return Argument(str(name), mode, marked, layout, allocation)
        if noted not in self._arguments:
            view = self._tensor(allocation, layout)
            self._arguments[noted] = Argument(str(name), mode, marked, view, allocation)
        return self._arguments[noted]

    def _tensor(self, allocation: int, layout: bytes) -> LogicalTensor:
        address, pattern = layout[:8], (allocation, layout[8:])
        if (first := self._alike.get(pattern)) is not None:
            return first._at(int.from_bytes(address, sys.byteorder))
        self._alike[pattern] = LogicalTensor.of(phantom(layout, self._owners[allocation - 1]))
        return self._alike[pattern]
