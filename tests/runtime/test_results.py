"""Arrays that are known only once an earlier task has run: in its result, or stored by it."""

import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import tensormap as tm

pytestmark = pytest.mark.filterwarnings("error")


@tm.task
def fill(x: tm.Out, value):
    time.sleep(0.02)
    x[...] = value


@tm.task
def total(x: tm.In):
    return x.sum()


def first_two(x):
    time.sleep(0.01)
    return x[:2]


@pytest.mark.parametrize("pause", [0, 0.015, 0.05])
def test_a_write_through_a_view_of_an_input_comes_before_later_readers(rt, pause):
    a = np.zeros(4)
    view = rt.submit(first_two, tm.In(a))
    time.sleep(pause)
    fill(view, 1)
    assert total(a).result() == 2


@pytest.mark.parametrize("mark", [tm.In, tm.InOut])
def test_waiting_for_a_view_waits_for_who_may_come_to_write_it(rt, mark):
    a = np.zeros(4)
    fill(rt.submit(first_two, tm.In(a)), 1)
    rt.wait(mark(a))
    assert a.sum() == 2


def test_a_later_writer_follows_a_reader_of_a_returned_view(rt):
    a = np.ones(4)
    view = rt.submit(first_two, tm.In(a))
    seen = rt.submit(lambda x: (time.sleep(0.03), x.sum())[1], tm.In(view))
    rt.submit(a.fill, 5)
    assert seen.result() == 2


def test_a_write_to_a_result_follows_an_earlier_reader_of_its_memory(rt):
    a = np.ones(4)
    seen = rt.submit(lambda x: (time.sleep(0.05), x.sum())[1], tm.In(a))
    rt.submit(np.copyto, rt.submit(first_two, tm.In(a)), 0)
    assert seen.result() == 4


def test_an_attribute_of_an_input_object_as_a_result(rt):
    model = SimpleNamespace(w=np.zeros(4))
    weights = rt.submit(lambda m: (time.sleep(0.01), m.w)[1], tm.In(model))
    rt.submit(fill, tm.Out(weights), 1)
    assert total(model.w).result() == 4


def store(state, x):
    time.sleep(0.02)
    if isinstance(state, dict):
        state["view"] = x[:]
    else:
        state.view = x[:]


def add_one(state):
    time.sleep(0.02)
    view = state["view"] if isinstance(state, dict) else state.view
    view += 1


@pytest.mark.parametrize("make", [dict, SimpleNamespace])
@pytest.mark.parametrize("origin", ["direct", "a result", "a returned input"])
def test_a_view_that_a_task_stored_in_an_object(rt, make, origin):
    a, state = np.zeros(4), make()
    taken = state
    if origin == "a result":
        taken = state = rt.submit(lambda: (time.sleep(0.02), make())[1])
    elif origin == "a returned input":
        taken = rt.submit(lambda s: (time.sleep(0.02), s)[1], tm.InOut(state))
    rt.submit(store, tm.InOut(state), tm.In(a))
    rt.submit(add_one, tm.InOut(taken))
    assert total(a).result() == 4


def test_waiting_for_an_object_waits_for_what_was_stored_in_it(rt):
    a, state = np.zeros(4), {}
    rt.submit(store, tm.InOut(state), tm.In(a))
    fill(a, 1)
    rt.wait(tm.In(state))
    assert state["view"].sum() == 4


def test_a_result_that_the_program_passes_on_follows_its_other_consumers(rt, hold):
    fresh, gate = rt.submit(np.zeros, 4), rt.submit(hold)
    rt.submit(lambda x, _: x.fill(1), fresh, gate)
    seen = total(fresh.result())
    hold.release()
    assert seen.result() == 4


def test_a_number_as_a_result_holds_up_no_reader_of_its_inputs(rt, hold):
    a = np.ones(4)
    number = rt.submit(lambda x: (time.sleep(0.02), x.sum())[1], tm.In(a))
    rt.submit(lambda *_: None, number, rt.submit(hold))
    assert total(a).result(timeout=20) == 4


def test_consumers_of_one_number_meet(rt):
    barrier, a = threading.Barrier(3, timeout=20), np.ones(3)
    norm = rt.submit(lambda x: (time.sleep(0.02), x.sum())[1], tm.In(a))
    met = [rt.submit(lambda *_: barrier.wait(), a[i : i + 1], norm) for i in range(3)]
    assert {future.result() for future in met} == {0, 1, 2}


SCALE, NAMES = 2.0, ["a", "b", "c"]


def test_producers_that_share_only_constants_meet(rt):
    barrier = threading.Barrier(3, timeout=20)

    def load(index):
        barrier.wait()
        return np.full(len(NAMES[index]), SCALE)

    assert [f.result() for f in [rt.submit(sum, rt.submit(load, i)) for i in range(3)]] == [2] * 3


def nested(value, depth):
    for _ in range(depth):
        value = [value]
    return value


def fill_innermost(value):
    time.sleep(0.02)
    while isinstance(value, list):
        (value,) = value
    value.fill(1)


def test_a_result_nested_400_deep_is_ordered(rt):
    a = np.zeros(4)
    rt.submit(fill_innermost, rt.submit(lambda x: (time.sleep(0.02), nested(x, 400))[1], tm.In(a)))
    assert total(a).result() == 4


def test_a_result_nested_too_deep_fails_its_consumer(rt):
    a = np.zeros(4)
    rt.submit(fill_innermost, rt.submit(lambda x: (time.sleep(0.05), nested(x, 900))[1], tm.In(a)))
    with pytest.raises(ValueError, match="value of task fill_innermost is nested more than 500"):
        rt.wait()
    assert not a.any()


def test_a_container_marked_in_is_what_it_was_at_submit(rt):
    u, params = np.zeros(1), {"dt": 0, "more": [0]}

    def step(x, p):
        time.sleep(0.005)
        x += p["dt"] + p["more"][0]

    for t in range(4):
        params["dt"] = params["more"][0] = t
        rt.submit(step, u, tm.In(params))
    assert total(u).result() == 12


def test_unless_an_earlier_task_is_declared_to_change_it(rt):
    log = []
    rt.submit(lambda items: (time.sleep(0.02), items.append(1)), tm.InOut(log))
    assert rt.submit(len, tm.In(log)).result() == 1


def test_a_task_that_returns_its_input_container_returns_the_original(rt):
    params = {"dt": 1}
    assert rt.submit(lambda p: p, tm.In(params)).result() is params
    assert rt.submit(lambda p: [p], tm.In(params)).result()[0] is params


def test_one_container_under_two_marks_stays_one(rt):
    items = []
    assert rt.submit(lambda a, b: a is b is items, tm.In(items), tm.InOut(items)).result()


def test_a_change_to_a_container_marked_in_is_loud(rt):
    rt.submit(lambda items: items.append(1), tm.In([]))
    with pytest.raises(tm.RaceWarning, match="changed items, which is marked In"):
        rt.wait()


def test_a_replay_reads_a_container_anew_unless_it_changed_during_the_capture(rt):
    u, fixed, varying = np.zeros(2), {"dt": 1}, {}

    def step(x, p):
        x += p["dt"]

    with tm.capture() as g:
        for t in range(4):
            varying["dt"] = t
            g.submit(step, u[:1], tm.In(varying))
        g.submit(step, u[1:], tm.In(fixed))
    g.run(rt)
    fixed["dt"] = 10
    g.run(rt)
    g.run(rt)
    assert u.tolist() == [18, 21]


def test_a_replay_follows_arrays_that_were_swapped(rt):
    state = SimpleNamespace(u=np.zeros(1), v=np.zeros(1))
    u, v = state.u, state.v
    with tm.capture() as g:
        g.submit(lambda: (time.sleep(0.02), state.u.fill(7)))
        seen = g.submit(np.sum, tm.In(v))
    g.run(rt)
    assert (seen.result(), u[0]) == (0, 7)
    state.u, state.v = state.v, state.u
    g.run(rt)
    assert seen.result() == 7


def test_a_loop_variable_that_changes_during_a_capture_is_loud():
    u = np.zeros(1)
    g = tm.capture()

    def force(x):
        x += t

    t = 0
    g.submit(force, u)
    t = 1
    with pytest.warns(tm.RaceWarning, match="t changed during the capture"):
        g.submit(force, u)


def test_result_takes_futures_and_values(rt):
    a = np.ones(2)
    assert tm.result(total(a)) == 2
    assert tm.result(a) is a


@pytest.mark.parametrize("misuse", [bool, lambda f: f == 0, lambda f: f != 0, lambda f: f < 1e-6])
def test_a_future_in_place_of_its_value_is_loud_once_for_each_line(rt, misuse):
    with pytest.warns(tm.RaceWarning, match=r"a future is .* tm\.result") as caught:
        [misuse(total(np.zeros(1))) for _ in range(3)]
    assert [warning.filename for warning in caught] == [__file__]


def test_comparing_futures_with_each_other_is_quiet(rt):
    first, second = rt.submit(int), rt.submit(int)
    assert [first, second].index(second) == 1
    assert first not in (None, second)
    assert {first: 1}[first] == 1


@pytest.mark.parametrize("make", [list, lambda keys: dict.fromkeys(keys, 0)])
def test_a_large_table_is_looked_at_again_once_it_changes(rt, hold, make):
    table, a = make(range(1000)), np.zeros(4)
    assert [rt.submit(len, table).result() for _ in range(2)] == [1000] * 2
    table[500] = a
    fill(a, 1)
    assert rt.submit(lambda t: t[500].sum(), table).result() == 4
    table[500] = 0
    rt.submit(lambda t, _: t[7], table, rt.submit(hold))
    table[7] = -1
    hold.release()
    with pytest.raises(tm.RaceWarning, match="uses t, which changed"):
        rt.wait()
