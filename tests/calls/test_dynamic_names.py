"""Variables that a task reaches without naming them: by `globals()`, or by an import of its own."""

import importlib
import sys

import numpy as np
import pytest
from calls.order import gated, hold, meet, total, warnings_of

import tensormap as tm

FIELD_0, FIELD_1, STEPS = np.zeros(4), np.zeros(4), 0


@pytest.fixture(autouse=True)
def _fresh_globals():
    globals().update(FIELD_0=np.zeros(4), FIELD_1=np.zeros(4), STEPS=0)


def by_constant():
    hold()
    globals()["FIELD_0"][...] = 1


def by_argument(name="FIELD_0"):
    hold()
    namespace = globals()
    namespace[name] += 1


def by_own_module():
    hold()
    sys.modules[__name__].FIELD_0.fill(1)


@pytest.mark.parametrize("write", [by_constant, by_argument, by_own_module])
def test_a_global_whose_name_is_known_at_submit(write):
    with gated() as rt:
        rt.submit(write)
        after = total(FIELD_0)
    assert after.result() == 4


def test_such_a_global_is_assigned_in_order_and_others_are_left_alone():
    def assign(name):
        meet()
        globals()[name] = 7

    with gated() as rt:
        rt.submit(assign, "STEPS")
        after = rt.submit(lambda: STEPS)
        rt.submit(assign, "FIELD_1")
    assert after.result() == 7


def look_up(i):
    return globals()[f"FIELD_{i}"]


@pytest.mark.parametrize(
    "write",
    [
        lambda: globals()[f"FIELD_{STEPS}"].fill(1),
        lambda: globals().get("FIELD_0").fill(1),
        lambda: look_up(0).fill(1),
        lambda: eval("FIELD_0.fill(1)"),
        lambda: exec("FIELD_0[...] = 1", globals()),
    ],
)
def test_a_task_that_may_use_any_global_runs_alone_and_says_so(write):
    with warnings_of(tm.PerformanceWarning) as caught, tm.Runtime(2) as rt:
        for _ in range(3):
            assert rt.submit(write).done()
    assert ["may use any global" in str(warning.message) for warning in caught] == [True]


def test_touches_speaks_for_computed_names():
    def write(i):
        meet()
        look_up(i).fill(1)

    with gated():
        for i in range(2):
            tm.task(write, touches=lambda i: [tm.Out(look_up(i))])(i)


@pytest.fixture
def package(tmp_path, monkeypatch):
    """`lazy.state` has an array, a number and functions that use them."""
    (tmp_path / "lazy").mkdir()
    (tmp_path / "lazy/__init__.py").write_text("")
    (tmp_path / "lazy/work.py").write_text("def go():\n from . import state\n state.step()\n")
    (tmp_path / "lazy/state.py").write_text(
        "import numpy as np\nu, count = np.zeros(4), 0\n"
        "def step(): u[...] += 1\n"
        "def get(): return count\n"
        "def bump():\n global count\n count += 1\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in "lazy", "lazy.work", "lazy.state":
        sys.modules.pop(name, None)


@pytest.fixture
def state(package):
    return importlib.import_module("lazy.state")


IMPORTS = [
    "import lazy.state; lazy.state.u[...] += 1",
    "import lazy.state as s; s.step()",
    "from lazy import state; state.u += 1",
    "from lazy.state import u; u += 1",
    "from lazy.state import step; step()",
    "from lazy.work import go; go()",
    "import importlib; importlib.import_module('lazy.state').step()",
]
imports = pytest.mark.parametrize("body", IMPORTS)


def task_with(body):
    namespace = {"__name__": "__main__"}
    exec(f"def task(first=int): first(); {body}", namespace)
    return namespace["task"]


@imports
def test_the_array_of_a_module_that_the_task_imports(body, state):
    importlib.import_module("lazy.work")
    with gated() as rt:
        rt.submit(task_with(body), hold)
        after = total(state.u)
    assert after.result() == 4


@imports
def test_the_task_that_loads_a_module_runs_alone_and_the_next_are_ordered(body, package):
    task = task_with(body)
    with gated() as rt:
        assert rt.submit(task).done()
        rt.submit(task, hold)
        after = total(sys.modules["lazy.state"].u)
    assert after.result() == 8


def test_a_module_that_stays_unloaded_is_warned_of(package):
    def task(debug):
        if debug:
            import lazy  # noqa: F401

    with warnings_of(tm.PerformanceWarning) as caught, tm.Runtime(2) as rt:
        for _ in range(3):
            rt.submit(task, False)
    assert ["may import lazy" in str(warning.message) for warning in caught] == [True]
    assert "lazy" not in sys.modules


def test_imports_that_only_read_are_of_a_library_or_fail_leave_tasks_parallel(state, a):
    def task():
        import wave  # noqa: F401

        from lazy.state import u

        try:
            import no_such_module as xp
        except ImportError:
            import numpy as xp
        meet()
        return xp.dot(u, a)

    with gated() as rt:
        rt.submit(task)
        rt.submit(task)


def test_a_modules_attribute_and_its_own_global_are_one_variable(state):
    def assign():
        hold()
        state.count, state.fresh = 5, 1

    def bump():
        state.bump()
        return state.count

    with gated() as rt:
        rt.submit(assign)
        seen = [rt.submit(f) for f in (state.get, lambda: state.fresh, bump, lambda: state.count)]
    assert [future.result() for future in seen] == [5, 1, 6, 6]
