"""A task touches the class attributes that its code names, and what the methods name."""

import dataclasses
import functools
import types

import numpy as np
import pytest
from calls.order import fill, gated, hold, meet, total, warnings_of

import tensormap as tm


def class_with(array):
    class Base:
        buffer = array

        def item(self):
            self.buffer[0] += 1

        def augmented(self):
            self.buffer += 0.25

        def through_type(self):
            type(self).buffer[0] += 1

        def through_class(self):
            self.__class__.buffer[0] += 1

        def first(self):
            return self.buffer[:1]

        def through_a_getter(self):
            part = self.first()
            part += 1

        def bump(self, x):
            x[0] += 1
            return x

        def through_a_method(self):
            return self.bump(self.buffer)

        def through_getattr(self):
            getattr(self, "BUFFER".lower())[0] += 1

        @classmethod
        def through_cls(cls):
            cls.buffer[0] += 1

        def __setitem__(self, index, value):
            self.buffer[index] = value

        def read(self):
            return self.buffer.sum()

    class Solver(Base):
        def through_super(self):
            super().item()

    return Solver


WRITERS = """item augmented through_type through_class through_a_getter through_a_method
    through_getattr through_cls through_super""".split()  # noqa: SIM905


@pytest.mark.parametrize("method", WRITERS)
def test_a_class_attribute_is_written_through_an_instance(method, a):
    cls, gate = class_with(a), np.zeros(1)
    write = getattr(cls(), method)
    with gated() as rt:
        fill(gate, 0)
        rt.submit(lambda _, step: step(), gate, write)
        sums = total(a), rt.submit(cls().read)
    assert [future.result() for future in sums] == [1, 1]


@pytest.mark.parametrize("method", WRITERS)
def test_the_same_when_the_method_is_the_task(method, a):
    cls = class_with(a)
    with tm.capture() as g:
        g.submit(getattr(cls(), method))
        g.submit(cls().read)
    assert g.edges == [(0, 1)]


def assign(solver):
    solver[0] = 1


ROUTES = {
    "a list": lambda cls: (lambda all: [each.item() for each in all], [cls()]),
    "a dict in an object": lambda cls: (
        lambda o: o.by_name["s"].item(),
        types.SimpleNamespace(by_name={"s": cls()}),
    ),
    "a plain function": lambda cls: (lambda s: s.buffer.put(0, 1), cls()),
    "an operator": lambda cls: (assign, cls()),
    "the class": lambda cls: (lambda c: c.through_cls(), cls),
    "an instance that it makes": lambda cls: (lambda _: cls().item(), None),
    "an attribute of that": lambda cls: (lambda _: cls().buffer.put(0, 1), None),
    "a mark on the object": lambda cls: (lambda s: s.item(), tm.In(cls())),
}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_however_the_task_comes_by_the_instance(route, a):
    with tm.capture() as g:
        g.submit(*route(class_with(a)))
        total(a)
    assert g.edges == [(0, 1)]


def test_an_attribute_that_a_task_assigns_on_the_class():
    class Base:
        count = 0

    class Counter(Base):
        @classmethod
        def set_up(cls):
            hold()
            cls.table = np.ones(2)

        def double(self):
            self.table *= 2

        def tick(self):
            type(self).count += int(self.table.sum())

    with gated() as rt:
        rt.submit(Counter.set_up)
        rt.submit(Counter().double)
        rt.submit(Counter().tick)
        seen = rt.submit(lambda c: c.count, Counter()), rt.submit(lambda: Counter.count)
    assert [future.result() for future in seen] == [4, 4]


def test_a_list_and_a_generator_that_instances_share_keep_their_order():
    class Walker:
        rng, log = np.random.default_rng(0), []

        def step(self, wait):
            wait()
            self.log.append(self.rng.random())

    with gated() as rt:
        rt.submit(Walker().step, hold)
        rt.submit(Walker().step, int)
        count = rt.submit(len, Walker.log)
    assert (count.result(), Walker.log) == (2, np.random.default_rng(0).random(2).tolist())


@pytest.mark.parametrize("through_instance", [False, True])
def test_a_class_attribute_that_the_loop_changes_is_warned_of(through_instance, a):
    class Config:
        dt = 0

    with warnings_of(tm.RaceWarning) as caught, gated() as rt:
        fill(a, 0)
        for Config.dt in range(4):
            if through_instance:
                rt.submit(lambda u, c: u.fill(c.dt), a, Config())
            else:
                rt.submit(lambda u: u.fill(Config.dt), a)
    assert ["uses Config.dt," in str(warning.message) for warning in caught] == [True]


def test_instances_that_only_read_what_they_share_run_at_once(a):
    rng = np.random.default_rng(0)

    @dataclasses.dataclass
    class Cell:
        u: np.ndarray
        dt: float = 0.5
        weights, unused, made = np.arange(2.0), a, 0

        def __post_init__(self):
            Cell.made += rng.integers(1, 2)

        def __lt__(self, other):
            return isinstance(other, Cell)

        def weight(self, i):
            value = self.weights[i]
            value *= 2
            return value

        def step(self):
            meet()
            self.u += self.weights * self.dt + self.weight(1)

        def reset(self):
            self.weights[...] = self.unused[...] = 0

    parts = np.zeros((2, 2))
    with gated() as rt:
        for part in parts:
            rt.submit(Cell(part).step)
    assert parts.tolist() == [[2, 2.5]] * 2


def test_a_default_that_every_instance_hides_is_not_used(a):
    class Grid:
        u = a

        def __init__(self):
            self.u = np.zeros(4)

    with tm.capture() as g:
        for _ in range(2):
            g.submit(lambda grid: grid.u.fill(1), Grid())
    assert g.edges == []


def readers_of(table):
    class Base:
        def __init__(self):
            self.first = table.sum()

        def read(self):
            return table.sum()

    class Child(Base):
        def __init__(self):
            super().__init__()

        def read(self):
            return super().read()

    class Operators:
        def __getitem__(self, index):
            return 4 * table[index]

    class Cached:
        @functools.cached_property
        def value(self):
            return table.sum()

    @dataclasses.dataclass
    class Summary:
        def __post_init__(self):
            self.first = table.sum()

    child, reader = Child(), type("Reader", (), {"read": Base.read})
    return {
        "in a list": (lambda all: sum(each.read() for each in all), [reader()]),
        "super": (child.read,),
        "super, unbound": (lambda: Child.read(child),),
        "a base's constructor": (lambda: Child().first,),
        "a class that is passed": (lambda cls: cls().first, Child),
        "its own class": (lambda c: type(c)().first, child),
        "made by the task": (lambda: reader().read(),),
        "__post_init__": (lambda: Summary().first,),
        "an operator": (lambda o: o[0], Operators()),
        "a cached property": (lambda all: all[0].value, [Cached()]),
        "a computed name": (lambda o, name: getattr(o, name)(), reader(), "read"),
    }


@pytest.mark.parametrize("name", readers_of(np.zeros(4)))
def test_a_method_brings_the_variables_that_it_names(name, a):
    call = readers_of(a)[name]
    with gated() as rt:
        fill(a, 1)
        after = rt.submit(*call)
    assert after.result() == 4


def test_so_does_a_method_of_a_futures_result(a):
    class Reader:
        def read(self):
            return a.sum()

    with gated() as rt:
        fill(a, 1)
        after = rt.submit(lambda reader: reader.read(), rt.submit(Reader))
    assert after.result() == 4


def test_so_do_methods_that_only_a_library_calls():
    torch = pytest.importorskip("torch")
    bias = torch.zeros(4)

    class Shift(torch.nn.Module):
        def forward(self, x):
            return x + bias

    with gated() as rt:
        fill(bias, 1)
        after = rt.submit(torch.nn.Sequential(Shift()), torch.zeros(4))
    assert after.result().sum() == 4


def test_a_module_that_is_passed_and_a_functions_attribute(a):
    state = types.ModuleType("state")
    state.u = a[:2]

    def counted():
        counted.calls[0] += 1

    counted.calls = a[2:]
    with tm.capture() as g:
        g.submit(lambda module: module.u.fill(1), state)
        g.submit(counted)
        total(a)
    assert g.edges == [(0, 2), (1, 2)]


@dataclasses.dataclass
class Options:
    dt: float = 0.5
    used: int = 0

    def scaled(self, factor):
        return self.dt * factor

    def take(self):
        self.used += 1
        return self.used


class Simulation:
    def __init__(self, options, table):
        self.options, self.table, self.u, self.t = options, table, np.zeros(2), 0

    def step(self):
        meet()
        self.u += self.options.scaled(2) + self.table["gain"]
        self.t += self.options.dt

    def tune(self):
        self.options.dt = self.t = 1

    def count(self):
        self.t = self.options.take()

    def note(self):
        self.table["last"] = 1
        return self.t

    def held(self):
        return self.table

    def through_a_getter(self):
        self.held()["last"] = self.t = 1

    def change(self, table):
        return table.pop("gain")

    def through_a_method(self):
        self.t = self.change(self.table)

    def through_an_alias(self):
        self.same["last"] = 1


def test_objects_that_change_themselves_and_share_options_run_at_once():
    options, table = Options(), {"gain": 1}
    pair = Simulation(options, table), Simulation(options, table)
    with gated() as rt:
        for each in pair * 3:
            rt.submit(each.step)
    assert [(each.t, each.u[0]) for each in pair] == [(1.5, 6)] * 2


@pytest.mark.parametrize(
    "call",
    [
        Simulation.tune,
        Simulation.count,
        Simulation.note,
        lambda simulation: simulation.note(),
        Simulation.through_a_getter,
        Simulation.through_a_method,
        Simulation.through_an_alias,
    ],
)
def test_objects_that_change_what_they_share_take_turns(call):
    options, table = Options(), {"gain": 1}
    with tm.capture() as g:
        for simulation in Simulation(options, table), Simulation(options, table):
            simulation.same = table
            g.submit(call, simulation)
    assert g.edges == [(0, 1)]


def test_a_loop_over_several_objects_is_no_chain():
    class Cell:
        def __init__(self):
            self.u = np.zeros(1)

        def step(self, t):
            self.u += t

    cells = [Cell() for _ in range(3)]
    with gated() as rt:
        for t in range(4):
            for cell in cells:
                rt.submit(cell.step, t)
    assert [cell.u[0] for cell in cells] == [6] * 3
