"""The shape of the array on which a footprint is drawn."""

from __future__ import annotations

import math
from itertools import pairwise, zip_longest
from typing import TYPE_CHECKING

from tensormap._layout.geometry import Geometry

if TYPE_CHECKING:
    from tensormap._graph.arrays import Array

Layout = tuple[int, tuple[int, ...], tuple[int, ...]]  # a Geometry without its offset


def shape_to_draw(array: Array, layouts: list[Layout]) -> Geometry:
    """The array's own dense layout, unless it is unknown or flat: then what its views imply."""
    whole = array.whole
    if whole is not None:
        size = math.prod(whole.shape) * whole.itemsize
        dense = (whole.offset, size) == (array.low, array.high - array.low)
        if dense and len(whole.shape) >= (2 if any(len(s) > 1 for _, s, _ in layouts) else 1):
            return whole
    itemsize = math.gcd(*(itemsize for itemsize, _, _ in layouts))
    strides = [itemsize]
    for found in zip_longest(*map(_pitches, layouts), fillvalue=0):
        pitch = math.gcd(*found)
        if pitch > strides[0] and pitch % strides[0] == 0:
            strides.insert(0, pitch)
    shape = [-(-(array.high - array.low) // strides[0])]
    shape += [outer // inner for outer, inner in pairwise(strides)]
    return Geometry(array.low, itemsize, tuple(shape), tuple(strides))


def _pitches(layout: Layout) -> list[int]:
    """The strides that step from row to row, from plane to plane and so on."""
    itemsize, shape, strides = layout
    steps = sorted({abs(step) for size, step in zip(shape, strides, strict=True) if size > 1} - {0})
    is_column = len(steps) == 1 and steps[0] > 2 * itemsize
    return steps if is_column else steps[1:]
