"""The block algebra and the version table, against sets of bytes."""

import random

import numpy as np
import pytest
from cluster.views import SIZE, bytes_of, bytes_of_view, offset_in, sliced, strange

from tensormap.distributed import _table
from tensormap.distributed._blocks import Block, block_of, split
from tensormap.distributed._table import VersionTable

FLAT = np.zeros(SIZE, np.uint8)


def describe(view):
    return block_of(offset_in(view, FLAT), view.shape, view.strides, view.itemsize)


def tile(row, column, rows, columns, pitch):
    return block_of(8 * (row * pitch + column), (rows, columns), (8 * pitch, 8), 8)[0]


def assert_is_part(part, whole):
    in_order = bytes_of(whole)
    assert [in_order[rank] for rank in bytes_of(part.within(whole))] == bytes_of(part)


def test_slices_steps_transposes_and_reshapes_are_exact():
    rng = random.Random(1)
    for _ in range(1500):
        view = sliced(rng, FLAT)
        block, exact = describe(view)
        assert exact
        assert bytes_of(block) == bytes_of_view(view, FLAT)


def test_stranger_views_are_covered_and_say_when_loosely():
    rng = random.Random(2)
    loose = 0
    for _ in range(1000):
        view = strange(rng, FLAT)
        (block, exact), wanted = describe(view), bytes_of_view(view, FLAT)
        assert (block.start, block.end) == (wanted[0], wanted[-1] + 1)
        assert bytes_of(block) == wanted if exact else set(bytes_of(block)) >= set(wanted)
        loose += not exact
    assert 100 < loose < 400


def test_split_partitions_a_block_exactly():
    rng = random.Random(3)
    for _ in range(4000):
        a, b = (describe(sliced(rng, FLAT))[0] for _ in range(2))
        inside, outside = split(a, b)
        mine, theirs = set(bytes_of(a)), set(bytes_of(b))
        assert sorted(x for part in inside for x in bytes_of(part)) == sorted(mine & theirs)
        assert sorted(x for part in outside for x in bytes_of(part)) == sorted(mine - theirs)
        for part in inside + outside:
            assert_is_part(part, a)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (tile(0, 0, 10**5, 10**5, 10**6), tile(5, 5, 1000, 1000, 10**6)),
        (Block(0, 8 * 10**12), tile(0, 7, 10**6, 1, 10**6)),
        (Block(0, 8, ((16, 10**11),)), Block(0, 8, ((24, 10**11),))),
        (Block(0, 8, ((16, 5 * 10**11),)), tile(10, 10, 10**5, 10**5, 10**6)),
    ],
)
def test_the_number_of_parts_does_not_depend_on_size(a, b):
    inside, outside = split(a, b)
    assert 0 < len(inside) <= 2
    assert len(outside) <= 6
    assert sum(part.nbytes for part in inside + outside) == a.nbytes


@pytest.mark.parametrize("seed", range(12))
def test_the_table_knows_the_last_writer_of_every_byte(seed):
    rng = random.Random(seed)
    written = [Block(0, SIZE)]
    table, oracle = VersionTable(written[0], 0), np.zeros(SIZE, int)
    for _ in range(60):
        block = describe(sliced(rng, FLAT))[0]
        found = table.lookup(block)
        assert sorted(x for part, _ in found for x in bytes_of(part)) == bytes_of(block)
        for part, writer in found:
            assert (oracle[bytes_of(part)] == writer).all()
            assert_is_part(part, written[writer])
        displaced = table.assign(block, len(written))
        if rng.random() < 0.2:
            for part, writer in displaced:
                table.assign(part, writer)
        else:
            oracle[bytes_of(block)] = len(written)
            written.append(block)
    assert {writer for _, writer in table} == set(oracle.tolist())


@pytest.mark.parametrize(("rows", "columns"), [(50, 50), (1, 2500), (2500, 1)])
def test_thousands_of_tiles_cost_a_few_splits_each(rows, columns, monkeypatch):
    splits = []
    monkeypatch.setattr(_table, "split", lambda a, b: splits.append(a) or split(a, b))
    tiles = [tile(4 * i, 4 * j, 4, 4, 4 * columns) for i in range(rows) for j in range(columns)]
    random.Random(0).shuffle(tiles)
    table = VersionTable(Block(0, 128 * len(tiles)), None)
    for block in tiles:
        table.assign(block, block)
    assert all(table.lookup(block) == [(block, block)] for block in tiles)
    assert len(list(table)) == len(tiles)
    assert len(splits) < 12 * len(tiles)
