"""Edges that a program could do without. Advice is given only if it would shorten the graph."""

from __future__ import annotations

from collections import Counter
from itertools import pairwise
from typing import TYPE_CHECKING

from tensormap._graph.arrays import is_object
from tensormap._graph.edges import conflicts, find_dependencies
from tensormap._layout import Region
from tensormap._recording import Argument, Mode, TaskRecord
from tensormap._report.finding import Finding, listed

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from tensormap._graph.analysis import Analysis

    # An edge of the critical path, and the pairs of arguments that make it.
    Link = tuple[TaskRecord, TaskRecord, list[tuple[Argument, Argument]]]
    Test = Callable[[Argument], bool]

Use = tuple[str, str]  # a task's name and an argument's

_WORTH_SAYING = 1.2  # the least gain in parallelism for which a change is advised
_EDGES_EXAMINED = 2000


def needless_edges(analysis: Analysis, cost: float) -> Iterator[Finding]:
    """`cost` is that of all edges, which bounds what the needless ones cost."""
    links = _critical_links(analysis)
    for title, text in (*_accumulators(analysis, links), *_assumed_writes(analysis, links)):
        yield Finding(title, text, cost)
    if (method := analysis.recording.method) != "exact":
        before = find_dependencies(analysis.tasks, analysis.arrays, "exact").before
        if (better := analysis.parallelism_of(before)) > _WORTH_SAYING * analysis.parallelism:
            yield Finding(
                "False edges",
                f'Method "{method}" orders tasks that share no byte. With "exact" the parallelism '
                f"would be {better:,.1f}, not {analysis.parallelism:,.1f}.",
                cost,
            )


def updated_in_turn(analysis: Analysis) -> str | None:
    """The array that the tasks of the critical path update one after another, if that is all."""
    links = _critical_links(analysis)
    names = [_updated(pairs) for _, _, pairs in links]
    return names[0] if len(names) > 2 and len(set(names)) == 1 else None


def _critical_links(analysis: Analysis) -> list[Link]:
    path = [analysis.tasks[index] for index in analysis.critical_path[:_EDGES_EXAMINED]]
    return [(a, b, list(conflicts(a, b, "exact"))) for a, b in pairwise(path)]


def _is_unmarked(argument: Argument) -> bool:
    """An array that counts as written only because nobody said otherwise."""
    passed = argument.reached == "argument" and _is_array(argument)
    may_be_input = argument.name.partition("[")[0] != "out"
    return passed and may_be_input and argument.mode == "InOut" and not argument.marked


def _is_of_object(argument: Argument) -> bool:
    return argument.mode != "In" and (argument.reached == "object" or is_object(argument.view))


def _is_captured(argument: Argument) -> bool:
    return argument.mode != "In" and argument.reached in ("closure", "global")


def _is_assumed(argument: Argument) -> bool:
    """Whether all of it counts as written, though the task may write only a part, or nothing."""
    return _is_unmarked(argument) or _is_of_object(argument) or _is_captured(argument)


def _is_array(argument: Argument) -> bool:
    return not isinstance(argument.view, Region)


def _same_views(pairs: list[tuple[Argument, Argument]]) -> bool:
    return bool(pairs) and all(_is_array(a) and a.view == b.view for a, b in pairs)


def _updated(pairs: list[tuple[Argument, Argument]]) -> str | None:
    """The name of an array that both tasks are known to read and write, if nothing else joins them.

    It may be one argument or two, as in np.add(total, x, out=total).
    """
    sides = list(zip(*pairs, strict=True)) if _same_views(pairs) else []
    written = [[a.name for a in side if a.mode != "In" and not _is_assumed(a)] for side in sides]
    read = all(any(a.mode in ("In", "InOut") for a in side) for side in sides)
    return written[1][0] if sides and read and all(written) else None


def _accumulators(analysis: Analysis, links: list[Link]) -> Iterator[tuple[str, str]]:
    """Tasks that each bring their own input to one array. Without that, they may be time steps."""

    def inputs(task: TaskRecord) -> object:
        return task.futures, [argument.view for argument in task.arguments]

    totals, blamed = Counter[Use](), Counter[Use]()
    for a, b, pairs in links:
        if (name := _updated(pairs)) and inputs(a) != inputs(b):
            totals[b.name, name] += 1
            blamed.update((b.name, argument.name) for _, argument in pairs)
    if blamed and (gain := _gain(analysis, blamed, _is_array, "Reduce")):
        yield (
            "A chain through one accumulator",
            f"Tasks run one after another only because each updates {_chief(totals)}. If they just "
            "add to it, or take a minimum or a maximum, mark it tm.Reduce: each then fills a "
            f"private array, which is folded in afterwards. {gain}",
        )


def _assumed_writes(analysis: Analysis, links: list[Link]) -> Iterator[tuple[str, str]]:
    blamed = [
        (task.name, argument)
        for a, b, pairs in links
        if all(_is_assumed(argument) or argument.mode == "In" for p in pairs for argument in p)
        for pair in pairs
        for task, argument in zip((a, b), pair, strict=True)
        if _is_assumed(argument)
    ]

    def uses(test: Test) -> Counter[Use]:
        return Counter((name, argument.name) for name, argument in blamed if test(argument))

    if not blamed or not (gain := _gain(analysis, uses(_is_assumed), _is_assumed, "In")):
        return
    if unmarked := uses(_is_unmarked):
        chained = any(
            _is_unmarked(b) and a.mode == b.mode
            for _, _, p in links
            if _same_views(p)
            for a, b in p
        )
        yield (
            "Unmarked arguments",
            "An unmarked array counts as written, and these order the critical path: "
            f"{_chief(unmarked)}. Mark those that are only read with tm.In"
            f"{', and those that are only added to with tm.Reduce' * chained}. {gain}",
        )
    if objects := uses(lambda argument: _is_of_object(argument) and not _is_captured(argument)):
        yield (
            "A shared object",
            "An object counts as written, with every array in it, and these order the critical "
            f"path: {_chief(objects)}. If the tasks only read it, mark it tm.In. If each changes a "
            f"part, name that part with @tm.task(touches=...). {gain}",
        )
    if captured := uses(_is_captured):
        yield (
            "A global or a closure variable",
            "A task that assigns into one counts as writing all of it, and these order the "
            f"critical path: {_chief(captured)}. Pass each task its own slice, name the slice with "
            f"@tm.task(touches=...), or pass a total as tm.Reduce. {gain}",
        )


def _gain(analysis: Analysis, blamed: Counter[Use], test: Test, mode: Mode) -> str | None:
    """What it would gain if these arguments had another mode, as a sentence. None if little."""

    changed: dict[tuple[str, int], Argument] = {}  # tasks share their arguments

    def remarked(name: str, old: Argument) -> Argument:
        if (name, old.name) not in blamed or not test(old):
            return old
        key = name, id(old)
        return changed.get(key) or changed.setdefault(key, old._replace(mode=mode))

    tasks = [
        TaskRecord(name, file, line, tuple([remarked(name, old) for old in arguments]), futures)
        for name, file, line, arguments, futures, *_ in analysis.tasks
    ]
    before = find_dependencies(tasks, analysis.arrays, analysis.recording.method).before
    now, better = analysis.parallelism, analysis.parallelism_of(before)
    if better <= _WORTH_SAYING * now:
        return None
    return f"That could raise the parallelism from {now:,.1f} to as much as {better:,.1f}."


def _chief(blamed: Counter[Use]) -> str:
    most = max(blamed.values())
    return listed(
        [f"{name} of {task}" for (task, name), n in blamed.most_common() if 4 * n >= most]
    )
