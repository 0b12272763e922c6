"""Rounds of the soak for `tm.parallel`. Each compares with the undecorated function."""

import linecache
import signal
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import numpy as np
from parallel.generated import POWER_IN_PLACE, Case, assert_same, check, define, everything_is_large
from rounds.tasks import new_runtime

import tensormap as tm


def new_case(rng, large):
    while True:
        case = Case(rng.getrandbits(32), large)
        if not POWER_IN_PLACE.search(case.source):
            return case


@contextmanager
def generated_case(rng):
    """A case, its function, and that decorated. Their sources are forgotten afterwards."""
    large = rng.random() < 0.1
    case = new_case(rng, large)
    fn = define(case.source)
    with nullcontext() if large else everything_is_large(), warnings.catch_warnings():
        warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
        warnings.filterwarnings("ignore", "Mean of empty slice")
        yield case, fn, tm.parallel(fn, workers=rng.choice((1, 2, 8)))
    linecache.clearcache()


def attempt(fn, a, b, c, d):
    """The result, or the exception's type."""
    try:
        with np.errstate(all="ignore"):
            return fn(a, b, c, d)
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        return type(error)


def three_calls(case, fn):
    arguments, owners = case.arguments()
    return [attempt(fn, *arguments) for _ in range(3)], owners


def fused_lines(parallel):
    return parallel.explain().count(": fused")


def fused_alone(rng):
    lines = sum(check(rng.getrandbits(32), large=rng.random() < 0.05) for _ in range(5))
    linecache.clearcache()
    return {"lines fused": lines}


def fused_from_threads(rng):
    with generated_case(rng) as (case, fn, parallel), ThreadPoolExecutor(3) as threads:
        expected = three_calls(case, fn)
        for got in threads.map(three_calls, [case] * 3, [parallel] * 3):
            assert_same(got, expected)
        return {"lines fused on threads": fused_lines(parallel)}


def fused_among_tasks(rng):
    """Calls on three sets of arrays take turns, each as a task or directly in the block."""
    with generated_case(rng) as (case, fn, parallel):
        expected = three_calls(case, fn)
        sets = [(*case.arguments(), []) for _ in range(3)]
        with new_runtime(rng) as rt:
            for arguments, _, results in sets * 3:
                as_task = rng.random() < 0.7
                results.append(
                    rt.submit(attempt, parallel, *arguments)
                    if as_task
                    else attempt(parallel, *arguments)
                )
        for _, owners, results in sets:
            assert_same((list(map(tm.result, results)), owners), expected)
        return {"lines fused among tasks": fused_lines(parallel)}


def count_up(a, b, steps):
    for _ in range(steps):
        a[...] = b * 2 - a + 3
        b[...] = a[::-1] - 1


def fused_interrupted(rng):
    """Ctrl-C finds the arrays as they were after some whole statement."""
    a, b = np.ones((200, 400)), np.zeros((200, 400))
    parallel = tm.parallel(count_up, workers=rng.choice((1, 2, 8)))
    try:
        signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-4, 2e-2))
        parallel(a, b, 300)
        time.sleep(0.1)
    except KeyboardInterrupt:
        pass
    assert (a == a[0, 0]).all()
    assert (b == b[0, 0]).all()
    assert a[0, 0] - b[0, 0] in (1, 2)
    return {"fused loops cut short": int(1 < a[0, 0] < 301)}
