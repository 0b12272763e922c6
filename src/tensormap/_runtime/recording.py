"""Turns the native recorder's log into the records that a Graph reads."""

import os
import sys
import traceback
import warnings
from collections import defaultdict
from functools import partial
from typing import Any

from tensormap._layout import LogicalTensor, Region
from tensormap._native.runtime import Recorder, layout_only_array, usable_cpus
from tensormap._recording import (
    IDENTITY_TILE,
    Argument,
    Failure,
    Mode,
    Reached,
    Recording,
    TaskRecord,
    collector_paused,
)

RECORD_LIMIT = 250_000
_PACKAGE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")

# An argument as it is logged: its name, its mode, whether it was marked, how it was reached, its
# allocation, and its layout. That is bytes for a plain array, since a tensor is slow to build, and
# a pair of numbers for an identity.
RecordedArgument = tuple[str, Mode, bool, Reached, int, Any]


def new_recorder(limit: int) -> Recorder:
    return Recorder(limit, _layout_of, _describe_error, partial(_say_full, limit))


def new_recording(tasks: list[TaskRecord], **settings: Any) -> Recording:
    gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    return Recording(tasks, gil=gil, cpus=usable_cpus(), **settings)


def _layout_of(view: Any) -> LogicalTensor | Region:
    return view if isinstance(view, Region) else LogicalTensor.of(view)


def _describe_error(error: BaseException) -> Failure:
    summary = traceback.TracebackException.from_exception(error)
    frames = [(each.filename, each.lineno or 0, each.name) for each in summary.stack]
    frames = (
        [each for each in frames if not each[0].startswith(_PACKAGE)] or frames or [("", 0, "")]
    )
    text = "".join(summary.format())
    return Failure(type(error).__name__, str(summary), *frames[-1], text, through=frames[0])


def _say_full(limit: int) -> None:
    message = f"tensormap records {limit:,} tasks at most; later ones run unrecorded"
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    except RuntimeWarning:  # warnings are errors here, but the run must go on
        print(message, file=sys.stderr)


@collector_paused()
def read_log(recorder: Recorder) -> list[TaskRecord]:
    calls, runs, owners, futures, gains, causes, errors = recorder.snapshot()
    reader = _Reader(owners, calls)
    heads = [
        (name, *site, reader.arguments(each), (), native) for name, site, native, _, each in calls
    ]
    tasks = [TaskRecord._make(heads[run[0]] + run[1:]) for run in runs]

    changes: dict[int, dict[str, Any]] = defaultdict(dict)
    for field, pairs in ("futures", futures), ("arguments", gains):
        for index, other in pairs:
            changes[index].setdefault(field, []).append(other)
    for index, cause in causes:
        changes[index]["cause"] = cause
    for index, failure in errors.items():
        changes[index]["failure"] = failure
    for index, change in changes.items():
        if "futures" in change:
            change["futures"] = tuple(sorted(set(change["futures"])))
        if "arguments" in change:
            gained = (argument for call in change["arguments"] for argument in heads[call][3])
            distinct = {id(argument): argument for argument in (*tasks[index].arguments, *gained)}
            change["arguments"] = tuple(distinct.values())
        if index < len(tasks):  # or it was submitted while this was being read
            tasks[index] = tasks[index]._replace(**change)
    return tasks


class _Reader:
    """Builds each distinct argument once."""

    def __init__(self, owners: list[object], calls: list[Any]) -> None:
        self._owners = owners
        self._arguments: dict[RecordedArgument, Argument] = {}
        self._alike: dict[tuple[int, bytes], LogicalTensor] = {}
        self._written = {
            (allocation, layout)
            for call in calls
            for _, mode, _, _, allocation, layout in call[4]
            if mode != "In" and type(layout) is tuple
        }

    def arguments(self, recorded: list[RecordedArgument]) -> tuple[Argument, ...]:
        return tuple([self._argument(each) for each in recorded if self._matters(each)])

    def _matters(self, recorded: RecordedArgument) -> bool:
        """Not a variable or an object that nobody marked and that no task writes."""
        return recorded[2] or type(recorded[5]) is not tuple or recorded[4:] in self._written

    def _argument(self, recorded: RecordedArgument) -> Argument:
        name, mode, marked, reached, allocation, layout = recorded
        if not isinstance(layout, bytes | tuple):
            return Argument(name, mode, marked, layout, allocation, reached)
        if recorded not in self._arguments:
            view = (
                self._tensor(allocation, layout)
                if isinstance(layout, bytes)
                else Region(layout[0], layout[1], 1, IDENTITY_TILE)
            )
            self._arguments[recorded] = Argument(name, mode, marked, view, allocation, reached)
        return self._arguments[recorded]

    def _tensor(self, allocation: int, layout: bytes) -> LogicalTensor:
        address, pattern = layout[:8], (allocation, layout[8:])
        if (first := self._alike.get(pattern)) is not None:
            return first._at(int.from_bytes(address, sys.byteorder))
        array = layout_only_array(layout, self._owners[allocation - 1])
        self._alike[pattern] = LogicalTensor.of(array)
        return self._alike[pattern]
