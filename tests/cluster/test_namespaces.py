"""Globals and class attributes, of a module that workers import and of a script."""

import importlib
import sys
import types

import pytest
from polling import until

import tensormap as tm

SOURCE = """
import numpy as np
import tensormap as tm

grid, scale, calls, MISSING = np.zeros(4), 1, 0, object()

class Config:
    table, rate, uses, made, log, _cache = np.zeros(2), 1, 0, 0, [], None

    def __init__(self, count=False):
        if count:
            vars(sys.modules["builtins"])["setattr"](type(self), "made", self.made + 1)

    def scaled(self, x):
        return self.rate * x

    def cached(self):
        type(self)._cache = 1

    def after(self, before):
        before()
        return scale

class Writer:
    def put(self, at):
        global calls
        with lock:
            calls += 1
        grid[at] = scale * calls

def put(at):
    Writer().put(at) if at < 0 else None
    grid[at] += scale

def is_missing(default=MISSING):
    return default is MISSING

def read():
    return grid.sum(), calls

def get_grid():
    return grid

def use():
    Config.uses += 1
    Config.table += Config.rate
    Config.log.append(Config.uses)
    Config.last = Config.uses

def helped():
    use()

def hidden(name):
    sys._getframe().f_globals[name] = 5

@tm.task(touches=lambda: [])
def unstated():
    grid[0] = 1
"""


@pytest.fixture
def imported(client, tmp_path):
    name = f"module_{abs(hash(tmp_path))}"
    (tmp_path / f"{name}.py").write_text(f"import sys, threading\nlock = threading.Lock(){SOURCE}")
    client.run(lambda: sys.path.append(str(tmp_path)))
    sys.path.append(str(tmp_path))
    yield importlib.import_module(name)
    sys.path.remove(str(tmp_path))
    del sys.modules[name]


@pytest.fixture
def script():
    module = types.ModuleType("script")  # which is not in sys.modules, so it travels by value
    exec(f"import sys, contextlib\nlock = contextlib.nullcontext(){SOURCE}", vars(module))
    return module


@pytest.fixture(params=["imported", "script"])
def module(request, rt):
    return request.getfixturevalue(request.param)


def test_globals(rt, module):
    module.scale = 3
    for at in range(3):
        rt.submit(module.Writer().put, at)
        rt.submit(module.put, at)
    assert rt.submit(module.read).result() == (27, 3)
    assert rt.submit(module.is_missing).result()
    rt.wait()
    assert (module.grid.tolist(), module.calls) == ([6, 9, 12, 0], 3)


def test_a_global_that_a_task_returns_is_the_drivers(rt, module):
    assert rt.submit(module.get_grid).result() is module.grid


def test_a_helper_assigns_class_attributes(rt, module):
    config, table = module.Config, module.Config.table
    config.rate = 2
    for _ in range(3):
        rt.submit(module.helped)
    assert rt.submit(lambda instance: (instance.uses, instance.last), config()).result() == (3, 3)
    rt.wait()
    assert (config.uses, config.last, config.log, table.tolist()) == (3, 3, [1, 2, 3], [6, 6])
    assert config.table is table


def test_a_method_reads_the_drivers_class_attribute(rt, module):
    for module.Config.rate in (2, 3):
        assert rt.submit(module.Config().scaled, 5).result() == 5 * module.Config.rate


def test_the_attributes_of_an_imported_module(rt, imported):
    def count():
        imported.calls += 1
        imported.Config.table = None

    imported.scale = 5
    rt.submit(lambda: imported.grid.fill(imported.scale))
    for _ in range(2):
        rt.submit(count)
    rt.wait()
    assert (imported.grid.tolist(), imported.calls, imported.Config.table) == ([5] * 4, 2, None)


def test_an_assignment_that_the_code_hides_warns(rt, module):
    rt.submit(module.Config().cached)
    rt.wait()
    rt.submit(module.Config, True)
    with pytest.warns(tm.RaceWarning, match=r"changed Config\.made, of which a worker has its own"):
        rt.wait()


def test_a_global_that_the_code_hides_warns(rt, module):
    rt.submit(module.hidden, "calls")
    with pytest.warns(tm.RaceWarning, match=r"changed .*calls, of which a worker has its own"):
        rt.wait()


def test_a_global_that_touches_leaves_out_is_an_error(rt, module):
    module.unstated()
    with pytest.raises(RuntimeError, match="touches= does not name"):
        rt.wait()


def test_a_result_leaves_the_drivers_class_as_it_is(rt, script):
    before = dict(vars(script.Config))
    made = rt.submit(script.Config)
    assert rt.submit(isinstance, made, script.Config).result()
    assert type(made.result()) is script.Config
    assert all(vars(script.Config)[name] is value for name, value in before.items())


def test_tasks_on_one_worker_do_not_share_a_scripts_class(rt, script, gate, tmp_path):
    def start():
        (tmp_path / "started").touch()
        gate()

    held = rt.submit(script.Config().after, start)
    until((tmp_path / "started").exists)
    script.scale = 2
    assert {*rt.map(script.Config().after, [int] * 8)} == {2}
    gate.open()
    assert held.result() == 1
