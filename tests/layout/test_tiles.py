import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensormap as tm

AXES = st.lists(st.tuples(st.integers(0, 7), st.integers(1, 8), st.integers(0, 3)), max_size=3)


@given(AXES)
def test_tiles_cover_each_element_once_and_their_halos_are_clipped(axes):
    shape, size, halo = (tuple(axis[part] for axis in axes) for part in range(3))
    a, covered = np.arange(np.prod(shape, dtype=int)).reshape(shape), np.zeros(shape, int)
    points = np.argwhere(np.ones(shape))
    for tile in tm.tiles(shape, size, halo):
        covered[tile.inner] += 1
        assert np.array_equal(a[tile.outer][tile.crop], a[tile.inner])
        inside = points[a[tile.inner].ravel()]
        near = (abs(points[:, None] - inside) <= halo).all(axis=2).any(axis=1)
        assert a[tile.outer].ravel().tolist() == np.flatnonzero(near).tolist()
        assert 0 < np.prod(a[tile.inner].shape) <= np.prod(size)
    assert (covered == 1).all()


def test_one_number_serves_every_axis():
    assert list(tm.tiles((4, 5), 2, 1)) == list(tm.tiles([4, 5], np.array([2, 2]), (1, 1)))
    assert [tile.inner for tile in tm.tiles(3, 2)] == [(slice(0, 2),), (slice(2, 3),)]


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        (((4, 4), 0), ValueError, "tile must be at least 1"),
        (((4, 4), (2, 2, 2)), ValueError, "tile has 3 numbers, but the shape has 2 axes"),
        (((4, 4), 2, -1), ValueError, "halo must be at least 0"),
        (((4, 4), 2.5), TypeError, "tile must be an integer"),
        (((4, -4), 2), ValueError, "shape must be at least 0"),
        ((np.zeros((2, 2)), 2), TypeError, "shape must be an integer"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(arguments, kind, message):
    with pytest.raises(kind, match=message):
        tm.tiles(*arguments)
