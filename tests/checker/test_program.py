"""The program's own code may change what a task uses only after it has waited for that task."""

import asyncio
import concurrent.futures
import mmap
import sys
import threading
from dataclasses import dataclass, field

import numpy as np
import pytest
from checker.hidden import address_of, poke
from hypothesis import given
from hypothesis import strategies as st

import tensormap as tm
from tensormap._checker import checker, in_use

SCALE = 1


@tm.task
def fill(x: tm.Out, value):
    x[...] = value


@tm.task
def total(x: tm.In):
    return float(x.sum())


def test_the_error_names_the_task_its_line_and_the_argument():
    a, line = np.zeros(4), sys._getframe().f_lineno + 3
    rt = tm.Runtime(check=True)
    with pytest.raises(tm.CheckError) as caught:
        rt.submit(fill, a, 1), a.put(2, 0), rt.close()
    assert str(caught.value) == (
        f"The program changed argument 'x' of task 'fill' ({__file__}:{line}) before it had waited "
        "for that task: 1 of 4 elements changed, the first at [2]. Wait first, make the change in "
        "a task, or give the task a copy."
    )
    assert "closed" in repr(rt)


SPANS = st.tuples(st.integers(0, 5), st.integers(1, 3)).map(lambda p: range(p[0], min(sum(p), 6)))
STEPS = st.one_of(
    st.tuples(st.sampled_from(["In", "InOut", "Reduce", "change", "wait", "wait In"]), SPANS),
    st.tuples(st.sampled_from(["result", "done", "pass on"]), st.integers(0, 9)),
    st.just(("wait all", None)),
)


@given(st.lists(STEPS, max_size=10))
def test_it_raises_exactly_when_a_task_that_uses_the_element_was_not_waited_for(steps):
    a, tasks, waited, is_wrong = np.zeros(6), [], set(), False

    def conflicts(span, writes):
        found = [t for t in tasks if set(span) & set(t["span"]) and (writes or t["writes"])]
        return set().union(*(t["leads"] for t in found))

    def add(future, span, writes, before):
        tasks.append(
            {"future": future, "span": span, "writes": writes, "leads": {len(tasks), *before}}
        )

    def increment(x):
        x += 1

    try:
        with tm.Runtime(2, check=True) as rt:
            for kind, what in steps:
                view = a[what.start : what.stop] if isinstance(what, range) else None
                task = tasks[what % len(tasks)] if isinstance(what, int) and tasks else None
                if kind in ("In", "InOut", "Reduce"):
                    future = rt.submit(len if kind == "In" else increment, getattr(tm, kind)(view))
                    add(future, what, kind != "In", conflicts(what, kind != "In"))
                elif kind == "change":
                    view += 100
                    users = {i for i, t in enumerate(tasks) if set(what) & set(t["span"])}
                    is_wrong |= bool(users - waited)
                elif kind == "wait all":
                    rt.wait()
                    waited |= set(range(len(tasks)))
                elif kind.startswith("wait"):
                    rt.wait(view if kind == "wait" else tm.In(view))
                    waited |= conflicts(what, kind == "wait")
                elif task and kind == "pass on":
                    add(rt.submit(repr, [task["future"]]), (), False, task["leads"])
                elif task:
                    getattr(task["future"], kind)()
                    waited |= task["leads"]
    except tm.CheckError:
        assert is_wrong
    else:
        assert not is_wrong


async def awaiting(future):
    await future


def by_callback(future):
    heard = threading.Event()
    future.add_done_callback(lambda _: heard.set())
    assert heard.wait(30)


@pytest.mark.parametrize(
    "wait",
    [
        tm.result,
        lambda future: future.exception(),
        lambda future: asyncio.run(awaiting(future)),
        lambda future: concurrent.futures.wait([future]),
        by_callback,
    ],
)
def test_every_way_of_waiting_counts_for_the_tasks_before(wait):
    a, b = np.zeros(4), np.zeros(4)
    with tm.Runtime(check=True) as rt:
        fill(a, 1)
        wait(rt.submit(np.copyto, tm.Out(b), tm.In(a)))
        a[0] = b[0] = 5
        assert total(a).result() == 8


@dataclass
class Solver:
    u: np.ndarray
    dt: float = 1.0
    steps: int = 0
    history: np.ndarray = field(default_factory=lambda: np.zeros(4))

    @tm.task
    def advance(self):
        self.u += self.dt


def closure_variable(rt):
    for t in range(2):
        rt.submit(lambda: t)  # noqa: B023


def global_variable(rt):
    rt.submit(lambda: SCALE)
    globals()["SCALE"] += 1


def attribute(rt):
    solver = Solver(np.zeros(2))
    solver.advance()
    solver.dt = 2


def container(rt):
    params = {"dt": 1}
    rt.submit(lambda params: params["dt"], params)
    params["dt"] = 2


def closures_array(rt):
    table = np.zeros(2)
    rt.submit(lambda: table.sum())
    table[0] = 1


def results_array(rt):
    a = np.zeros(4)
    fill(rt.submit(lambda x: x[:2], a), 1)
    a[0] = 7


def array_that_is_gone(rt):
    a = np.zeros(2)
    total(a)
    a[0] = 1


def mapping(rt):
    a = np.ndarray(8, np.uint8, mmap.mmap(-1, 8))
    total(a)
    a[0] = 1


@pytest.mark.filterwarnings("ignore::tensormap.PerformanceWarning")
@pytest.mark.parametrize(
    ("program", "name"),
    [
        (closure_variable, "'t'"),
        (global_variable, "'SCALE'"),
        (attribute, "'self.dt'"),
        (container, "'params'"),
        (closures_array, "closure variable 'table'"),
        (results_array, "argument 'x'"),
        (array_that_is_gone, "argument 'x'"),
        (mapping, "argument 'x'"),
    ],
)
def test_changes_to_all_that_a_task_uses(program, name):
    with (
        pytest.raises(tm.CheckError, match=f"changed {name} of task"),
        tm.Runtime(check=True) as rt,
    ):
        program(rt)


@pytest.mark.filterwarnings("ignore::tensormap.PerformanceWarning")
def test_right_programs_pass():
    params, solver, state, a = {"dt": 0}, Solver(np.zeros(2)), {"n": 0}, np.zeros(4)

    def count(state: tm.InOut):
        state["n"] += 1

    with tm.Runtime(check=True) as rt:
        for t in range(4):
            params["dt"] = t  # an In container is copied
            rt.submit(lambda x, params: x.__iadd__(params["dt"]).size, a, tm.In(params))
            solver.advance()
            solver.steps += 1  # its tasks name neither of these
            solver.history[t] = t + 1
            rt.submit(lambda state: state["n"], state)
            rt.submit(tm.task(count), state)
        rt.wait()
        solver.dt = 2
        solver.advance()
    assert (a[0], solver.u[0], state) == (6, 6, {"n": 4})


def test_a_reduction_is_no_write_of_the_programs_or_of_another_task(monkeypatch):
    monkeypatch.setattr(checker, "PATIENCE", 0.05)
    sums, go = np.zeros((2, 3)), threading.Event()
    with tm.Runtime(2, check=True) as rt:
        rt.submit(lambda x: go.wait(30), sums[0])
        for value in range(4):
            rt.submit(np.ndarray.fill, tm.Reduce(sums[0]), value)
            go.set()
            rt.submit(np.ndarray.fill, tm.Reduce(sums[1], np.maximum), value)
    assert sums.tolist() == [[6] * 3, [3] * 3]


def test_a_task_that_writes_past_its_reduction():
    sums = np.zeros(4)
    with pytest.raises(tm.CheckError, match="outside its declared"), tm.Runtime(check=True) as rt:
        rt.submit(lambda x, address: poke(address), tm.Reduce(sums), address_of(sums))


def test_what_is_let_go_at_the_limits_is_compared_first(monkeypatch):
    monkeypatch.setattr(in_use, "MOST_KEPT", 2)
    rows, rt = np.zeros((3, 4)), tm.Runtime(check=True)
    rt.submit(total, rows[0])
    rows[0, 0] = 1
    rt.submit(total, rows[1])
    with pytest.raises(tm.CheckError, match="The program changed"):
        rt.submit(total, rows[2])
    rt.close()


def test_memory_that_is_gone_before_the_wait_is_not_read():
    mapped, large = mmap.mmap(-1, 1 << 20), np.zeros(1 << 22)
    with tm.Runtime(check=True):
        sums = total(np.ndarray(1 << 20, np.uint8, mapped)), total(large[1:])
        total(np.zeros(1)).result()
        mapped.close()
        large.resize(1, refcheck=False)
    assert [each.result() for each in sums] == [0, 0]


def test_a_runtime_inside_a_task():
    def inner():
        a = np.zeros(2)
        with tm.Runtime(check=True):
            fill(a, 1).result()
            a[0] = 3
            return total(a).result()

    with tm.Runtime(check=True) as rt:
        assert rt.submit(inner).result() == 4


def test_a_tasks_failure_is_not_lost_behind_the_programs_fault():
    a, rt = np.zeros(2), tm.Runtime(check=True)
    rt.submit(total, a)
    rt.submit(divmod, 1, 0)
    a[0] = 1
    with pytest.raises(tm.CheckError) as caught:
        rt.close()
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
