"""Turns calls, and the native recorder's log of them, into the records that a Graph reads."""

import sys
from collections.abc import Iterable
from typing import Any

from tensormap._graph.collector import collector_paused
from tensormap._graph.recording import Argument, Recording, TaskRecord
from tensormap._layout import LogicalTensor, Region
from tensormap._native.runtime import Recorder, usable_cpus
from tensormap._runtime.calls import Call, name_of, parameter_name
from tensormap._runtime.future import Future


def describe(
    task: Future[Any], call: Call, futures: Iterable[int], recorder: Recorder | None
) -> TaskRecord:
    """The record of a task that has not run. It holds none of the task's arrays."""
    arguments = []
    for item in call.tracked:
        view = item.view
        layout = view if isinstance(view, Region | LogicalTensor) else LogicalTensor.of(view)
        allocation = recorder.allocation(view) if recorder else 0  # a capture frees nothing
        arguments.append(Argument(item.name, item.mode, item.marked, layout, allocation))
    name, sources = name_of(call.fn), tuple(sorted(set(futures)))
    return TaskRecord(name, *task._location, tuple(arguments), sources, task._native)


def new_recording(tasks: list[TaskRecord], **settings: Any) -> Recording:
    gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    return Recording(tasks, gil=gil, cpus=usable_cpus(), **settings)


@collector_paused()
def read_log(recorder: Recorder) -> list[TaskRecord]:
    descriptions, runs = recorder.snapshot()
    known: dict[Any, Argument] = {}
    alike: dict[Any, LogicalTensor] = {}  # by allocation and layout, less the address
    heads = [_read_description(*description, known, alike)[:6] for description in descriptions]
    return [TaskRecord._make(heads[run[0]] + run[1:]) for run in runs]


def _read_description(
    callee: Any,
    name: str | None,
    location: tuple[str, int],
    native: bool,
    arrays: list[tuple[Any, ...]],
    known: dict[Any, Argument],
    alike: dict[Any, LogicalTensor],
) -> TaskRecord:
    if isinstance(callee, TaskRecord):  # from the general path
        return callee
    arguments = []
    for place, mode, marked, allocation, layout, phantom in arrays:
        label = place if isinstance(place, str) else parameter_name(callee, place)
        key = label, mode, marked, allocation, layout
        if key not in known:
            if (first := alike.get(pattern := (allocation, layout[8:]))) is None:
                view = alike[pattern] = LogicalTensor.of(phantom)
            else:
                view = first._at(int.from_bytes(layout[:8], sys.byteorder))
            known[key] = Argument(label, mode, marked, view, allocation)
        arguments.append(known[key])
    return TaskRecord(name or name_of(callee), *location, tuple(arguments), (), native)
