"""Sort a recording's arguments by the array that they were cut from."""

from __future__ import annotations

from collections import defaultdict
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from tensormap._layout import LogicalTensor, Region
from tensormap._layout.geometry import Geometry
from tensormap._layout.logical import parts_behind
from tensormap._recording import IDENTITY_TILE, collector_paused

if TYPE_CHECKING:
    from collections.abc import Iterable

    from tensormap._recording import Argument, TaskRecord

View = LogicalTensor | Region


class Placed(NamedTuple):
    argument: Argument
    geometry: Geometry  # in its storage. A mapping goes by its place in the file


class Array(NamedTuple):
    """The views of one allocation, or of one unbroken range where that is unknown."""

    allocation: int
    low: int  # the bytes [low, high) of their storage
    high: int
    whole: Geometry | None  # its layout, if all the views were cut from the same one
    views: list[Placed]


def place_of(view: View) -> tuple[object, Geometry, Geometry]:
    """A view's storage, its layout there, and the layout of the array that it was cut from."""
    if isinstance(view, Region):
        geometry = Geometry(view.offset, 1, (view.size,), (1,))
        return (view.base, view.tile), geometry, geometry
    root, geometry = parts_behind(view)
    if not root.aliases:
        return root.storage, geometry, root.geometry
    file, shift = root.aliases[0]
    own, whole = (old._replace(offset=old.offset + shift) for old in (geometry, root.geometry))
    return file, own, whole


def is_object(view: View) -> bool:
    """Whether it stands for an object that is tracked by identity."""
    return isinstance(view, Region) and view.tile == IDENTITY_TILE


@collector_paused()
def find_arrays(tasks: Iterable[TaskRecord]) -> list[list[Array]]:
    """The arrays, in groups that lie on the same addresses. Empty views belong to none.

    A group has several arrays only when memory was freed and came back.
    """
    distinct = {id(argument): argument for task in tasks for argument in task.arguments}
    by_root: defaultdict[tuple[object, int, Geometry], list[Placed]] = defaultdict(list)
    for argument in distinct.values():
        storage, geometry, root = place_of(argument.view)
        if geometry.itemsize and 0 not in geometry.shape:
            by_root[storage, argument.allocation, root].append(Placed(argument, geometry))
    storages: defaultdict[object, dict[object, list[Array]]] = defaultdict(dict)
    bounds = cache(Geometry.bounds)  # temporaries come back to a few places
    for (storage, allocation, root), views in by_root.items():
        first, last = bounds(root) or (0, 0)
        array = Array(allocation, first, last + 1, root, views)
        storages[storage].setdefault(allocation or root, []).append(array)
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
        [view for array in arrays for view in array.views],
    )
