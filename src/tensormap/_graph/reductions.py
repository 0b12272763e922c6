"""The edges between tasks that reduce into some memory and tasks that read it.

The map has two kinds of access, and Reduce is a third: it conflicts with reads and with writes, but
not with itself. Entered as a read, it gets its edges to and from writers. Those to and from readers
are found here.

Each distinct view has a group of the tasks that reduced into it, or that read it. A task follows
every member of the groups that it conflicts with, which closes them. Whoever joins a closed group
follows that task, and so all the members: the group can start afresh. A loop of reductions and
reads therefore has edges between neighbouring rounds only.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tensormap._map import TensorMap

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tensormap._recording import Argument, TaskRecord


@dataclass(eq=False)
class _Group:
    members: list[int] = field(default_factory=list)
    closed: bool = False
    conflicting: list[_Group] = field(default_factory=list)


def reduction_edges(tasks: Sequence[TaskRecord], method: str) -> dict[int, set[int]]:
    """For each reader the reducers that it follows, and for each reducer the readers."""
    arguments = {id(argument): argument for task in tasks for argument in task.arguments}
    if not any(argument.mode == "Reduce" for argument in arguments.values()):
        return {}
    joins, overwrites = _find_groups(arguments, method)
    edges = {}
    for index, task in enumerate(tasks):
        own = [joins[id(argument)] for argument in task.arguments if id(argument) in joins]
        met = [other for group in own for other in group.conflicting]
        if found := {member for other in met for member in other.members}:
            edges[index] = found
        for other in met:
            other.closed = True
        for argument in task.arguments:
            for group, covered in overwrites.get(id(argument), ()):
                group.closed = True
                if covered:  # whoever would follow the members follows this task
                    group.members = []
        for group in own:
            if group.closed:
                group.members, group.closed = [], False
            group.members.append(index)
    return edges


def _find_groups(
    arguments: dict[int, Argument], method: str
) -> tuple[dict[int, _Group], dict[int, list[tuple[_Group, bool]]]]:
    """By an argument's id: the group that a read or a reduction joins; and the groups that a write
    meets, each with whether it has the very same view."""
    reducers = {a.view: _Group() for a in arguments.values() if a.mode == "Reduce"}
    index, groups = TensorMap(method=method), list(reducers.items())
    for number, view in enumerate(reducers):
        index.insert(view, number)
    readers = {}
    for view in dict.fromkeys(a.view for a in arguments.values() if a.mode == "In"):
        if met := [groups[number][1] for number in index.lookup_all(view)]:
            readers[view] = _Group(conflicting=met)
            for group in met:
                group.conflicting.append(readers[view])
    for number, view in enumerate(readers, len(groups)):
        index.insert(view, number)
    groups += readers.items()
    joins, overwrites = {}, {}
    for key, (_, mode, _, view, *_) in arguments.items():
        if mode == "Reduce":
            joins[key] = reducers[view]
        elif mode != "In":
            overwrites[key] = [(groups[n][1], groups[n][0] == view) for n in index.lookup_all(view)]
        elif view in readers:
            joins[key] = readers[view]
    return joins, overwrites
