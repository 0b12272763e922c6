"""The map against a model that remembers, for each byte, every access of it."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from layout.elements import METHODS, byte_set, strided_views

import tensormap as tm

# All views lie in one small arena, as when an allocator hands the same addresses out again.
ARENA = np.zeros(512, np.uint8)
GRID = ARENA[:128].view("u2").reshape(8, 8)
TILES = [
    GRID[r : r + n, c : c + n] for n in (2, 4, 8) for r in range(0, 8, n) for c in range(0, 8, n)
]
VIEWS = st.one_of(st.sampled_from([*TILES, *GRID, *GRID.T]), strided_views(ARENA, 24))


class Access(NamedTuple):
    task: int
    write: bool
    bytes: frozenset


class MapMachine(RuleBasedStateMachine):
    @initialize(
        capacity=st.sampled_from([None, 4, 12, 40]),
        method=st.sampled_from(["exact"] * 3 + list(METHODS)),
        task=st.sampled_from([0, 2**32 - 10, 2**63 - 10, 2**64 - 1000]),
    )
    def start(self, capacity, method, task):
        self.map = tm.TensorMap(capacity, method)
        self.exact = method == "exact"
        self.task = self.alive = task
        self.accesses = []
        self.covered = set()  # a later write holds them, so the map may drop them
        self.ancestors = defaultdict(set)

    def attempt(self, call, accesses):
        """The call's result in a list, which is empty if the map was full."""
        stats = self.map.stats()
        try:
            return [call()]
        except tm.MapFullError:
            assert stats["live"] + len(accesses) > self.map.capacity
            assert self.map.stats() == stats
            return []

    def fresh(self, reads, writes):
        marked = [(False, view) for view in reads] + [(True, view) for view in writes]
        return [Access(self.task, write, frozenset(byte_set(v))) for write, v in marked if v.size]

    @rule(tasks=st.lists(st.tuples(*[st.lists(VIEWS, max_size=2)] * 2), min_size=1, max_size=5))
    def add_tasks(self, tasks):
        for reads, writes in tasks:
            self.task += 1
            self.add_task(reads, writes)

    def add_task(self, reads, writes):
        fresh = self.fresh(reads, writes)
        add = self.map.add_task if self.task % 2 else self.map.add_task_with_hazards
        for edges in self.attempt(lambda: add(self.task, reads, writes), fresh):
            before = list(edges)
            for task in edges if isinstance(edges, dict) else ():
                self.check_hazards(set(edges[task]), task, fresh)
            conflicts = {
                old.task
                for old in self.accesses
                for new in fresh
                if (old.write or new.write) and old.bytes & new.bytes
            }
            assert before == sorted(set(before))
            assert all(self.alive <= task < self.task for task in before)
            assert set(before) <= conflicts or not self.exact
            self.ancestors[self.task].update(before, *(self.ancestors[task] for task in before))
            assert conflicts <= self.ancestors[self.task]
            for new in filter(lambda access: access.write, fresh):
                others = self.accesses + [access for access in fresh if not access.write]
                self.covered.update(other for other in others if other.bytes <= new.bytes)
            self.accesses += fresh

    def check_hazards(self, found, task, fresh):
        def hazards(accesses):
            verb = {False: "read", True: "write"}
            return {
                f"{verb[new.write]} after {verb[old.write]}"
                for old in accesses
                for new in fresh
                if old.task == task and (old.write or new.write) and old.bytes & new.bytes
            }

        assert found
        assert hazards(set(self.accesses) - self.covered) <= found
        assert found <= hazards(self.accesses) or not self.exact

    @rule(view=VIEWS)
    def users(self, view):
        found, wanted = self.map.users(view), byte_set(view)
        users = {old for old in self.accesses if old.bytes & wanted}
        assert found == sorted(set(found))
        assert set(found) <= {old.task for old in (users if self.exact else self.accesses)}
        assert {old.task for old in users - self.covered} <= set(found)
        assert {old.task for old in users} <= set(found).union(
            *map(self.ancestors.__getitem__, found)
        )

    @rule(choice=st.integers(0, 100))
    def finish(self, choice):
        live = {old.task for old in self.accesses}
        if ready := sorted(task for task in live if not self.ancestors[task] & live):
            self.map.finish(task := ready[choice % len(ready)])
            self.accesses = [old for old in self.accesses if old.task != task]

    @rule(view=VIEWS)
    def insert(self, view):
        self.task += 1
        fresh = self.fresh([], [view])
        if self.attempt(lambda: self.map.insert(view, self.task), fresh):
            self.accesses += fresh

    @rule(view=VIEWS)
    def lookup(self, view):
        found, wanted = self.map.lookup_all(view), byte_set(view)
        producers = {old for old in self.accesses if old.write and old.bytes & wanted}
        assert found == sorted(set(found), reverse=True)
        assert {old.task for old in producers - self.covered} <= set(found)
        assert set(found) <= {old.task for old in (producers if self.exact else self.accesses)}
        assert self.map.lookup(view) == next(iter(found), None)

    @rule(keep=st.integers(0, 20), cleanup=st.booleans())
    def retire(self, keep, cleanup):
        self.map.retire(max(self.task + 1 - keep, 0))
        self.alive = max(self.alive, self.task + 1 - keep)
        self.accesses = [old for old in self.accesses if old.task >= self.alive]
        if cleanup:
            self.map.cleanup()

    @invariant()
    def length_counts_live_entries(self):
        assert len(set(self.accesses) - self.covered) <= len(self.map) <= len(self.accesses)
        assert len(self.map) <= (self.map.capacity or len(self.map))


TestMap = MapMachine.TestCase
TestMap.settings = settings(max_examples=60, stateful_step_count=50)
