"""A decorated function means what Python says it means."""

import asyncio
import functools
import importlib
import inspect
import pickle
import sys
import traceback
import warnings
import weakref

import numpy as np
import pytest
from parallel.generated import assert_same, define

import tensormap as tm

N = 200_000


def ramp():
    return np.arange(float(N))


def is_fused(fn):
    text = fn.explain()
    return ": fused" in text or "partly fused" in text


class Spy:
    """Notes what `array` holds whenever any of its own code runs."""

    def __init__(self, array, seen):
        vars(self).update(array=array, seen=seen)

    def note(self, result=None):
        self.seen.append(self.array[-1])
        return result

    __call__ = __enter__ = __neg__ = __del__ = note

    @property
    def size(self):
        return self.note(1)

    def __add__(self, other):
        return self.note(1)

    __radd__ = __iadd__ = __lt__ = __getitem__ = __contains__ = __getattr__ = __add__

    def __bool__(self):
        return self.note(True)

    def __index__(self):
        return self.note(0)

    __hash__ = __len__ = __index__

    def __format__(self, spec):
        return self.note("")

    def __setitem__(self, *_):
        self.note()

    __setattr__ = __delitem__ = __exit__ = __setitem__

    def __array_ufunc__(self, *_, **__):
        return self.note(1)

    def __iter__(self):
        yield self.note(1)
        yield self.note(2)

    def keys(self):
        return self.note([])


LOOKS = """
spy()
spy.size
spy.missing
spy + 1
-spy
a * 2 + spy
np.add(a, spy)
x = 1 < 2 < spy.size
1 in spy
spy[0]
a[spy]
a[spy:]
[0][spy]
spy[0] = 1
spy[0] += 1
spy.x = 1
spy.x += 1
del spy[0]
x = spy; x += 1
not spy
spy and 1
(spy or 1) and 2
1 if spy else 2
f"{spy}"
{spy: 1}
{spy}
[*spy]
{**spy}
max(0, *spy)
dict(**spy)
x, y = spy
range(spy)
len(spy)
(x := spy.size)
[spy() for _ in range(2)]
[(np.add(a, 1, out=a), spy()) for _ in spy if spy]
list(np.add(a, 1, a)[0] for _ in spy)
(lambda x=spy(): x)()
assert spy
if spy: pass
while not spy: pass
for _ in spy: a += a * 0 + 1
with spy: a += a * 0 + 1
spy = None
del spy
for spy in range(2): pass
spy, x = 1, 2
seen.append(a[-1])
seen.append(a.item(-1))
seen.append(a[[-1]][0])
seen.append(a.flat[-1])
seen.append((a[-2:] + 1)[0])
seen.append(a[:3] @ a[:3])
seen.append(memoryview(a)[-1])
seen.append(a.view(np.int64)[-1])
seen.append(np.outer(a[::-1].reshape(4, -1)[:2, :2], a[:1])[0, 0])
class C: seen.append(a[-1])
"""


@pytest.mark.parametrize("line", LOOKS.strip().splitlines())
def test_no_other_code_sees_a_pending_write(line):
    fn = define(
        f"def f(a, seen):\n    spy = Spy(a, seen)\n    a[:] = a * 2 + 1\n    {line}\n"
        "    a[:] = a * 2 + 1\n",
        Spy=Spy,
    )
    parallel = tm.parallel(fn)
    expected, got = [], []
    fn(ramp(), expected)
    parallel(ramp(), got)
    assert got == expected
    assert "line 3: fused" in parallel.explain()


def test_operands_are_read_before_a_later_call_changes_them():
    def f(a, b):
        def bump():
            a[:] += 1
            return a

        return (a * 2 + b) * bump() + np.add(a, 1, out=a) * (a - b)

    parallel = tm.parallel(f)
    assert_same(parallel(ramp(), ramp()), f(ramp(), ramp()))
    assert is_fused(parallel)


def test_the_first_error_is_the_one_raised():
    @tm.parallel
    def f(a, b):
        return (a * 2 + b) + a[10**9]

    with pytest.raises(ValueError, match="broadcast") as caught:
        f(ramp(), ramp()[1:])
    frame = traceback.extract_tb(caught.tb)[-1]
    assert (frame.name, frame.line) == ("f", "return (a * 2 + b) + a[10**9]")


def test_nothing_is_pending_when_an_exception_leaves_or_a_finally_runs():
    seen = []

    @tm.parallel
    def f(a, early):
        try:
            a[:] = a * 0 + 1
            if early:
                return "early"
            a[:] = a * 2 + 1
            return undefined  # noqa: F821
        finally:
            seen.append(a.min())
            a[:] = a * 2 + 1

    a = ramp()
    assert f(a, True) == "early"
    assert (a == 3).all()
    with pytest.raises(NameError):
        f(a, False)
    assert (a == 7).all()
    assert seen == [1, 3]


def test_a_weak_reference_sees_finished_writes():
    a, seen = ramp(), []

    @tm.parallel
    def f(a):
        other = np.zeros(3)
        weakref.finalize(other, lambda: seen.append(whole[-1]))
        a[:] = a * 0 + 1
        other = None

    whole = a
    f(a)
    assert seen == [1]


def test_generators():
    @tm.parallel
    def halves(a):
        for _ in range(3):
            a[:] = a * 0.5 + 0
            sent = yield a[-1]
            a += a * 0 + (sent or 0)
        yield from [a[-1]]

    a = np.full(N, 8.0)
    steps = halves(a)
    assert (next(steps), a[0], steps.send(4), a[0], *steps) == (4, 4, 4, 4, 2, 2)
    assert is_fused(halves)


def test_coroutines():
    @tm.parallel
    async def f(a, look):
        a[:] = a * 0 + 5
        return await look

    async def look(a):
        return a.min()

    a = ramp()
    assert asyncio.run(f(a, look(a))) == 5
    assert is_fused(f)


def test_rebinding_numpy_or_a_helper():
    fn = define("def g(a):\n    return a * 2 + 1\ndef f(a):\n    return np.sqrt(g(a)) + a\n")
    parallel, a = tm.parallel(fn), ramp()
    assert_same(parallel(a), fn(a))
    assert "line 2: fused" in parallel.explain()
    fn.__globals__["g"] = np.negative
    fn.__globals__["np"] = type("Fake", (), {"sqrt": staticmethod(abs)})
    assert_same(parallel(a), 2 * a)


def test_closures_nonlocal_and_global():
    total = np.zeros(N)

    @tm.parallel
    def add(a, times=2, *, scale=3.0):
        for _ in range(times):
            nonlocal total
            global LAST
            total = total + a * scale
            LAST = total * 2 + 1
        return sorted(locals())

    assert add(ramp()) == ["_", "a", "scale", "times", "total"]
    assert_same((total, LAST), (ramp() * 6, ramp() * 12 + 1))
    assert is_fused(add)


class Base:
    def scale(self):
        return 2.0


class Field(Base):
    def __init__(self):
        self.__u = ramp()

    def scale(self):
        return super().scale() + 1

    def __relax(self):
        self.__u[1:-1] = 0.5 * (self.__u[2:] + self.__u[:-2]) * self.scale()

    @tm.parallel
    def step(self):
        self.__relax()
        self.__u += self.__u * 2
        return self.__u

    @classmethod
    @tm.parallel
    def named(cls, a):
        return cls.__name__, a * 2 + 1

    @tm.parallel
    @staticmethod
    def static(a):
        return a * 2 + 1


def test_methods():
    assert_same(Field().step(), Field.step.__wrapped__(Field()))
    assert Field().step.explain().count(": fused") == 2
    assert_same(Field.named(ramp()), ("Field", ramp() * 2 + 1))
    assert_same(Field().static(ramp()), ramp() * 2 + 1)
    assert all(map(is_fused, (Field.named, Field.static)))


def test_lambdas_and_comprehensions():
    double, halve = tm.parallel(lambda a: a * 2 + 0), tm.parallel(lambda a: a / 2 + 0)
    assert_same((double(ramp()), halve(ramp())), (ramp() * 2, ramp() / 2))
    powers = tm.parallel(lambda a: {k: a * k + 1 for k in range(3)})
    assert_same(powers(ramp())[2], ramp() * 2 + 1)
    assert all(map(is_fused, (double, halve, powers)))


def test_other_decorators_above_and_below():
    calls = []

    def counted(fn):
        @functools.wraps(fn)
        def wrapper(*args, **kwargs):
            calls.append(fn.__name__)
            return fn(*args, **kwargs)

        return wrapper

    @counted
    @tm.parallel
    @np.errstate(divide="ignore")
    @counted
    def f(a):
        """Text."""
        return 1 / a + 1

    with warnings.catch_warnings(action="error"):
        assert f(ramp())[0] == np.inf
    assert calls == ["f", "f"]
    assert (f.__doc__, str(inspect.signature(f))) == ("Text.", "(a)")
    assert is_fused(f)


@tm.parallel(workers=2)
def sum_of_squares(a, depth):
    return a * a + sum_of_squares(a, depth - 1) if depth else a * 0


def test_recursion_and_pickling():
    assert pickle.loads(pickle.dumps(sum_of_squares)) is sum_of_squares
    assert_same(sum_of_squares(np.full(N, 2.0), 50), np.full(N, 200.0))
    assert is_fused(sum_of_squares)


def test_pickling_by_value():
    cloudpickle = pytest.importorskip("cloudpickle")

    @tm.parallel
    def f(a):
        return a * 2 + 1

    f(ramp())
    copy = pickle.loads(cloudpickle.dumps(f))
    assert copy.explain().endswith("has not been called")
    with warnings.catch_warnings(action="ignore"):  # it may have lost its file's name
        assert_same(copy(ramp()), ramp() * 2 + 1)


def test_a_stale_source_file_is_not_trusted(tmp_path, monkeypatch):
    path = tmp_path / "edited_later.py"
    path.write_text("def f(a):\n    return a * 2 + 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    parallel = tm.parallel(importlib.import_module("edited_later").f)
    path.write_text("def f(a):\n    return a * 3 + 1\n")
    with pytest.warns(tm.PerformanceWarning, match="no longer compiles") as caught:
        assert_same(parallel(ramp()), ramp() * 2 + 1)
    assert caught[0].filename == __file__
    assert "runs as written" in parallel.explain()


@pytest.mark.parametrize("fn", [eval("lambda a: -a"), np.negative, functools.partial(np.negative)])
def test_without_source_it_warns_once_and_runs_plainly(fn):
    parallel = tm.parallel(fn)
    with pytest.warns(tm.PerformanceWarning) as caught:
        assert_same([parallel(ramp()), parallel(ramp())], [-ramp(), -ramp()])
    assert len(caught) == 1


def test_a_file_that_imports_what_is_no_module():
    fn = define("from numpy import add\ndef f(a):\n    return add.outer(a, a[:9]) * 2\n")
    parallel = tm.parallel(fn)
    assert_same(parallel(ramp()), fn(ramp()))
    assert is_fused(parallel)


def test_subclasses_and_other_dtypes_keep_their_operators():
    @tm.parallel
    def f(a):
        return a * 2 + a

    masked = np.ma.masked_less(ramp(), 5)
    assert f(masked).mask.sum() == 5
    assert "neither a number nor a plain array" in f.explain()
    for dtype in ("m8[s]", object, ">f8"):
        a = np.arange(N).astype(dtype)
        assert_same(f(a), a * 2 + a)
    assert not is_fused(f)


def divide(a, b, c):
    c[:] = c * 0 + 1
    a[:] = 2 * (
        a + 1
    ) / b  # fmt: skip
    c[:] = c * 0 + 2


def test_warnings_name_the_users_line():
    def warned(fn):
        with warnings.catch_warnings(record=True, action="always") as caught:
            fn(ramp(), ramp(), ramp())
        return [(w.filename, w.lineno, str(w.message)) for w in caught]

    assert warned(tm.parallel(divide)) == warned(divide) != []


@pytest.mark.parametrize(
    ("context", "error"),
    [
        (lambda: np.errstate(divide="raise"), FloatingPointError),
        (lambda: np.errstate(divide="call", call=lambda *_: 1 / 0), ZeroDivisionError),
        (lambda: warnings.catch_warnings(action="error"), RuntimeWarning),
    ],
)
def test_a_floating_point_error_stops_where_numpy_would(context, error):
    a, c = ramp(), ramp()
    parallel = tm.parallel(divide)
    with context(), pytest.raises(error):
        parallel(a, ramp(), c)
    assert_same((a, c), (ramp(), np.ones(N)))
    assert is_fused(parallel)


def test_a_debugger_sees_each_line_done():
    @tm.parallel
    def f(a):
        a[:] = a * 0 + 1
        a[:] = a * 0 + 2
        return 0

    a, seen = ramp(), set()

    def trace(frame, event, argument):
        seen.add(a[-1])
        return trace if frame.f_code.co_name == "f" else None

    old = sys.gettrace()
    sys.settrace(trace)
    try:
        f(a)
    finally:
        sys.settrace(old)
    assert seen == {N - 1, 1, 2}


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"workers": 0}, ValueError),
        ({"workers": 1.5}, TypeError),
        ({"workers": True}, TypeError),
        ({"fn": 4}, TypeError),
        ({"fn": Field}, TypeError),
    ],
)
def test_bad_arguments(arguments, error):
    with pytest.raises(error, match=r"workers|takes a function"):
        tm.parallel(**arguments)


def test_an_exception_in_a_generator_expression_leaves_nothing_pending():
    @tm.parallel
    def f(a):
        return ((1 / a + 1)[N] for _ in range(2))

    elements = f(ramp())
    with pytest.warns(RuntimeWarning, match="divide"), pytest.raises(IndexError):
        next(elements)
    assert is_fused(f)


def count_down(a, depth):
    return count_down(a, depth - 1) if depth else a * 2 + 1


def test_a_helper_may_recurse_nearly_as_deep_as_it_could():
    depth = (sys.getrecursionlimit() - len(inspect.stack(0))) * 3 // 4
    assert_same(tm.parallel(count_down)(ramp(), depth), ramp() * 2 + 1)


@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 3), (N, 0)])
@pytest.mark.parametrize(
    "form",
    [
        "e.sum()",
        "np.sum(e, axis=0)",
        "e.any(axis=-1), e.all()",
        "e.max(initial=0)",
        "(e * 2 + 1).sum()",
        "np.where(e > 0, e, 1).astype('f4').clip(0, 1).copy()",
        "np.add(e, 1, out=e), e.fill(2)",
        "np.outer(a, e), a[:0][a[:0] > 0].sum()",
    ],
)
def test_an_empty_array_among_large_statements(form, shape):
    fn = define(f"def f(a, e):\n    a[...] = a * 2 + 1\n    return {form}\n")
    parallel = tm.parallel(fn)
    for size in (N,), shape:  # the line has met a large array first
        if "outer" not in form or size is shape:
            assert_same(parallel(ramp(), np.ones(size)), fn(ramp(), np.ones(size)))
