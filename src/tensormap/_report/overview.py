"""Choose what a picture of the graph shows: every task, or groups of them if they are too many."""

from __future__ import annotations

from collections import Counter, defaultdict
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from tensormap._graph.paths import transitive_reduction
from tensormap._report.palette import FAILED, NOT_RUN, OTHER, Palette
from tensormap._text import count, shorten

if TYPE_CHECKING:
    from tensormap._graph.analysis import Analysis

# Of a picture with every task in it. The length is that of all its edges, in columns.
_MAX_COLUMNS, _MAX_ROWS, _MAX_LENGTH = 64, 72, 4000
_MOST_STAGES, _LETTERS_ACROSS = 10, 140  # of a picture of groups


class Node(NamedTuple):
    column: int
    name: str
    size: int  # how many tasks it stands for
    task: int  # the one that a click selects
    colour: str
    critical: bool
    status: str  # "failed", "skipped" or "cancelled", and otherwise empty


class Link(NamedTuple):
    source: int  # positions in the list of nodes
    target: int
    edge: tuple[int, int]  # the edge that a click selects
    critical: bool


class Overview(NamedTuple):
    nodes: list[Node]
    links: list[Link]
    grouped: bool
    caption: str


def overview(analysis: Analysis, palette: Palette) -> Overview:
    sizes = Counter(analysis.depths)
    if len(sizes) <= _MAX_COLUMNS and max(sizes.values(), default=0) <= _MAX_ROWS:
        picture = _every_task(analysis, palette)
        depths = analysis.depths
        length = sum(depths[link.target] - depths[link.source] for link in picture.links)
        if length <= _MAX_LENGTH:
            return picture
    return _groups(analysis, palette, steps=len(sizes))


def _node(
    analysis: Analysis, palette: Palette, column: int, task: int, size: int, critical: bool
) -> Node:
    label, status = palette.labels[task], _mark(analysis.tasks[task].status)
    colour = FAILED if status == "failed" else palette.colours[label]
    return Node(column, label, size, task, colour, critical, status)


def _mark(status: str) -> str:
    return status if status == "failed" or status in NOT_RUN else ""


def _every_task(analysis: Analysis, palette: Palette) -> Overview:
    path = analysis.critical_path
    on_path, path_edges = set(path), set(pairwise(path))
    nodes = [
        _node(analysis, palette, depth, index, 1, index in on_path)
        for index, depth in enumerate(analysis.depths)
    ]
    links = [
        Link(a, b, (a, b), (a, b) in path_edges)
        for b, others in enumerate(analysis.reduced)
        for a in others
    ]
    caption = "Edges that a longer path implies are left out." if nodes else "No tasks."
    return Overview(nodes, links, False, caption)


def _groups(analysis: Analysis, palette: Palette, steps: int) -> Overview:
    """A node for the tasks of one name and outcome in one stage, which is a range of depths."""
    colour, path = palette.colours, analysis.critical_path
    letters = max(len(shorten(label)) for label in colour if colour[label] != OTHER)
    stages = min(steps, _MOST_STAGES, _LETTERS_ACROSS // (letters + 7))
    members: defaultdict[tuple[int, str, str], list[int]] = defaultdict(list)
    for index, (task, depth) in enumerate(zip(analysis.tasks, analysis.depths, strict=True)):
        fill = colour[palette.labels[index]]
        members[depth * stages // steps, _mark(task.status), fill].append(index)
    on_path = set(path)
    nodes: list[Node] = []
    group = [0] * len(analysis.tasks)
    for (stage, _, fill), tasks in sorted(members.items()):
        for index in tasks:
            group[index] = len(nodes)
        chosen = max(on_path.intersection(tasks) or tasks, key=analysis.costs.__getitem__)
        node = _node(analysis, palette, stage, chosen, len(tasks), False)
        nodes.append(node._replace(name="others") if fill == OTHER else node)
    examples: dict[tuple[int, int], tuple[int, int]] = {}
    for b, others in enumerate(analysis.before):
        for source, a in dict(zip(map(group.__getitem__, others), others, strict=True)).items():
            examples[source, group[b]] = a, b
    critical = {(group[a], group[b]): (a, b) for a, b in pairwise(path)}
    examples |= critical
    before: list[list[int]] = [[] for _ in nodes]
    for source, target in sorted(examples):
        if nodes[source].column < nodes[target].column:
            before[target].append(source)
    links = [
        Link(source, target, examples[source, target], (source, target) in critical)
        for target, sources in enumerate(transitive_reduction(before))
        for source in sources
    ]
    caption = (
        f"{count(len(group), 'task')} in {count(steps, 'step')}, "
        f"grouped by name into {count(stages, 'stage')}."
    )
    return Overview(nodes, links, True, caption)
