"""Shapes, strides and outputs. test_instruction_sets.py runs this file on every other path too."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels.oracle import NEEDS, PATTERNS, assert_same_bits, check, inputs, moderate

import tensormap as tm

GUARD = 0x5A


def scattered(rng, values):
    """A copy of `values` with random axis order, steps and alignment, and the bytes around it."""
    order = rng.permutation(values.ndim)
    steps = rng.choice([1, 1, 1, 1, -1, 2], values.ndim)
    padded = [values.shape[axis] * abs(steps[axis]) + rng.choice([0, 0, 1]) for axis in order]
    start = rng.choice([0, 0, 1, 3]) + 64
    size = int(np.prod(padded)) * values.itemsize
    memory = np.full(start + size + 64, GUARD, np.uint8)
    whole = memory[start : start + size].view(values.dtype).reshape(padded)
    view = whole.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]
    view = view[(*map(slice, values.shape), ...)]
    view[...] = values
    return view, memory


@st.composite
def shape_pairs(draw):
    extents = st.sampled_from([1, 2, 3, 4, 5, 8, 17, 33, 70, 600, 4500])
    shape = draw(st.lists(extents, max_size=5).filter(lambda shape: np.prod(shape) < 60_000))
    owners = [draw(st.sampled_from(["12", "1", "2"])) for _ in shape]
    pair = [[n if x in owner else 1 for n, owner in zip(shape, owners, strict=True)] for x in "12"]
    shorter = draw(st.sampled_from(pair))
    while shorter[:1] == [1] and draw(st.booleans()):
        del shorter[0]
    return tuple(map(tuple, pair))


@settings(max_examples=250)
@given(shape_pairs(), st.sampled_from("efd"), st.integers(0, 2**32), st.sampled_from([None, 1, 7]))
def test_any_strides_and_alignment(shapes, code, seed, mask):
    rng = np.random.default_rng(seed)
    dy, x1, x2 = (scattered(rng, array)[0] for array in inputs(*shapes, code, seed=seed))
    if dy.ndim and seed % 4 == 0:
        dy = np.broadcast_to(dy.take([0], seed // 4 % dy.ndim), dy.shape)
    for needs in NEEDS:
        check(tm.div_grad(dy, x1, x2, core_mask=mask, needs=needs), dy, x1, x2, needs)

    out, memories = zip(
        *(scattered(rng, moderate(rng, x.shape, code)) for x in (x1, x2)), strict=True
    )
    before = [array.copy() for array in out]
    returned = tm.div_grad(dy, x1, x2, out=out, core_mask=mask)
    assert all(a is b for a, b in zip(returned, out, strict=True))
    check(out, dy, x1, x2)

    gradients = [array.copy() for array in out]
    for array, old in zip(out, before, strict=True):
        array[...] = old
    tm.div_grad(dy, x1, x2, out=out, accumulate=True, core_mask=mask)
    for array, old, gradient, memory in zip(out, before, gradients, memories, strict=True):
        assert_same_bits(array, old + gradient)
        array[...] = np.full(array.itemsize, GUARD, np.uint8).view(code)[0]
        assert (memory == GUARD).all()


@pytest.mark.parametrize("group", [1, 2, 3, 4, 5])
def test_every_length_of_the_long_axis(dtype, group):
    for n in range(1, 36):
        for small in (n, 1), (group,):
            arrays = inputs((n, group), small, dtype)
            out = [np.full_like(x, np.nan) for x in arrays[1:]]
            check(tm.div_grad(*arrays, out=out), *arrays)


def test_short_rows_resume_after_a_term_out_of_range():
    # The loop for short rows hands over at a zero divisor, and takes back up to 512 rows later.
    for n in range(505, 550):
        dy, x1, x2 = inputs((n, 3), (n, 1), np.float32)
        x2[0] = 0
        out = np.full_like(x1, 7), np.full_like(x2, 7)
        check(tm.div_grad(dy, x1, x2, out=out), dy, x1, x2)


def test_accumulate_gives_the_bits_of_adding_the_gradient(dtype):
    for shapes in PATTERNS:
        arrays = inputs(*shapes, dtype)
        out = inputs(*shapes, dtype, seed=1)[1:]
        expected = [old + new for old, new in zip(out, tm.div_grad(*arrays), strict=True)]
        tm.div_grad(*arrays, out=out, accumulate=True)
        for got, wanted in zip(out, expected, strict=True):
            assert_same_bits(got, wanted)


@pytest.mark.parametrize("accumulate", [False, True])
def test_outputs_may_be_inputs(dtype, accumulate):
    for shapes in PATTERNS:
        for first, second in (1, 2), (0, 2), (1, 0), (2, 1):
            arrays = inputs(*shapes, dtype)
            out = arrays[first], arrays[second]
            if (out[0].shape, out[1].shape) != shapes:
                continue
            expected = tm.div_grad(*arrays, out=[a.copy() for a in out], accumulate=accumulate)
            tm.div_grad(*arrays, out=out, accumulate=accumulate, core_mask=0b111)
            for got, wanted in zip(out, expected, strict=True):
                assert_same_bits(got, wanted)


OVERLAPS = {
    "shifted forwards": lambda dy, x1, x2, m: (dy, m[:-1], x2, m[1:], x2.copy()),
    "shifted backwards": lambda dy, x1, x2, m: (m[1:], x1, x2, m[:-1], x2.copy()),
    "transposed": lambda dy, x1, x2, m: (dy, x1, x2, dy.T, x2.copy()),
    "reversed": lambda dy, x1, x2, m: (dy, x1, x2, x1[::-1], x2[::-1]),
    "divisor inside dx1": lambda dy, x1, x2, m: (dy, x1, x1[3], x1, x2),
    "sum inside dy": lambda dy, x1, x2, m: (dy, x1, x2[:, None], x1, dy[0, :, None]),
    "repeated row of dx1": lambda dy, x1, x2, m: (np.broadcast_to(x1[0], x1.shape), x1, x2, x1, x2),
    "column and row": lambda dy, x1, x2, m: (dy, x1[0, :, None], x2, x2[:, None], x1[0]),
}


@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize("arrange", OVERLAPS.values(), ids=OVERLAPS)
def test_other_overlaps_with_inputs_give_the_same_result(arrange, accumulate):
    arrays = inputs((200, 200), (200,), np.float32)
    arrays = arrange(*arrays, inputs((201, 200), (), np.float32)[0])
    copies = [np.array(array, order="C") for array in arrays]
    tm.div_grad(*copies[:3], out=copies[3:], accumulate=accumulate)
    tm.div_grad(*arrays[:3], out=arrays[3:], accumulate=accumulate)
    for got, wanted in zip(arrays[3:], copies[3:], strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6)


@pytest.mark.parametrize("g", [0, 1])
@pytest.mark.parametrize("accumulate", [False, True])
def test_one_gradient_into_any_input(g, accumulate):
    needs = g == 0, g == 1
    for shapes, place in itertools.product(PATTERNS, range(3)):
        arrays = inputs(*shapes, np.float32)
        target = arrays[place]
        if target.shape != shapes[g]:
            continue
        expected = tm.div_grad(*arrays, needs=needs)[g] + (target if accumulate else 0)
        out = [target if needed else None for needed in needs]
        result = tm.div_grad(*arrays, out=out, accumulate=accumulate, needs=needs, core_mask=0b11)
        assert all(a is b for a, b in zip(result, out, strict=True))
        assert_same_bits(target, expected)


def test_no_gradient_at_all():
    assert tm.div_grad(1, 2, 3, needs=(False, False)) == (None, None)
    assert tm.div_grad(1, 2, 3, out=(None, None), needs=[0, np.False_]) == (None, None)


def test_one_gradient_as_a_task():
    dy, x1, x2 = inputs((40, 30), (30,), np.float32)
    dx2 = np.zeros_like(x2)
    with tm.Runtime() as rt:
        first = rt.submit(tm.div_grad, dy, x1, x2, needs=(True, False))
        rt.submit(tm.div_grad, dy, x1, x2, out=(None, dx2), needs=(False, True))
        direct = tm.div_grad(dy, x1, x2, needs=(False, True))
    check(first.result(), dy, x1, x2, (True, False))
    for gradients in (None, dx2), direct:
        check(gradients, dy, x1, x2, (False, True))


def test_interleaved_outputs_do_not_overlap():
    arrays = inputs((50, 40), (50, 40), np.float32)
    both = np.empty((50, 40, 2), np.float32)
    check(tm.div_grad(*arrays, out=(both[..., 0], both[..., 1])), *arrays)


@pytest.mark.parametrize("offset", [0, 1])
def test_outputs_large_enough_to_bypass_the_cache(offset):
    dy, x1, x2 = (np.tile(row, (1100, 1)) for row in inputs((4003,), (4003,), np.float32))
    out = np.ones((2, 1100, 4008), np.float32)[..., offset : offset + 4003]
    tm.div_grad(dy, x1, x2, out=tuple(out))
    for got, row in zip(out, tm.div_grad(dy[0], x1[0], x2[0]), strict=True):
        assert (got == row).all()


def test_short_rows_bypass_the_cache_too(dtype):
    arrays = inputs((1001, 3), (1001, 1), dtype)
    arrays[2][500] = 0  # takes the staged path in mid-stream
    repeats = 2**24 // arrays[0].nbytes + 1
    dy, x1, x2 = (np.tile(array, (repeats, 1)) for array in arrays)
    gradients = tm.div_grad(dy, x1, x2, out=(x1.copy(), x2.copy()))
    for got, part in zip(gradients, tm.div_grad(*arrays), strict=True):
        assert_same_bits(got, np.tile(part, (repeats, 1)))


def test_equal_sizes_do_not_mean_equal_shapes():
    dx1, dx2 = tm.div_grad(np.ones((4, 4)), np.ones((4, 1)), np.full((1, 4), 2.0))
    assert (dx1.tolist(), dx2.tolist()) == ([[2.0]] * 4, [[-1.0] * 4])


@pytest.mark.parametrize(
    "shapes", [((300, 0), (1,)), ((0, 1), (1, 5)), ((0,), (0,)), ((), (2, 0, 3))]
)
def test_empty_sums_are_zero(shapes, dtype):
    arrays = inputs(*shapes, dtype)
    out = [np.full(shape, 7, dtype) for shape in shapes]
    tm.div_grad(*arrays, out=out, accumulate=True)
    assert all((array == 7).all() for array in out)
    for gradients in tm.div_grad(*arrays), tm.div_grad(*arrays, out=out):
        for got, shape in zip(gradients, shapes, strict=True):
            assert_same_bits(got, np.zeros(shape, dtype))


def test_sixty_four_axes():
    shapes = (2, 1, 1) * 5 + (1,) * 49, (1, 2, 1) * 5 + (1,) * 48 + (3,)
    small = [(2, 1) * 5 + (1,), (1, 2) * 5 + (3,)]
    dy, x1, x2 = inputs(*small, np.float32)
    deep = dy.reshape(np.maximum(*shapes)), x1.reshape(shapes[0]), x2.reshape(shapes[1])
    dx1, dx2 = tm.div_grad(*deep)
    check((dx1.reshape(x1.shape), dx2.reshape(x2.shape)), dy, x1, x2)


def test_python_numbers_take_the_dtype_of_dy(dtype):
    dy, x, _ = inputs((9,), (9,), dtype)
    check(tm.div_grad(dy, x, 0.1), dy, x, np.array(0.1, dtype))
    check(tm.div_grad(dy, 3, x), dy, np.array(3, dtype), x)
    check(tm.div_grad(1, x[0], -0.0), np.array(1, dtype), np.array(x[0]), np.array(-0.0, dtype))


def test_numbers_alone_are_float64():
    check(tm.div_grad(1, 0.1, 3), np.array(1.0), np.array(0.1), np.array(3.0))
