"""Why one task follows another, or does not."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Literal

from tensormap._graph.arrays import is_object, place_of
from tensormap._graph.counting import Budget
from tensormap._graph.edges import conflicts, hazard, overlapping
from tensormap._graph.paths import shortest_path
from tensormap._graph.sharing import Sharing, sharing
from tensormap._layout import Region
from tensormap._text import count, printable, source_text

if TYPE_CHECKING:
    from tensormap._graph.analysis import Analysis
    from tensormap._recording import Argument, TaskRecord

Kind = Literal["conflict", "future", "path", "independent"]
_STEPS_SHOWN = 12
VERBS = {"In": "reads", "Out": "writes", "InOut": "updates", "Reduce": "reduces into"}
_ROUTES = {"object": "in an object", "closure": "a closure variable", "global": "a global"}


@dataclass(frozen=True, repr=False)
class Reason:
    """The answer of `Graph.why`. It prints as a few sentences. Pairs are (earlier, later)."""

    kind: Kind
    path: tuple[int, ...]  # from the earlier task to the later one; empty if independent
    sources: tuple[str, str]  # the lines that submitted them, as "file:line"
    _text: str = field(compare=False)
    hazard: str | None = None  # "read after write", "write after read" or "write after write"
    arguments: tuple[str, str] | None = None
    elements: tuple[tuple[int, ...], tuple[int, ...]] | None = None  # an index into each argument
    shared: int | None = None  # how many elements they share, of the one with the wider elements

    def __bool__(self) -> bool:
        return self.kind != "independent"

    def __repr__(self) -> str:
        return printable(self._text)


def why(analysis: Analysis, first: int, last: int) -> Reason:
    """Explain the order of two tasks, with `first` submitted before `last`."""
    if reason := _direct(analysis, first, last):
        return reason
    sources = _sources(analysis, first, last)
    earlier, later = _title(analysis, first), _title(analysis, last)
    path = shortest_path(analysis.before, first, last)
    if not path:
        text = f"Tasks {earlier} and {later} are independent: they may run at the same time."
        if total := _common_reduction(analysis.tasks[first], analysis.tasks[last]):
            text += f"\n  Both reduce into {total.name}, and are folded in by order of submission."
        return Reason("independent", (), sources, text)
    lines = [f"Task {later} follows task {earlier} through other tasks:"]
    lines.append(f"  {earlier} at {sources[0]}")
    for step, (a, b) in enumerate(pairwise(path)):
        if step < _STEPS_SHOWN or b == last:
            link = _direct(analysis, a, b)
            cause = (link and link.hazard) or "takes its future"
            lines.append(f"  {_title(analysis, b)} at {_sources(analysis, a, b)[1]}: {cause}")
        elif step == _STEPS_SHOWN:
            lines.append(f"  and {len(path) - _STEPS_SHOWN - 2:,} more, then")
    return Reason("path", tuple(path), sources, "\n".join(lines))


def _common_reduction(earlier: TaskRecord, later: TaskRecord) -> Argument | None:
    pairs = overlapping(earlier, later, "exact")
    return next((b for a, b in pairs if a.mode == b.mode == "Reduce"), None)


def _direct(analysis: Analysis, first: int, last: int) -> Reason | None:
    earlier, later = analysis.tasks[first], analysis.tasks[last]
    method, sources = analysis.recording.method, _sources(analysis, first, last)
    opening = f"Task {_title(analysis, last)} follows task {_title(analysis, first)}"
    pairs = list(conflicts(earlier, later, "exact"))
    if not pairs and first in later.futures:
        lines = [f"{opening}: it takes that task's future."]
        lines += _submission(f"task {first}", earlier) + _submission(f"task {last}", later)
        return Reason("future", (first, last), sources, "\n".join(lines))
    if not pairs and first in analysis.before[last]:
        pairs = list(conflicts(earlier, later, method))
    if not pairs:
        return None
    # A flow of data says most, and "read after write" sorts first.
    a, b = min(pairs, key=lambda pair: str(hazard(pair[0].mode, pair[1].mode)))
    cause, found = hazard(a.mode, b.mode), sharing(a.view, b.view, Budget())
    lines = [f"{opening}: {cause}."]
    lines += _submission(_access(first, a), earlier) + _submission(_access(last, b), later)
    lines.append(f"  {_what_is_shared(a, b, found, method)}")
    elements, size = (None, None) if is_object(a.view) else found[1:]
    text = "\n".join(lines)
    return Reason("conflict", (first, last), sources, text, cause, (a.name, b.name), elements, size)


def _what_is_shared(a: Argument, b: Argument, found: Sharing, method: str) -> str:
    if is_object(a.view):
        return f"{a.name} and {b.name} are the same object"
    if found.verdict == "disjoint":
        return f'They share no byte: method "{method}" cannot tell, and "exact" can.'
    if found.elements is None:
        return "The search for a shared byte ran out of budget, so they may overlap."
    verb = "is" if place_of(a.view)[1].itemsize == place_of(b.view)[1].itemsize else "overlaps"
    text = f"{_element(a, found.elements[0])} {verb} {_element(b, found.elements[1])}"
    if found.size and found.size > 1:
        unit = "byte" if isinstance(a.view, Region) else "element"
        text += f", one of {count(found.size, f'shared {unit}')}"
    return text


def _submission(subject: str, task: TaskRecord) -> list[str]:
    code = source_text(task.file, task.line).splitlines()
    return [f"  {subject} at {task.file}:{task.line}", *[f"      {line}" for line in code]]


def manner(argument: Argument) -> str:
    """An argument's mode, and how it came by it."""
    mode = argument.mode if argument.marked else f"unmarked, so {argument.mode}"
    return mode if argument.reached == "argument" else f"{_ROUTES[argument.reached]}; {mode}"


def _access(task: int, argument: Argument) -> str:
    return f"task {task} {VERBS[argument.mode]} {argument.name} ({manner(argument)})"


def _element(argument: Argument, index: tuple[int, ...]) -> str:
    if isinstance(argument.view, Region):
        return f"byte {index[0]} of {argument.name}"
    subscript = f"[{', '.join(map(str, index)) or '()'}]"
    if argument.name.startswith("argument "):
        return f"element {subscript} of {argument.name}"
    return argument.name + subscript


def _title(analysis: Analysis, task: int) -> str:
    return f"{task} ({analysis.tasks[task].name})"


def _sources(analysis: Analysis, first: int, last: int) -> tuple[str, str]:
    a, b = analysis.tasks[first], analysis.tasks[last]
    return f"{a.file}:{a.line}", f"{b.file}:{b.line}"
