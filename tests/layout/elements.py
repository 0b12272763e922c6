"""Random views of real memory, and the slow, obvious way to their bytes."""

import numpy as np
from hypothesis import strategies as st

METHODS = ("exact", "gcd", "bbox", "hbb")


def address(array):
    return array.__array_interface__["data"][0]


def element_bytes(array, index):
    start = address(array) + sum(i * stride for i, stride in zip(index, array.strides, strict=True))
    return set(range(start, start + array.itemsize))


def byte_set(array):
    return set().union(*(element_bytes(array, index) for index in np.ndindex(array.shape)))


@st.composite
def strided_views(draw, memory, most_stride=40):
    """Views of the bytes `memory`, with any strides and item size; some are empty or 0-d."""
    itemsize = draw(st.sampled_from([1, 2, 3, 4, 8, 16]))
    sizes = st.sampled_from([1, 2, 2, 3, 3, 4, 4, 5, 5, 0])
    axes = draw(st.lists(st.tuples(sizes, st.integers(-most_stride, most_stride)), max_size=3))
    offset = draw(st.integers(0, 2 * most_stride))
    offset -= sum(stride * (size - 1) for size, stride in axes if stride < 0 < size)
    shape, strides = zip(*axes, strict=True) if axes else ((), ())
    return np.ndarray(shape, f"V{itemsize}", memory, offset, strides)
