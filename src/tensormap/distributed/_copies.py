"""Results that have a part in common, of which a cluster has two copies.

A result goes from worker to worker as a copy. If the next task returns or stores a view of it, or a
member, then on one machine a write to either would show in both. Here it does not. The worker says
that its output holds such a part, and the driver puts the two into a *group*. It warns if one of a
group is changed and another is used afterwards, in whichever order it learns of the two.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet, ref

from tensormap._calls.record import Touch, touches_of
from tensormap._map import TensorMap
from tensormap.distributed._watches import READ, Watches

Location = tuple[str, int]
Warnings = dict[Location, Callable[[], str]]  # by the line that each is about, what gives its text
ALL_PARTS = -1
ALWAYS = sys.maxsize  # the last use of what the program itself has


class Member(NamedTuple):
    """The result of a task, or all that tasks have stored in holders."""

    task: int
    name: str
    location: Location | None


STORED = Member(-1, "what a task stored in an object", None)


class Change(NamedTuple):
    """Times are the ids of tasks."""

    time: int
    by: str
    location: Location | None


@dataclass(eq=False)
class _Exposed:
    group: ref[Group]
    member: Member
    touches: list[Touch]  # held, so that the addresses in the index stay theirs


class Group:
    """It refers to no task, so it lives as long as a future or a holder's state that is in it."""

    def __init__(self) -> None:
        self.merged_into: Group | None = None
        self.used: dict[Member, int] = {}  # the last time
        self.changed: dict[Member, Change] = {}  # the first
        # Two results have nothing in common if their masks have no bit in common, as q and r of qr.
        self.parts: dict[Member, int] = {}
        self.fetched: list[tuple[Member, int, Watches]] = []  # each with the time
        self.exposed: list[_Exposed] = []
        self.has_warned = False

    def may_share(self, first: Member, second: Member) -> bool:
        masks = self.parts.get(first, ALL_PARTS), self.parts.get(second, ALL_PARTS)
        return first != second and bool(masks[0] & masks[1])

    @property
    def root(self) -> Group:
        group = self
        while group.merged_into is not None:
            group = group.merged_into
        return group


class Copies:
    """Its owner serialises the calls."""

    def __init__(self, warnings: Warnings) -> None:
        self._warnings, self._now = warnings, 0
        self._with_values = WeakSet[Group]()  # those that have a member in the driver's memory
        self._index = TensorMap()  # gives positions in `_entries`
        self._entries: list[ref[_Exposed]] = []
        self._most_entries = 64

    def use(self, group: Group, member: Member, time: int) -> None:
        group = group.root
        group.used[member] = max(time, group.used.get(member, 0))
        self._judge(group, group.changed, [member])

    def change(self, group: Group, member: Member, change: Change) -> None:
        group = group.root
        if group.changed.setdefault(member, change) is change:
            self._judge(group, {member: change}, group.used)

    def join(self, groups: list[Group]) -> None:
        largest, *others = sorted({each.root for each in groups}, key=lambda g: -len(g.used))
        for other in others:
            other.merged_into = largest
            largest.used |= other.used
            largest.parts |= other.parts
            largest.changed |= other.changed
            largest.fetched += other.fetched
            largest.exposed += other.exposed
            for exposed in other.exposed:
                exposed.group = ref(largest)
            largest.has_warned |= other.has_warned
        if largest.exposed:
            self._with_values.add(largest)
        self._judge(largest, largest.changed, largest.used)

    def expose(self, group: Group, member: Member, touches: list[Touch]) -> None:
        """The member is, or leads to, these things in the driver's memory."""
        group = group.root
        if len(self._entries) >= self._most_entries:  # drop those of dead groups
            alive = [each for reference in self._entries if (each := reference())]
            self._index, self._entries, self._most_entries = TensorMap(), [], 2 * len(alive) + 64
            for each in alive:
                self._enter(each)
        self._with_values.add(group)
        group.exposed.append(exposed := _Exposed(ref(group), member, touches))
        self._enter(exposed)
        self.use(group, member, ALWAYS)

    def fetch(self, group: Group, member: Member, value: Any, is_own: bool) -> None:
        """Unless the value `is_own` to the member, a wait may change it too."""
        self.expose(group, member, touches := touches_of(value, None, ""))
        if is_own:
            (watches := Watches()).add_touches(touches, READ)
            group.root.fetched.append((member, self._now, watches))

    def note_writes(self, touches: list[Touch], change: Change) -> None:
        """Of each task, as it is submitted."""
        self._now = change.time + 1
        for touch in touches if self._entries else ():
            for at in self._index.lookup_all(touch.view) if touch.mode != "In" else ():
                if (exposed := self._entries[at]()) and (group := exposed.group()):
                    self.change(group, exposed.member, change)

    def look_for_edits(self, group: Group | None = None) -> None:
        """The program's own. Within one group only the newest values, since this hashes them."""
        for each in [group.root] if group else [*self._with_values]:
            if each.merged_into or each.has_warned or len(each.used) < 2:
                continue
            for member, time, watches in each.fetched[-2:] if group else each.fetched:
                if member not in each.changed and any(watches.changes()):
                    self.change(each, member, Change(time, "the program", None))

    def _enter(self, exposed: _Exposed) -> None:
        for touch in exposed.touches:
            self._index.insert(touch.view, len(self._entries))
        self._entries.append(ref(exposed))

    def _judge(self, group: Group, changes: dict[Member, Change], users: Iterable[Member]) -> None:
        for changed, change in () if group.has_warned else changes.items():
            later = (each for each in users if group.used[each] >= change.time)
            stale = next((each for each in later if group.may_share(changed, each)), None)
            if stale is not None:
                group.has_warned = True
                message = (
                    f"{change.by} changed {changed.name}, which may have a part in common with "
                    f"{stale.name}. A cluster has two copies of that part, so the other misses the "
                    "change. Keep the data in an array of the program's, or call result() on the "
                    "future that the part came from before you pass it on"
                )
                location = change.location or changed.location or stale.location
                assert location is not None
                self._warnings[location] = partial(str, message)
                return
