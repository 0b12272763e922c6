"""Place the nodes of a layered graph so that its edges are short and cross little.

This is the barycentre heuristic. An edge gets a waypoint in each column that it passes. Sweeps to
the right and to the left then move every point to the mean of its neighbours in the column before.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

_WAYPOINT = 0.25  # the height of a passing edge, where a node's is 1
_SWEEPS = 5


class Placement(NamedTuple):
    height: float
    nodes: list[float]  # the middle of each node, from the top
    routes: list[list[float]]  # each edge's height in every column from its source to its target


def place(columns: list[int], edges: list[tuple[int, int]]) -> Placement:
    points: defaultdict[int, list[int]] = defaultdict(list)
    for node, column in enumerate(columns):
        points[column].append(node)
    size = [1.0] * len(columns)
    routes = []
    for source, target in edges:
        route = [source]
        for column in range(columns[source] + 1, columns[target]):
            route.append(len(size))
            points[column].append(len(size))
            size.append(_WAYPOINT)
        routes.append([*route, target])
    left: list[list[int]] = [[] for _ in size]
    right: list[list[int]] = [[] for _ in size]
    for route in routes:
        for a, b in pairwise(route):
            right[a].append(b)
            left[b].append(a)

    height = max((sum(size[point] for point in column) for column in points.values()), default=0.0)
    y = [height / 2] * len(size)
    for sweep in range(_SWEEPS):
        neighbours = right if sweep % 2 else left
        for column in sorted(points, reverse=bool(sweep % 2)):
            for point in points[column]:
                if neighbours[point]:
                    y[point] = _mean([y[other] for other in neighbours[point]])
            points[column].sort(key=y.__getitem__)
            _spread(points[column], y, size, height)
    return Placement(height, y[: len(columns)], [[y[point] for point in route] for route in routes])


def place_in_rows(columns: list[int], rows: list[int], edges: list[tuple[int, int]]) -> Placement:
    """For nodes whose rows are given. A long edge runs along the gap above its target's row."""
    y = [row + 0.5 for row in rows]
    routes = [[y[a], *[rows[b]] * (columns[b] - columns[a] - 1), y[b]] for a, b in edges]
    return Placement(max(rows) + 1, y, routes)


def _spread(points: list[int], y: list[float], size: list[float], height: float) -> None:
    """Move a sorted column's points as little as will part them, by pooling those that collide."""
    pools: list[list[float]] = []  # the free space that each point wants above it
    used = 0.0
    for point in points:
        pools.append([y[point] - size[point] / 2 - used])
        used += size[point]
        while len(pools) > 1 and _mean(pools[-2]) > _mean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    gaps = [gap for pool in pools for gap in [min(max(_mean(pool), 0), height - used)] * len(pool)]
    top = 0.0
    for point, gap in zip(points, gaps, strict=True):
        y[point] = gap + top + size[point] / 2
        top += size[point]


def _mean(values: list[float]) -> float:
    """Not from `statistics`, a name that programs give to modules of their own."""
    return sum(values) / len(values)
