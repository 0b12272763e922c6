"""DivGrad by its definition, in long double, and the accuracy that the kernel promises."""

import numpy as np
import pytest
from kernels.decimal_oracle import check_float64

DTYPES = ["float16", "bfloat16", "float32", "float64"]
LONG_DOUBLE_IS_WIDE = np.finfo(np.longdouble).maxexp > 4096  # not on Windows or Apple's arm64
NEEDS = [(True, True), (True, False), (False, True)]


def dtype_of(name):
    if name == "bfloat16":
        return np.dtype(pytest.importorskip("ml_dtypes").bfloat16)
    return np.dtype(name)


def limits(dtype):
    return (pytest.importorskip("ml_dtypes").finfo if dtype.name == "bfloat16" else np.finfo)(dtype)


def wide(array):
    with np.errstate(invalid="ignore"):
        return np.asarray(array).astype(np.float64).astype(np.longdouble)


def moderate(rng, shape, dtype):
    """Either sign, with magnitudes from 1/2 to 2."""
    return np.asarray(rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape)).astype(dtype)


def any_finite(rng, shape, dtype):
    """Random bit patterns, so every exponent is as likely as any other, subnormals included."""
    bits = rng.integers(0, 2 ** (8 * dtype.itemsize), shape, dtype=f"u{dtype.itemsize}")
    values = np.asarray(bits).view(dtype)
    values[~np.isfinite(wide(values))] = 0
    return values


def special_values(dtype):
    info = limits(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 1, 3, info.max, np.inf]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan], np.float64).astype(dtype)


def few_extremes(rng, shape, dtype):
    """Mostly ordinary values, so that extreme and special lanes share vectors with plain ones."""
    values = moderate(rng, shape, dtype)
    odds = rng.random(shape)
    values = np.where(odds < 0.02, any_finite(rng, shape, dtype), values)
    return np.where(odds < 0.005, rng.choice(special_values(dtype), shape), values).astype(dtype)


def inputs(shape1, shape2, dtype, draw=moderate, seed=0):
    rng = np.random.default_rng(seed)
    shapes = np.broadcast_shapes(shape1, shape2), shape1, shape2
    return [draw(rng, shape, np.dtype(dtype)) for shape in shapes]


def sum_to(terms, shape):
    lead = terms.ndim - len(shape)
    axes = [axis for axis in range(terms.ndim) if axis < lead or shape[axis - lead] == 1]
    # Summed axes go last and dense, because only there does NumPy sum pairwise.
    moved = np.moveaxis(terms, axes, range(-len(axes), 0))
    count = int(np.prod([terms.shape[axis] for axis in axes]))
    return np.ascontiguousarray(moved).reshape(*shape, count).sum(axis=-1)


def ulp(exact, dtype):
    info = limits(dtype)
    _, exponent = np.frexp(np.where(np.isfinite(exact) & (exact != 0), exact, wide(info.tiny)))
    return np.ldexp(np.longdouble(1), np.maximum(exponent - 1, info.minexp) - info.nmant)


def assert_within(got, exact, allowed, dtype):
    """Infinity counts as any value of its sign beyond the largest finite one."""
    got, largest = wide(got), wide(limits(dtype).max)
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(got[~finite], exact[~finite])
    got, exact, allowed = got[finite], exact[finite], np.asarray(allowed)[finite]
    error = np.where(np.isinf(got), largest - np.sign(got) * exact, np.abs(got - exact))
    wrong = ~(error <= allowed)
    assert not wrong.any(), f"got {got[wrong][:5]}, but the exact values are {exact[wrong][:5]}"


def assert_same_bits(got, expected):
    """Any NaN stands for any other."""
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    bits = f"u{got.itemsize}"
    differ = got.view(bits) != expected.view(bits)
    got, expected = wide(got[differ]), wide(expected[differ])
    assert (np.isnan(got) & np.isnan(expected)).all(), f"got {got[:5]}, not {expected[:5]}"


@np.errstate(all="ignore")
def check(gradients, dy, x1, x2, needs=(True, True)):
    """Asserts every row of the accuracy table, for each gradient that is needed."""
    dtype = dy.dtype
    terms = wide(dy) / wide(x2), -(wide(dy) * wide(x1)) / (wide(x2) * wide(x2))
    for index, (got, x, term) in enumerate(zip(gradients, (x1, x2), terms, strict=True)):
        assert (got is not None) == needs[index]
        if got is None:
            continue
        assert (got.dtype, got.shape) == (dtype, x.shape)
        if dtype == np.float64 and not LONG_DOUBLE_IS_WIDE:
            check_float64(np.asarray(got), index, dy, x1, x2)
            if index == 1 or x.size != dy.size:
                continue
        term = np.asarray(term)
        exact = sum_to(term, x.shape)
        if x.size != dy.size:
            eps = np.finfo(np.float64 if dtype == np.float64 else np.float32).eps
            allowed = ulp(exact, dtype) + 4 * eps * sum_to(np.abs(term), x.shape)
            assert_within(got, exact, allowed, dtype)
        elif index == 0:
            assert_same_bits(got, np.asarray(dy / x2).reshape(x.shape))
        else:
            assert_within(got, exact, (1 if dtype.itemsize == 2 else 3) * ulp(exact, dtype), dtype)
            zero = exact == 0
            assert (np.signbit(wide(got)[zero]) == np.signbit(term.reshape(x.shape)[zero])).all()


# Every pair of sinks, each with a ragged edge; short inner axes; sums that span several tiles.
PATTERNS = [
    ((1003,), (1003,)),
    ((37, 53), (53,)),
    ((53,), (37, 53)),
    ((37, 53), (37, 1)),
    ((37, 1), (37, 53)),
    ((37, 1), (1, 53)),
    ((1, 53), (37, 1)),
    ((5, 1, 35), (1, 7, 35)),
    ((701, 3), (3,)),
    ((701, 2), (701, 1)),
    ((701, 1), (701, 4)),
    ((5001, 3), (5001, 1)),
    ((2,), (9001, 2)),
    ((3, 101, 4), (101, 1)),
    ((3, 101, 4), (3, 1, 4)),
    ((3, 5, 7, 7), (1, 5, 1, 1)),
    ((2, 1, 2, 1, 3), (2, 2, 3, 1)),
    ((), (1003,)),
    ((40_001,), ()),
    ((150, 301), (301,)),
    ((70, 1), (4201,)),
    ((2100,), (7, 1)),
    ((6, 1, 40), (1, 5, 1)),
    ((2, 9, 1), (2, 1, 33)),
    ((203, 7), (203, 1)),
    ((11,), (203, 11)),
]
