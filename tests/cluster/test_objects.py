"""Objects, wrappers, closures and globals end as in order, or there is an error that says why."""

import contextlib
import dataclasses
import functools
import threading
import types
from operator import methodcaller

import numpy as np
import pytest
from cluster.tasks import assert_as_in_order, fill, total
from systems import WINDOWS

import tensormap as tm


@dataclasses.dataclass
class Solver:
    u: np.ndarray
    v: np.ndarray
    steps: int = 0

    @tm.task
    def push(self):
        self.v += 1

    @tm.task
    def move(self):
        self.u += self.v
        self.steps += 1

    @tm.task
    def swap(self):
        self.u, self.v = self.v, self.u

    @tm.task
    def narrow(self):
        self.inner = self.u[1:-1]

    @tm.task
    def grow(self):
        self.buffer = np.zeros(4)
        self.inner = self.buffer[1:-1]

    @tm.task
    def bump(self):
        self.inner += 1

    @tm.task(touches=lambda self, i, j: [tm.In(self.u[i - 1 : j + 1]), tm.Out(self.v[i:j])])
    def relax(self, i, j):
        self.v[i:j] = self.u[i - 1 : j - 1] + self.u[i + 1 : j + 1]
        return len(self.u)


def test_methods_write_their_objects_arrays_in_place(client):
    def program():
        a = np.zeros((2, 4))
        solver = Solver(*a)
        for _ in range(3):
            solver.push()
            solver.move()
            fill(a[1, :1], 5)
        seen = total(solver.u)
        return lambda: (a, solver.steps, tm.result(seen), solver.u.base is a)

    assert_as_in_order(client, program)


@pytest.mark.parametrize("first", ["narrow", "grow"])
def test_views_that_an_object_keeps_of_its_own_arrays(client, first):
    def program():
        solver = Solver(np.zeros(4), np.ones(4))
        u = solver.u
        for step in (first, "bump", "swap", "move", "bump", "swap", "bump"):
            getattr(solver, step)()
        return lambda: (vars(solver), solver.u is u, np.shares_memory(solver.inner, u))

    assert_as_in_order(client, program)


def test_touches_sends_slices_and_follows_a_swap(client):
    def program():
        solver, sizes = Solver(np.arange(34.0), np.zeros(34)), []
        for _ in range(3):
            sizes += [solver.relax(i, i + 8) for i in range(1, 33, 8)]
            solver.swap()
        return lambda: (vars(solver), [*map(tm.result, sizes)])

    assert_as_in_order(client, program)


def test_touches_on_cluster_arrays(rt):
    size = 10**7 if WINDOWS else 10**10  # there, untouched pages count against the page file
    solver = Solver(rt.array(size, "f8", 1), rt.array(size, "f8"))
    sizes = [solver.relax(i, i + 4) for i in (1, 5)]
    assert rt.gather(solver.v[:10]).tolist() == [0, *[2] * 8, 0]
    assert sizes[0].result() == size


def test_tasks_with_touches_run_side_by_side(rt, gate):
    @tm.task(touches=lambda grid, row, before: [tm.Out(grid.u[row])])
    def set_row(grid, row, before):
        before()
        grid.u[row] = row + 1

    grid = types.SimpleNamespace(u=np.zeros((2, 3)))
    held = set_row(grid, 0, gate)
    set_row(grid, 1, int).result(30)
    assert not held.done()
    gate.open()
    rt.wait()
    assert grid.u.tolist() == [[1] * 3, [2] * 3]


def test_an_array_that_touches_leaves_out_is_not_read_stale(rt):
    solver = Solver(np.zeros(4), np.zeros(4))
    fill(solver.v, 1)
    assert rt.submit(tm.task(lambda s: s.v.shape, touches=lambda s: []), solver).result() == (4,)
    rt.submit(tm.task(lambda s: s.v.sum(), touches=lambda s: []), solver)
    with pytest.raises(RuntimeError, match="touches= does not name"):
        rt.wait()


def test_a_token_in_touches_orders_side_effects(rt, tmp_path):
    log, token = tmp_path / "log", tm.Region(1, 0, 1)

    @tm.task(touches=lambda line: [tm.InOut(token)])
    def append(line):
        text = log.read_text() if log.exists() else ""
        log.write_text(f"{text}{line}")

    for line in range(10):
        append(line)
    rt.wait()
    assert log.read_text() == "0123456789"


def test_a_view_that_a_task_stores_in_a_container(client):
    @tm.task
    def keep(state: tm.InOut, a: tm.In):
        state["view"] = a[::2]

    @tm.task
    def bump(state: tm.InOut):
        state["view"] += 1

    def program():
        a, state = np.zeros(8), {}
        keep(state, a)
        bump(state)
        first = total(a)
        fill(a[:2], 5)
        bump(state)
        return lambda: (a, tm.result(first), np.shares_memory(a, state["view"]))

    assert_as_in_order(client, program)


def test_code_that_stores_no_views_is_not_waited_for_twice(rt, gate):
    def note(log, a, before, keep):
        before()
        log.append(a[:1] if keep else a.sum())

    log, a = [], np.ones(2)
    for before, keep in [(int, False), (gate, False), (int, True), (int, False)]:
        last = rt.submit(note, tm.InOut(log), tm.In(a if keep else a.copy()), before, keep)
    assert not last.done()
    gate.open()
    with pytest.raises(RuntimeError, match="did not foresee"):
        rt.wait()
    assert log[:2] == [2, 2]
    assert np.shares_memory(log[2], a)


def test_two_objects_that_gain_one_new_array(client):
    @tm.task
    def link(first: tm.InOut, second: tm.InOut):
        first["x"] = second["x"] = np.zeros(2)

    def program():
        first, second = {}, {}
        link(first, second)
        tm.task(lambda d: d["x"].fill(3))(tm.InOut(first))
        return lambda: (second, first["x"] is second["x"])

    assert_as_in_order(client, program)


@pytest.mark.parametrize("cut", [np.s_[:2], np.s_[::-3, 4:9:2], np.s_[1, 2, ...]])
def test_a_result_that_is_a_view_is_ordered(client, cut):
    def program():
        a = np.zeros((300, 400))
        view = tm.task(lambda x: x[cut])(tm.In(a[:, 100:110]))
        before = total(view)
        fill(a, 1)
        after = total(view)
        fill(view, 2)
        results = before, after, total(a), view
        return lambda: (a, [*map(tm.result, results)], np.shares_memory(a, tm.result(view)))

    assert_as_in_order(client, program)


def test_a_result_that_is_a_member_is_ordered(client):
    def program():
        model = types.SimpleNamespace(w=np.zeros(4))
        weights = tm.task(lambda m: m.w)(tm.In(model))
        fill(weights, 1)
        tm.task(lambda w: w.__imul__(2))(weights)
        seen = total(model.w)
        return lambda: (tm.result(seen), tm.result(weights) is model.w)

    assert_as_in_order(client, program)


def test_closures(client):
    def program():
        a, table, log, count = np.zeros(4), np.arange(4.0), [], 0

        def counted():
            nonlocal count
            count += 1

        @tm.task
        def step(at):
            nonlocal count
            count *= 2
            counted()
            a[at] = table[at] + count
            log.append(count)

        for at in range(4):
            step(at)
            fill(table[at:], 10 * at)
        seen = tm.task(lambda: (a.sum(), count, len(log)))()
        return lambda: (a, log, count, tm.result(seen))

    assert_as_in_order(client, program)


def test_a_write_that_the_code_hides_is_an_error(rt):
    a, log, settings = np.zeros(2), [], types.SimpleNamespace(rate=1)
    for call, name in [
        ((lambda name: methodcaller(name, 1)(a), "fill"), "a"),
        ((lambda name: methodcaller(name, 1)(log), "append"), "log"),
        ((lambda s, name: methodcaller(name, "rate", 2)(s), settings, "__setattr__"), "s"),
    ]:
        rt.submit(*call)
        with pytest.raises(RuntimeError, match=rf"changed {name}, .*needs the mark tm\.InOut"):
            rt.wait()


def test_a_reader_may_fill_a_cache(rt):
    class Shape:
        @property
        def area(self):
            self._asked = True
            return 6

        @functools.cached_property
        def volume(self):
            return 6

    for name in ("area", "volume"):
        assert rt.submit(lambda shape, name: getattr(shape, name), Shape(), name).result() == 6


def test_a_reader_may_fill_a_cache_that_an_earlier_task_stored(rt):
    state = types.SimpleNamespace()
    rt.submit(setattr, tm.InOut(state), "_cache", {})
    assert rt.submit(lambda s: s._cache.setdefault(1, 2), tm.In(state)).result() == 2


def test_the_program_may_assign_what_tasks_do_not(rt):
    def advance(clock):
        clock.now += clock.step

    clock = types.SimpleNamespace(now=0, step=1)
    rt.submit(advance, clock).result()
    clock.step = 10
    rt.submit(advance, clock)
    rt.wait()
    assert (clock.now, clock.step) == (11, 10)
    rt.submit(advance, clock).result()
    clock.now = 0
    with pytest.raises(RuntimeError, match="the program changed an array or an object"):
        rt.wait()


def test_a_future_that_a_task_asks_for_its_result(rt):
    made = rt.submit(np.ones, 3)
    owner = types.SimpleNamespace(futures=[made], size=2)
    assert rt.submit(lambda: made.result().sum()).result() == 3
    assert rt.submit(lambda o: o.size, owner).result() == 2


@pytest.mark.usefixtures("undo_inherit")
def test_what_the_user_has_a_task_inherit(rt):
    wanted = [np.printoptions(precision=2)]
    tm.inherit(lambda: wanted.pop() if wanted else None)
    assert rt.submit(str, tm.In(np.full(1, 1 / 3))).result() == "[0.33]"
    wanted.append(contextlib.nullcontext(threading.Lock()))
    with pytest.raises(TypeError, match="what the task inherits cannot be pickled"):
        rt.submit(int)


def test_a_method_that_is_called_by_name_on_an_argument_counts_as_a_write(rt):
    def call(target, name, *arguments):
        getattr(target, name)(*arguments)

    settings, made = types.SimpleNamespace(rate=1), rt.submit(np.zeros, 3)
    first, second = np.zeros(1), np.ones(1)
    views = [first, second]
    rt.submit(call, settings, "__setattr__", "rate", 2)
    rt.submit(call, made, "fill", 1)
    rt.submit(call, views, "reverse")
    total = rt.submit(np.sum, made)
    rt.wait()
    assert (settings.rate, total.result()) == (2, 3)
    assert views[0] is second
    assert views[1] is first


def test_a_method_that_is_called_by_name_on_a_captured_array_is_an_error(rt):
    a = np.zeros(2)
    rt.submit(lambda name: getattr(a, name)(1), "fill")
    with pytest.raises(RuntimeError, match=r"needs the mark tm\.InOut"):
        rt.wait()


def test_a_method_that_a_lambda_calls_by_name_is_not_lost(rt):
    settings, made = types.SimpleNamespace(rate=1), rt.submit(np.zeros, 3)
    rt.submit(lambda target, name: getattr(target, name)("rate", 2), settings, "__setattr__")
    rt.submit(lambda target, name: getattr(target, name)(1), made, "fill")
    rt.wait()
    assert (settings.rate, made.result().tolist()) == (2, [1, 1, 1])
