"""The argument rules, read off the edges of a capture and confirmed by running."""

import array
import collections
import random
import subprocess
import sys
import time
import warnings
from functools import partial, wraps
from typing import Annotated

import numpy as np
import pytest

import tensormap as tm

Pair = collections.namedtuple("Pair", "first second")


def nothing(*args, **kwargs):
    pass


def mode_of(target, submit):
    """How `submit(g)` uses `target`, going by whether it follows a reader and a writer."""
    follows = []
    for mark in (tm.In, tm.InOut):
        with tm.capture() as g:
            g.submit(nothing, mark(target))
            submit(g)
        follows.append(g.edges == [(0, 1)])
    return {(False, False): None, (False, True): "read", (True, True): "written"}[tuple(follows)]


def read_only(a):
    view = a.view()
    view.flags.writeable = False
    return view


PLACES = {
    "positional": lambda g, x: g.submit(nothing, x),
    "keyword": lambda g, x: g.submit(nothing, key=x),
    "twentieth": lambda g, x: g.submit(nothing, *range(19), x),
    "list": lambda g, x: g.submit(nothing, [1, x]),
    "tuple": lambda g, x: g.submit(nothing, (x,)),
    "named tuple": lambda g, x: g.submit(nothing, Pair(1, x)),
    "dict": lambda g, x: g.submit(nothing, {"key": x}),
    "deque": lambda g, x: g.submit(nothing, collections.deque([x])),
    "nested": lambda g, x: g.submit(nothing, [{"key": ([x],)}]),
    "partial": lambda g, x: g.submit(partial(nothing, x)),
    "partial's keyword": lambda g, x: g.submit(partial(nothing, key=x)),
    "partial as an argument": lambda g, x: g.submit(nothing, partial(nothing, x)),
}


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_an_array_is_found_wherever_it_is(place):
    a = np.zeros(4)
    assert mode_of(a, lambda g: place(g, a[1:])) == "written"
    assert mode_of(a, lambda g: place(g, read_only(a))) == "read"
    assert mode_of(a, lambda g: place(g, tm.In(a))) == "read"
    assert mode_of(a, lambda g: place(g, tm.Out(a))) == "written"
    assert mode_of(a[:2], lambda g: place(g, a[2:])) is None


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_the_runtime_finds_it_too(place, rt, hold):
    a = np.zeros(4)
    rt.submit(hold, tm.In(a))
    place(rt, tm.In(a)).result(timeout=20)
    with pytest.raises(TimeoutError):
        place(rt, a).result(timeout=0.02)


def test_a_mark_on_a_container_reaches_its_arrays():
    a = np.zeros(4)
    assert mode_of(a, lambda g: g.submit(nothing, tm.In([a]))) == "read"
    assert mode_of(a, lambda g: g.submit(nothing, tm.In([tm.Out(a)]))) == "written"


def test_a_bound_method_brings_its_array():
    a = np.zeros(4)
    assert mode_of(a, lambda g: g.submit(a[1:].fill, 0)) == "written"
    assert mode_of(a, lambda g: g.submit(a.__setitem__, 0, 1)) == "written"
    assert mode_of(a, lambda g: g.submit(partial(a.fill, 0))) == "written"
    assert mode_of(a, lambda g: g.submit(read_only(a).sum)) == "read"


@pytest.mark.parametrize(
    "buffer", [bytearray(4), array.array("i", [1]), np.ma.zeros(3), np.zeros(2, "i4,f8")[0]]
)
def test_other_writable_buffers(buffer):
    assert mode_of(buffer, lambda g: g.submit(nothing, buffer)) == "written"


def test_the_function_gets_the_objects_themselves(rt):
    a, items = np.zeros(2), [np.zeros(2)]
    echo = rt.submit(lambda *args: args, tm.Out(a), items, Pair(tm.In(a), 1), {"a": tm.In(a)})
    first, second, pair, table = echo.result()
    assert first is a
    assert second is items
    assert pair.first is a
    assert table["a"] is a


def test_a_container_that_holds_itself(rt):
    loop = [np.zeros(2)]
    loop.append(loop)
    assert rt.submit(len, loop).result() == 2


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_random_generators_draw_in_order(make, rt):
    rng, twin = make(1), make(1)
    assert mode_of(rng, lambda g: g.submit(nothing, rng)) == "written"
    draws = [rt.submit(rng.random) for _ in range(200)]
    assert [draw.result() for draw in draws] == [twin.random() for _ in range(200)]


def test_generators_that_share_a_bit_generator_conflict():
    bits = np.random.PCG64(1)
    first, second = np.random.Generator(bits), np.random.Generator(bits)
    assert mode_of(first, lambda g: g.submit(second.random)) == "written"


def test_iterators_advance_in_order(rt):
    numbers = (i for i in range(100))
    taken = [rt.submit(next, numbers) for _ in range(100)]
    assert [future.result() for future in taken] == list(range(100))


@pytest.mark.parametrize("thing", [object(), [], {}, set()])
def test_a_marked_object_is_tracked_by_identity(thing):
    assert mode_of(thing, lambda g: g.submit(nothing, tm.InOut(thing))) == "written"
    assert mode_of(thing, lambda g: g.submit(nothing, tm.In(thing))) == "read"
    assert mode_of(thing, lambda g: g.submit(nothing, tm.InOut(type(thing)()))) is None


def test_a_future_is_replaced_wherever_it_is(rt, hold):
    hold.release()
    three = rt.submit(lambda _: 3, rt.submit(hold))
    with tm.Runtime(1) as other:
        four = other.submit(abs, -4)
        echo = rt.submit(lambda *args, key: (*args, key), three, [four], key={"k": (three,)})
    assert echo.result() == (3, [4], {"k": (3,)})


def test_bad_calls_are_refused_before_anything_runs(rt):
    a = np.zeros((2, 2))

    async def coroutine():
        pass

    for kind, message, call in [
        (TypeError, "must be callable, but it is of type int", lambda: rt.submit(3)),
        (TypeError, "fn", lambda: rt.submit()),
        (TypeError, "a scalar .* cannot be written", lambda: tm.Out(a[0, 0])),
        (TypeError, "a scalar .* cannot be written", lambda: tm.InOut(3)),
        (TypeError, "marked already", lambda: tm.In(tm.Out(a))),
        (TypeError, "one positional argument", lambda: tm.In(a, a)),
        (TypeError, "generator or async", lambda: rt.submit(coroutine)),
        (TypeError, "changes would be lost", lambda: rt.submit(len, tm.InOut([tm.In(a)]))),
        (ValueError, "read-only", lambda: rt.submit(np.copyto, tm.Out(read_only(a)), 1)),
        (ValueError, "read-only", lambda: rt.submit(nothing, tm.InOut(b"bytes"))),
    ]:
        with pytest.raises(kind, match=message):
            call()
    rt.wait()
    assert not a.any()


@tm.task
def fill(dst: tm.Out, value=1):
    dst[...] = value


def test_an_output_that_is_a_copy_warns_at_the_callers_line(rt):
    a = np.zeros((4, 4))
    for call in (
        lambda: rt.submit(np.copyto, tm.Out(a[[0, 1]]), 1),
        lambda: rt.submit(nothing, [tm.Out(a[:, [0, 1]])]),
        lambda: fill(a[a == 0]),
        lambda: fill(dst=a[[1]]),
    ):
        with pytest.warns(RuntimeWarning, match="a copy that nobody else holds") as caught:
            call()
        assert [warning.filename for warning in caught] == [__file__]


def test_an_output_that_is_held_does_not_warn(rt):
    held, table = np.zeros(3), {"key": np.zeros(3)}
    with warnings.catch_warnings(action="error"):
        rt.submit(np.copyto, tm.Out(held), 1)
        rt.submit(np.copyto, tm.Out(table["key"][1:]), 1)
        fill(held, 2)
        fill(dst=held[1:], value=3)
    rt.wait()
    assert held.tolist() == [2, 3, 3]


@pytest.mark.parametrize(
    "annotation",
    [
        tm.In,
        "tm.In",
        tm.In[np.ndarray],
        "tm.In[np.ndarray]",
        "tm.In[Unknown]",
        tm.In | None,
        Annotated[np.ndarray, tm.In],
    ],
)
def test_forms_of_annotation(annotation):
    def read(x, *rest, key=None, **more):
        pass

    read.__annotations__ = dict.fromkeys(["x", "rest", "key", "more"], annotation)
    read, a = tm.task(read), np.zeros(2)
    assert mode_of(a, lambda g: read(a)) == "read"
    assert mode_of(a, lambda g: read(x=a)) == "read"
    assert mode_of(a, lambda g: read(0, 0, a)) == "read"
    assert mode_of(a, lambda g: read(*range(20), a)) == "read"
    assert mode_of(a, lambda g: read(0, key=a)) == "read"
    assert mode_of(a, lambda g: read(0, other=a)) == "read"
    assert mode_of(a, lambda g: g.submit(partial(read, a))) == "read"
    assert mode_of(a, lambda g: read(tm.InOut(a))) == "written"


def test_methods_defaults_and_outer_decorators():
    a = np.zeros(2)

    class Model:
        @tm.task
        def read(self, x: tm.In = a):
            pass

    @wraps(fill)
    def outer(x):
        return "outer ran"

    assert mode_of(a, lambda g: Model().read(a)) == "read"
    assert mode_of(a, lambda g: g.submit(Model().read, a)) == "read"
    assert mode_of(a, lambda g: Model().read()) == "read"
    with tm.Runtime() as rt:
        assert rt.submit(outer, a).result() == "outer ran"


def test_a_task_function_runs_at_once_outside_a_block_and_inside_a_task():
    a = np.zeros(2)
    assert fill(tm.Out(a)) is None
    assert a.tolist() == [1, 1]
    with tm.Runtime(1, window=1) as rt:
        assert isinstance(fill(a, 2), tm.Future)
        inner = rt.submit(lambda x: (fill(x, x + 1), x.sum()), a)
    assert inner.result() == (None, 6)


def test_blocks_nest():
    a = np.zeros(2)
    with tm.Runtime(record=True) as outer:
        with tm.capture() as inner:
            fill(a, 1)
        fill(a, 2)
    assert (len(inner), len(outer.graph), a[0]) == (1, 1, 2)


def test_type_checkers_accept_marks(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "user.py").write_text(
        "import numpy as np, tensormap as tm\n"
        "@tm.task\n"
        "def f(x: tm.In[np.ndarray], y: tm.Out, z: 'tm.InOut[np.ndarray]') -> None:\n"
        "    y[...] = (2.0 * x).sum(); z -= 0.5 * x[1:]\n"
        "a = np.zeros(3)\n"
        "with tm.Runtime() as rt:\n"
        "    f(a, a[1:], a)\n"
        "    size: int = rt.submit(len, tm.In(a)).result()\n"
        "    wrong: str = rt.submit(len, a).result()\n"
    )
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "user.py"]
    lines = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert [line.split(":")[1] for line in lines.splitlines() if "error:" in line] == ["9"], lines


class State(collections.namedtuple("State", "array")):
    def step(self):
        pass


CARRIERS = {
    "default": lambda g, x: g.submit(lambda tile=x: None),
    "keyword-only default": lambda g, x: g.submit(lambda first, *, tile=x: None, 1),
    "method of a container": lambda g, x: g.submit(State(x).step),
    "flat iterator": lambda g, x: g.submit(nothing, x.flat),
    "values": lambda g, x: g.submit(nothing, {"key": x}.values()),
    "items": lambda g, x: g.submit(nothing, {"key": x}.items()),
    "UserDict": lambda g, x: g.submit(nothing, collections.UserDict(key=x)),
}


@pytest.mark.parametrize("carrier", CARRIERS.values(), ids=CARRIERS)
def test_less_obvious_carriers_of_an_array(carrier, rt, hold):
    a = np.zeros(4)
    rt.submit(hold, tm.In(a))
    carrier(rt, read_only(a)).result(timeout=20)
    with pytest.raises(TimeoutError):
        carrier(rt, a).result(timeout=0.02)


def test_a_default_that_is_overridden_is_not_tracked():
    a = np.zeros(4)
    assert mode_of(a, lambda g: g.submit(lambda x=a: None, 1)) is None
    assert mode_of(a, lambda g: g.submit(lambda x=a: None, x=1)) is None


@pytest.mark.parametrize("make", [bytearray, partial(array.array, "i")])
def test_a_buffer_that_grows_keeps_its_order(make, rt):
    buffer = make()
    for i in range(3):
        rt.submit(lambda b, i: (time.sleep(0.03 - 0.01 * i), b.append(i)), buffer, i)
    rt.wait(buffer)
    assert list(buffer) == [0, 1, 2]


def test_a_changed_container_may_hold_read_only_arrays():
    a = np.zeros(2)
    assert mode_of(a, lambda g: g.submit(nothing, tm.InOut([read_only(a)]))) == "read"
