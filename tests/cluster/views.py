"""Random views of one flat array, and the obvious way to list their bytes."""

import random

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import tensormap as tm

SIZE = 1440  # bytes; it has many divisors


def sliced(rng, flat, dtypes=("u1", "u2", "u4", "u8")):
    """A view made by slices, steps, transposes and reshapes. It is never empty."""
    view = flat.view(rng.choice(dtypes))
    if rng.random() < 0.3:
        view = view[rng.randrange(7) :: rng.choice([1, 1, 2, 3])]
    shape, rest = [], view.size
    for _ in range(rng.randrange(4)):
        shape.append(rng.choice([n for n in range(1, 25) if rest % n == 0]))
        rest //= shape[-1]
    view = view.reshape(*shape, rest)
    view = view[tuple(_slice(rng, n) for n in view.shape)]
    return view.transpose(rng.sample(range(view.ndim), view.ndim))


def _slice(rng, n):
    if rng.random() < 0.3:
        return slice(None, None, rng.choice([1, 1, -1]))
    first = rng.randrange(n)
    return slice(first, rng.randint(first + 1, n), rng.choice([1, 1, 1, 2, 3, 7]))


def strange(rng, flat):
    """A view whose elements repeat or whose axes interleave."""
    view = sliced(rng, flat)
    kind = rng.randrange(3)
    if kind == 0:
        return np.broadcast_to(view, (2, *view.shape))
    if kind == 1:
        return sliding_window_view(view, rng.randint(1, min(3, view.shape[0])), axis=0)
    shape = [rng.randint(2, 4) for _ in range(3)]
    strides = [4 * rng.randint(1, 20) for _ in shape]
    return as_strided(flat.view("u4")[rng.randrange(50) :], shape, strides)


def offset_in(view, flat):
    return view.ctypes.data - flat.ctypes.data


def bytes_of_view(view, flat):
    steps = [*zip(view.strides, view.shape, strict=True), (1, view.itemsize)]
    return sorted(set(_addresses(offset_in(view, flat), steps)))


def bytes_of(block):
    return _addresses(block.start, [*block.axes, (1, block.run)])


def _addresses(start, steps):
    addresses = np.array(start)
    for stride, count in steps:
        addresses = addresses[..., None] + stride * np.arange(count)
    return addresses.ravel().tolist()


def blend(source, target, salt):
    target += source.sum() % 1000 + np.arange(target.size).reshape(target.shape) + salt


def random_view(rng):
    """A function that cuts the same view from an array or a logical tensor of shape (12, 20)."""
    shape = rng.choice([(12, 20), (12, 20), (240,), (4, 6, 10)])
    starts = [rng.randrange(size) for size in shape]
    key = tuple(
        slice(start, rng.randint(start + 1, size), rng.choice([1, 1, 2, 3]))
        for start, size in zip(starts, shape, strict=True)
    )
    flip = rng.random() < 0.3
    return lambda array: array.reshape(shape)[key][::-1].T if flip else array.reshape(shape)[key]


def run_random_program(rt, tensor, twin, seed):
    rng = random.Random(seed)
    for salt in range(20):
        source, target = random_view(rng), random_view(rng)
        rt.submit(blend, tm.In(source(tensor)), target(tensor), salt)
        blend(source(twin), target(twin), salt)
        if salt % 7 == 6:
            rt.wait(target(tensor))
            assert np.array_equal(rt.gather(source(tensor)), source(twin))
