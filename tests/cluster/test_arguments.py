"""The argument rules, futures and results, across processes."""

import array
import asyncio
import collections
import dataclasses
import gc
import os
import random
import subprocess
import sys
import threading
import types
import weakref
from functools import partial
from operator import methodcaller

import numpy as np
import pytest
from cluster.local import once_waiting

import tensormap as tm
from tensormap.distributed import DaskRuntime


@tm.task
def double(view: tm.InOut):
    view *= 2


@tm.task
def quadruple(view: tm.InOut):
    assert (double(view), double(view)) == (None, None)


def test_a_task_runs_the_tasks_that_it_calls_inline(rt):
    a = np.ones(2)
    assert isinstance(quadruple(a), tm.Future)
    rt.wait()
    assert a.tolist() == [4, 4]


def test_arguments_keep_their_overlap_and_identity(rt):
    def shift(source, target, again):
        target[0] = 9
        return source.tolist(), target is again

    a = np.arange(4)
    tail = a[1:]
    assert rt.submit(shift, tm.In(a[:3]), tail, tail).result() == ([0, 9, 2], True)


def test_wait_for_a_view_brings_back_that_view_alone(rt, gate):
    a = np.zeros((4, 4))
    rt.submit(a[:, :3].fill, 1)
    held = rt.submit(gate, a[:, 3])
    rt.wait(a[1:3, :2])
    assert a.sum() == a[1:3, :2].sum() == 4
    with pytest.raises(TimeoutError):
        held.result(0.01)
    gate.open()
    rt.close()
    assert a.sum() == 12


def test_the_driver_may_change_an_array_once_its_readers_are_done(rt):
    a = np.ones((4, 4))
    for view in (a, a[:, ::2]):
        for value in (2, 3):
            a[...] = value
            assert rt.submit(np.max, tm.In(view)).result() == value


def test_arrays_in_containers_partials_and_methods(rt):
    def fill_all(views):
        for view in views:
            view[...] = 1

    a = np.zeros(8)
    rt.submit(fill_all, tm.Out([a[:1], a[1:2]]))
    rt.submit(lambda named: named["x"].fill(2), {"x": a[2:4]})
    rt.submit(partial(np.add, a[:2], a[2:4], out=a[4:6]))
    rt.submit(a.__setitem__, 7, 4)
    rt.submit(np.copyto, tm.Out(a[:0]), 5)
    rt.wait()
    assert a.tolist() == [1, 1, 2, 2, 3, 3, 0, 4]


def test_kinds_of_view(rt, tmp_path):
    records = np.zeros(3, [("x", ">i2"), ("y", "f8")]).view(np.recarray)
    data, numbers = bytearray(4), array.array("d", [0, 0])
    mapped = np.memmap(tmp_path / "file", "i4", "w+", shape=4)
    rt.submit(lambda r: r.x.fill(3), records)
    rt.submit(lambda r: r.__setitem__("y", 2.5), np.asarray(records)[1])
    rt.submit(lambda b: b.__setitem__(slice(2), b"ab"), data)
    rt.submit(np.add, np.frombuffer(data, "u1")[1:], 1, out=np.frombuffer(data, "u1")[1:])
    rt.submit(lambda n: n.__setitem__(1, 1.5), numbers)
    rt.submit(mapped[1:].fill, 7)
    by_value = rt.submit(np.sum, tm.In(np.array([1, 2], object)))
    rt.wait()
    assert records.tolist() == [(3, 0), (3, 2.5), (3, 0)]
    assert (data, numbers[1], mapped.tolist()) == (b"ac\1\1", 1.5, [0, 7, 7, 7])
    assert by_value.result() == 3


def test_two_mappings_of_one_file(rt, tmp_path):
    first = np.memmap(tmp_path / "file", "i4", "w+", shape=4)
    second = np.memmap(tmp_path / "file", "i4", "r+", offset=8)
    rt.submit(first.fill, 1)
    rt.submit(double, second)
    assert rt.submit(np.sum, tm.In(first)).result() == 6
    with pytest.raises(ValueError, match="two mappings"):
        rt.submit(np.copyto, tm.Out(first[2:]), tm.In(second))


def test_errstate_goes_with_the_task(rt):
    with np.errstate(divide="raise"):
        rt.submit(np.divide, 1.0, np.zeros(1))
    with pytest.raises(FloatingPointError):
        rt.wait()


def test_random_generators_draw_in_order(rt):
    def program(submit):
        bits = np.random.MT19937(0)
        new, old, plain = np.random.Generator(bits), np.random.RandomState(bits), random.Random(0)
        drawn = [submit(draw) for _ in range(3) for draw in (old.randn, new.random, plain.random)]
        return drawn, lambda: (old.randn(), new.random(), plain.random())

    expected, expected_next = program(lambda draw: draw())
    futures, draw_next = program(rt.submit)
    rt.wait()
    assert [future.result() for future in futures] == expected
    assert draw_next() == expected_next()


@dataclasses.dataclass(slots=True)
class Tally:
    total: int = 0


def test_marked_objects_are_changed_in_place(rt):
    def note(log, counts, tally, item):
        log.append(item)
        counts["by parity"][item % 2] += 1
        counts["array"] += item
        tally.total += item

    log, inner, a, tally = [], collections.Counter(), np.zeros(2), Tally()
    counts = {"by parity": inner, "array": a}
    for item in range(5):
        rt.submit(note, tm.InOut(log), tm.InOut(counts), tm.InOut(tally), item)
    assert rt.submit(len, tm.In(log)).result() == 5
    rt.wait(log)
    assert (log, tally.total) == ([0, 1, 2, 3, 4], 0)
    rt.wait()
    assert (inner, a.tolist(), tally.total) == ({0: 3, 1: 2}, [10, 10], 10)
    assert counts["by parity"] is inner
    assert counts["array"] is a


def test_the_arrays_of_a_marked_object_are_written_in_place(rt):
    def step(model):
        model.tile += model.parts[0]
        model.parts[0] += 1
        model.fresh = model.tile * 10

    a = np.ones(4)
    model = types.SimpleNamespace(tile=a[:2], parts=[a[2:]], fresh=np.zeros(1))
    for _ in range(2):
        double(a)
        rt.submit(step, tm.InOut(model))
    assert rt.submit(lambda model: model.tile.sum(), tm.In(model)).result() == 28
    rt.wait(model)
    assert (a.tolist(), model.fresh.tolist()) == ([14, 14, 7, 7], [140, 140])
    assert model.tile.base is a


def test_futures_as_arguments(rt, gate):
    a = np.zeros(3)
    made = rt.submit(lambda: gate() or np.arange(3.0))
    rt.submit(np.copyto, tm.Out(a), made)
    both = rt.submit(lambda pair: pair[0].sum() + pair[1], [made, rt.submit(int, "7")])
    assert not made.done()
    gate.open()
    assert asyncio.run(asyncio.wait_for(both, 30)) == 10
    rt.submit(double, tm.InOut(made))
    with tm.Runtime(1) as local:
        assert rt.submit(np.dot, made, local.submit(np.ones, 3)).result() == 6
        assert local.submit(int, both).result() == 10
    rt.close()
    assert (a.tolist(), made.result().tolist()) == ([0, 1, 2], [0, 2, 4])


def test_the_result_of_a_writer_reaches_consumers_submitted_before_and_after_it_ends(rt, gate):
    def relax(view):
        gate()
        view += 1
        return view.sum()

    total = rt.submit(relax, np.ones(3))
    early = rt.submit(float, total)
    gate.open()
    rt.wait()
    assert (early.result(), rt.submit(float, total).result(), total.result()) == (6, 6, 6)


def test_a_view_that_travels_whole_sees_earlier_writes(rt):
    masked = np.ma.array(np.zeros(3), mask=[False, False, True])
    rt.submit(masked.data.fill, 2)
    assert rt.submit(np.sum, tm.In(masked)).result() == 4


def test_a_function_takes_its_globals_as_they_are_when_it_is_submitted(rt):
    scope = {}
    exec("def scale(): return [factor * x for x in (1, 2)]", scope)
    for scope["factor"] in (1, 1.0, 3, 3):
        assert repr(rt.submit(scope["scale"]).result()) == repr(scope["scale"]())
    scope["factor"] = [1]
    rt.submit(scope["scale"])
    scope["factor"][0] = 5
    assert rt.submit(scope["scale"]).result() == [[5], [5, 5]]


def test_a_buffer_that_has_moved_is_not_written(rt):
    data = bytearray(4)
    rt.submit(lambda view: view.__setitem__(0, 1), data).result()
    data.extend(bytes(1 << 20))
    assert not rt._session.memory.has_changes()


def test_a_change_that_would_be_lost_is_an_error(rt):
    for call in [
        (lambda made, name: methodcaller(name, 1)(made), rt.submit(np.zeros, 3), "fill"),
        (lambda views, name: methodcaller(name)(views), [np.zeros(1), np.zeros(1)], "reverse"),
    ]:
        rt.submit(*call)
        with pytest.raises(RuntimeError, match=r"needs the mark tm\.InOut"):
            rt.wait()


def test_writes_that_the_code_shows_need_no_mark(rt):
    a, log, found = np.zeros(2), [], {"all": []}
    made, state = rt.submit(np.zeros, 3), types.SimpleNamespace(a=a)
    rt.submit(lambda: a.fill(1))
    rt.submit(lambda state: np.add(state.a, 1, out=state.a), state)
    rt.submit(lambda made: made.fill(1), made)
    rt.submit(log.append, 1)
    rt.submit(lambda found: found["all"].append(1), found)
    rt.submit(lambda found: found.update(x=2), found)
    assert rt.submit(list.pop, [rt.submit(int, "3")]).result() == 3
    rt.wait()
    assert (a.tolist(), made.result().tolist()) == ([2, 2], [1, 1, 1])
    assert (log, found) == ([1], {"all": [1], "x": 2})


def test_a_view_of_a_cluster_array_that_a_task_returns_cannot_be_written_in_vain(rt):
    part, new = rt.submit(lambda x: (x[::2], x + 1), rt.array(4, "f8", 1)).result()
    assert (part.tolist(), part.flags.writeable, new.flags.writeable) == ([1, 1], False, True)
    with pytest.raises(ValueError, match="read-only copy, since a task returned a view"):
        double(rt.submit(np.flip, tm.In(rt.array(4, "f8"))))


def test_a_view_that_a_task_returns_shows_later_writes_with_no_wait_in_submit(rt, gate):
    a = np.arange(4.0)
    part = rt.submit(lambda x: gate() or x[::2], tm.In(a))
    double(a)
    seen = rt.submit(lambda part, a: (a.__iadd__(1), part.tolist())[1], tm.In(part), a)
    gate.open()
    assert seen.result() == [1, 5]


@pytest.mark.parametrize("learn", ["result", "wait", "gather"])
def test_changing_an_array_before_it_has_come_back_is_an_error(rt, learn):
    a, other = np.zeros((4, 4)), rt.array(1, "f8")
    future = rt.submit(lambda view, _: view.fill(1), tm.Out(a[:, :3]), other)
    future.result() if learn == "result" else getattr(rt, learn)(other)
    a[:, 3] = 2  # no task wrote these
    rt.wait(a[:2])
    a[:2] = 3  # and these are back
    rt.wait(a[2])
    a[3, 1] = 4
    with pytest.raises(RuntimeError, match=r"call rt\.wait\(array\) before changing it"):
        rt.wait()
    assert a.tolist() == [[3] * 4] * 2 + [[1, 1, 1, 2]] * 2


def test_an_array_whose_writer_was_cancelled_may_be_changed(rt, gate):
    a = np.zeros(2)
    held = rt.submit(gate, a)
    rt.submit(int).result()
    held.cancel()
    rt.wait(np.zeros(1))
    a[0] = 5
    rt.wait()
    double(a)
    assert rt.gather(a).tolist() == [10, 0]


def test_a_wait_lets_go_of_a_buffer_whose_writer_was_cancelled(rt, gate):
    numbers = array.array("d", [0])
    rt.submit(gate, numbers).cancel()
    rt.wait()
    alive = weakref.ref(numbers)
    del numbers
    gc.collect()
    assert alive() is None


def test_defaults_and_wrappers(rt):
    a = np.zeros(4)
    for index in range(2):
        rt.submit(lambda tile=a[index : index + 1], value=index + 1: tile.fill(value))
    rt.submit(lambda views: [view.fill(3) for view in views], {"x": a[2:3]}.values())
    rt.submit(lambda views: views["x"].fill(4), types.MappingProxyType({"x": a[3:]}))
    assert rt.submit({"x": a}.get, "x").result() is a
    assert a.tolist() == [1, 2, 3, 4]
    with pytest.raises(TypeError, match=r"argument 1 .* cannot be brought back"):
        rt.submit(len, a.flat)
    with pytest.raises(KeyError):  # a function that workers import keeps its own sentinel
        rt.submit(collections.UserDict().pop, "absent").result()
    with pytest.raises(KeyError):
        rt.wait()


def test_a_result_that_is_an_output_is_that_array(rt, gate):
    a = np.ones(4)
    rt.submit(gate, a)
    same = rt.submit(np.add, a, 1, out=a)
    before = rt.submit(np.sum, same)
    double(a)
    once_waiting(gate.open)
    after = rt.submit(np.sum, same)
    assert (before.result(), after.result()) == (8, 16)
    assert same.result() is a
    assert a.tolist() == [4] * 4


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_div_grad(client, dtype):
    rng = np.random.default_rng(0)
    dy, x1, x2 = (rng.uniform(1, 2, shape).astype(dtype) for shape in [(64, 9), (64, 9), (9,)])

    def program(submit):
        dx1, dx2 = np.zeros_like(x1), np.zeros_like(x2)
        for rows in (slice(0, 20), slice(20, 64)):
            submit(tm.div_grad, dy[rows], x1[rows], x2, out=(dx1[rows], dx2), accumulate=True)
        out = np.zeros_like(x1), np.zeros_like(x2)
        assert tm.div_grad(dx1, x1, x2, out=out)[1] is out[1]
        return [each.copy() for each in (*out, *tm.div_grad(dx1, x1, dx2))], dx1, dx2

    expected = program(lambda fn, *args, **kwargs: fn(*args, **kwargs))
    with DaskRuntime(client) as rt:
        actual = program(rt.submit)
    np.testing.assert_equal(actual, expected)


def test_a_window_of_one(client, gate):
    a = np.ones(2)
    with DaskRuntime(client, window=1) as rt:
        held = rt.submit(gate)
        once_waiting(gate.open)
        double(a)
        assert held.done()
        double(a)
    assert a.tolist() == [4, 4]


def test_threads_submit_and_wait_at_once(rt):
    a = np.zeros((3, 4))

    def work(row):
        for _ in range(3):
            for _ in range(4):
                rt.submit(np.add, row, 1, out=row)
            rt.wait()

    threads = [threading.Thread(target=work, args=(row,)) for row in a]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (a == 12).all()


UNGUARDED = """
import multiprocessing
if __name__ == "__main__":  # as Dask starts a worker, but some of its versions retry for ever
    multiprocessing.get_context("spawn").Process().start()
else:
    from tensormap.distributed import DaskRuntime
    DaskRuntime()
"""
SCRIPT = """
import os, numpy as np, tensormap as tm
from tensormap.distributed import DaskRuntime

@tm.task
def inner(view): view += 1

@tm.task
def outer(view): inner(view)

if __name__ == "__main__":
    a = np.zeros(2)
    with DaskRuntime() as rt:
        outer(a)
        total = rt.submit(np.sum, tm.In(a))
        if not hasattr(os, "fork"):
            pass
        elif not (child := os.fork()):
            try:
                rt.wait()
            except RuntimeError as error:
                print(error, flush=True)
            os._exit(0)
        else:
            os.waitpid(child, 0)
    print(total.result(), rt.client.status)
"""


def test_a_worker_that_imports_a_script_with_no_main_guard_says_so(tmp_path):
    (script := tmp_path / "script.py").write_text(UNGUARDED)
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=100)
    assert "must start the runtime under" in run.stderr


def test_a_script_with_its_own_cluster_and_a_fork(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=100)
    in_child = ["wait: this runtime belongs to the process before the fork"] * hasattr(os, "fork")
    assert run.stdout.splitlines() == [*in_child, "2.0 closed"], run.stderr
