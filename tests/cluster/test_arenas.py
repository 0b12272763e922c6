"""Private memory: rebuilt views overlap, and compute, as the originals do."""

import itertools
import random

import numpy as np
import pytest
from cluster.views import SIZE, sliced, strange

from tensormap.distributed._arenas import Span, allocate
from tensormap.distributed._blocks import block_of, split


def rebuild(views, root):
    """Private twins of the views, filled part by part as a worker fills them."""
    spans = [Span(v.ctypes.data, v.shape, v.strides, v.itemsize) for v in views]
    blocks = [block_of(*span)[0] for span in spans]
    arenas = allocate([(0, span) for span in spans])
    memory = root.reshape(-1).view(np.uint8)
    for block, arena in zip(blocks, arenas, strict=True):
        for part in itertools.chain(*split(block, blocks[0])):
            arena.bytes(part)[...] = part.shifted(-root.ctypes.data).of(memory)
    twins = [a.view(s, v.dtype) for a, s, v in zip(arenas, spans, views, strict=True)]
    return twins, arenas


def assert_alike(views, twins):
    for view, twin in zip(views, twins, strict=True):
        assert twin.tobytes() == view.tobytes()
        assert twin.ctypes.data % 64 == view.ctypes.data % 64
        assert twin.flags.c_contiguous == view.flags.c_contiguous
        if view.dtype.kind == "f":
            assert twin.sum().tobytes() == view.sum().tobytes()
    for view, twin in zip(views, twins, strict=True):
        if view.flags.writeable:
            view += 1
            twin += 1
    assert [twin.tobytes() for twin in twins] == [view.tobytes() for view in views]


def test_small_views_keep_their_strides_and_their_overlap():
    rng = random.Random(0)
    flat = np.random.default_rng(0).integers(0, 256, SIZE, np.uint8)
    for _ in range(300):
        views = [rng.choice([sliced, sliced, strange])(rng, flat) for _ in range(3)]
        twins, _ = rebuild(views, flat)
        assert [twin.strides for twin in twins] == [view.strides for view in views]
        assert_alike(views, twins)


def test_narrow_columns_are_squeezed_and_still_overlap():
    rng = random.Random(1)
    matrix = np.random.default_rng(1).random((400, 1001), np.float32)
    squeezed = 0
    for _ in range(300):
        views, centre = [], rng.randrange(970)
        for _ in range(rng.randint(1, 3)):
            left = rng.choice([centre + rng.randrange(8), rng.randrange(970)])
            view = matrix[rng.randrange(50) :: rng.choice([1, 2, 3]), left : left + 20]
            view = view[:: rng.choice([1, -1]), : rng.randint(1, 20) : rng.choice([1, 2, 4])]
            views.append(view.T if rng.random() < 0.3 else view)
        twins, arenas = rebuild(views, matrix)
        squeezed += arenas[0].nbytes < matrix.nbytes / 5
        assert_alike(views, twins)
    assert squeezed > 280


@pytest.mark.parametrize("width", [1, 8, 1000])
def test_a_column_of_a_terabyte_costs_about_its_own_size(width):
    (arena,) = allocate([(0, Span(40, (10**5, width), (8 * 10**6, 8), 8))])
    assert arena.nbytes <= 10**5 * (8 * width + 192)


def test_views_of_different_storages_share_nothing():
    span = Span(0, (4,), (8,), 8)
    first, second, third = allocate([(0, span), (1, span), (0, span)])
    assert first is third
    assert first is not second
