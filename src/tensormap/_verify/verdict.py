"""What the runs' differences mean, in words."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tensormap._text import count, source_text
from tensormap._verify.compare import Difference, differences
from tensormap._verify.log import Event
from tensormap._verify.tracing import RESULT

_WAIT_FIRST = (
    "The script's own code probably reads or changes something that a task uses, before it has "
    "waited for that task. Wait first, or move that code into a task."
)
_UNTRACKED = (
    "Its inputs agree, so it depends on something that is not tracked, such as the global random "
    "state, a file, or an array that touches= leaves out. Pass that as an argument."
)
_CHANCE = (
    "Seed its random numbers, and keep times and the like out of what its tasks take and return."
)


class Run(NamedTuple):
    status: int
    events: list[Event]
    notes: list[str]
    errors: str  # the end of its standard error, if that was not shown

    @property
    def tasks(self) -> int:
        return sum(event.site.kind == "task" for event in self.events)


class Verdict(NamedTuple):
    agree: bool
    text: str


def judge(in_order: Run, late: Run, run_in_order: Callable[[], Run]) -> Verdict:
    """If the two differ, a third run tells what the order changed from what any run would."""
    found = list(differences(in_order.events, late.events))
    if not found and not late.status:
        return _agreement(in_order, late, None)
    again = run_in_order()
    if again.status:
        problem = f"run in order a second time, it exited with status {again.status}"
        return Verdict(False, f"the script is not repeatable: {problem}.{_quoted(again.errors)}")
    by_chance = {each.key: each for each in differences(in_order.events, again.events)}
    failure = f"With its tasks late, the script exited with status {late.status}."
    failure += _quoted(late.errors)
    for each in found:
        if each.key not in by_chance:
            lines = ["the result depends on when tasks run.", *_describe(each, "in order", "late")]
            lines.append(_UNTRACKED if each.items and each.items[0].after else _WAIT_FIRST)
            return Verdict(False, "\n".join([*lines, failure] if late.status else lines))
        if each.is_data:
            lines = _describe(by_chance[each.key], "first run", "second run")
            head = "the script is not repeatable, so it cannot be verified. Run twice in order:"
            return Verdict(False, "\n".join([head, *lines, _CHANCE]))
    if late.status:
        return Verdict(False, f"the result depends on when tasks run.\n{failure}\n{_WAIT_FIRST}")
    return _agreement(in_order, late, found[0])


def _agreement(in_order: Run, late: Run, ignored: Difference | None) -> Verdict:
    lines = [f"verified {count(in_order.tasks, 'task')}: the runs in order and late agree"]
    if ignored is not None:
        place = f"{ignored.site.file}:{ignored.site.line}"
        lines.append(f"Values that change from run to run were left out, the first at {place}.")
    if notes := in_order.notes + late.notes:
        lines.append(f"Not every order was tried: {notes[0]}.")
    return Verdict(True, "\n".join(lines))


def _describe(difference: Difference, first: str, second: str) -> list[str]:
    site, items = difference.site, difference.items
    place = f"{site.file}:{site.line}"
    only = f"in only one run ({first if difference.first else second})"
    if site.kind == "array":
        head = f"The global array {site.name!r} " + (
            "ends different" if items else f"exists {only}"
        )
    elif site.kind == "print":
        what = "prints something different" if items else f"prints a line {only}"
        head = f"{place if site.line else 'The script'} {what}"
    elif items is None:
        head = f"Task {site.name!r} ({place}) is submitted {only}"
    else:
        verb = "ends with" if items[0].after else "starts with"
        label = "outcome" if items[0].label == RESULT else items[0].label
        head = f"Task {site.name!r} ({place}) {verb} a different {label}"
    lines = [f"{head}:" if items or site.line else f"{head}."]
    if source := source_text(site.file, site.line):
        lines += [f"    {line}" for line in source.splitlines()]
    if items and items[0].digest.shown != items[1].digest.shown:
        width = max(len(first), len(second)) + 1
        for run, item in zip((first, second), items, strict=True):
            lines.append(f"  {run + ':':{width}} {item.digest.shown}")
    return lines


def _quoted(errors: str) -> str:
    return "".join(f"\n    {line}" for line in errors.splitlines()[-8:])
