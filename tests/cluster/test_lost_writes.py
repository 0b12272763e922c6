"""A write that a cluster cannot bring back is reported, and a right program hears nothing."""

import operator
import random
import types
from operator import methodcaller

import numpy as np
import pytest
from cluster.tasks import fill, total
from systems import LINUX, WINDOWS

import tensormap as tm
from tensormap.distributed import DaskRuntime

COMMON = "may have a part in common"
HUGE = 10**8 if WINDOWS else 10**10  # there, untouched pages count against the page file


@tm.task
def first_two(x):
    return x[:2]


@pytest.mark.parametrize("written", [0, 1])
def test_a_write_to_a_result_or_to_a_view_of_it_warns(rt, written):
    whole = rt.submit(np.zeros, 4)
    both = [whole, first_two(first_two(whole))]
    fill(both[written], 1)
    total(both[1 - written])
    with pytest.warns(tm.RaceWarning, match=f"task fill changed the result of .*{COMMON}"):
        rt.wait()


def test_it_warns_though_the_view_is_made_last(rt, gate):
    whole = rt.submit(np.zeros, 4)
    part = rt.submit(lambda x: gate() or x[:2], whole)
    fill(whole, 1)
    total(part)
    gate.open()
    with pytest.warns(tm.RaceWarning, match=COMMON):
        rt.wait()


def test_the_programs_own_write_to_a_member_warns_after_the_block(client):
    with DaskRuntime(client) as rt:
        whole = rt.submit(lambda: {"log": []})
        member = rt.submit(operator.getitem, whole, "log")
    member.result().append(1)
    with pytest.warns(tm.RaceWarning, match="the program changed the result of .*getitem"):
        whole.result()


@pytest.mark.parametrize("when", ["before its end", "after its end", "through the copy"])
def test_a_copy_of_a_view_of_the_drivers_array_warns(rt, gate, when):
    a = np.zeros(4)
    part = first_two(rt.submit(lambda x: gate() or x[:3], tm.In(a)))
    if when == "before its end":
        fill(a, 1)
    gate.open()
    rt.wait()
    fill(part if when == "through the copy" else a, 1)
    with pytest.warns(tm.RaceWarning, match=COMMON):
        part.result()


@pytest.mark.parametrize("written", ["result", "state", "state, after a wait"])
def test_a_result_that_a_task_stores_warns(rt, written):
    made, state = rt.submit(np.zeros, 4), {}
    rt.submit(operator.setitem, tm.InOut(state), "x", made)
    if written == "state, after a wait":
        rt.wait()
    if written == "result":
        fill(made, 1)
    else:
        rt.submit(lambda state: state["x"].fill(1), tm.InOut(state))
        total(made)
    with pytest.warns(tm.RaceWarning, match="what a task stored in an object"):
        rt.wait()


def test_a_result_that_is_also_stored_warns(rt):
    state = types.SimpleNamespace()
    fill(rt.submit(lambda s: setattr(s, "new", np.ones(2)) or s.new, tm.InOut(state)), 2)
    with pytest.warns(tm.RaceWarning, match="what a task stored in an object"):
        rt.wait()


def test_sharing_that_no_write_shows_is_silent(rt):
    whole, log = rt.submit(np.ones, 4), []
    before, part, new = total(whole), first_two(whole), rt.submit(np.negative, whole)
    for each in (part, new):
        rt.submit(log.append, each)
    rt.wait()
    assert (whole.result().sum(), part.result().sum(), before.result(), len(log)) == (4, 2, 4, 2)

    only_user = first_two(rt.submit(np.zeros, 4))
    fill(only_user, 1)
    unshared = rt.submit(np.negative, source := rt.submit(np.ones, 2))
    fill(unshared, 3)
    assert [total(x).result() for x in (only_user, unshared, source)] == [2, 6, 2]


def test_separate_members_of_a_result_have_nothing_in_common(rt):
    pair = rt.submit(lambda: (np.zeros(2), np.zeros(2)))
    first, second, again = (rt.submit(operator.getitem, pair, at) for at in (0, 1, 0))
    fill(first, 1)
    assert total(second).result() == 0
    rt.wait()
    with pytest.warns(tm.RaceWarning, match=COMMON):
        again.result()


def test_a_result_that_was_fetched_first_shares_its_views(rt):
    (whole := rt.submit(np.zeros, 4)).result()
    fill(first_two(whole), 1)
    assert total(whole).result() == 2


def _kinds():
    yield "array", lambda rt: np.arange(4.0)[::-1], methodcaller("sort")
    yield "large array", lambda rt: np.zeros((300, 301))[:, 1:], methodcaller("put", -1, 1)
    yield "cluster array", lambda rt: rt.array(4, "f8"), methodcaller("fill", 1)
    yield "filled array", lambda rt: rt.array(4, "u1", 3)[::2], methodcaller("fill", 0)
    yield "masked array", lambda rt: np.ma.zeros(2), methodcaller("fill", 1)
    yield "list", lambda rt: [4], list.pop
    yield "object", lambda rt: types.SimpleNamespace(n=0), methodcaller("__setattr__", "n", 1)
    yield "generator", lambda rt: np.random.default_rng(0), methodcaller("random")
    yield "result", lambda rt: rt.submit(np.zeros, 2), methodcaller("fill", 1)


@pytest.mark.parametrize(("make", "change"), [pytest.param(*x[1:], id=x[0]) for x in _kinds()])
def test_a_write_to_what_is_marked_in_warns(rt, make, change):
    rt.submit(lambda x: change(x), tm.In(make(rt)))
    with pytest.warns(tm.RaceWarning, match="changed x.*only to read") as caught:
        rt.wait()
    assert caught[0].filename == __file__


def test_an_input_may_change_only_where_it_meets_an_output(rt):
    def set_column(whole, _, column):
        whole[:, column] = 1

    a = np.zeros((4, 4))
    rt.submit(set_column, tm.In(a), tm.Out(a[:, 1]), 1)
    rt.wait()
    rt.submit(set_column, tm.In(a), tm.Out(a[:, 1]), 2)
    with pytest.warns(tm.RaceWarning, match="changed whole"):
        rt.wait()


def test_reshaping_in_place_warns(rt):
    rt.submit(np.ndarray.resize, np.zeros(4), (2, 2))
    with pytest.warns(tm.RaceWarning, match="changed the shape of"):
        rt.wait()


def test_a_draw_from_a_global_generator_warns_unless_the_task_seeds_it(rt):
    assert (
        rt.submit(lambda: random.seed(0) or random.random()).result() == random.Random(0).random()
    )
    with pytest.warns(tm.RaceWarning, match=r"uses random\.random, and each worker has"):
        rt.submit(lambda: random.random())
    own = np.random.get_bit_generator()
    try:
        np.random.set_bit_generator(np.random.MT19937())
        rt.submit(lambda: np.random.rand())
        np.random.seed(0)
        rt.submit(lambda: np.random.seed(1) or np.random.rand())
        with pytest.warns(tm.RaceWarning, match=r"uses np\.random\.rand, and each worker has"):
            rt.submit(lambda: np.random.rand())
    finally:
        np.random.set_bit_generator(own)


@pytest.mark.parametrize("size", [4, 10**5])
def test_a_buffer_that_the_program_refills_with_no_wait(rt, gate, size):
    buffer, seen = np.zeros((size, 3))[:, :2], []
    for value in range(3):
        buffer[...] = value
        seen.append(rt.submit(lambda x: gate() or x.mean(), tm.In(buffer)))
    fill(buffer, 5)
    buffer[...] = 6
    gate.open()
    assert [future.result() for future in seen] == [0, 1, 2]
    with pytest.raises(RuntimeError, match="the program changed an array"):
        rt.wait()


def assign(s, at):
    s.u[at] = 0


def add(s, at):
    s.u[at] += 1


@pytest.mark.parametrize("write", [assign, add])
@pytest.mark.parametrize(("dtype", "size"), [("f8", 8), ("f4", 10**6), ("u1", HUGE)])
def test_a_write_beyond_touches_is_an_error(rt, write, dtype, size):
    state = types.SimpleNamespace(u=rt.array(size, dtype, 1))
    stated = tm.task(write, touches=lambda s, at: [tm.InOut(s.u[2:4])])
    stated(state, 3).result()
    # Elsewhere, zeros that are written far from the slices look like the untouched pages there.
    for at in (4, -1) if LINUX or write is add or size == 8 else (4,):
        stated(state, at)
        with pytest.raises(RuntimeError, match=rf"shape \({size},\) that its touches= does not"):
            rt.wait()


def test_what_touches_leaves_out_may_not_be_changed(rt):
    state, count = types.SimpleNamespace(u=np.zeros(10**4), steps=0, log=[]), 0

    def count_up(s):
        nonlocal count
        count += 1

    for change, name in [
        (lambda s: setattr(s, "steps", 1), "s"),
        (lambda s: s.log.append(1), r"s\.log"),
        (lambda s: s.u.fill(1), "an array"),
        (count_up, "count"),
    ]:
        rt.submit(tm.task(change, touches=lambda s: []), state)
        with pytest.raises(RuntimeError, match=f"changed {name}.* its touches= does not name"):
            rt.wait()


def test_an_array_that_touches_names_in_part_is_not_passed_on_as_a_copy(rt, gate):
    state = types.SimpleNamespace(u=np.ones(4))
    whole = tm.task(lambda s: gate() or s.u, touches=lambda s: [tm.In(s.u[:2])])(state)
    total(whole)
    gate.open()
    with pytest.raises(RuntimeError, match="does not name all of it"):
        rt.wait()
    assert whole.result() is state.u
