"""tm.Reduce: tasks accumulate side by side, and are folded in the order of submission."""

import functools
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest

import tensormap as tm

pytestmark = pytest.mark.filterwarnings("error")
PARTS = np.random.default_rng(0).standard_normal((40, 3, 5)) * 10.0 ** np.arange(-8, 7, 3)


@tm.task
def accumulate(total: tm.Reduce, rows: tm.In, pause=0.0):
    time.sleep(pause)
    for row in rows:
        total += row


def folded(start):
    for rows in PARTS:
        start = start + functools.reduce(np.add, rows, np.zeros(5))
    return start


def program(total):
    for index, rows in enumerate(PARTS):
        accumulate(total, rows, 0.002 * (index % 7 == 0))


@pytest.mark.parametrize(
    "options", [{"workers": 1}, {"workers": 8}, {"window": 1}, {"max_bytes": 1}, {"record": True}]
)
def test_the_bits_are_those_of_folding_in_order(options):
    total = np.ones(5)
    with tm.Runtime(**options) as rt:
        program(total)
        seen = rt.submit(np.copy, tm.In(total))
        program(total)
    assert seen.result().tobytes() == folded(np.ones(5)).tobytes()
    assert total.tobytes() == folded(folded(np.ones(5))).tobytes()


def test_the_same_bits_outside_a_block_and_in_a_replay(rt):
    outside, replayed = np.ones(5), np.ones(5)
    rt.submit(program, outside).result()
    with tm.capture() as g:
        program(replayed)
    g.run(rt)
    assert outside.tobytes() == replayed.tobytes() == folded(np.ones(5)).tobytes()
    g.run(rt)
    assert replayed.tobytes() == folded(outside).tobytes()
    assert g.edges == []


def test_reducers_meet_even_while_an_earlier_reader_runs(rt, hold):
    total, barrier = np.zeros(1), threading.Barrier(3, timeout=20)
    before = rt.submit(lambda x: (hold(), x[0])[1], tm.In(total))
    futures = [rt.submit(lambda x: (x.fill(1), barrier.wait())[1], tm.Reduce(total)) for _ in "ab"]
    barrier.wait()
    assert not any(future.done() for future in futures)  # a future is done once it is folded
    hold.release()
    futures[1].result()
    assert (before.result(), total[0]) == (0, 2)


@pytest.mark.parametrize(
    ("op", "dtype", "identity"),
    [
        (np.add, "f4", 0),
        (np.multiply, "i2", 1),
        (np.minimum, "f8", np.inf),
        (np.maximum, "f2", -np.inf),
        (np.minimum, "u1", 255),
        (np.maximum, "i1", -128),
        (np.minimum, "?", True),
        (np.bitwise_and, "u2", 0xFFFF),
        (np.logical_or, "?", False),
        (np.logaddexp, "f8", -np.inf),
    ],
)
def test_the_task_gets_the_identity(rt, op, dtype, identity):
    whole = np.ones((3, 4), dtype)
    private = rt.submit(np.copy, tm.Reduce(whole[::-1, 1::2], op=op)).result()
    assert (private.dtype, private.tolist()) == (dtype, [[identity] * 2] * 3)
    assert (whole == 1).all()


def test_in_a_container_with_a_future_and_on_its_own_input(rt):
    a, b = np.ones(2), np.zeros(())

    def task(targets, source, amount):
        targets[0] += source * amount
        targets[1][...] = amount
        return amount

    amount = 2.0
    for _ in range(3):
        amount = rt.submit(task, [tm.Reduce(a), tm.Reduce(b, np.maximum)], tm.In(a), amount)
    rt.wait(a)
    assert (a.tolist(), float(b)) == ([27, 27], 2)


def test_a_failed_reducer_folds_nothing_and_skips_what_follows(rt):
    total = np.zeros(1)
    rt.submit(np.copyto, tm.Reduce(total), 1)
    failed = rt.submit(lambda x: (time.sleep(0.02), x.fill(5), 1 / 0), tm.Reduce(total))
    later = [rt.submit(np.copyto, tm.Reduce(total), 1), rt.submit(np.sum, tm.In(total))]
    assert all(future.exception().__cause__ is failed.exception() for future in later)
    with pytest.raises(ZeroDivisionError):
        rt.wait(total)
    assert total[0] == 1


def test_an_error_in_the_fold_is_the_tasks(rt):
    total = np.full(1, 1e308)
    with np.errstate(over="raise"):
        future = rt.submit(np.copyto, tm.Reduce(total), 1e308)
    assert isinstance(future.exception(), FloatingPointError)
    with pytest.raises(FloatingPointError):
        rt.wait()


def test_a_tensor_gets_a_tensor(rt):
    torch = pytest.importorskip("torch")
    total = torch.zeros(2)
    for _ in range(3):
        rt.submit(torch.Tensor.add_, tm.Reduce(total), 2)
    assert rt.submit(torch.sum, tm.In(total)).result() == 12


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda a: tm.Reduce(a, op=sum), TypeError, "op must be a NumPy ufunc"),
        (lambda a: tm.Reduce(a, op=np.sin), TypeError, "op must be a NumPy ufunc of two"),
        (lambda a: tm.Reduce(a, op=np.subtract), ValueError, "op subtract has no identity"),
        (lambda a: tm.Reduce(a, op=np.bitwise_or), TypeError, "bitwise_or cannot fold .* float64"),
        (lambda a: tm.Reduce([a]), TypeError, "must be a NumPy array .* not a list"),
        (lambda a: tm.Reduce(Future()), TypeError, r"not a Future; pass tm.result"),
        (lambda a: tm.Reduce(a[0]), TypeError, "a scalar"),
        (lambda a: tm.Reduce(np.broadcast_to(a, (2, 2))), ValueError, "read-only"),
        (lambda a: tm.Reduce(a, how=np.add), TypeError, "takes an array, and then op"),
    ],
)
def test_what_cannot_be_reduced_is_refused_by_name(rt, make, kind, message):
    a = np.zeros(2)
    with pytest.raises(kind, match=message):
        rt.submit(print, make(a))


def test_threads_that_reduce_through_a_tiny_window_and_limit_all_finish():
    total = np.zeros(64)

    def submit_some(_):
        for _ in range(100):
            rt.submit(np.copyto, tm.Reduce(total), 1)

    with tm.Runtime(2, window=1, max_bytes=1) as rt, ThreadPoolExecutor(3) as threads:
        list(threads.map(submit_some, range(3)))
    assert (total == 300).all()


@pytest.mark.parametrize("op", [np.fmin, np.fmax])
@pytest.mark.parametrize("dtype", ["f2", "f8", "c8", "m8[s]"])
def test_what_is_missing_everywhere_stays_missing(rt, op, dtype):
    rows = np.array([[1, np.nan], [2, np.nan], [np.nan, np.nan]]).astype(dtype)
    total = rows[2].copy()
    for row in rows:
        rt.submit(lambda x, y: op(x, y, out=x), tm.Reduce(total, op), tm.In(row))
    rt.wait()
    np.testing.assert_array_equal(total, op.reduce(rows))


@pytest.mark.parametrize("whole", [False, True], ids=["each", "the pair"])
@pytest.mark.parametrize("way", ["outside", "direct", "submitted", "checked", "replayed"])
def test_div_grad_reduces_into_its_outputs(way, whole):
    x, totals = np.ones(4), np.full((2, 4), 10.0)
    out = tm.Reduce(tuple(totals)) if whole else tuple(map(tm.Reduce, totals))

    def program():
        with nullcontext() if way == "outside" else tm.Runtime(check=way == "checked") as rt:
            scope = tm.capture() if way == "replayed" else rt
            for _ in range(3):
                if way in ("outside", "direct"):
                    tm.div_grad(x, x, x, out=out)
                else:
                    scope.submit(tm.div_grad, x, x, x, out=out)
            if way == "replayed":
                scope.run(rt)

    if whole:
        with pytest.raises(TypeError, match="not a tuple"):
            program()
    else:
        program()
    assert totals[:, 0].tolist() == ([10, 10] if whole else [13, 7])


def test_a_logical_tensor_cannot_be_folded_into(rt):
    rt.submit(len, tm.Reduce(tm.LogicalTensor((3,))))
    with pytest.raises(TypeError, match="a LogicalTensor has no memory"):
        rt.wait()
