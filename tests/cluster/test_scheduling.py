"""Priorities, reductions, the limits on submit, and the interface of an Executor."""

import asyncio
import concurrent.futures
import os

import numpy as np
import pytest
from cluster.local import once_waiting, tasks_of, until
from cluster.tasks import assert_as_in_order

import tensormap as tm
from tensormap.distributed import DaskRuntime


def test_ready_tasks_of_higher_priority_start_first(rt, gate, tmp_path):
    def note(priority, _):
        with open(tmp_path / f"worker {os.getpid()}", "a") as log:
            log.write(f"{priority} ")

    opened = rt.submit(gate)
    for priority in [-1] * 12 + [1] * 12:
        rt.submit(tm.task(note, priority=priority, threads="all"), priority, opened)
    until(lambda: sum(task.state in ("waiting", "processing") for task in tasks_of(rt)()) == 25)
    known = [task for task in tasks_of(rt)() if task.key[0].startswith("note")]
    by_priority = [task.key[2] for task in sorted(known, key=lambda task: task.priority)]
    submitted = sorted(by_priority)
    assert by_priority == submitted[12:] + submitted[:12]
    gate.open()
    rt.wait()
    assert "1" in [log.read_text().split()[0] for log in tmp_path.glob("worker *")]


@tm.task
def accumulate(x: tm.In, total: tm.Reduce):
    total += x
    return total.sum()


@pytest.mark.parametrize("op", [np.add, np.multiply, np.maximum])
def test_a_reduction_has_the_bits_of_the_plain_loop(client, op):
    values = np.random.default_rng(0).normal(size=(6, 30, 20)).astype("f4")

    @tm.task
    def into(x: tm.In, total):
        op(total, x, out=total)
        return total.sum(), total.flags.f_contiguous, total

    def program():
        total = np.ones((40, 30), "f4").T[:, ::2]
        results = [into(x, tm.Reduce(total, op)) for x in values]
        last = tm.task(np.copy)(tm.In(total))
        return lambda: (total, [*map(tm.result, results)], tm.result(last))

    assert_as_in_order(client, program)


def test_tasks_that_reduce_run_at_the_same_time(rt, gate):
    total = rt.array((), "int64", 5)
    held = rt.submit(lambda into: gate() or into.__iadd__(1), tm.Reduce(total))
    assert accumulate(2, total).result(30) == 2
    assert not held.done()
    gate.open()
    assert rt.gather(total) == 8


def test_a_failed_reduction_spoils_its_target(rt):
    total = np.zeros(2)
    accumulate(1, total)
    accumulate("text", total)
    accumulate(1, total)
    assert isinstance(rt.submit(np.sum, tm.In(total)).exception(), tm.TaskSkipped)
    with pytest.raises(TypeError):
        rt.wait(total)
    assert total.tolist() == [1, 1]
    with pytest.raises(ValueError, match="not an array of this runtime"):
        accumulate(1, tm.LogicalTensor(2))


def test_one_slow_task_does_not_fill_the_window(client, gate):
    with DaskRuntime(client, window=2) as rt:
        held = rt.submit(gate)
        assert [rt.submit(abs, -n).result() for n in range(5)] == [*range(5)]
        assert not held.done()
        gate.open()


def test_submit_waits_while_the_copies_exceed_max_bytes(client, gate):
    with pytest.raises(ValueError, match="max_bytes must be at least 1"):
        DaskRuntime(client, max_bytes=0)
    with DaskRuntime(client, max_bytes=1000) as rt:
        small, large = (rt.submit(gate, tm.In(np.zeros(n))) for n in (100, 1000))
        assert not small.done()
        once_waiting(gate.open)
        rt.submit(int)
        assert large.done()


def test_it_is_an_executor(rt, gate):
    assert isinstance(rt, concurrent.futures.Executor)
    assert [*rt.map(pow, [2, 3], [3, 2])] == [8, 9]
    held, quick = rt.submit(gate), rt.submit(int)
    assert concurrent.futures.wait([held, quick], 30, "FIRST_COMPLETED") == ({quick}, {held})
    order = concurrent.futures.as_completed([held, quick], 30)
    assert next(order) is quick
    gate.open()
    assert next(order) is held

    async def main():
        done, _ = await asyncio.wait([rt.submit(abs, -1), rt.submit(abs, -2)], timeout=30)
        third = await asyncio.get_running_loop().run_in_executor(rt, abs, -3)
        return sorted(future.result() for future in done), third

    assert asyncio.run(main()) == ([1, 2], 3)


def test_shutdown_cancels_if_asked_and_raises_nothing(rt, gate, capsys):
    a = np.zeros(2)
    rt.submit(a.fill, 1).result()
    assert isinstance(rt.submit(int, "text").exception(), ValueError)
    held = rt.submit(gate, a)
    rt.shutdown(cancel_futures=True)
    assert held.cancelled()
    assert (a.tolist(), capsys.readouterr().err) == ([1, 1], "")
    with pytest.raises(RuntimeError, match="closed"):
        rt.submit(int)
