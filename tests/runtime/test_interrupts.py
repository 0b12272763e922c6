"""Ctrl-C at every point of the runtime's own code leaves no hang, and a runtime that works."""

import functools
import itertools
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import tensormap as tm

PACKAGE = os.path.dirname(tm.__file__)


@contextmanager
def interrupted_at(step):
    """Raise KeyboardInterrupt before the step-th bytecode that this thread runs in the package."""
    steps, state = itertools.count(), SimpleNamespace(struck=False)

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        frame.f_trace_opcodes = True
        if event == "opcode" and next(steps) == step:
            state.struck = True
            raise KeyboardInterrupt
        return trace

    sys._getframe().f_trace_opcodes = True  # 3.12 wants that before the tracing starts
    sys.settrace(trace)
    try:
        with suppress(KeyboardInterrupt):
            yield state
    finally:
        sys.settrace(None)


def in_its_own_thread(test):
    """An exception between any two bytecodes can leave the thread's handled exception set."""

    @functools.wraps(test)
    def run(**arguments):
        with ThreadPoolExecutor(1) as thread:
            thread.submit(test, **arguments).result()

    return run


@tm.task
def add(x: tm.InOut, amount=1):
    x += amount


def submit_each_form(scope, a):
    view = scope.submit(lambda x: x[:1], tm.In(a))
    scope.submit(add, view)
    scope.submit(lambda s: add(s.x), SimpleNamespace(x=a))
    scope.submit(add, tm.Reduce(a))


def submitting(rt, a):
    return lambda: submit_each_form(rt, a)


def waiting(rt, a):
    submit_each_form(rt, a)
    return lambda: (rt.wait(a), rt.submit(len, a).result(), rt.wait())


def waiting_for_a_failure(rt, a):
    rt.submit(lambda x: 1 / 0, a)
    rt.submit(add, a)

    def wait():
        with suppress(ZeroDivisionError):
            rt.wait()

    return wait


def replaying(rt, a, fill=lambda g, a: [g.submit(add, a[i % 2 :]) for i in range(6)]):
    g = tm.capture()
    fill(g, a)
    g.run(rt)
    return lambda: g.run(rt)


def replaying_futures(rt, a):
    return replaying(rt, a, submit_each_form)


def each_step():
    for step in itertools.count():
        assert step < 20_000
        yield step


@pytest.mark.parametrize(
    "scenario", [submitting, waiting, waiting_for_a_failure, replaying, replaying_futures]
)
@in_its_own_thread
def test_the_runtime_works_afterwards(scenario):
    with tm.Runtime(2, window=3) as rt:
        scenario(rt, np.zeros(2))()  # the rules are decided now
        for step in each_step():
            a = np.zeros(2)
            action = scenario(rt, a)
            with interrupted_at(step) as interrupt:
                action()
            with suppress(ZeroDivisionError):
                rt.wait()
            a[...] = 0
            submit_each_form(rt, a)
            rt.wait()
            assert a.tolist() == [3, 2], step
            action()
            if not interrupt.struck:
                break
    assert step > 20


@pytest.mark.parametrize("ending", ["close", "with"])
@in_its_own_thread
def test_closing_again_ends_it(ending):
    limits = threadpool_info()
    for step in each_step():
        a, rt = np.zeros(2), tm.Runtime(2)
        futures = [rt.submit(add, a) for _ in range(3)]
        if ending == "with":
            rt.__enter__()
        with interrupted_at(step) as interrupt:
            rt.close() if ending == "close" else rt.__exit__(None, None, None)
        rt.close()
        assert all(future.done() for future in futures), step
        assert a[0] == sum(not future.cancelled() for future in futures)
        with pytest.raises(RuntimeError, match="closed"):
            rt.submit(int)
        assert add(a) is None, step  # no block is open
        if not interrupt.struck:
            break
    assert step > 20
    assert threadpool_info() == limits


def test_ctrl_c_ends_an_endless_loop_of_replays(script):
    result = script("""
        import random, signal
        random.seed(0)
        a = np.zeros(6)
        with tm.capture() as g:
            for i in range(6): g.submit(np.add, a[i // 2 :], 1, out=a[i // 2 :])
        def interrupt(*_): raise KeyboardInterrupt
        signal.signal(ALARM, interrupt)
        sys.unraisablehook = lambda _: set_alarm(1e-4)
        with tm.Runtime(2) as rt:
            for _ in range(400):
                try:
                    set_alarm(random.uniform(1e-5, 2e-3))
                    while True: g.run(rt)
                except KeyboardInterrupt:
                    pass
            a[:] = 0
            g.run(rt)
        print(a.tolist())
    """)
    assert (result.stdout, result.stderr) == ("[2.0, 4.0, 6.0, 6.0, 6.0, 6.0]\n", "")
