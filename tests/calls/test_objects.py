"""A task touches the arrays that it reaches through objects, defaults and iterators."""

import collections
import ctypes
import dataclasses
import functools
import itertools
import types

import numpy as np
import pytest
from calls.order import fill, gated, hold, meet, total

import tensormap as tm


@dataclasses.dataclass
class Particle:
    u: np.ndarray
    v: np.ndarray

    @tm.task
    def kick(self):
        hold()
        self.v += 1

    @tm.task
    def drift(self):
        self.u += self.v

    @tm.task
    def shift(self: tm.InOut):
        hold()
        self.u += 1

    @tm.task
    def replace(self):
        hold()
        self.u = self.u + 1


def test_methods_of_one_object_run_in_order(a, serial_is_fine):
    p = Particle(a, np.zeros(4))
    with gated():
        p.kick()
        p.drift()
    assert a.tolist() == [1] * 4


def test_an_attribute_follows_a_method_that_writes_it(a):
    p = Particle(a, np.zeros(4))
    with gated():
        p.shift()
        after = total(p.u)
    assert after.result() == 4


def test_a_method_follows_one_that_replaces_an_attribute(a, serial_is_fine):
    p = Particle(a, np.ones(4))
    with gated():
        p.replace()
        p.drift()
    assert (p.u.tolist(), a.tolist()) == ([2] * 4, [0] * 4)


class Plain:
    def __init__(self, x):
        self.x = x

    def __call__(self):
        return self.x.sum()

    def total(self):
        return self.x.sum()


class Slots:
    __slots__ = ("empty", "x")

    def __init__(self, x):
        self.x = x


class Private(Slots):
    __slots__ = ("__hidden",)

    def __init__(self, x):
        self.__hidden = x

    @property
    def x(self):
        return self.__hidden


class Listed(list):
    def __init__(self, x):
        self.x = x


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    x: object


class Pointer:
    def __init__(self, x):
        self.description = x.__array_interface__

    @property
    def __array_interface__(self):
        return self.description


class Described:
    def __init__(self, x):
        self.__array_interface__ = x.__array_interface__


def in_object_array(x):
    outer = np.empty(2, object)
    outer[0] = x
    return outer


def generator(x):
    yield x


Named = collections.namedtuple("Named", "x")

# How an array is wrapped, and how a task gets it back.
HOLDERS = {
    "dict": (Plain, lambda o: o.x),
    "slots": (Slots, lambda o: o.x),
    "private slot": (Private, lambda o: o.x),
    "frozen": (Frozen, lambda o: o.x),
    "list subclass": (Listed, lambda o: o.x),
    "named tuple": (Named, lambda o: o.x),
    "namespace": (lambda x: types.SimpleNamespace(x=x), lambda o: o.x),
    "nested": (lambda x: Plain({"k": [Frozen((x,))]}), lambda o: o.x["k"][0].x[0]),
    "interface": (Pointer, np.asarray),
    "instance's interface": (Described, np.asarray),
    "object array": (in_object_array, lambda o: o[0]),
    "deque": (lambda x: collections.deque([x]), lambda o: o[0]),
    "chain map": (lambda x: collections.ChainMap({}, {"x": x}), lambda o: o["x"]),
    "user dict": (lambda x: collections.UserDict(x=x), lambda o: o["x"]),
    "user list": (lambda x: collections.UserList([x]), lambda o: o[0]),
    "proxy": (lambda x: types.MappingProxyType({"x": x}), lambda o: o["x"]),
    "values": (lambda x: {"x": x}.values(), lambda o: next(iter(o))),
    "items": (lambda x: {"x": x}.items(), lambda o: dict(o)["x"]),
    "partial": (lambda x: functools.partial(np.asarray, x), lambda o: o()),
    "iter": (lambda x: iter(x[None]), next),
    "reversed": (lambda x: reversed(x[None]), next),
    "list iterator": (lambda x: iter([x]), next),
    "flat": (lambda x: x.flat, lambda o: o.base),
    "nditer": (np.nditer, lambda o: o.operands[0]),
    "ndenumerate": (np.ndenumerate, lambda o: o.iter.base),
    "zip": (lambda x: zip([x], [1], strict=True), lambda o: next(o)[0]),
    "map": (lambda x: map(np.asarray, [x]), next),
    "enumerate": (lambda x: enumerate(x[None]), lambda o: next(o)[1]),
    "chain": (lambda x: itertools.chain([], x[None]), next),
    "islice": (lambda x: itertools.islice(itertools.repeat(x), 1), next),
    "generator": (generator, next),
    "generator expression": (lambda x: (x for _ in range(1)), next),
}
holders = pytest.mark.parametrize(("wrap", "unwrap"), HOLDERS.values(), ids=HOLDERS)


@holders
@pytest.mark.parametrize("mark", [tm.In, lambda o: o], ids=["In", "unmarked"])
def test_a_holder_follows_a_writer_of_its_array(wrap, unwrap, mark, a, serial_is_fine):
    with gated() as rt:
        fill(a, 1)
        after = rt.submit(lambda o: unwrap(o).sum(), mark(wrap(a)))
    assert after.result() == 4


@holders
def test_an_array_follows_a_writer_of_its_holder(wrap, unwrap, a):
    def write(holder):
        hold()
        unwrap(holder)[...] = 1

    holder = wrap(a)
    with gated() as rt:
        rt.submit(write, tm.InOut(holder))
        after = total(a)
    assert after.result() == 4


@holders
def test_holders_of_disjoint_views_run_at_once(wrap, unwrap, a):
    with gated() as rt:
        for part in a[::2], a[1::2]:
            rt.submit(lambda o: meet(), wrap(part))


def with_wraps(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


CALLABLES = {
    "positional-only default": lambda x: lambda t=x, /: t.sum(),
    "keyword-only default": lambda x: lambda *, t=x: t.sum(),
    "default behind wraps": lambda x: with_wraps(lambda t=x: t.sum()),
    "default behind a cache": lambda x: functools.cache(lambda t=x: t.sum()),
    "default of a helper": lambda x: (lambda helper: lambda: helper())(lambda t=x: t.sum()),
    "object as a default": lambda x: lambda o=Plain(x): o.x.sum(),  # noqa: B008
    "callable object": Plain,
    "method": lambda x: Plain(x).total,
    "array's method": lambda x: x.sum,
    "partial of a method": lambda x: functools.partial(Plain(x).total),
    "vectorized closure": lambda x: functools.partial(np.vectorize(lambda _: x.sum()), 0),
}


@pytest.mark.parametrize("make", CALLABLES.values(), ids=CALLABLES)
def test_a_callable_brings_its_arrays(make, a, serial_is_fine):
    with gated() as rt:
        fill(a, 1)
        after = rt.submit(make(a))
    assert after.result() == 4


def test_readers_of_one_object_run_at_once(a):
    model = Plain({"w": a})
    with gated() as rt:
        for _ in range(2):
            rt.submit(lambda m: meet(), tm.In(model))


def test_settings_without_arrays_order_nothing(a):
    def scale(settings, x):
        meet()
        factor = settings.x["factor"]
        factor *= 2
        x += factor

    settings = Plain({"factor": 0.5})
    with gated() as rt:
        rt.submit(scale, settings, a[:2])
        rt.submit(scale, settings, a[2:])
    assert a.tolist() == [1] * 4


class Counter:
    def __init__(self):
        self.count = 0

    def increment(self):
        self.count += 1

    def get(self):
        self.increment()

    def __call__(self, other):
        hold()
        other.increment()


@pytest.mark.parametrize(
    "change",
    [
        lambda c: (hold(), c.increment()),
        lambda c: (hold(), c.get()),
        Counter(),
        lambda c: (hold(), setattr(c, "count", 1)),
        lambda c: (hold(), Counter.increment(c)),
    ],
)
def test_an_object_without_arrays_is_written_if_the_code_shows_it(change):
    counter = Counter()
    with gated() as rt:
        rt.submit(change, counter)
        after = rt.submit(lambda c: c.count, counter)
    assert after.result() == 1


def test_modules_and_classes_are_not_entered(a):
    module, cls = types.ModuleType("settings"), type("Settings", (), {"table": a})
    module.table = a
    with gated() as rt:
        for _ in range(2):
            rt.submit(lambda *_: meet(), module, cls, cls())


def test_the_walk_runs_none_of_the_objects_code(a):
    class Watchful:
        def __init__(self):
            self.x = a

        def __getattribute__(self, name):
            asked.append(name)
            return super().__getattribute__(name)

        def __eq__(self, other):
            asked.append("==")

    asked, watchful = [], Watchful()
    with gated() as rt:
        rt.submit(id, watchful)
        rt.submit(lambda: watchful)
    assert asked == []


def test_register_says_what_an_object_stands_for(a):
    class Key:
        def __init__(self, start):
            self.start = start

    class Subclass(Key):
        pass

    with gated() as rt:
        rt.submit(id, Subclass(0))  # the rule from before is forgotten
        tm.register(Key, lambda key: a[key.start : key.start + 2])
        fill(a[:2], 2)
        address = a[1:].ctypes.data
        after = rt.submit(
            lambda key: ctypes.c_double.from_address(address).value, tm.In(Subclass(1))
        )
    assert after.result() == 2


class Grid:
    def __init__(self):
        self.u, self.du = np.arange(6.0), np.zeros(6)

    @tm.task(touches=lambda self, i, j: [tm.In(self.u[i - 1 : j + 1]), tm.Out(self.du[i:j])])
    def stencil(self, i, j):
        meet()
        self.du[i:j] = self.u[i - 1 : j - 1] + self.u[i + 1 : j + 1]


def test_touches_lets_methods_of_one_object_run_at_once():
    grid = Grid()
    with gated():
        grid.stencil(1, 3)
        grid.stencil(3, j=5)
        after = total(grid.du)
    assert after.result() == 20


def test_touches_speaks_for_variables_too():
    log, other = [], np.zeros(2)
    note = log.append
    task = tm.task(lambda i: (meet(), note(i), other.put(i, 1)), touches=lambda i: [])
    with gated():
        task(0)
        task(1)
    assert sorted(log) == [0, 1]


def test_arrays_that_are_arguments_count_beside_touches(a):
    other = np.zeros(4)
    summed = tm.task(lambda x: x.sum() + other.sum(), touches=lambda x: [tm.In(other)])
    with gated():
        fill(a, 1)
        after = summed(tm.In(a))
    assert after.result() == 4


def test_tasks_replace_the_items_of_an_object_array_while_it_is_submitted(serial_is_fine):
    def advance(cells):
        for i, cell in enumerate(cells):
            cells[i] = [cell[0] + 1]

    cells = np.fromiter(([0] for _ in range(50)), object)
    with tm.Runtime(workers=2) as rt:
        for _ in range(500):
            rt.submit(advance, tm.InOut(cells))
    assert cells.tolist() == [[500]] * 50
