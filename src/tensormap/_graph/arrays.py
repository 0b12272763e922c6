"""Sort a recording's arguments by the array that they were cut from."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

from tensormap._layout import LogicalTensor, Region
from tensormap._layout.geometry import Geometry
from tensormap._layout.logical import parts_behind
from tensormap._recording import IDENTITY_TILE, collector_paused

if TYPE_CHECKING:
    from collections.abc import Iterable

    from tensormap._recording import Argument, TaskRecord

View = LogicalTensor | Region


class Array(NamedTuple):
    """The arguments of one allocation, or of one unbroken range where that is unknown."""

    allocation: int
    low: int  # the bytes [low, high) of their storage
    high: int
    whole: Geometry | None  # its layout, if all the arguments were cut from the same one
    arguments: list[Argument]


def place_of(view: View) -> tuple[object, int]:
    """A view's storage, and what to add to its offset. A mapping goes by its place in the file."""
    if isinstance(view, Region):
        return (view.base, view.tile), 0
    root = parts_behind(view)[0]
    return root.aliases[0] if root.aliases else (root.storage, 0)


def geometry_of(view: View) -> Geometry:
    if isinstance(view, Region):
        return Geometry(view.offset, 1, (view.size,), (1,))
    return parts_behind(view)[1]


def is_object(view: View) -> bool:
    """Whether it stands for an object that is tracked by identity."""
    return isinstance(view, Region) and view.tile == IDENTITY_TILE


def root_of(view: View) -> Geometry:
    """The layout of the array that a view was cut from."""
    return geometry_of(view) if isinstance(view, Region) else parts_behind(view)[0].geometry


@collector_paused()
def find_arrays(tasks: Iterable[TaskRecord]) -> list[list[Array]]:
    """The arrays, in groups that lie on the same addresses. Empty views belong to none.

    A group has several arrays only when memory was freed and came back.
    """
    distinct = {id(argument): argument for task in tasks for argument in task.arguments}
    by_root: defaultdict[tuple[tuple[object, int], int, Geometry], list[Argument]]
    by_root = defaultdict(list)
    for argument in distinct.values():
        view, geometry = argument.view, geometry_of(argument.view)
        if geometry.itemsize and 0 not in geometry.shape:
            by_root[place_of(view), argument.allocation, root_of(view)].append(argument)
    storages: defaultdict[object, defaultdict[object, list[Array]]]
    storages = defaultdict(lambda: defaultdict(list))
    for ((storage, shift), allocation, root), arguments in by_root.items():
        root = root._replace(offset=root.offset + shift)
        first, last = root.bounds() or (0, 0)
        array = Array(allocation, first, last + 1, root, arguments)
        storages[storage][allocation or root].append(array)
    return [
        _merge_unknown(group)
        for allocations in storages.values()
        for group in _touching(map(_merge, allocations.values()))
    ]


def _touching(arrays: Iterable[Array]) -> list[list[Array]]:
    groups: list[list[Array]] = []
    high = 0
    for array in sorted(arrays, key=lambda array: array.low):
        # Neighbouring pieces of an unknown allocation are one array. Known neighbours are two.
        if not groups or array.low > high or (array.low == high and array.allocation):
            groups.append([])
            high = array.high
        groups[-1].append(array)
        high = max(high, array.high)
    return groups


def _merge_unknown(arrays: list[Array]) -> list[Array]:
    known = [array for array in arrays if array.allocation]
    if len(known) > 1:
        unknown = [array for array in arrays if not array.allocation]
        return known + ([_merge(unknown)] if unknown else [])
    return [_merge(arrays)]


def _merge(arrays: list[Array]) -> Array:
    if len(arrays) == 1:
        return arrays[0]
    low, high = min(array.low for array in arrays), max(array.high for array in arrays)
    return Array(
        max(array.allocation for array in arrays),
        low,
        high,
        next((array.whole for array in arrays if (array.low, array.high) == (low, high)), None),
        [argument for array in arrays for argument in array.arguments],
    )
