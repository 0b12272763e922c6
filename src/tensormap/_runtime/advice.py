"""Compares the first few calls from each line that write through objects, closures or globals."""

from dataclasses import dataclass, field
from typing import Any

from tensormap._calls.derived import waits
from tensormap._calls.members import assigned_by_methods, assigned_keys
from tensormap._calls.record import Call, Touch, reads_and_writes
from tensormap._calls.values import code_behind
from tensormap._map import TensorMap
from tensormap._native.calls import being_written, is_inert
from tensormap._native.runtime import Task, code_at_site, record_of, site_of
from tensormap._runtime.races import warn
from tensormap._warnings import PerformanceWarning, RaceWarning

_CHAIN = 3  # calls in a row that are held up before it is worth saying so
_THROUGH = {"object": "an object", "closure": "a closure", "global": "a global"}


@dataclass
class _Line:
    """The calls from one line since the last wait. It holds none of their values but scalars."""

    waits: int
    calls: int = 0
    chain: int = 1
    arguments: list[Any] = field(default_factory=list)
    stated: TensorMap = field(default_factory=TensorMap)  # what the calls say they touch
    unmarked: TensorMap = field(default_factory=TensorMap)
    settings: dict[tuple[int, str], Any] = field(default_factory=dict)


class Advice:
    """One runtime's. It is called on the submitting thread, before the task is accepted."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._lines: dict[tuple[str, int, str], _Line] = {}

    def __call__(self, task: Task) -> None:
        call = Call.of(record_of(task))
        key = (*site_of(task), call.name)
        line = self._lines.get(key)
        if line is None or line.waits != waits.count:
            line = self._lines[key] = _Line(waits.count)
        line.calls += 1
        _look_for_settings(task, call, line)
        if self._workers > 1:
            _look_for_chain(task, call, line)


def _look_for_chain(task: Task, call: Call, line: _Line) -> None:
    stated = [t for t in call.touches if t.marked or (t.is_view and t.reached == "argument")]
    unmarked = [t for t in call.touches if t.is_view and not t.marked and t.reached != "argument"]
    written = [touch for touch in unmarked if touch.mode != "In"]
    shared = next(
        (touch for touch in written if line.calls - 1 in line.unmarked.lookup_all(touch.view)), None
    )
    follows = line.calls - 1 in line.stated.add_task(line.calls, *reads_and_writes(stated))
    line.unmarked.add_task(line.calls, writes=[touch.view for touch in written])
    given = getattr(call.fn, "__self__", None), *call.args, *call.kwargs.values()
    arguments = [v if is_inert(v) else id(v) for v in given]
    arguments += [watch.digest for watch in call.watched if watch.kind == "cell"]
    # The same call again and again, seen to write: a loop over time, which is in order by nature.
    repeats = arguments == line.arguments and shared is not None and shared.assigned
    line.arguments = arguments
    line.chain = 1 if shared is None or follows or call.futures or repeats else line.chain + 1
    if shared is not None and line.chain >= _CHAIN:
        warn(task, PerformanceWarning, _chain_message(call, shared))


def _chain_message(call: Call, shared: Touch) -> str:
    remedy = (
        "Mark the object In if they only read it, or InOut if they must take turns; or say"
        if shared.reached == "object"
        else "Pass the part that each call writes as an argument, or say"
    )
    return (
        f"the calls of {call.name} run one at a time, because each may write {shared.name}, an "
        f"unmarked array that it reaches through {_THROUGH[shared.reached]}. {remedy} what each "
        "call touches with @tm.task(touches=...)"
    )


def _look_for_settings(task: Task, call: Call, line: _Line) -> None:
    """Find `solver.dt = t` between calls of `solver.step()`.

    No watch can, since each step is declared to change the solver. But if only the submitting code
    assigns `dt`, then a new value while a step is unfinished is a race.
    """
    site, own = code_at_site(task), code_behind(call.fn)
    keys = assigned_keys(site) - (assigned_keys(own) if own else frozenset()) if site else ()
    for touch in call.touches if keys and own else ():
        holder = touch.value
        if touch.is_view or touch.mode == "In":
            continue
        entries = holder if type(holder) is dict else getattr(holder, "__dict__", {})
        for key in (keys & entries.keys()) - assigned_by_methods(type(holder)):
            value = entries.get(key)
            value = repr(value) if is_inert(value) else id(value)
            before = line.settings.get((id(holder), key), value)
            line.settings[id(holder), key] = value
            if value != before and being_written(holder):
                name = f"{touch.name}[{key!r}]" if entries is holder else f"{touch.name}.{key}"
                message = (
                    f"{name} changed while an earlier call of {call.name} had yet to finish. Pass "
                    "the value as an argument, or wait for the task before changing it"
                )
                warn(task, RaceWarning, message)
