"""Paths in a graph given as `before`: for each task, the tasks that it follows, ascending."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Sequence

_BLOCK = 1 << 14  # ancestors tracked at a time, which bounds the reduction's memory to 2 kB a task


def depths(before: Sequence[Sequence[int]]) -> list[int]:
    """For each task, the number of edges on the longest path that leads to it."""
    depth: list[int] = []
    for others in before:
        depth.append(max(map(depth.__getitem__, others), default=-1) + 1)
    return depth


def longest_path(before: Sequence[Sequence[int]], costs: Sequence[float]) -> list[int]:
    """The path with the greatest total cost."""
    total: list[float] = []
    for others, cost in zip(before, costs, strict=True):
        total.append(max(map(total.__getitem__, others), default=0.0) + cost)
    path = []
    candidates: Sequence[int] = range(len(total))
    while candidates:
        path.append(max(candidates, key=total.__getitem__))
        candidates = before[path[-1]]
    return path[::-1]


def shortest_path(before: Sequence[Sequence[int]], first: int, last: int) -> list[int]:
    """A path from `first` to `last` with the fewest edges, or [] if there is none."""
    following = {last: last}
    queue = deque([last])
    while queue and first not in following:
        task = queue.popleft()
        for other in before[task]:
            if other >= first and other not in following:
                following[other] = task
                queue.append(other)
    if first not in following:
        return []
    path = [first]
    while path[-1] != last:
        path.append(following[path[-1]])
    return path


def transitive_reduction(before: Sequence[Sequence[int]]) -> list[list[int]]:
    """The same graph without the edges that a longer path implies."""
    last_use = list(range(len(before)))
    for task, others in enumerate(before):
        for other in others:
            last_use[other] = task
    reduced: list[list[int]] = [[] for _ in before]
    for low in range(0, len(before), _BLOCK):
        high = low + _BLOCK
        ancestors: list[int] = []  # of each task from `low` on, as bits, among low..high
        for task in range(low, max(last_use[low:high]) + 1):
            reached, kept = 0, []
            for other in reversed(before[task]):  # only a later task can lead back to `other`
                if other < low:
                    break
                if other < high and not reached >> (other - low) & 1:
                    kept.append(other)
                    reached |= 1 << (other - low)
                reached |= ancestors[other - low]
            ancestors.append(reached)
            reduced[task] += reversed(kept)
    return reduced
