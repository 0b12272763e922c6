"""A closure's array that goes to a library is written unless we know that it is only read."""

import ctypes
import functools
import importlib
import io
import operator
import os
import sys
import threading
import types

import numpy as np
import pytest
from calls.order import gated, hold, warnings_of

import tensormap as tm
from tensormap._calls import libraries

LIBRARY = """
import numpy as np
_cache = {}
def relax(x):
    x += 1
    return x.sum()
def energy(x):
    _cache[len(x)] = y = np.asarray(x) * 2
    y += 1
    return y.sum()
class Smoother:
    def __init__(self): self.state = np.zeros(1)
    def apply(self, x): return relax(x)
    def measure(self, x): return energy(x)
    def advance(self): return relax(self.state)
class Opaque:
    __call__ = staticmethod(slice)
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A package that we know nothing about."""
    (tmp_path / "unheard_of.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path)
    folders = (*libraries._library_folders(), os.path.normcase(tmp_path))
    monkeypatch.setattr(libraries, "_library_folders", lambda: folders)
    yield importlib.import_module("unheard_of")
    del sys.modules["unheard_of"]


def effect_of(source, table, **names):
    """Whether a task with this body is taken to write `table`, and whether it does."""
    names |= {"np": np, "functools": functools, "operator": operator, "io": io, "table": table}
    exec(f"def make({', '.join(names)}):\n def task(): {source}\n return task", space := {})
    task, before = space["make"](**names), table.copy()
    with tm.capture() as g:
        g.submit(task)
        g.submit(len, tm.In(table))
    task()
    return bool(g.edges), not np.array_equal(table, before)


@pytest.fixture
def table():
    return np.asfortranarray([[4.0, -2.0], [1.0, 3.0]])


@pytest.mark.parametrize(
    ("source", "writes"),
    [
        ("return lib.relax(table)", True),
        ("return relax(table[0])", True),
        ("return smoother.apply(table)", True),
        ("return lib.Smoother().apply(table)", True),
        ("import unheard_of; return unheard_of.relax(table)", True),
        ("return lib.energy(table)", False),
        ("return smoother.measure(table)", False),
        ("return lib.relax(table.copy()) + lib.relax(table * 2)", False),
    ],
)
def test_an_installed_packages_python_is_read(source, writes, installed, table):
    names = {"lib": installed, "relax": installed.relax, "smoother": installed.Smoother()}
    assert effect_of(source, table, **names) == (writes, writes)


def test_so_is_what_a_method_does_to_its_object(installed):
    smoother = installed.Smoother()
    assert effect_of("return smoother.advance()", smoother.state, smoother=smoother) == (True, True)


@pytest.mark.parametrize(
    "source",
    [
        "return api.PyOS_snprintf(ctypes.c_void_p(table.ctypes.data), 4, b'abc')",
        "return api['PyOS_snprintf'](table.ctypes.data_as(ctypes.c_void_p), 4, b'abc')",
        "return ctypes.memset(table.ctypes.data, 1, 4)",
        "operator.methodcaller('fill', 0)(table)",
    ],
)
def test_compiled_code_may_write_what_it_is_given(source, table):
    assert effect_of(source, table, ctypes=ctypes, api=ctypes.pythonapi) == (True, True)


def test_that_leaves_options_alone_and_names_the_array_that_holds_tasks_up(installed, table):
    options, opaque = {"order": 2}, installed.Opaque()
    with tm.capture() as g:
        for _ in range(2):
            g.submit(lambda: opaque(options, table.shape, table[0, 0]))
    assert g.edges == []
    with warnings_of(tm.PerformanceWarning) as caught, gated() as rt:
        for i in range(4):
            rt.submit(lambda i: (hold(), opaque(table)), i)
    assert ["may write table" in str(warning.message) for warning in caught] == [True]


def put(x, value):
    x[0] += value


def apply(x, op=put):
    return op(x, 1)


def solve(x, callback=None):
    if callback:
        callback(x)


def in_a_thread(x):
    thread = threading.Thread(target=put, args=(x, 1))
    thread.start()
    thread.join()


@functools.singledispatch
def dispatched(x):
    pass


dispatched.register(np.ndarray, lambda x: put(x, 1))

NUMPY = {
    "return np.fill_diagonal(a=table, val=7)": True,
    "return table.byteswap(True)": True,
    "return np.sum(table + 1, 0, None, table[0])": True,
    "return functools.reduce(operator.iadd, [1, 2], table)": True,
    "return bump(1)": True,
    "return apply(table)": True,
    "return dispatched(table)": True,
    "return in_a_thread(table)": True,
    "solve(table)": False,
    "np.save(io.BytesIO(), table); np.testing.assert_allclose(table, table)": False,
    "print(table, file=io.StringIO()); [].append(table); table.tobytes()": False,
    "return np.linalg.solve(table, table), np.fft.rfft(table), np.median(table)": False,
    "return np.nan_to_num(table), np.ma.array(table, copy=False), table.byteswap()": False,
    "return np.random.default_rng(0).choice(table), np.einsum('ij,ij', table, table)": False,
    "return functools.reduce(operator.add, table), np.vectorize(abs)(table)": False,
}


@pytest.mark.parametrize("source", NUMPY)
def test_numpy_and_the_standard_library(source, table):
    helpers = {fn.__name__: fn for fn in (apply, solve, in_a_thread, dispatched)}
    bump = functools.partial(np.add, 1, out=table)
    assert effect_of(source, table, bump=bump, **helpers) == (NUMPY[source],) * 2


SCIPY = {
    "return linalg.lu_factor(table, True)": True,
    "return linalg.blas.dscal(2, table[:, 0])": True,
    "return ndimage.uniform_filter(table + 1, 2, table)": True,
    "return optimize.minimize(lambda x, t: put(t, 1) or x @ x, [1.0], args=(table,))": True,
    "return optimize.minimize(lambda x, t: put(x, 0) or x @ x, table[0], args=(table,))": False,
    "return linalg.lu_factor(table), linalg.lapack.dgesv(table, table)": False,
    "return linalg.blas.ddot(table[0], table[1]), ndimage.uniform_filter(table, 2)": False,
}


@pytest.mark.parametrize("source", SCIPY)
def test_scipy(source, table):
    names = "linalg", "ndimage", "optimize"
    modules = {name: pytest.importorskip(f"scipy.{name}") for name in names}
    assert effect_of(source, table, put=put, **modules) == (SCIPY[source],) * 2


@pytest.mark.parametrize("copy", [False, True])
@pytest.mark.parametrize(
    "source",
    [
        "return tools.normalize(table, copy={})",
        "return tools.StandardScaler(copy={}).fit_transform(table)",
        "return scaler.fit_transform(table)",
    ],
)
def test_scikit_learn_without_copying(source, copy, table):
    tools = pytest.importorskip("sklearn.preprocessing")
    found = effect_of(
        source.format(copy), table, tools=tools, scaler=tools.StandardScaler(copy=copy)
    )
    assert found == (not copy,) * 2


def test_a_numba_ufunc_with_an_output(table):
    bump = pytest.importorskip("numba").vectorize(lambda x: x + 1)
    assert effect_of("return bump(table)", table, bump=bump) == (False, False)
    assert effect_of("return bump(table, table)", table, bump=bump) == (True, True)


def test_a_file_is_written_by_its_methods_and_not_through_what_was_read_from_it(tmp_path):
    def read():
        row = h5["u"][0]
        row += 1

    with pytest.importorskip("h5py").File(tmp_path / "u.h5", "w") as h5, tm.capture() as g:
        g.submit(lambda: h5.create_dataset("u", (2, 2), float))
        g.submit(read)
        g.submit(read)
        assert g.edges == [(0, 1), (0, 2)]


def test_a_large_package_is_a_library_wherever_it_is_installed(tmp_path, monkeypatch):
    package = types.ModuleType("jax")
    package.__path__ = [str(tmp_path / "jax")]
    monkeypatch.setitem(sys.modules, "jax", package)
    assert libraries.is_library(compile("", str(tmp_path / "jax" / "core.py"), "exec"))
    assert not libraries.is_library(compile("", str(tmp_path / "jax_model.py"), "exec"))


def test_a_closure_of_numbers_needs_no_closer_look_but_one_of_arrays_gets_it():
    unreadable, called = ctypes.pythonapi.Py_IsInitialized, []

    def edges(value):
        with tm.capture() as g:
            for _ in range(2):
                g.submit(lambda: unreadable(value))
        return g.edges

    assert (edges(3), edges(np.zeros(3))) == ([], [(0, 1)])
    sys.setprofile(lambda frame, *_: called.append(frame.f_code.co_name))
    try:
        assert edges(3) == []
    finally:
        sys.setprofile(None)
    assert "submit" in called
    assert "rule_in_call" not in called
