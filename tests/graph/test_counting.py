"""How many elements two views share, against sets of bytes."""

from itertools import product

import numpy as np
import pytest
from graph.records import graph, reads, task, writes
from hypothesis import given, settings
from hypothesis import strategies as st

import tensormap as tm
from tensormap._graph.counting import Budget, count_shared
from tensormap._layout.geometry import Geometry


@st.composite
def geometries(draw):
    itemsize = draw(st.sampled_from([1, 2, 4, 8]))
    shape = draw(st.lists(st.integers(1, 7), max_size=3))
    strides, extent = [], itemsize
    for size in shape:  # mostly nested, as slices are
        stride = draw(st.integers(extent, extent + 9) | st.just(2 * extent) | st.integers(0, 20))
        extent += stride * (size - 1)
        strides.append(stride * draw(st.sampled_from([1, 1, -1])))
    return Geometry(draw(st.integers(0, 40)), itemsize, tuple(shape), tuple(strides))


def starts(view):
    indices = product(*map(range, view.shape))
    return {view.offset + sum(map(int.__mul__, index, view.strides)) for index in indices}


@settings(max_examples=600)
@given(geometries(), geometries())
def test_the_count_is_that_of_the_wider_elements_with_a_shared_byte(a, b):
    wide, narrow = (b, a) if b.itemsize > a.itemsize else (a, b)
    taken = {start + byte for start in starts(narrow) for byte in range(narrow.itemsize)}
    met = [s for s in starts(wide) if not taken.isdisjoint(range(s, s + wide.itemsize))]
    assert count_shared(a, b, Budget()) == len(met)


def shared(a, b):
    return graph(task(writes(a)), task(reads(b))).why(0, 1).shared


VAST = tm.LogicalTensor((6 * 10**8, 6 * 10**8))
Z = np.zeros(8, complex)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (Z.real, Z[2:4], 2),
        (Z.view("u1")[15:33], Z, 3),
        (np.broadcast_to(Z, (5, 8)), Z[::2], 4),
        (VAST[::2, ::3], VAST[::3, ::-2], 10**16),
        (VAST[5:, 7], VAST[:9], 4),
        (VAST.reshape(-1)[::2], VAST[1:, 1:], (6 * 10**8 - 1) * (3 * 10**8 - 1)),
    ],
)
def test_why_counts_at_any_size(a, b, expected):
    assert shared(a, b) == shared(b, a) == expected


def test_a_count_that_would_take_too_long_is_left_out():
    diagonal = VAST.reshape(-1)[:: len(VAST) + 1]
    reason = graph(task(writes(diagonal)), task(reads(VAST[:, 7]))).why(0, 1)
    assert (reason.elements, reason.shared) == (((7,), (7,)), None)


def test_two_mappings_of_one_file_are_counted_by_their_place_in_it(tmp_path):
    whole = np.memmap(tmp_path / "file", "f8", "w+", shape=(2000,))
    assert shared(whole[:1030], np.memmap(tmp_path / "file", "f8", "r", offset=8192)) == 6
