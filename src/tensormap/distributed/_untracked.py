"""What a call holds that has no versions. A task's change to it would be lost, so that is an error.

On one machine such a change is merely unordered: a write to an array in a closure, say.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tensormap._native.runtime import is_inert
from tensormap._runtime.calls import Call, parameter_name
from tensormap._runtime.containers import CONTAINERS, map_items
from tensormap._runtime.tracking import Promised
from tensormap.distributed._pickling import dumps
from tensormap.distributed._views import Array

COLLECTIONS = (list, deque, dict, set)


class Unchanging(NamedTuple):
    """Something that a task must leave as it is, and what to say if it does not."""

    value: Any
    problem: str


def unmarked(call: Call) -> list[tuple[str, Any]]:
    """The containers and objects among the arguments that no mark or rule covers, by name."""
    seen, found = {id(item.value) for item in call.tracked}, []

    def visit(name: str, value: Any) -> Any:
        if id(value) not in seen and (isinstance(value, CONTAINERS) or not is_inert(value)):
            seen.add(id(value))
            found.append((name, value))
            if isinstance(value, CONTAINERS):
                map_items(value, lambda _, item: visit(name, item))
        return value

    code, owner = getattr(call.fn, "__code__", None), getattr(call.fn, "__self__", None)
    visit("self", owner)
    for position, value in enumerate(call.args):
        visit(parameter_name(code, position, owner is not None), value)
    for name, value in call.kwargs.items():
        visit(name, value)
    return found


def unmarked_collections(values: list[tuple[str, Any]]) -> list[Unchanging]:
    """One that holds futures is left out: on one machine, too, the task gets a copy of it."""
    return [
        Unchanging(
            value,
            f"the task changed a {type(value).__name__} in its argument {name}; on a cluster, that "
            "needs the mark tm.InOut (or tm.In, if the change need not be kept)",
        )
        for name, value in values
        if isinstance(value, COLLECTIONS)
        and not any(isinstance(item, Promised) for item in _items(value))
    ]


def hidden_array(array: Array) -> Unchanging:
    return Unchanging(
        array,
        f"the task wrote to an array of shape {array.shape} that it reached through a closure, a "
        "global or an unmarked object; on a cluster, pass the array as an argument, or mark the "
        "object tm.InOut",
    )


@contextmanager
def left_alone(watched: list[Unchanging]) -> Iterator[None]:
    """Raise RuntimeError if the block changes one of these. A collection's items may change."""
    before = [_snapshot(value) for value, _ in watched]
    yield
    for (value, problem), (old, _) in zip(watched, before, strict=True):
        if _snapshot(value)[0] != old:
            raise RuntimeError(problem)


def _snapshot(value: Any) -> tuple[Any, list[Any]]:
    """What to compare, and what to hold meanwhile so that no id is used again."""
    if isinstance(value, COLLECTIONS):
        items = _items(value)
        return [*map(id, items)], items
    return hash(dumps(value)), []


def _items(collection: Any) -> list[Any]:
    return [*collection, *collection.values()] if isinstance(collection, dict) else [*collection]
