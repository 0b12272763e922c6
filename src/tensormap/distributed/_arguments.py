"""The futures that a call takes, and the holders whose contents earlier tasks decide.

A result can be a view of what its task was given, and a task can store such a view in a holder. The
driver learns of one only when the task has finished. To wait for every task that might have made
one would end the pipelining, and most make none. So only the first tasks from a line are treated
with care, and if they make none, later ones are taken to do likewise. If one does after all, the
task that would have got a mere copy fails, and says why.
"""

import re
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from tensormap._calls.record import Call, FutureArgument, Touch, touches_of
from tensormap._runtime.future import TaskSkipped
from tensormap.distributed._call_pickler import Finished
from tensormap.distributed._memory import Memory
from tensormap.distributed._order import Task, returnable, writes_into
from tensormap.distributed._outputs import Has
from tensormap.distributed._pickling import is_read_only_copy, same
from tensormap.distributed._results import Results
from tensormap.distributed._state import holders_of, key_of


class Remote(NamedTuple):
    """A future whose result goes from worker to worker."""

    argument: FutureArgument
    producer: Task
    copy_will_do: bool  # nothing has written the producer's arrays since, nor will this task
    views: list[Touch]  # those arrays, if the worker is to have them in case the result is a view


@dataclass
class Arguments:
    """How the results of a call's futures get to its task."""

    remote: list[Remote] = field(default_factory=list)
    fetched: dict[int, Callable[[], Any]] = field(default_factory=dict)  # by the future's id
    touches: list[Touch] = field(default_factory=list)  # in those that are fetched
    refusal: TaskSkipped | None = None

    def add_finished(self, argument: FutureArgument, result: Callable[[], Any]) -> None:
        """The result is an argument like any other."""
        future = argument.future
        if future.cancelled() or future.exception() is not None:
            if self.refusal is None:
                self.refusal = TaskSkipped(f"the future passed as {argument.name} has no result")
                self.refusal.__cause__ = (
                    CancelledError() if future.cancelled() else future.exception()
                )
            return
        value = result()
        mode = argument.mode or ("InOut" if argument.assigned else None)
        if mode not in (None, "In") and is_read_only_copy(value):
            raise ValueError(
                f"submit: {argument.name} is a read-only copy, since a task returned a view of an "
                "array that the driver does not have; pass a view of that array itself"
            )
        self.touches += touches_of(value, mode, argument.name)
        self.fetched[id(future)] = partial(same if argument.replaced else Finished, value)


def as_remote(
    argument: FutureArgument, producer: Task, call: Call, results: Results
) -> Remote | None:
    """None if the driver must fetch the result. Hold the lock of the producer's `Order`."""
    if argument.mode not in (None, "In") or argument.assigned or not argument.replaced:
        return None
    if producer.state != "pending":
        is_alone = producer.result is not None and not producer.has & Has.ALIASES
        return Remote(argument, producer, True, []) if is_alone else None
    if producer.will_fail or not (
        producer.overwritten_by or writes_into(call.touches, producer.touches)
    ):
        return Remote(argument, producer, True, [])
    if (seen := results.seen_from_line(producer)) is not None:
        return None if seen & Has.ALIASES else Remote(argument, producer, False, [])
    views = [each for each in returnable(producer.touches) if id(each.value) in producer.things]
    read = [each._replace(mode="In", marked=True) for each in views if each.is_view]
    return Remote(argument, producer, False, read)


def unknown_holders(
    call: Call, touches: list[Touch], memory: Memory, results: Results
) -> list[Any]:
    """Those whose state the driver needs before it can tell what the call touches."""
    if not memory.objects:
        return []
    # The walker has followed `grid.u` to the array that the driver's `grid` has there.
    follows = any(_is_named(touch) and touch.is_view and touch.mode != "In" for touch in touches)
    unknown = []
    for touch in touches:
        for holder in () if touch.is_view else holders_of(touch):
            if (version := memory.state_of(holder)) is None:
                continue
            writer: Task = version.owner
            if call.stated or (follows and _is_named(touch) and touch.mode == "In"):
                needed = True
            elif writer.state == "pending":  # a worker can follow moves within one argument
                is_generator = memory.objects[key_of(holder)].snapshot.is_generator
                seen = results.seen_from_line(writer)
                may_link = seen is None or bool(seen & Has.LINKS)
                needed = may_link and not is_generator and _mixes(writer)
            else:
                needed = bool(writer.has & Has.LINKS)
            unknown += [holder] if needed else []
    return unknown


def _is_named(touch: Touch) -> bool:
    return touch.reached in ("closure", "global")


def _mixes(task: Task) -> bool:
    """Whether it has several arguments or variables, and so could store one's part in another."""
    names = (t.name for t in task.touches if t.is_view or t.mode != "In" or not _is_named(t))
    return len({re.split(r"[.\[]", name, maxsplit=1)[0] for name in names}) > 1
