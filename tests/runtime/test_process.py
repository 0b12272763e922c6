"""Ctrl-C, fork, exit, and what a runtime keeps alive."""

import gc
import time
import weakref

import numpy as np
import pytest
from polling import until
from systems import thread_count

import tensormap as tm


@pytest.mark.parametrize(
    ("window", "wait"), [(16384, "rt.wait()"), (16384, "futures[-1].result()"), (64, "pass")]
)
def test_ctrl_c_cancels_what_has_not_started(script, window, wait):
    result = script(f"""
        a, futures = np.zeros(1), []
        def step(x, i):
            if i == 2:
                while len(futures) < min({window}, 10_000): time.sleep(0.01)
                time.sleep(0.1)
                press_ctrl_c()
            time.sleep(0.05)
            x += 1
        rt = tm.Runtime(2, window={window})
        try:
            for i in range(10_000):
                futures.append(rt.submit(step, a, i))
            {wait}
        except KeyboardInterrupt:
            rt.wait()
            cancelled = sum(future.cancelled() for future in futures)
            assert a[0] < 50 and cancelled == len(futures) - a[0], (a, cancelled)
            print(rt.submit(lambda x: "usable", a).result())
    """)
    assert (result.stdout, result.stderr) == ("usable\n", "")


def test_ctrl_c_in_a_block_leaves_no_task_running(script):
    result = script("""
        a = np.zeros(1)
        def step(x):
            time.sleep(0.02)
            x += 1
        try:
            with tm.Runtime() as rt:
                futures = [rt.submit(step, a) for _ in range(10_000)]
                raise KeyboardInterrupt
        except KeyboardInterrupt:
            print(all(future.done() for future in futures), a[0] < 1000)
    """)
    assert (result.stdout, result.stderr) == ("True True\n", "")


def test_ctrl_c_stops_a_replay(script):
    result = script("""
        a, armed = np.zeros(1), [True]
        def step(x):
            if armed:
                if x[0] == 2: press_ctrl_c()
                time.sleep(0.02)
            x += 1
        with tm.capture() as g:
            for _ in range(1000): g.submit(step, a)
        with tm.Runtime(window=100) as rt:
            try:
                g.run(rt)
            except KeyboardInterrupt:
                print(a[0] < 100)
            a[0] = armed.clear() or 0
            g.run(rt)
        print(a[0])
    """)
    assert (result.stdout, result.stderr) == ("True\n1000.0\n", "")


@pytest.mark.needs("fork")
def test_a_forked_child_gets_an_error_and_can_start_afresh(script):
    result = script("""
        x = np.ones((1024, 1024), "f4")
        tm.div_grad(x, x, x, core_mask=3)
        with tm.Runtime(2) as rt:
            pending = rt.submit(time.sleep, 0.3)
            rt.submit(tm.div_grad, x, x, x)
            if os.fork() == 0:
                for call in (lambda: rt.submit(int), rt.wait, pending.result):
                    try:
                        call()
                    except RuntimeError as error:
                        print("fork" in str(error))
                with tm.Runtime(2) as fresh:
                    print(fresh.submit(tm.div_grad, x, x, x, core_mask=3).result()[1][0, 0])
                sys.exit()
            print(os.wait()[1])
    """)
    assert (result.stdout.split(), result.stderr) == (["True"] * 3 + ["-1.0", "0"], "")


@pytest.mark.parametrize("ending", ["pass", "sys.exit()", "del rt"])
def test_tasks_finish_before_the_interpreter_exits(script, ending):
    result = script(f"""
        a, x, rt = np.zeros(1), np.ones(1000), tm.Runtime(3)
        for i in range(20):
            rt.submit(lambda x: time.sleep(0.005), a)
            rt.submit(tm.div_grad, x, x, x)
        rt.submit(lambda x: print("last"), a)
        {ending}
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "last\n", "")


def test_exit_while_a_daemon_thread_submits(script):
    result = script("""
        import threading
        rt, a = tm.Runtime(2, window=8), np.zeros(1)
        def feed():
            try:
                while True: rt.submit(np.add, a, 1, out=a)
            except RuntimeError: pass
        threading.Thread(target=feed, daemon=True).start()
        time.sleep(0.05)
    """)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("ending", ["pass", "del rt", "time.sleep(0.1); del rt"])
def test_a_failure_nobody_waited_for_is_reported(script, ending):
    result = script(f"rt = tm.Runtime(); rt.submit(divmod, 1, 0); {ending}")
    assert result.stderr.count("ZeroDivisionError") == 1
    assert "nobody waited" in result.stderr


CALLS = {
    "plain": lambda rt, a: rt.submit(len, tm.In(a)),
    "general": lambda rt, a: rt.submit(len, [a]),
    "method": lambda rt, a: rt.submit(a.fill, 1),
    "closure": lambda rt, a: rt.submit(lambda: len(a)),
    "with a future": lambda rt, a: rt.submit(np.copyto, a, rt.submit(float)),
    "native": lambda rt, a: rt.submit(tm.div_grad, a, a, a),
}


@pytest.mark.parametrize("options", [{}, {"record": True}])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_task_holds_its_arrays_until_it_finishes_and_no_longer(call, options, hold):
    with tm.Runtime(3, **options) as rt:
        rt.submit(hold)  # an older task is still live
        a = np.ones(8)
        alive, gate = weakref.ref(a), rt.submit(lambda _: time.sleep(0.02), a)
        future = call(rt, a)
        del a
        try:
            assert alive() is not None or gate.done()
            until(lambda: alive() is None, 10)  # with no call into the runtime
            assert future.exception() is None
        finally:
            hold.release()


def test_skipped_and_cancelled_tasks_let_go_too(rt, hold):
    a, b = np.zeros(1), np.zeros(1)
    alive = weakref.ref(b)
    rt.submit(hold, a)
    futures = [rt.submit(np.copyto, a, b) for _ in range(2)]
    del b
    futures[0].cancel()
    hold.release()
    assert isinstance(futures[1].exception(), tm.TaskSkipped)
    assert alive() is None


def test_runtimes_leave_no_thread_or_object_behind():
    gc.collect()
    before, x, runtimes = thread_count(), np.ones(2), []
    for close in (True, False) * 5:
        rt = tm.Runtime(3)
        rt.submit(tm.div_grad, x, x, x)
        runtimes.append(weakref.ref(rt))
        if close:
            rt.close()
    del rt
    until(lambda: thread_count() <= before and not any(alive() for alive in runtimes))


def test_a_finalizer_that_submits_deadlocks_nothing():
    outcomes = []

    class Noisy(np.ndarray):
        def __del__(self):
            try:
                outcomes.append(rt.submit(int))
            except RuntimeError as error:
                outcomes.append(error)

    with tm.Runtime(2, window=2) as rt:
        for _ in range(100):
            rt.submit(len, Noisy(1))
    assert len(outcomes) == 100


def test_a_second_ctrl_c_in_a_replay_does_not_hang_the_close(script):
    result = script("""
        def task():
            for _ in range(2):
                press_ctrl_c()
                time.sleep(0.4)
        with tm.capture() as g: g.submit(task)
        try:
            with tm.Runtime() as rt: g.run(rt)
        except KeyboardInterrupt:
            print("left")
    """)
    assert (result.stdout, result.stderr) == ("left\n", "")


def test_an_uncaught_ctrl_c_cancels_what_is_queued_at_exit(script):
    result = script("""
        rt = tm.Runtime(1)
        for _ in range(1000): rt.submit(time.sleep, 0.02)
        rt.submit(print, "last")
        raise KeyboardInterrupt
    """)
    assert (result.stdout, result.stderr.splitlines()[-1]) == ("", "KeyboardInterrupt")


def test_a_cycle_through_a_finished_future_is_collected(rt):
    future = rt.submit(list)
    future.result().append(future)
    alive = weakref.ref(future)
    rt.wait()
    del future
    gc.collect()
    assert alive() is None
