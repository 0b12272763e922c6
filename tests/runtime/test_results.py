"""Arrays that are known only once an earlier task has run: in its result, or stored by it."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import tensormap as tm

pytestmark = pytest.mark.filterwarnings("error")

_paused = queue.SimpleQueue()


def pause(value=None):
    """Holds the calling task until `resume`, and returns `value`."""
    _paused.put(resumed := threading.Event())
    assert resumed.wait(30)
    return value


def resume(rt, pauses=1):
    """Ends that many pauses in turn, each from a task that queues behind all that are ready."""
    for _ in range(pauses):
        rt.submit(_paused.get(timeout=30).set).result(30)


@pytest.fixture
def pair():
    """While one of its workers pauses, the other runs any task that is free to start too soon."""
    with tm.Runtime(2) as runtime:
        yield runtime


def assert_wait_outlasts(rt, view, pauses):
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(rt.wait, view)
        for _ in range(pauses):
            with pytest.raises(TimeoutError):
                waiting.result(0.02)
            resume(rt)
        waiting.result(30)


@tm.task
def fill(x: tm.Out, value):
    pause()
    x[...] = value


@tm.task
def total(x: tm.In):
    return x.sum()


def first_two(x):
    return pause(x[:2])


def paused_sum(x):
    return pause(x).sum()


@pytest.mark.parametrize("finished", [0, 1, 2])
def test_a_write_through_a_view_of_an_input_comes_before_later_readers(pair, finished):
    a = np.zeros(4)
    view = pair.submit(first_two, tm.In(a))
    if finished:
        resume(pair)
        view.result()
    written = fill(view, 1)
    if finished == 2:
        resume(pair)
        written.result()
    seen = total(a)
    resume(pair, 2 - finished)
    assert seen.result() == 2


@pytest.mark.parametrize("mark", [tm.In, tm.InOut])
def test_waiting_for_a_view_waits_for_who_may_come_to_write_it(pair, mark):
    a = np.zeros(4)
    fill(pair.submit(first_two, tm.In(a)), 1)
    assert_wait_outlasts(pair, mark(a), 2)
    assert a.sum() == 2


def test_a_later_writer_follows_a_reader_of_a_returned_view(pair):
    a = np.ones(4)
    seen = pair.submit(paused_sum, tm.In(pair.submit(first_two, tm.In(a))))
    pair.submit(a.fill, 5)
    resume(pair, 2)
    assert seen.result() == 2


def test_a_write_to_a_result_follows_an_earlier_reader_of_its_memory(pair):
    a, submitted = np.ones(4), threading.Event()
    seen = pair.submit(paused_sum, tm.In(a))
    view = pair.submit(lambda x: submitted.wait(30) and x[:2], tm.In(a))
    pair.submit(np.copyto, view, 0)
    submitted.set()
    view.exception()
    resume(pair)
    assert seen.result() == 4


def test_an_attribute_of_an_input_object_as_a_result(pair):
    model = SimpleNamespace(w=np.zeros(4))
    weights = pair.submit(lambda m: pause(m.w), tm.In(model))
    pair.submit(fill, tm.Out(weights), 1)
    seen = total(model.w)
    resume(pair, 2)
    assert seen.result() == 4


def store(state, x):
    pause()
    if isinstance(state, dict):
        state["view"] = x[:]
    else:
        state.view = x[:]


def add_one(state):
    pause()
    view = state["view"] if isinstance(state, dict) else state.view
    view += 1


@pytest.mark.parametrize("make", [dict, SimpleNamespace])
@pytest.mark.parametrize("origin", ["direct", "a result", "a returned input"])
def test_a_view_that_a_task_stored_in_an_object(pair, make, origin):
    a, state = np.zeros(4), make()
    taken = state
    if origin == "a result":
        taken = state = pair.submit(lambda: pause(make()))
    elif origin == "a returned input":
        taken = pair.submit(pause, tm.InOut(state))
    pair.submit(store, tm.InOut(state), tm.In(a))
    pair.submit(add_one, tm.InOut(taken))
    seen = total(a)
    resume(pair, 2 if origin == "direct" else 3)
    assert seen.result() == 4


def test_waiting_for_an_object_waits_for_what_was_stored_in_it(pair):
    a, state = np.zeros(4), {}
    pair.submit(store, tm.InOut(state), tm.In(a))
    fill(a, 1)
    assert_wait_outlasts(pair, tm.In(state), 2)
    assert state["view"].sum() == 4


def test_a_result_that_the_program_passes_on_follows_its_other_consumers(rt, hold):
    fresh, gate = rt.submit(np.zeros, 4), rt.submit(hold)
    rt.submit(lambda x, _: x.fill(1), fresh, gate)
    seen = total(fresh.result())
    hold.release()
    assert seen.result() == 4


def test_a_number_as_a_result_holds_up_no_reader_of_its_inputs(rt, hold):
    a = np.ones(4)
    number = rt.submit(paused_sum, tm.In(a))
    rt.submit(lambda *_: None, number, rt.submit(hold))
    seen = total(a)
    resume(rt)
    assert seen.result(timeout=20) == 4


def test_consumers_of_one_number_meet(rt):
    barrier, a = threading.Barrier(3, timeout=20), np.ones(3)
    norm = rt.submit(paused_sum, tm.In(a))
    met = [rt.submit(lambda *_: barrier.wait(), a[i : i + 1], norm) for i in range(3)]
    resume(rt)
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
    pause()
    while isinstance(value, list):
        (value,) = value
    value.fill(1)


def test_a_result_nested_400_deep_is_ordered(pair):
    a = np.zeros(4)
    pair.submit(fill_innermost, pair.submit(lambda x: pause(nested(x, 400)), tm.In(a)))
    seen = total(a)
    resume(pair, 2)
    assert seen.result() == 4


def test_a_result_nested_too_deep_fails_its_consumer(rt):
    a = np.zeros(4)
    rt.submit(fill_innermost, rt.submit(lambda x: pause(nested(x, 900)), tm.In(a)))
    resume(rt)
    with pytest.raises(ValueError, match="value of task fill_innermost is nested more than 500"):
        rt.wait()
    assert not a.any()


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


def test_a_replay_follows_arrays_that_were_swapped(pair):
    state = SimpleNamespace(u=np.zeros(1), v=np.zeros(1))
    u, v, gate = state.u, state.v, threading.Event()
    with tm.capture() as g:
        g.submit(lambda: gate.wait(30) and state.u.fill(7))
        seen = g.submit(np.sum, tm.In(v))
        g.submit(gate.set)
    g.run(pair)
    assert (seen.result(), u[0]) == (0, 7)
    state.u, state.v = state.v, state.u
    gate.clear()
    g.run(pair)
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


@pytest.mark.parametrize("make", [list, lambda keys: dict.fromkeys(keys, 0)])
def test_a_large_table_is_looked_at_again_once_it_changes(rt, hold, make):
    table, a = make(range(1000)), np.zeros(4)
    assert [rt.submit(len, table).result() for _ in range(2)] == [1000] * 2
    table[500] = a
    fill(a, 1)
    seen = rt.submit(lambda t: t[500].sum(), table)
    resume(rt)
    assert seen.result() == 4
    table[500] = 0
    rt.submit(lambda t, _: t[7], table, rt.submit(hold))
    table[7] = -1
    hold.release()
    with pytest.raises(tm.RaceWarning, match="uses t, which changed"):
        rt.wait()
