"""Lookups of part of a tile, which the map answers through the tile, against testing every view."""

import itertools
import random

import numpy as np
import pytest
from layout.elements import METHODS

import tensormap as tm


def tiles_of(array, shape):
    starts = [range(0, size, step) for size, step in zip(array.shape, shape, strict=True)]
    return [
        array[tuple(slice(at, at + step) for at, step in zip(corner, shape, strict=True))]
        for corner in itertools.product(*starts)
    ]


def part_of(view, rng):
    ends = [sorted(rng.sample(range(size + 1), 2)) for size in view.shape]
    return view[tuple(slice(*pair, rng.choice((1, 1, 2))) for pair in ends)]


def filled(views, method="exact"):
    deps = tm.TensorMap(method=method)
    for task, view in enumerate(views):
        deps.insert(view, task)
    return deps


@pytest.mark.parametrize(
    ("whole", "tile"),
    [
        ((700,), (7,)),
        ((35, 33), (5, 3)),
        ((6, 300), (6, 3)),
        ((9, 20, 12), (3, 4, 3)),
        ((4, 6, 6, 8), (2, 2, 3, 2)),
    ],
)
@pytest.mark.parametrize("lookup", ["lookup", "lookup_all"])
def test_parts_of_tiles_soon_need_no_search(whole, tile, lookup):
    rng = random.Random(1)
    # Arrays of one storage whose lattices do not line up.
    arrays = tm.LogicalTensor((3, *(size + 1 for size in whole)))[
        (..., *[slice(1, None)] * len(whole))
    ]
    tiles = [each for array in arrays for each in tiles_of(array, tile)]
    rng.shuffle(tiles)
    deps = filled(tiles)
    queries = [(task, part_of(view, rng)) for task, view in enumerate(tiles)]
    for _ in range(12):
        searches = deps.stats()["searches"]
        for task, query in queries:
            assert getattr(deps, lookup)(query) == (task if lookup == "lookup" else [task])
    assert deps.stats()["searches"] == searches


@pytest.mark.parametrize("method", METHODS)
def test_other_views_holes_and_retirement_change_no_answer(method):
    rng = random.Random(2)
    array = tm.LogicalTensor((30, 32))
    views = [tile for tile in tiles_of(array, (4, 5)) if rng.random() < 0.9]
    views += [part_of(array, rng)[:6, :6] for _ in range(12)]
    rng.shuffle(views)
    deps = filled(views, method)
    for alive in range(0, len(views), 8):
        deps.retire(alive)
        if alive % 16:
            deps.cleanup()
        views.append(part_of(array, rng)[:3, :9])
        deps.insert(views[-1], len(views) - 1)
        for _ in range(300):
            query = part_of(array, rng)[: rng.randint(1, 5), : rng.randint(1, 6)]
            expected = [
                task for task in range(alive, len(views)) if tm.overlaps(views[task], query, method)
            ]
            assert deps.lookup_all(query) == expected[::-1]
            assert deps.lookup(query) == max(expected, default=None)


@pytest.mark.parametrize("start", [0, 2**63 - 1 - 40 * 2**56])
def test_a_tiling_may_touch_either_end_of_its_storage(start):
    size = 2**56
    deps = filled([tm.Region(1, start + i * size, size) for i in range(40)])
    for i in range(40):
        assert deps.lookup_all(tm.Region(1, start + i * size + 5, 9)) == [i]
    assert deps.lookup_all(tm.Region(1, start + size - 1, 2)) == [1, 0]
    assert deps.lookup_all(tm.Region(2, start + 5, 9)) == []
    assert deps.stats()["searches"] == 40 + 3


def test_a_cheap_method_keeps_false_alarms_that_the_tile_does_not_raise():
    array = np.zeros((20, 8))
    deps = filled(array, "hbb")
    for row in tm.LogicalTensor.of(array):  # the first step of its history is the whole array
        assert deps.lookup_all(row[2:5]) == list(range(20))[::-1]
