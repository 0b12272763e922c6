"""Compare what a task touches before and after it, to find what it did not declare."""

from __future__ import annotations

from contextlib import contextmanager
from typing import TYPE_CHECKING

from tensormap._calls.record import Call, Touch, bind
from tensormap._checker.memory import Memory, memories
from tensormap._checker.poison import Poison, fields
from tensormap._checker.snapshot import Snapshot
from tensormap._checker.wording import label_of
from tensormap._runtime.races import changed_name

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    import numpy as np

    from tensormap._checker.whole_arrays import Watched, WholeArrays
    from tensormap._native.calls import Watch


def memories_of(touches: Iterable[Touch], *modes: str) -> list[Memory]:
    views = (touch for touch in touches if touch.is_view and touch.mode in modes)
    return [memory for view in views for memory in memories(view.value)]


@contextmanager
def checking(
    call: Call,
    wholes: WholeArrays,
    random: np.random.Generator,
    folding: list[Memory],
    off_limits: Callable[[], list[Memory] | None],
) -> Iterator[list[str]]:
    """Surround a task. The list then has a line for each of its faults.

    Other tasks' reductions may change `folding` meanwhile. If the program may have run meanwhile
    too, `off_limits()` gives the memory that it had no right to write, and otherwise None.
    """
    views = [touch for touch in call.touches if touch.is_view]
    outputs = memories_of(views, "Out", "InOut") + folding
    declared = outputs + memories_of(views, "In")
    inputs = [(touch, Snapshot(memory)) for touch in views for memory in memories_of([touch], "In")]
    # `touches=` kept the walker out of objects and variables, which is where it may be wrong.
    reachable = [each for each in _unstated(call) if each.is_view] + views
    watched = wholes.copy(
        (each.value, f"{label_of(each)} of task {call.name!r}") for each in reachable
    )
    digests = [(watch, watch.digest_now()) for watch in call.watched if not watch.written]
    with _poisoned(views, random) as faults:
        yield faults
    faults += _writes_to_inputs(inputs, outputs, call.stated)
    faults += _writes_elsewhere(watched, declared, off_limits, call.stated)
    changes = list(_changes_to_objects(call, digests))
    faults += changes if off_limits() is None else []


def _unstated(call: Call) -> list[Touch]:
    return bind(call.fn, call.args, call.kwargs).touches if call.stated else []


def _writes_to_inputs(
    inputs: list[tuple[Touch, Snapshot]], outputs: list[Memory], stated: bool
) -> Iterable[str]:
    faults = {}
    for touch, snapshot in inputs:
        if (changed := snapshot.changed(outside=outputs)) is None:
            continue
        label, changes = label_of(touch), snapshot.memory.count(changed, "changed")
        if touch.marked:
            faults[label] = f"wrote to its In {label}: {changes}. Mark it InOut."
        else:
            faults[label] = (
                f"wrote to {label}, which was taken as read: {changes}. {_remedy(stated)}"
            )
    return faults.values()


def _writes_elsewhere(
    watched: list[Watched],
    declared: list[Memory],
    off_limits: Callable[[], list[Memory] | None],
    stated: bool,
) -> Iterator[str]:
    for snapshot, label in watched:
        if (changed := snapshot.changed(outside=declared)) is None:
            continue
        # Asked after comparing, since the submitter may be let go during the comparison.
        if (judged := off_limits()) is not None:
            changed &= snapshot.memory.shared_with(judged)
        if changed.any():
            changes = snapshot.memory.count(changed, "changed")
            yield f"wrote outside its declared views, to {label}: {changes}. {_remedy(stated)}"


def _changes_to_objects(call: Call, digests: list[tuple[Watch, int]]) -> Iterator[str]:
    for watch, digest in digests:
        if watch.digest_now() != digest and (name := changed_name(call, watch, has_run=True)):
            remedy = "Add it to touches=." if call.stated else "Pass what holds it as InOut."
            yield f"changed {name!r}, which was taken as read. {remedy}"


def _remedy(stated: bool) -> str:
    return "Add that part to touches=." if stated else "Pass that part as an Out or InOut argument."


@contextmanager
def _poisoned(views: list[Touch], random: np.random.Generator) -> Iterator[list[str]]:
    """Poison the Out arguments meanwhile. The list receives a line for each one left unfinished."""
    inputs = memories_of(views, "In", "InOut")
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
            unfinished.setdefault(label_of(argument), count)
    faults += [
        f"did not overwrite all of its Out {label}: {count}. Mark it InOut, or pass a smaller view."
        for label, count in unfinished.items()
    ]
