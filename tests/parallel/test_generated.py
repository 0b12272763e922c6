"""Generated functions give what plain NumPy gives, on 1, 2 and 8 workers."""

import numpy as np
import pytest
from parallel.generated import (
    BINARY,
    DTYPES,
    UNARY,
    assert_same,
    check,
    define,
    everything_is_large,
    outcome,
    values,
)

import tensormap as tm


@pytest.mark.parametrize("first", range(0, 600, 200))
def test_small_arrays_in_tiny_tiles(first):
    assert sum(check(seed) for seed in range(first, first + 200)) > 250


def test_arrays_that_are_large_enough_for_numpy_to_reuse():
    assert sum(check(seed, large=True) for seed in range(40)) > 40


def compare(fn, parallel, *arguments):
    expected, expected_warnings = outcome(fn, arguments, {"all": "warn"})
    with everything_is_large():
        got, got_warnings = outcome(parallel, arguments, {"all": "warn"})
    assert_same(got, expected)
    assert got_warnings == expected_warnings


@pytest.mark.parametrize("name", UNARY + BINARY)
def test_every_ufunc_on_every_dtype_and_stride(name):
    fn = define(f"def f(a, b):\n    return np.{name}({'a' if name in UNARY else 'a, b'})\n")
    parallel = tm.parallel(fn, workers=2)
    rng = np.random.default_rng(0)
    for dtype in DTYPES:
        a, b = (values(rng, 602, dtype, special=True) for _ in "ab")
        compare(fn, parallel, a, b)
        compare(fn, parallel, a[::2], b[::-2])
        compare(fn, parallel, a.reshape(14, 43)[:, 1:], b.reshape(14, 43)[:, :1])
        compare(fn, parallel, a, b[3])
    assert ": fused" in parallel.explain()


@pytest.mark.parametrize("source", DTYPES)
def test_every_cast(source):
    fn = define("def f(a, dtype):\n    return a.astype(dtype)\n")
    parallel = tm.parallel(fn, workers=2)
    rng = np.random.default_rng(0)
    arrays = [values(rng, 500, source, special) for special in (False, True)]
    if source in "fd":
        arrays.append((rng.normal(size=2000) * 2.0 ** rng.integers(-30, 18, 2000)).astype(source))
        halves = np.arange(0x7BFF, dtype=np.uint16).view(np.float16).astype(source)
        arrays += [(halves[1:] + halves[:-1]) / 2, np.abs(arrays[0])]  # ties
    if source == "e":
        arrays.append(np.arange(0x7C01, dtype=np.uint16).view(np.float16))
    for array in arrays:
        for target in DTYPES:
            compare(fn, parallel, array, target)
    assert ": fused" in parallel.explain()


@pytest.mark.parametrize("dtype", "efdDl")
@pytest.mark.parametrize("shape", [(100_003,), (7, 20_011), (3001, 37), (13, 17, 301)])
def test_sums_keep_numpys_order(dtype, shape):
    fn = define(
        "def f(a, axis):\n"
        "    return a.sum(axis), (a * a).sum(axis), a.mean(axis), np.max(a - 1, axis)\n"
    )
    parallel = tm.parallel(fn, workers=2)
    a = values(np.random.default_rng(0), int(np.prod(shape)), dtype, False).reshape(shape)
    for axis in (None, *range(len(shape))):
        compare(fn, parallel, a, axis)
        compare(fn, parallel, a.T, axis)
    assert "fused" in parallel.explain().replace("not fused", "")


def test_reductions_tell_long_from_long_long():
    fn = define("def f(a):\n    return a.min(), (a + 1).sum()\n")
    parallel = tm.parallel(fn, workers=2)
    for dtype in "lqLQ":
        compare(fn, parallel, np.arange(600, dtype=dtype))
    assert "line 2: fused" in parallel.explain()


def test_scipys_ufuncs():
    special = pytest.importorskip("scipy.special")
    fn = define(
        "def f(x):\n    return special.erf(x) * special.gamma(x) + special.xlogy(2, x)\n",
        special=special,
    )
    parallel = tm.parallel(fn, workers=2)
    x = np.linspace(-3, 3, 60_001)
    compare(fn, parallel, x)
    assert "line 2: fused" in parallel.explain()
    with special.errstate(singular="raise"):
        assert outcome(parallel, [np.arange(60_000.0)])[0] is special.SpecialFunctionError
