"""What a function's bytecode says that it writes, against what running it does."""

import collections
import contextlib
import copy
import dataclasses
import dis
import functools
import heapq
import inspect
import io
import itertools
import operator
import os
import random
import textwrap
import threading
import types

import numpy as np
import pytest

import tensormap as tm
from tensormap._calls import functions, libraries, members
from tensormap._calls.bytecode import flow_of
from tensormap._calls.findings import Effect
from tensormap._calls.functions import Variable

READ, EXPOSE, WRITE, REBIND = Effect

HELPERS = """
def fill(x, v): x[...] = v
def fill_through(y): fill(y[1:], 9)
def norm(x): return (x * x).sum()
def scaled(x):
    x = x * 2
    x += 1
    return x
def tile(x, i): return x[i : i + 1]
def pick(a, b): return b
def assign(dst, src): dst[...] = src
def apply(op, x): return op(x)
def descend(x):
    if len(x) > 1: descend(x[1:])
    else: x += 1
def each_row(x):
    for i in range(len(x)): yield x[i]
def everything(*arrays, **named):
    for x in (*arrays, *named.values()): x += 1
def logged(fn):
    def wrapper(*args, **kwargs): return fn(*args, **kwargs)
    return wrapper
logged_assign, logged_norm = logged(assign), logged(norm)
def the_matrix(): return A
@tm.task
def marked(src: tm.In, dst: "tm.Out"): exec("dst[...] = src + 1", {"dst": dst, "src": src})
@dataclasses.dataclass
class Holder:
    data: object
    t: float = 0.0
    def bump(self): self.data += 1
    def twice(self): self.bump(); self.bump()
    def total(self): return self.data.sum()
    def into(self, dst): dst[...] = self.total()
    def first(self): return self.data[:1]
    @property
    def rest(self): return self.data[1:]
class Child(Holder):
    def bump(self): super().bump()
Pair = collections.namedtuple("Pair", "left right")
"""


def variables():
    return {
        "A": np.arange(1.0, 10.0).reshape(3, 3),
        "B": np.arange(11.0, 20.0).reshape(3, 3),
        "v": np.array([3.0, 1.0, 2.0]),
        "order": np.array([2, 0]),
        "numbers": [3.0, 1.0, 2.0],
        "rows": [np.ones(3), np.ones(3)],
        "table": {"u": np.ones(3), "dt": 0.5},
        "seen": {1},
        "N": 3,
    }


# Each is the body of `def task(i, s, flag)`, called with 1, slice(0, 2) and True.
BODIES = """
A[i] = 0
A[i, 0] += 1
A[:2] = B[1:]
A[i][0] = 0
A.T[0] = 0
A.flat[0] = 0
A.reshape(-1)[0] = 0
A.ravel()[::2] *= 2
np.asarray(A)[0] = 0
np.array(A, copy=False)[0] = 0
A.astype(float, copy=False)[0] = 0
np.moveaxis(A, 0, 1)[0] = 0
memoryview(v)[0] = 9.0
row = A[i]; row += 1
row = v[s]; row += 1
row = v[1:]; row *= 2
row = v[...]; row *= 2
row = v[slice(0, i)]; row *= 2
row = A[i, :]; row -= B[i]
x = A; x += B
row = v[tuple([s])]; row += 1
row = v[(0, s)[1:]]; row += 1
copy.copy(holder).data[0] = 0
for row in A: row += 1
for row in A: row[0] = 0
any(row.fill(0) for row in rows)
for row in (lambda: (yield from rows))(): row += 1
for k, row in enumerate(A): row += v[k]
for x, y in zip(A, B): x += y
for x, y in zip(A, B): y[:] = x
for k, (x, y) in enumerate(zip(A, B)): y += x
for x in (A, B): x.fill(0)
for x in [A, B][1:]: x.fill(0)  # perhaps A
for x in reversed(rows): x += 1
for x in np.array_split(v, 3): x += 1
for x in itertools.chain(A, rows): x += 1
for x in np.nditer(v, op_flags=["readwrite"]): x[...] = 0
for key, x in table.items(): x += 1
for x in table.values(): x *= 2
x, y = A, B; x[0] = y[0]
x, y = A, B; x, y = y, x; x[0] = y[0]
x, y, z = A; y += 1
x, *rest = A; rest[0] += 1
(A if flag else B)[0] = 0  # perhaps B
x = None; (x or rows)[0] = 0
if (x := A[0]) is not None: x += 1
box = [A, B]; box[1][0] = 0
box = []; box.append(A); box[0] += 1
box = {"a": A, "b": B}; box["a"][0] = box["b"][0]
box = dict(a=A, b=B); box["b"][0] = 0
box = [row for row in A]; box[0][0] = 0
box = [A] + [v]; box[1][0] = 0  # perhaps A
box = list(rows); box[0][0] = 0
box = rows.copy(); box[0][0] = 0
box = rows[:]; box[0] += 1
box = types.SimpleNamespace(a=A, b=B); box.a[0] = box.b[0]
Holder(A).bump()
Holder(A).into(B)
Holder(A).first()[0] = 0
Holder(A).rest[0] = 0
Child(A).twice()
Pair(A, 0).left[0] = 0
np.add(A, 1, out=B)
np.add(A, 1, B)
np.divmod(v, 2, out=(A[0], B[0]))
np.dot(A, A, B)
np.clip(A, 0, 1, B)
A.sum(axis=0, out=v)
A.dot(A, B)
np.multiply(A, 2, **{"out": B})
np.copyto(A, B)
np.copyto(src=A, dst=B)
np.put(v, [0], 9)
np.fill_diagonal(A, 0)
np.add.at(v, order, 1)
np.random.default_rng(3).shuffle(v)
random.Random(1).shuffle(numbers)
np.ndarray.fill(A, 0)
from numpy import copyto as c; c(A, B)
import numpy; numpy.putmask(A, B > 0, 0)
operator.iadd(A, B)
v.sort()
v.put(0, 9)
A[i].fill(0)
zero = A.fill; zero(0)
numbers.append(v[0])
numbers.sort()
del numbers[0]
heapq.heappush(numbers, 0)
seen.add(2)
table["dt"] = 1
table.update(dt=2)
table.get("u")[0] = 0
return table["u"].put(1, 7)
x = table["u"]; x += 1
holder.t = 1
holder.data[0] = 0
holder.twice()
holder.into(A)
holder.first()[0] = 0
holder.rest[0] = 0
holders[i].bump()
for h in holders: h.bump()
setattr(holder, "t", 2)
getattr(holder, "data")[0] = 0
vars(holder)["t"] = 2
h = Holder(None); h.data = A; h.data[0] = 0
holder.data = A; holder.data[0] = 0
fill(A, 0)
fill(v=0, x=A)
fill(*(A, 0))
fill_through(A)
assign(A, B)
logged_assign(B, A)
tile(A, i)[...] = 0
pick(A, B)[0] = 0
the_matrix()[0] = 0
descend(v)
marked(A, B)
everything(A, named=v)
apply(lambda x: x.fill(0), A)
apply(fill_through, A)
for row in each_row(A): row += 1
list(map(fill_through, A))
functools.partial(fill, A)(0)
functools.partial(assign, A)(B)
functools.partial(fill, v=0)(A)
[row.fill(0) for row in A]
[fill(A[k], 0) for k in range(N)]
list(x.sort() for x in (v,))
(lambda x=A: x.fill(0))()
def inner(): A[0] = 0 | inner()
def inner(x): x += 1 | inner(A[0])
def inner(): x[0] = 0 | x = B | inner()
x = None | def inner(): nonlocal x; x = A | inner(); x[0] = 0
x = B | for k in range(2): x[0] = 0; x = A
x = A | try: int("a"); x = None | except ValueError: x[0] = 0
try: x = A | finally: x[0] = 0
with contextlib.nullcontext(A) as x: x[0] = 0
match [A, 1]: case [x, 1]: x[0] = 0
x = A | while x.ndim > 1: x = x[0] | x += 1
x = A[i] * 2; x += 1
y = A.copy(); y[0] = 1
y = A.copy(); y[0][0] += 1
y = np.copy(A); y[0] = 1
y = copy.copy(A); y[0] = 1
y = np.array(A); y += 1
copy.copy(holder).t = 1
y = A.astype(int); y += 1
y = A.flatten(); y[0] = 0
y = np.zeros_like(A); y[0] = A[0]; y[0] += 1
y = np.asarray(numbers); y += 1
y = v[order]; y += 1
y = v[v > 1]; y[0] = 0
y = A[[0, 1]]; y[0] = 0
y = v[np.argsort(v)]; y += 1
y = numbers[:]; y.sort()
y = list(numbers); y[0] = 0
y = sorted(numbers); y.append(0)
y = rows.copy(); y[0] = 0
y = dict(table); y["dt"] = 0
y = {**table}; y["dt"] = 0
y = [A, B]; y[0] = 0; y.pop()
y = []; y.append(A); y += [B]
t = 0; t += v[i]
t = v[0]; t += 1
t = v[i]; t += 1
t = v[i + 1]; t *= 2
t = A[i, i]; t += 1
t = A[i][0]; t += 1
t = numbers[i]; t += 1
t = table["dt"]; t *= 2
t = holder.t; t += 1
t = A.shape[0]; t -= 1
t = A.shape; t += (1,)
t = len(A); t //= 2
t = N; t += 1
t = max(v); t += 1
for t in v: t += 1
for k in range(N): t = v[k]; t += 1
for k in order: t = v[k]; t += 1
for key in table: key += "s"
np.sort(v)
np.add(A, B)
np.dot(A, B)
x = A; x = x + 1; x[0] = 0
x = A; x = x.copy(); x[0] = 0; [x[k] for k in range(2)]
x = A | if flag: x = x * 2; x += 1
norm(A)
logged_norm(A)
scaled(A)[0] = 0
fill(A.copy(), v)
fill(A + B, 0)
tile(A.copy(), 0)[...] = tile(B, 0)
apply(norm, A)
holder.total()
holders[i].total()
Holder(A).total()
Holder(A).t = 1
print(A, file=io.StringIO())
with lock: A.sum()
""".strip().splitlines()


def source_of(body):
    """Lines are separated by " | "."""
    body = body.replace("case [", "\n  case [")
    return textwrap.indent(body.replace(" | ", "\n"), "    ")


def build(body, as_closure):
    """The task, and its variables."""
    space = {"__name__": "__main__", "np": np, "tm": tm, "lock": threading.Lock()}
    modules = collections, contextlib, copy, dataclasses, functools, heapq, io, itertools
    space |= {module.__name__: module for module in (*modules, operator, random, types)}
    exec(HELPERS, space)
    data = variables()
    data["holder"] = space["Holder"](np.ones(3))
    data["holders"] = [space["Child"](np.ones(3)) for _ in range(2)]
    task = f"def task(i, s, flag):\n{source_of(body)}\n"
    if as_closure:
        exec(f"def outer({', '.join(data)}):\n{textwrap.indent(task, '  ')}  return task", space)
        return space["outer"](**data), data
    space |= data
    exec(task, space)
    return space["task"], data


def written_by(rule, data):
    """A write of an immutable value is none."""
    names = set()
    for variable in rule.variables:
        if variable.effect == WRITE and variable.name in data:
            value = data[variable.name]
            for name in variable.path:
                value = getattr(value, "__dict__", {}).get(name, value)
            names |= set() if isinstance(value, int | float) else {variable.name}
    return names


@pytest.mark.parametrize("as_closure", [False, True], ids=["global", "closure"])
@pytest.mark.parametrize("body", BODIES)
def test_the_writes_found_are_the_writes_made(body, as_closure):
    if as_closure and "the_matrix" in body:
        pytest.skip("the helper names the global")
    task, data = build(body, as_closure)
    args = 1, slice(0, 2), True
    rule = functions.function_rule(task)
    if rule.varies:
        rule = functions.call_rule(task, args, {})
    found = written_by(rule, data)

    before = {name: repr(value) for name, value in data.items()}
    task(*args)
    changed = {name for name, value in data.items() if repr(value) != before[name]}
    assert found == changed | set(body.partition("# perhaps")[2].split())
    assert {v.name for v in rule.variables} >= set(data) & set(task.__code__.co_names)


def rule_of(source, **space):
    space |= {"np": np, "__name__": "__main__"}
    exec(textwrap.dedent(source), space)
    return functions.function_rule(space["f"]), space


def test_variables_have_their_paths_and_effects():
    rule, _ = rule_of(
        """
        def f(i):
            global count
            sim.grid.u[i] = np.sqrt(len(table))
            other.t = 1
            third.step()
            count = 2
    """,
        third=types.SimpleNamespace(step=len),
    )
    assert set(rule.variables) == {
        Variable(-1, "sim", ("grid", "u"), WRITE),
        Variable(-1, "table", (), READ),
        Variable(-1, "other", (), WRITE),
        Variable(-1, "third", ("step",), READ),
        Variable(-1, "count", (), REBIND),
    }
    assert not rule.varies


def test_nonlocal_assignment_rebinds():
    total = step = 0

    def f():
        def inner():
            nonlocal total
            total = step

        inner()

    assert set(functions.function_rule(f).variables) == {
        Variable(0, "step", (), READ),
        Variable(1, "total", (), REBIND),
    }


def test_a_rule_names_the_callees_that_it_rests_on():
    def make(op, a):
        return lambda: op(a)

    def bump(x):
        x += 1

    def look(x):
        return x + 1

    for op, effect in [(bump, WRITE), (look, READ), (bump, WRITE)]:
        rule = functions.function_rule(make(op, np.zeros(2)))
        assert rule.variables == (Variable(0, "a", (), effect), Variable(1, "op", (), READ))
        assert rule.callees == ((1, op.__code__),)


def test_one_code_object_is_judged_anew_for_other_values():
    def make(table):
        def f(i):
            acc = table[i]
            acc += 1

        return f

    cases = [
        (np.zeros(3), 0, READ),
        (np.zeros((3, 3)), 0, WRITE),
        (np.zeros(3), slice(2), WRITE),
        (np.zeros(3, "f8,f8"), 0, WRITE),
        ([0.0, np.zeros(2)], 0, READ),
        ([0.0, np.zeros(2)], 1, WRITE),
        ([None], 0, WRITE),  # an earlier task may put an array there
    ]
    for table, i, effect in cases * 2:
        assert functions.function_rule(make(table)).varies
        assert functions.call_rule(make(table), (i,), {}).variables[0].effect == effect


class Counter:
    def __init__(self):
        self.count, self.log = 0, []

    def increment(self):
        self.count += 1

    def twice(self):
        return [self.increment() for _ in range(2)]

    def note(self, text):
        self.log.append(text)

    def update(self):
        count = self.count + 1
        count += 1
        return count

    @property
    def ticket(self):
        self.issued = True
        return self.count

    @staticmethod
    def into(out):
        out[0] = 1


def test_written_parameters():
    def f(a, b, c, /, d, *rest, e, **more):
        a[0] = b[0]
        c = dict(c)
        c["x"] = d.t = more.pop("y")
        rest[0].append(e)

    assert functions.function_rule(f).written == {"a", "d", "rest"}


def test_a_method_of_a_parameter_is_judged_for_the_call():
    def f(counter, other, config):
        t = config["t"]
        t += 1
        return counter.twice(), other.update()

    assert functions.function_rule(f).doubtful == {"counter", "other", "config"}
    rule = functions.call_rule(f, (Counter(), Counter()), {"config": {"t": 0.5}})
    assert rule.written == {"counter"}


@pytest.mark.parametrize(
    ("cls", "changing", "reading"),
    [
        (np.ndarray, "fill sort put resize __setitem__", "sum T copy reshape dot shape"),
        (list, "append sort pop extend", "index copy count"),
        (dict, "update setdefault pop", "get items"),
        (set, "add discard", "union"),
        (str, "", "partition format"),
        (threading.Event, "", "set clear wait"),
        (Counter, "increment twice note ticket", "update into missing"),
    ],
)
def test_members(cls, changing, reading):
    names = changing.split() + reading.split()
    assert [name for name in names if members.member_rule(cls, name)[0]] == changing.split()


def test_torch():
    torch = pytest.importorskip("torch")
    assert members.member_rule(torch.Tensor, "mul_")[0]
    assert not any(members.member_rule(torch.Tensor, n)[0] for n in ("add", "sort", "grad"))
    assert members.member_rule(torch.optim.SGD, "step")[0]
    assert members.member_rule(torch.nn.Linear, "zero_grad")[0]
    names = "a", "b", "c", "d", "e", "g"
    source = """
        def f():
            torch.nn.init.zeros_(a)
            b[0].add(c).mul_(2)
            t = d[0]
            t += 1
            e.flatten().zero_()
            torch.nn.functional.relu(g, inplace=True)
            c.sum().backward()
    """
    _, space = rule_of(source, torch=torch, **{name: torch.ones(2) for name in names})
    assert written_by(functions.call_rule(space["f"], (), {}), space) == {"a", "d", "e", "g"}


def test_assigned_keys():
    def f(x, key):
        x.dt = x["n"] = x[key] = x.other
        x["t"] += x["step"]
        return lambda: x.pop("u")

    assert members.assigned_keys(f.__code__) == {"dt", "n", "t"}
    assert members.assigned_by_methods(Counter) == {"count", "issued"}


def test_libraries_and_claims(tmp_path, monkeypatch):
    assert all(map(libraries.is_library, [np, np.ndarray, int, heapq, inspect.unwrap.__code__]))
    assert not any(map(libraries.is_library, [Counter, Counter.note.__code__]))
    assert functions.function_rule(np.isclose.__wrapped__).library

    (tmp_path / "solver.py").write_text("def f(): grid[0] = 1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(libraries, "_library_folders", lambda: (os.path.normcase(tmp_path),))
    f = __import__("solver").f
    assert functions.function_rule(f).variables == ()
    libraries.claim(f)
    assert functions.function_rule(f).variables == (Variable(-1, "grid", (), WRITE),)


def code_objects(module):
    def nested(code):
        yield code
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                yield from nested(constant)

    return nested(compile(inspect.getsource(module), "<test>", "exec"))


@pytest.mark.parametrize("name", ["asyncio.tasks", "dataclasses", "contextlib", "traceback"])
def test_every_instruction_of_this_python_is_understood(name):
    module = pytest.importorskip(name)
    assert [code for code in code_objects(module) if not flow_of(code).complete] == []


def test_code_that_is_not_understood_writes_all_that_it_names(monkeypatch):
    real = dis.get_instructions

    def renamed(code):
        for instruction in real(code):
            store = instruction.opname == "STORE_SUBSCR"
            yield instruction._replace(opname="STORE_SOMETHING_NEW") if store else instruction

    monkeypatch.setattr(dis, "get_instructions", renamed)
    rule, _ = rule_of("def f(out, novel): A[0] = out[0] = novel", A=np.zeros(1))
    assert Variable(-1, "A", (), WRITE) in rule.variables
    assert "out" in rule.written
