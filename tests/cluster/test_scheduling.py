"""Priorities, reductions, the limits on submit, and the interface of an Executor."""

import asyncio
import concurrent.futures
import os

import numpy as np
import pytest
from cluster.local import Gate, once_waiting, tasks_of
from cluster.tasks import assert_as_in_order
from polling import until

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


@pytest.fixture(params=["one machine", "cluster"])
def either(request, client, gate):
    """A test that takes it says that the two runtimes behave alike."""
    with tm.Runtime(4) if request.param == "one machine" else DaskRuntime(client) as runtime:
        yield runtime
        gate.open()


def add_after(before, amount, total):
    before()
    total += amount
    return amount


def ends_of(futures):
    assert not concurrent.futures.wait(futures, 30).not_done
    return [
        "cancelled" if f.cancelled() else f.exception() and type(f.exception()) for f in futures
    ]


def has_run(rt, count):
    """Whether the driver has heard that so many functions have returned, ahead of their folds."""
    if isinstance(rt, tm.Runtime):
        return True
    with rt._session.order.changed:
        return sum(any(task.reports[:1]) for task in rt._session.order.live.values()) >= count


@pytest.mark.parametrize("in_order", [False, True])
def test_reducers_run_side_by_side_and_are_done_once_folded(either, gate, tmp_path, in_order):
    total, second = np.full(1, 5), Gate(tmp_path / "second")

    # On a cluster, a task with a Region waits for each task that its function conflicts with.
    add = tm.task(add_after, touches=lambda *_: [tm.In(tm.Region(1, 0, 1))] * in_order)
    futures = [add(gate, 1, tm.Reduce(total)), add(second.open, 2, tm.Reduce(total))]
    second()
    until(lambda: has_run(either, 1))
    assert not any(future.done() for future in futures)
    gate.open()
    assert futures[1].result(30) == 2
    assert futures[0].result(30) == 1
    either.wait()
    assert total[0] == 8


def test_a_reducer_and_its_consumers_are_skipped_with_its_fold(either, gate, tmp_path):
    total, second = np.zeros(1), Gate(tmp_path / "second")
    futures = [
        either.submit(add_after, before, amount, tm.Reduce(total))
        for before, amount in [(int, 1), (gate, "text"), (second.open, 4)]
    ]
    futures.append(either.submit(abs, futures[2]))
    second()
    until(lambda: has_run(either, 1))
    futures.append(either.submit(abs, futures[2]))
    gate.open()
    assert issubclass(failure := ends_of(futures)[1], TypeError)
    futures.append(either.submit(add_after, int, 8, tm.Reduce(total)))
    assert ends_of(futures) == [None, failure, *[tm.TaskSkipped] * 4]
    assert all(future.exception().__cause__ is futures[1].exception() for future in futures[2:])
    with pytest.raises(TypeError):
        either.wait()
    assert total[0] == 1


def test_an_error_in_the_fold_is_the_futures(either):
    total = np.full(1, 1e308)
    with np.errstate(over="raise"):
        failed = either.submit(add_after, int, 1e308, tm.Reduce(total))
    assert ends_of([failed, either.submit(abs, failed)]) == [FloatingPointError, tm.TaskSkipped]
    with pytest.raises(FloatingPointError) as caught:
        either.wait()
    assert caught.value is failed.exception()
    assert caught.value.__notes__[-1].startswith("Task add_after was submitted")


def test_cancelling_a_reducer_drops_its_part_and_skips_the_later_ones(either, gate):
    total = np.zeros(1)
    held = either.submit(lambda: gate() or 2)
    futures = [either.submit(add_after, int, x, tm.Reduce(total)) for x in (1, held, 4)]
    assert futures[1].cancel()
    gate.open()
    either.wait()
    assert (ends_of(futures), total[0]) == ([None, "cancelled", tm.TaskSkipped], 1)


def test_a_reducer_that_awaits_its_fold_is_cancelled_whole(rt, gate):
    total, other = np.zeros(1), np.zeros(1)
    rt.submit(add_after, gate, 1, tm.Reduce(total))
    both = rt.submit(lambda *xs: [x.fill(2) for x in xs], tm.Reduce(total), tm.Out(other))
    until(lambda: has_run(rt, 1))
    assert both.cancel()
    gate.open()
    rt.wait()
    assert (total[0], other[0]) == (1, 0)


def test_shutdown_keeps_the_parts_of_the_reducers_that_succeeded(either, gate):
    total = np.zeros(1)
    held = either.submit(lambda: gate() or 2)
    futures = [either.submit(add_after, int, x, tm.Reduce(total)) for x in (1, held)]
    futures[1].add_done_callback(lambda _: gate.open())
    futures[0].result()
    either.shutdown(cancel_futures=True)
    assert (ends_of(futures), total[0]) == ([None, "cancelled"], 1)


def test_a_reducer_with_many_targets_that_it_also_uses(client):
    @tm.task
    def step(targets, source: tm.In, scratch: tm.InOut):
        for amount, target in enumerate(targets, 1):
            target += source[:2] * amount / 7
        scratch += 1
        return source[1:]

    def program():
        a, b = np.arange(4.0), np.ones(2)
        seen = []
        for _ in range(3):
            targets = [tm.Reduce(a[:2]), tm.Reduce(a[1:3]), tm.Reduce(b, np.maximum), tm.Reduce(b)]
            seen.append(tm.task(np.copy)(tm.In(step(targets, a, b))))  # a view of a target
        return lambda: (a, b, [*map(tm.result, seen)])

    assert_as_in_order(client, program)


def test_a_fold_cannot_follow_a_write_through_another_mapping(rt, tmp_path):
    first = np.memmap(tmp_path / "file", "f8", "w+", shape=2)
    second = np.memmap(tmp_path / "file", "f8", "r+")
    with pytest.raises(ValueError, match="through two mappings"):
        rt.submit(np.copyto, tm.Out(first), tm.Reduce(second))
    first[:] = 1
    for _ in range(2):
        rt.submit(np.copyto, tm.Reduce(second), tm.In(first))
    rt.wait()
    assert first.tolist() == [4, 4]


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
