"""The accuracy table. test_instruction_sets.py runs this file again on every other vector path."""

import itertools

import numpy as np
import pytest
from kernels.decimal_oracle import check_float64
from kernels.oracle import (
    NEEDS,
    PATTERNS,
    any_finite,
    assert_same_bits,
    check,
    dtype_of,
    few_extremes,
    inputs,
    limits,
    moderate,
    special_values,
    wide,
)

import tensormap as tm


@pytest.mark.parametrize("draw", [moderate, any_finite, few_extremes])
def test_every_broadcast_pattern(dtype, draw):
    for shapes in PATTERNS:
        arrays = inputs(*shapes, dtype, draw)
        for needs in NEEDS:
            check(tm.div_grad(*arrays, needs=needs), *arrays, needs)


@pytest.mark.parametrize(
    "shapes", [((200_000,), (200_000,)), ((2, 30_000), (30_000,)), ((30_000,), (2, 30_000))]
)
def test_whole_exponent_range(dtype, shapes):
    arrays = inputs(*shapes, dtype, any_finite)
    check(tm.div_grad(*arrays), *arrays)


def test_every_combination_of_special_values(dtype):
    dy, x1, x2 = np.array(list(itertools.product(special_values(dtype), repeat=3)), dtype).T.copy()
    check(tm.div_grad(dy, x1, x2), dy, x1, x2)
    # Summed too: with x2 = 0, the terms of dy = [2, -1] add up to NaN, not to an infinity.
    pair = np.stack([dy, np.roll(dy, 1000)])
    for arrays in (pair, np.stack([x1, x1]), x2), (pair, x1, np.stack([x2, x2])):
        for needs in NEEDS:
            check(tm.div_grad(*arrays, needs=needs), *arrays, needs)


@pytest.mark.parametrize("shapes", [((6, 1), (37,)), ((37,), (6, 1)), ((40, 3), (40, 1))])
def test_one_special_value_among_ordinary_ones(dtype, shapes):
    for value, place, needs in itertools.product(special_values(dtype), range(3), NEEDS):
        arrays = inputs(*shapes, dtype)
        arrays[place].flat[-6] = value  # in a row, where the last two vectors overlap
        check(tm.div_grad(*arrays, needs=needs), *arrays, needs)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_every_16_bit_value_is_divided_and_rounded_right(name):
    dy = np.arange(2**16, dtype=np.uint16).view(dtype_of(name))
    for divisor in 1, 2, 3, 1024, 0.3, 1 / 1024:
        x2 = np.full_like(dy, divisor)
        check(tm.div_grad(dy, x2, x2), dy, x2, x2)


@pytest.mark.parametrize(
    ("name", "dy", "x1", "x2", "expected"),
    [
        ("float16", 0.01, 1, 0.001, -9994),
        ("float16", 0, 1, 0.001, 0),
        ("float32", 1e-10, 1, 1e-20, -1e30),
        ("float32", 1e20, 1, 1e25, -1e-30),
        ("float32", [1, -1], [1, 1], 1e-20, 0),
        ("float32", 1, 1e20, 1e20, -1e-20),
        ("float64", 1e-100, 1, 1e-200, -1e300),
        ("float64", 1e200, 1, 1e250, -1e-300),
        ("float64", [1, -1], [1, 1], 1e-200, 0),
        ("float64", [1e308, 1e308, -1e308], [1, 1, 1], 1, -1e308),
    ],
)
def test_hard_cases(name, dy, x1, x2, expected):
    _, dx2 = tm.div_grad(*(np.array(value, name) for value in (dy, x1, x2)))
    assert float(dx2) == pytest.approx(expected, rel=2 * float(np.finfo(name).eps), abs=0)


@pytest.mark.parametrize("shapes", [((301,), (301,)), ((37, 1), (1, 53)), ((40, 3), (3,))])
def test_float64_in_decimal_arithmetic_too(shapes):
    arrays = inputs(*shapes, np.float64, few_extremes)
    for index, gradient in enumerate(tm.div_grad(*arrays)):
        check_float64(gradient, index, *arrays)
        with np.errstate(over="ignore"), pytest.raises(AssertionError):
            check_float64(gradient * (1 + 1e-13), index, *arrays)


def test_float16_sum_does_not_stall():
    ones = np.ones((4096, 2), np.float16)
    assert tm.div_grad(ones * np.float16(0.1), ones, ones[0])[1].tolist() == [-409.5, -409.5]


def test_terms_that_underflow_still_add_up(dtype):
    dy = np.full(40_000, limits(dtype).smallest_subnormal, dtype)
    for x1, x2 in (
        (np.ones_like(dy), np.array(64, dtype)),
        (np.ones((), dtype), np.full_like(dy, 64)),
        (np.zeros((), dtype), np.full_like(dy, 64)),
    ):
        gradients = tm.div_grad(dy, x1, x2)
        check(gradients, dy, x1, x2)
        assert min(gradients, key=np.size) != 0


def test_sums_near_the_largest_value_do_not_overflow_on_the_way(dtype):
    dy = np.repeat(np.array([limits(dtype).max, -limits(dtype).max], dtype), 512)
    dx1, _ = tm.div_grad(dy, 2.0**-24 if dtype.itemsize == 2 else 2.0**-100, np.ones_like(dy))
    assert dx1 == 0


def test_sixteen_bit_sums_are_rounded_once():
    # 2049 + 2**-14 rounds to 2049 in float32, and that tie would then go down to 2048.
    dy = np.array([2048, 1, 2**-14], np.float16)
    assert tm.div_grad(dy, 1.0, np.ones_like(dy))[0] == 2050


@pytest.mark.parametrize("columns", [1, 32])
def test_sum_of_2_to_the_25_terms(dtype, columns):
    # Equal terms are the worst case, because their rounding errors do not cancel.
    rows = 2**25 // columns
    dy, x1, x2 = (np.array(value, dtype) for value in (0.001, 0.7, 1.1))
    repeated = np.broadcast_to(dy, (rows, columns))
    _, dx2 = tm.div_grad(repeated, np.broadcast_to(x1, repeated.shape), np.full(columns, x2))
    exact = -rows * wide(dy) * wide(x1) / wide(x2) ** 2
    assert np.abs(wide(dx2) / exact - 1).max() <= 2 * float(limits(dtype).eps)


def test_same_bits_on_any_number_of_cores(dtype):
    for shapes in [
        ((300, 700), (700,)),
        ((300, 1), (5000,)),
        ((90_000, 3), (3,)),
        ((40, 3000, 2), (3000, 1)),
        ((), (300_000,)),
    ]:
        # Terms that cancel, so that any change in the order of a sum shows in its result.
        dy, x1, x2 = inputs(*shapes, dtype)
        dy *= (2.0 ** np.random.default_rng(1).integers(-14, 14, dy.shape)).astype(dtype)
        dy[len(dy) // 2 :] = -dy[: len(dy) // 2]
        x1, x2 = np.full_like(x1, 0.7), np.full_like(x2, 1.3)
        expected = tm.div_grad(dy, x1, x2, core_mask=1)
        for mask in 0b11, 0b10101, 0xFF, 1 << 70 | 1, None:
            for got, one in zip(tm.div_grad(dy, x1, x2, core_mask=mask), expected, strict=True):
                assert_same_bits(got, one)
