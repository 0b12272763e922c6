"""The soak's round for the map alone, under a scheduler that runs ready tasks in any order."""

import functools
import itertools
import zlib

import numpy as np
from runtime.programs import Memory, random_view

import tensormap as tm


def run_task(memory, index, reads, writes):
    digest = index
    for view in reads + writes:
        digest = zlib.crc32(view.of(memory).tobytes(), digest)
    for view in writes:
        view.of(memory)[...] = digest % 251


@functools.cache
def lasting_map():
    """A map and its ids. It is never destroyed, so what it keeps for each task shows as growth."""
    return tm.TensorMap(), itertools.count()


def scheduled_by_hand(rng):
    method = rng.choice(("exact", "exact", "gcd", "bbox", "hbb"))
    deps, ids = tm.TensorMap(rng.choice((None, 8, 40)), method), itertools.count(2**63 - 100)
    if rng.random() < 0.5:
        deps, ids = lasting_map()
    memory, expected, live = Memory(), Memory(), {}  # by id: the call, and the tasks to follow

    def finish_one():
        task = rng.choice([task for task, (_, before) in live.items() if not before & live.keys()])
        run_task(memory, *live.pop(task)[0])
        deps.finish(task)

    def check_users(view):
        users = {
            task
            for task, ((_, reads, writes), _) in live.items()
            if any(view.bytes & other.bytes for other in reads + writes)
        }
        found = set(deps.users(view.of(memory)))
        assert found <= (users if deps.method == "exact" else live.keys())
        assert found or not users
        assert not users or max(users) <= max(found)  # those left out are covered by a later write

    for index in range(200):
        reads, writes = ([random_view(rng) for _ in range(rng.randint(0, 2))] for _ in "rw")
        run_task(expected, index, reads, writes)
        task, add = next(ids), rng.choice((deps.add_task, deps.add_task_with_hazards))
        while task not in live:
            try:
                before = add(task, *([view.of(memory) for view in v] for v in (reads, writes)))
                live[task] = (index, reads, writes), set(before)
            except tm.MapFullError:
                finish_one()
        while live and rng.random() < 0.45:
            finish_one()
        check_users(random_view(rng))
    while live:
        finish_one()
    assert np.array_equal(memory, expected)
    assert len(deps) == 0
    return {"tasks in the map": 200}
