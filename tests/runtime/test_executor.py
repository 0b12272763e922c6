"""A runtime is an Executor, and its futures go where the standard library's do."""

import asyncio
import concurrent.futures as cf
import itertools

import numpy as np
import pytest

import tensormap as tm

pytestmark = pytest.mark.filterwarnings("error")


def test_map_keeps_the_order_of_results_and_of_memory(rt):
    a = np.zeros(1)

    def bump(x):
        x += 1
        return x[0]

    assert isinstance(rt, cf.Executor)
    assert list(rt.map(pow, range(5), [2] * 5)) == [0, 1, 4, 9, 16]
    assert list(rt.map(bump, [a] * 50)) == list(range(1, 51))


def test_wait_and_as_completed(rt, hold):
    slow, quick = rt.submit(hold), rt.submit(abs, -1)
    cancelled = rt.submit(repr, slow)
    assert isinstance(quick, cf.Future)
    assert cf.wait([slow, quick], return_when=cf.FIRST_COMPLETED) == ({quick}, {slow})
    assert cf.wait([slow], timeout=0.01).not_done == {slow}
    completed = cf.as_completed([slow, quick, cancelled], timeout=20)
    assert next(completed) is quick
    cancelled.cancel()
    assert next(completed) is cancelled
    hold.release()
    assert list(completed) == [slow]


def test_wait_for_the_first_exception(rt, hold):
    slow, failing = rt.submit(hold), rt.submit(divmod, 1, 0)
    assert cf.wait([slow, failing], 20, cf.FIRST_EXCEPTION).done == {failing}
    hold.release()
    with pytest.raises(ZeroDivisionError):
        rt.wait()


def test_asyncio_wait_and_run_in_executor(rt, hold):
    async def main():
        loop = asyncio.get_running_loop()
        slow, quick = rt.submit(hold), rt.submit(abs, -1)
        assert await asyncio.wait([slow, quick], return_when="FIRST_COMPLETED") == ({quick}, {slow})
        loop.call_later(0.01, hold.release)
        assert await asyncio.wait([slow], timeout=20) == ({slow}, set())
        return await loop.run_in_executor(rt, divmod, 7, 2)

    assert asyncio.run(main(), debug=True) == (3, 1)


def test_shutdown_raises_nothing_and_loses_no_failure(capsys):
    for seen in (True, False):
        rt = tm.Runtime(2)
        future = rt.submit(divmod, 1, 0)
        if seen:
            future.exception()
        rt.shutdown()
        assert ("ZeroDivisionError" in capsys.readouterr().err) is not seen
        with pytest.raises(RuntimeError, match="closed"):
            rt.submit(int)


def test_shutdown_without_waiting_cancels_what_has_not_started(hold):
    rt, a = tm.Runtime(2), np.zeros(1)
    running, queued = rt.submit(hold, a), rt.submit(a.fill, 1)
    while not running.running():
        cf.wait([running], timeout=0.001)
    rt.shutdown(wait=False, cancel_futures=True)
    assert (queued.cancelled(), running.done()) == (True, False)
    hold.release()
    rt.close()
    assert (running.exception(), a[0]) == (None, 0)


def test_only_its_task_settles_a_future(rt):
    with pytest.raises(RuntimeError, match="only its task"):
        rt.submit(int).set_result(3)


def test_leaving_map_early_cancels_nothing(rt, hold):
    a = np.zeros((8, 2))

    def fill(row, index):
        if index:
            hold()
        row[...] = 1
        return True

    assert any(rt.map(tm.task(fill, touches=lambda *_: []), a, range(8)))
    rt.submit(np.negative, a, out=a)
    hold.release()
    rt.wait()
    assert (a == -1).all()


def test_map_submits_only_buffersize_ahead_and_heeds_its_timeout(rt, hold):
    numbers = itertools.count()
    results = rt.map(abs, numbers, buffersize=3)
    assert (next(results), next(results), next(numbers)) == (0, 1, 5)
    with pytest.raises(TimeoutError):
        next(rt.map(hold, [0], timeout=0))
    with pytest.raises(ValueError, match="map: buffersize must be from 1"):
        rt.map(abs, [], buffersize=0)
