"""Count the elements that two views share, without listing them.

A view's bytes are a run, repeated along each axis. In units of the gcd of all the strides, the
elements of one view start at a set of integers of that form, and those that would touch the other
view are a second such set. The count is the size of their intersection.

A set is *nested* if each stride is at least the extent of the axes below it. Every slice of a dense
array is. Cut the set with the larger outer stride into its copies along that axis. At most two
copies straddle the other set's ends. Between its ends that set is periodic, so the other copies
give the same few counts over and over. Slices of one array take a dozen steps, whatever their size.

The worst cases are long periods (a diagonal against a column) and sets that are not nested, which
are listed. Both spend from a budget, and past it the count is unknown.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from tensormap._layout.geometry import Geometry


@dataclass
class Budget:
    steps: int = 200_000  # a step takes a microsecond or two


class Runs(NamedTuple):
    """The integers of [start, start + length), repeated along each axis."""

    start: int
    length: int
    axes: tuple[tuple[int, int], ...]  # (stride, size), by ascending stride

    @property
    def extent(self) -> int:
        return self.length + sum([stride * (size - 1) for stride, size in self.axes])


def runs_of(geometry: Geometry) -> Runs:
    """The same bytes with positive strides, and with every axis merged that leaves no gap."""
    start, length, shape, strides = geometry
    steps = [(stride, size) for size, stride in zip(shape, strides, strict=True) if size > 1]
    start += sum([stride * (size - 1) for stride, size in steps if stride < 0])
    return _merged(start, length, sorted([(abs(step), size) for step, size in steps if step]))


def count_shared(a: Geometry, b: Geometry, budget: Budget) -> int | None:
    """How many elements of `a`, or of `b` if its elements are wider, have a byte in the other.

    Elements at one address, as in a broadcast, count once. None if the budget runs out.
    """
    if b.itemsize > a.itemsize:
        a, b = b, a
    unit = math.gcd(*a.strides, *b.strides) or 1
    starts, others = _starts(a.shape, a.strides, unit), _starts(b.shape, b.strides, unit)
    # An element of `a` meets one of `b` if it starts between `low` and `high` units after it.
    distance = b.offset - a.offset
    low, high = -((a.itemsize - 1 - distance) // unit), (distance + b.itemsize - 1) // unit
    if low > high:
        return 0
    if not (starts.axes or others.axes):  # two plain ranges, which cost next to nothing
        end = min(starts.start + starts.length, others.start + others.length + high)
        return max(end - max(starts.start, others.start + low), 0)
    if budget.steps <= 0:
        return None
    targets = _merged(others.start + low, others.length + high - low, list(others.axes))
    budget.steps -= 10
    if _is_nested(starts) and _is_nested(targets):
        return _intersect_nested(starts, targets, budget)
    size = sum(runs.length * math.prod(n for _, n in runs.axes) for runs in (starts, targets))
    if size > 10 * budget.steps:
        return None
    budget.steps -= size // 10
    return len(_listed(starts) & _listed(targets))


@lru_cache(maxsize=1024)
def _starts(shape: tuple[int, ...], strides: tuple[int, ...], unit: int) -> Runs:
    """Where the elements start, in units from the first."""
    return runs_of(Geometry(0, 1, shape, tuple([stride // unit for stride in strides])))


def _merged(start: int, length: int, ascending: list[tuple[int, int]]) -> Runs:
    axes: list[tuple[int, int]] = []
    for stride, size in ascending:
        if not axes and stride <= length:
            length += stride * (size - 1)
        elif axes and stride % axes[-1][0] == 0 and stride <= math.prod(axes[-1]):
            inner, copies = axes.pop()
            axes.append((inner, copies + stride // inner * (size - 1)))
        else:
            axes.append((stride, size))
    return Runs(start, length, tuple(axes))


def _is_nested(runs: Runs) -> bool:
    extent = runs.length
    for stride, size in runs.axes:
        if stride < extent:
            return False
        extent += stride * (size - 1)
    return True


def _intersect_nested(a: Runs, b: Runs, budget: Budget) -> int | None:
    total, pending = 0, [(a, b, 1)]  # two sets, and how often their count occurs
    while pending:
        a, b, times = pending.pop()
        if a.axes[-1:] < b.axes[-1:]:
            a, b = b, a
        end = b.start + b.extent
        if not a.axes:
            total += times * max(min(a.start + a.length, end) - max(a.start, b.start), 0)
            continue
        (stride, size), inner = a.axes[-1], a.axes[:-1]
        extent = a.extent - stride * (size - 1)
        # The copies that reach between b's ends, and those that lie wholly between them.
        first = max(-((a.start + extent - 1 - b.start) // stride), 0)
        stop = min((end - 1 - a.start) // stride + 1, size)
        low = min(max(-((a.start - b.start) // stride), first), stop)
        high = max(min((end - extent - a.start) // stride + 1, stop), low)
        period = b.axes[-1][0] // math.gcd(stride, b.axes[-1][0]) if b.axes else 1
        inside = range(low, min(high, low + period))
        if len(inside) + 2 > budget.steps:
            return None
        copies = [(copy, -((copy - high) // period)) for copy in inside]
        copies += [(copy, 1) for copy in (*range(first, low), *range(high, stop))]
        budget.steps -= len(copies) + 1
        for copy, repeats in copies:
            pending.append((Runs(a.start + copy * stride, a.length, inner), b, times * repeats))
    return total


def _listed(runs: Runs) -> set[int]:
    members = set(range(runs.start, runs.start + runs.length))
    for stride, size in runs.axes:
        members = {member + copy * stride for member in members for copy in range(size)}
    return members
