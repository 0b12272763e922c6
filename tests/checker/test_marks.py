"""Writes to an In and gaps in an Out, under a real runtime, against sets of elements."""

import gc
import re
import sys
import time
import weakref

import numpy as np
import pytest
from checker.hidden import address_of, poke
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info

import tensormap as tm

DTYPES = ["?", "i1", "u2", ">i4", "i8", "f2", "f4", ">f8", "g", "c8", "M8[s]", "U3", "O", "u1,f8"]
SLICES = st.builds(slice, st.integers(0, 2), st.integers(3, 6), st.sampled_from([1, 1, 2]))
KEYS = st.tuples(SLICES, SLICES)


def check(fn, *args, **kwargs):
    with tm.Runtime(check=True) as rt:
        future = rt.submit(fn, *args, **kwargs)
    return future.result()


def test_a_write_to_an_in_names_the_task_the_argument_and_the_line():
    @tm.task
    def normalise(total: tm.Out, weights: tm.In):
        total[...] = weights.sum()
        weights[1, 2:] /= total

    total, line = np.zeros(1), sys._getframe().f_lineno + 2
    with pytest.raises(tm.CheckError) as caught, tm.Runtime(check=True):
        normalise(total, np.ones((3, 4)))
    assert str(caught.value) == (
        f"Task 'normalise' ({__file__}:{line}) wrote to its In argument 'weights': "
        "2 of 12 elements changed, the first at [1, 2]. Mark it InOut."
    )


@given(KEYS, KEYS, KEYS, st.booleans())
def test_a_task_is_faulted_exactly_when_its_writes_differ_from_its_marks(src, dst, written, flip):
    array = np.arange(36.0).reshape(6, 6)
    array = array[::-1].T if flip else array
    expected = array.copy()
    expected[written] = -1
    numbers = np.arange(36).reshape(6, 6)
    read, declared, actual = (set(numbers[key].flat) for key in (src, dst, written))
    places = tuple(address_of(array[i // 6, i % 6 :]) for i in actual)
    faults = {
        "wrote to its In": len(actual & read - declared),
        "did not overwrite": len(declared - read - actual),
        "wrote outside": len(actual - read - declared),
    }
    try:
        check(lambda x, y: [poke(at, -1) for at in places], tm.In(array[src]), tm.Out(array[dst]))
        message = ""
    except tm.CheckError as error:
        message = str(error)
    for words, number in faults.items():
        found = re.search(rf"{words}.*: (\d+) of", message)
        assert (int(found[1]) if found else 0) == number
    assert (array == expected).all()  # no poison stays


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    def copy(dst, rows):
        dst[:rows] = values[:rows]

    def clear(x):
        x[-1] = np.zeros(1, dtype)

    values = np.ones((8, 16), dtype)
    array = values.copy()
    check(copy, tm.Out(array), 8)  # writing the old values again is writing
    with pytest.raises(tm.CheckError, match=r"Out argument 'dst': 16 of 128 .* first at \[7, 0\]"):
        check(copy, tm.Out(array), 7)
    assert (array == values).all()
    with pytest.raises(tm.CheckError, match=r"In argument 'x': 16 of 128"):
        check(clear, tm.In(array))


@pytest.mark.parametrize("dtype", ["u1", "i2"])
def test_random_integers_are_not_taken_for_poison(dtype):
    rng, array = np.random.default_rng(0), np.zeros((300, 300), dtype)
    values = rng.integers(0, 256, (300, 300, array.itemsize), "u1").view(dtype)[..., 0]
    check(np.copyto, tm.Out(array), values)
    assert (array == values).all()
    with pytest.raises(tm.CheckError, match="did not overwrite"):
        check(lambda dst: np.copyto(dst[:, 1:], values[:, 1:]), tm.Out(array))


def test_an_out_that_is_read_first():
    def accumulate(total):
        total += 1

    total = np.zeros(4)
    with pytest.raises(tm.CheckError, match="4 of 4 elements were not written, or were read first"):
        check(accumulate, tm.Out(total))


def test_honest_tasks_pass_and_keep_their_results():
    a = np.array([1.0, np.nan, 3.0])
    check(np.add, tm.In(a), 1, out=tm.Out(a))  # an output may be an input
    check(a.sort)
    check(np.copyto, tm.Out(a[:0]), 1)
    check(np.copyto, tm.Out(a[:1].reshape(())), 2)
    assert check(np.nansum, tm.In(np.broadcast_to(a, (2, 3)))) == 12
    assert check(lambda x: x.sum(), tm.In(np.ma.masked_invalid(a))) == 6


def test_a_failing_task_keeps_its_own_error_and_leaves_no_poison():
    def fail(dst):
        dst[0] = 9
        raise KeyError("mine")

    a = np.arange(4.0)
    with pytest.raises(KeyError, match="mine"):
        check(fail, tm.Out(a))
    assert a.tolist() == [9, 1, 2, 3]


def test_a_fault_skips_the_dependants_and_the_runtime_goes_on():
    a, b = np.ones(4), np.ones(4)
    with tm.Runtime(check=True) as rt:
        rt.submit(lambda dst: None, tm.Out(a))
        dependant, other = rt.submit(np.sum, tm.In(a)), rt.submit(np.sum, tm.In(b))
        with pytest.raises(tm.CheckError):
            rt.wait()
        assert isinstance(dependant.exception(), tm.TaskSkipped)
        assert other.result() == rt.submit(np.sum, tm.In(a)).result() == 4


def test_arguments_in_containers_futures_and_buffers():
    with pytest.raises(tm.CheckError, match=r"In argument 'parts\[1\]'"):
        check(lambda parts: parts[1].fill(2), tm.In([np.ones(2), np.ones(2)]))
    with pytest.raises(tm.CheckError, match="In argument 1: 1 of 3"):
        check(bytearray.__setitem__, tm.In(bytearray(3)), 1, 7)
    with pytest.raises(tm.CheckError, match="In argument 'x'"), tm.Runtime(check=True) as rt:
        rt.submit(lambda x: x.fill(2), tm.In(rt.submit(np.ones, 3)))


def test_two_mappings_of_one_file(tmp_path):
    first = np.memmap(tmp_path / "data", "f8", "w+", shape=8)
    second = np.memmap(tmp_path / "data", "f8", "r+", shape=8)
    check(np.add, tm.In(first), 1, out=tm.Out(second))
    assert first.tolist() == [1] * 8


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    for dtype in (torch.float32, torch.bfloat16, torch.int64):
        t = torch.ones(4, 6, dtype=dtype)
        check(torch.neg, tm.In(t[:2]), out=tm.Out(t[2:]))
        with pytest.raises(tm.CheckError, match="In argument"):
            check(torch.Tensor.zero_, tm.In(t[:, 1]))
        with pytest.raises(tm.CheckError, match="did not overwrite"):
            check(lambda dst: dst[1:].zero_(), tm.Out(t))
    large = torch.ones(10**7)  # its old memory goes back to the system, and must not be read
    check(lambda dst: dst.resize_(2 * 10**7).zero_(), tm.Out(large))


def test_a_native_task_and_a_replay_are_checked():
    dy, dx1, dx2 = np.ones(4), np.ones(4), np.ones(1)
    check(tm.div_grad, dy, dy, 2 * dy[:1], out=(dx1, dx2))
    assert (dx1.tolist(), dx2.tolist()) == ([0.5] * 4, [-1])
    with tm.capture() as g:
        g.submit(lambda x: x.fill(3), g.submit(lambda x: x[:2], tm.InOut(dy)))
    with tm.Runtime(check=True) as rt:
        g.run(rt)
        g.submit(lambda x: x.fill(4), tm.In(dy))
        with pytest.raises(tm.CheckError, match="In argument 'x'"):
            g.run(rt)


def test_no_array_is_kept_alive():
    a = np.ones(4)
    alive = weakref.ref(a)
    gc.disable()
    try:
        with tm.Runtime(check=True) as rt:
            rt.submit(np.negative, tm.In(a[:2]), out=tm.Out(a[2:]))
            rt.wait()
            del a
            # Without a GIL, an object that a worker made may be freed a moment later.
            for _ in range(1000 * ("t" in getattr(sys, "abiflags", ""))):
                if alive() is not None:
                    gc.collect()
                    time.sleep(0.01)
            assert alive() is None
    finally:
        gc.enable()


def test_checking_leaves_a_task_its_threads_and_so_its_bits():
    def limits():
        return [pool["num_threads"] for pool in threadpool_info()]

    def threads(check):
        with tm.Runtime(2, check=check) as rt:
            futures = [rt.submit(tm.task(limits, threads=n)) for n in (None, 2, "all")]
        return [each.result() for each in futures]

    assert threads(check=True) == threads(check=False)
