import asyncio
import contextvars
import threading
import time
from concurrent.futures import CancelledError

import numpy as np
import pytest

import tensormap as tm


def test_states(rt, hold):
    a = np.zeros(1)
    first, second = rt.submit(hold, a), rt.submit(len, a)
    while not first.running():
        time.sleep(0.001)
    assert (first.done(), second.done(), second.running()) == (False, False, False)
    assert not first.cancel()
    for wait in (second.result, second.exception):
        with pytest.raises(TimeoutError):
            wait(timeout=0.01)
    hold.release()
    assert (second.result(), second.exception(), second.done()) == (1, None, True)
    assert (second.cancel(), second.cancelled()) == (False, False)
    assert repr(__file__) in repr(second)


def test_cancel_skips_the_dependants_until_the_next_wait(rt, hold):
    a, b, called = np.zeros(1), np.zeros(1), []
    rt.submit(hold, a)
    victim, dependant, other = rt.submit(a.fill, 1), rt.submit(a.fill, 2), rt.submit(b.fill, 3)
    victim.add_done_callback(called.append)
    assert victim.cancel()
    assert victim.cancel()
    assert (victim.done(), victim.cancelled(), called) == (True, True, [victim])
    with pytest.raises(CancelledError):
        victim.result()
    hold.release()
    rt.wait()
    with pytest.raises(tm.TaskSkipped, match="was cancelled"):
        dependant.result()
    assert (a[0], b[0], other.exception()) == (0, 3, None)
    rt.submit(a.fill, 4).result()
    assert a[0] == 4


def test_callbacks_run_once_in_order_and_may_raise(rt, hold, caplog):
    future, called = rt.submit(hold), []
    future.add_done_callback(lambda done: called.append(done.result()))
    future.add_done_callback(lambda _: 1 / 0)
    future.add_done_callback(called.append)
    hold.release()
    rt.wait()
    future.add_done_callback(lambda _: called.append(threading.current_thread()))
    assert called == [None, future, threading.current_thread()]
    assert "ZeroDivisionError" in caplog.text
    with pytest.raises(TypeError, match="expected a function"):
        future.add_done_callback(3)


@pytest.mark.parametrize("native", [False, True])
def test_no_callback_is_lost_in_a_race_with_the_finish(rt, native):
    x, called = np.ones(2), []
    for _ in range(3000):
        future = rt.submit(tm.div_grad, x, x, x) if native else rt.submit(int)
        future.add_done_callback(called.append)
    rt.wait()
    assert len(called) == len(set(called)) == 3000


def test_await_leaves_the_loop_running(rt, hold):
    async def main():
        asyncio.get_running_loop().call_later(0.01, hold.release)
        return await asyncio.gather(rt.submit(hold), rt.submit(abs, -2))

    assert asyncio.run(main()) == [None, 2]


def test_await_raises_and_a_timeout_cancels(rt, hold):
    async def main():
        with pytest.raises(ZeroDivisionError):
            await rt.submit(divmod, 1, 0)
        queued = rt.submit(repr, rt.submit(hold))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(queued, 0.01)
        return queued

    assert asyncio.run(main()).cancelled()
    hold.release()
    with pytest.raises(ZeroDivisionError):
        rt.wait()


def test_a_long_chain_of_futures(rt):
    total = 0
    for _ in range(5000):
        total = rt.submit(int.__add__, total, 1)
    assert total.result() == 5000


def test_a_task_function_in_a_workers_callback_is_refused(rt, hold, caplog):
    a = np.zeros(1)
    rt.submit(hold).add_done_callback(lambda _: tm.task(np.copyto)(a, 1))
    hold.release()
    rt.wait()
    assert "cannot submit" in caplog.text
    assert a[0] == 0


def test_cancelling_a_coroutine_cancels_the_tasks_of_its_block():
    a = np.zeros(1)

    async def block():
        with tm.Runtime() as rt:
            futures.extend(rt.submit(lambda _: time.sleep(0.02), a) for _ in range(1000))
            await asyncio.sleep(30)

    futures = []
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(block(), 0.05))
    assert futures[-1].cancelled()


def test_awaiting_a_cancelled_future_raises_asyncios_error(rt, hold):
    async def main():
        future = rt.submit(repr, rt.submit(hold))
        asyncio.get_running_loop().call_soon(future.cancel)
        for _ in range(2):  # while it is awaited, and before
            with pytest.raises(asyncio.CancelledError):
                await future

    asyncio.run(main())


def test_a_thread_that_outlives_its_block_runs_task_functions_at_once():
    a = np.zeros(1)
    with tm.Runtime():
        context = contextvars.copy_context()  # as a thread gets on a free-threaded interpreter
    assert context.run(tm.task(np.copyto), a, 1) is None
    assert a[0] == 1


@pytest.mark.parametrize(
    "misuse", [np.sum, np.size, lambda f: np.array_equal(np.zeros(3), f), lambda f: np.stack([f])]
)
def test_a_future_that_numpy_takes_for_a_value_warns(rt, misuse):
    with pytest.warns(tm.RaceWarning, match=r"given to np\..*tm\.result") as caught:
        misuse(rt.submit(np.zeros, 3))
    assert caught[0].filename == __file__


def test_futures_can_be_kept_in_an_array(rt, recwarn):
    grid = np.array([rt.submit(int, 1), None])
    grid[1] = rt.submit(int, 2)
    assert [future.result() for future in np.flip(grid)] == [2, 1]
    assert not recwarn
