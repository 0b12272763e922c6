"""A task touches the closure variables and globals that its code names."""

import sys
import types

import numpy as np
import pytest
from calls.order import fill, gated, hold, meet, total

import tensormap as tm

RESULT = np.zeros(4)
STEPS = 0


@pytest.fixture(autouse=True)
def _fresh_globals():
    global RESULT, STEPS
    RESULT, STEPS = np.zeros(4), 0


def assign(i):
    hold()
    RESULT[i] = 1


def put(x, i):
    x[i] = 1


def through_helpers(i):
    hold()
    put(RESULT, i)


def through_a_view(i):
    hold()
    part = RESULT[i : i + 1]
    part += 1


def through_out(i):
    hold()
    np.add(0, 1, out=RESULT[i : i + 1])


def in_a_helper(i):
    assign(i)


class Writer:
    def assign(self, i):
        assign(i)

    def indirectly(self, i):
        self.assign(i)


@pytest.mark.parametrize(
    "write",
    [assign, through_helpers, through_a_view, through_out, in_a_helper, Writer().indirectly],
)
@pytest.mark.parametrize("read", [lambda: RESULT.sum(), lambda: total(RESULT), None])
def test_a_sum_follows_the_tasks_that_assign_into_a_global(write, read, serial_is_fine):
    with gated() as rt:
        rt.submit(write, 3)
        after = total(RESULT) if read is None else rt.submit(read)
    assert after.result() == 1


def test_a_writer_follows_a_reader_of_a_closure(a):
    with gated() as rt:
        before = rt.submit(lambda: (hold(), a.sum())[1])
        rt.submit(a.fill, 1)
    assert before.result() == 0


def test_a_variable_that_tasks_rebind_orders_them():
    count = 0

    def step():
        global STEPS
        nonlocal count
        hold()
        STEPS += 1
        count += 2

    with gated() as rt:
        rt.submit(step)
        seen = rt.submit(lambda: STEPS), rt.submit(lambda: count)
    assert [future.result() for future in seen] == [1, 2]


def test_a_view_that_a_task_leaves_in_a_variable_is_tracked(a, serial_is_fine):
    current = None

    def choose(x):
        nonlocal current
        hold()
        current = x[:2]

    with gated() as rt:
        rt.submit(choose, tm.In(a))
        rt.submit(lambda: current.fill(1))
        after = total(a)
    assert after.result() == 2


def test_a_list_that_tasks_append_to_keeps_their_order():
    log = []
    with gated() as rt:
        rt.submit(lambda: (hold(), log.append(0)))
        rt.submit(lambda: log.append(1))
    assert log == [0, 1]


def test_a_shared_generator_gives_the_sequential_numbers():
    rng = np.random.default_rng(0)
    with gated() as rt:
        drawn = rt.submit(lambda: (hold(), rng.random())[1]), rt.submit(lambda: rng.random())
    assert [future.result() for future in drawn] == np.random.default_rng(0).random(2).tolist()


def test_the_attributes_of_a_users_module(a, monkeypatch):
    state = types.ModuleType("state")
    state.u = a
    exec("def buffer(): return u", vars(state))
    monkeypatch.setitem(sys.modules, "state", state)
    for write in lambda: (hold(), state.u.fill(1)), lambda: (hold(), state.buffer().fill(1)):
        a[:] = 0
        with gated() as rt:
            rt.submit(write)
            after = total(a)
        assert after.result() == 4


def test_only_the_named_attribute_of_an_object_counts(a):
    sim = types.SimpleNamespace(u=a[:2], v=a[2:])
    with gated() as rt:
        rt.submit(lambda: (meet(), sim.u.fill(1)))
        rt.submit(lambda: (meet(), sim.v.fill(1)))


def look_up(table, i):
    value = table[i]
    value *= 2
    return value


def readers(table):
    def scaled(i, out):
        x = table[i : i + 1] * 2
        x += 1
        out[...] = x

    def copied(i, out):
        y = table.copy()
        y[0] = 1
        np.add(np.sort(table)[i], y[0], out=out)

    def accumulated(i, out):
        acc = table[i]
        acc += 1
        out[...] = acc

    def with_a_helper(i, out):
        out[...] = look_up(table, i)

    def gathered(i, out):
        picked = table[table > i]
        picked -= 1
        out[...] = picked.sum()

    return scaled, copied, accumulated, with_a_helper, gathered


@pytest.mark.parametrize("which", range(5))
def test_readers_of_a_closures_table_run_at_once(which, a):
    read, expected = readers(np.arange(4.0))[which], np.zeros(4)

    def task(i, out):
        meet()
        read(i, out)

    with gated() as rt:
        for i in range(4):
            rt.submit(task, i, tm.Out(a[i : i + 1]))
            read(i, expected[i : i + 1])
    assert np.array_equal(a, expected)


@pytest.mark.parametrize(("shape", "index"), [((2, 2), 0), ((4,), slice(2))])
def test_the_same_code_writes_when_its_index_gives_a_view(shape, index, a):
    def make(table):
        def task(i):
            hold()
            acc = table[i]
            acc += 1

        return task

    with gated() as rt:
        rt.submit(make(np.zeros(4)), 0).cancel()
    with gated() as rt:
        rt.submit(make(a.reshape(shape)), index)
        after = total(a)
    assert after.result() == 2


def test_a_function_that_is_an_argument_may_write_a_variable(a):
    def apply(op):
        hold()
        op(a, 0)

    with gated() as rt:
        rt.submit(apply, put)
        after = total(a)
    assert after.result() == 1


def test_a_compiled_helper(a):
    numba = pytest.importorskip("numba")
    kernel = numba.njit(put)
    with gated() as rt:
        rt.submit(lambda: (hold(), kernel(a, 0)))
        after = total(a)
    assert after.result() == 1


def test_a_task_called_by_a_task_writes_what_it_is_annotated_to(a):
    with gated() as rt:
        rt.submit(lambda: fill(a, 1))
        after = total(a)
    assert after.result() == 4


def stateful_programs():
    """Each step returns something that depends on all the steps before it."""

    class Sampler:
        def __init__(self):
            self.rng, self.items, self.n = np.random.default_rng(0), iter(range(9)), 0

        def draw(self):
            return self.rng.random()

        def get(self):
            return next(self.items)

        def __enter__(self):
            pass

        def __exit__(self, *error):
            self.n += 1

    class Registry:
        n, log = 0, []

        @classmethod
        def add(cls):
            cls.log.append(len(cls.log))
            return cls.log[-1]

    def counted():
        counted.calls += 1
        return counted.calls

    def managed():
        with sampler:
            return sampler.n

    def class_attribute():
        Registry.n += 1
        return Registry.n

    def module_attribute():
        module.n += 1
        return module.n

    sampler, module, name = Sampler(), types.ModuleType("state"), "get"
    counted.calls = module.n = 0
    return {
        "an object's generator": lambda: sampler.draw(),
        "an object's iterator": lambda: sampler.get(),
        "getattr": lambda: getattr(sampler, name)(),
        "class method": lambda: Registry.add(),
        "function attribute": counted,
        "with": managed,
        "class attribute": class_attribute,
        "module attribute": module_attribute,
    }


@pytest.mark.parametrize("name", stateful_programs())
def test_state_that_is_no_array_orders_its_tasks(name):
    step, plain = stateful_programs()[name], stateful_programs()[name]
    with gated() as rt:
        futures = rt.submit(lambda: (hold(), step())[1]), rt.submit(step)
    assert [future.result() for future in futures] == [plain(), plain()]


def test_constructors_and_properties_name_variables_too(a):
    class Stats:
        def __init__(self):
            self.first = a.sum()

        @property
        def now(self):
            return a.sum()

    stats = Stats()
    with gated() as rt:
        fill(a, 1)
        sums = rt.submit(lambda: Stats().first), rt.submit(lambda s: s.now, stats)
    assert [future.result() for future in sums] == [4, 4]
