"""Where two runs of a script differ."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from tensormap._verify.log import Event, Item, Site

Pair = tuple[Event | None, Event | None]
_INDEX = re.compile(r"\[\d+\]")
_MOST_SEARCHED = 200


class Difference(NamedTuple):
    """One item of an event differs, or only one of the runs has the event."""

    first: Event | None
    second: Event | None
    items: tuple[Item, Item] | None = None

    @property
    def site(self) -> Site:
        return next(event.site for event in (self.first, self.second) if event)

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for two comparisons with the same first run, if they differ in the same place."""
        item = _group(self.items[0]) if self.items and self.site.kind == "task" else None
        return self.site, self.first and self.first.position, item

    @property
    def is_data(self) -> bool:
        return self.items[0].is_data if self.items else self.site.kind != "print"


def differences(first: list[Event], second: list[Event]) -> Iterator[Difference]:
    """In the order of the program. `first` is a run in order."""
    for one, other in _in_order(list(_pairs(first, second))):
        if one is None or other is None:
            yield Difference(one, other)
        else:
            yield from (Difference(one, other, items) for items in _differing_items(one, other))


def _differing_items(one: Event, other: Event) -> list[tuple[Item, Item]]:
    """A late task may have more items: what its objects held at `submit`, as well as at its start.

    Items that differ only in an index are compared in any order, since they may be a set's.
    """
    groups: dict[object, list[Item]] = defaultdict(list)
    for item in other.items:
        groups[_group(item)].append(item)
    unmatched = Counter((_group(item), item.digest.code) for item in other.items)
    found = []
    for item in one.items:
        if unmatched[key := (_group(item), item.digest.code)]:
            unmatched[key] -= 1
        elif group := groups[_group(item)]:
            namesake = next(
                (each for each in reversed(group) if each.label == item.label), group[-1]
            )
            if namesake.digest.code != item.digest.code:
                found.append((item, namesake))
    return found if any(item.matters for pair in found for item in pair) else []


def _group(item: Item) -> object:
    return _INDEX.sub("", item.label), item.after


def _pairs(first: list[Event], second: list[Event]) -> Iterator[Pair]:
    sites: dict[Site, tuple[list[Event], list[Event]]] = defaultdict(lambda: ([], []))
    for side, events in enumerate((first, second)):
        for event in events:
            sites[event.site][side].append(event)
    for ones, others in sites.values():
        if not all(event.ordered for event in ones + others):
            equal, ones, others = _match_by_content(ones, others)
            yield from equal
        yield from zip_longest(ones, others)


def _match_by_content(
    ones: list[Event], others: list[Event]
) -> tuple[list[Pair], list[Event], list[Event]]:
    """The pairs that agree, and what is left on each side."""
    waiting: dict[object, list[Event]] = defaultdict(list)
    for event in reversed(others):
        waiting[_content(event)].append(event)
    equal: list[Pair] = []
    left = []
    for event in ones:
        if same := waiting[_content(event)]:
            equal.append((event, same.pop()))
        else:
            left.append(event)
    rest = [event for events in waiting.values() for event in events]
    for event in list(left) if len(left) <= _MOST_SEARCHED else ():
        if match := next((each for each in rest if not _differing_items(event, each)), None):
            equal.append((event, match))
            left.remove(event)
            rest.remove(match)
    return equal, left, sorted(rest, key=lambda event: event.position)


def _in_order(pairs: list[Pair]) -> list[Pair]:
    """An event of the second run alone comes after the last common event before it."""
    common = sorted((other.position, one.position) for one, other in pairs if one and other)

    def place(pair: Pair) -> tuple[int, int]:
        one, other = pair
        if one is not None:
            return one.position, -1
        assert other is not None
        before = bisect_left(common, (other.position, 0))
        return common[before - 1][1] if before else -1, other.position

    return sorted(pairs, key=place)


def _content(event: Event) -> object:
    return frozenset((_group(item), item.digest.code) for item in event.items if item.matters)
