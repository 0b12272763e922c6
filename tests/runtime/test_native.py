"""Tasks that run without the GIL: C function pointers and DivGrad."""

import ctypes
import time
from ctypes import POINTER, c_double, c_float, c_int8, c_int64, c_void_p

import numpy as np
import pytest
from capi import building
from systems import WINDOWS

import tensormap as tm

pytestmark = building.TIME_TO_COMPILE

SOURCE = """
#include <stdint.h>
void axpy(double a, const double* x, double* y, int64_t n) { while (n--) y[n] += a * x[n]; }
float blend(int8_t a, float b, int64_t c, double d, int64_t e, int64_t f, int64_t g, int64_t h,
            int8_t i, int64_t j) {
  return a + 2*b + 3*c + 4*d + 5*e + 6*f + 7*g + 8*h + 9*i + 10*j;
}
void fold(const int64_t* from, int64_t* to, const int64_t* delay) {
  for (volatile int64_t i = 0; i < *delay; ++i) continue;
  *to = (3 * *to + *from + 1) % 1000003;
}
int8_t negate(int8_t x) { return -x; }
void set(volatile int8_t* flag) { *flag = 1; }
int8_t await(volatile int8_t* flag) {
  for (int64_t i = 0; i < 20000000000 && !*flag; ++i) continue;
  return *flag;
}
"""
SIGNATURES = {
    "axpy": (None, c_double, POINTER(c_double), POINTER(c_double), c_int64),
    "blend": (c_float, c_int8, c_float, c_int64, c_double, *[c_int64] * 4, c_int8, c_int64),
    "fold": (None, c_void_p, c_void_p, c_void_p),
    "negate": (c_int8, c_int8),
    "set": (None, c_void_p),
    "await": (c_int8, c_void_p),
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    source = tmp_path_factory.mktemp("native") / "library.c"
    source.write_text(SOURCE)
    path = source.with_suffix(".dll" if WINDOWS else ".so")
    building.run(*building.CC, "-shared", "-fPIC", "-O1", source, "-o", path)
    return str(path)


def load(library, name, kind=ctypes.CDLL):
    function = kind(library)[name]
    function.restype, *function.argtypes = SIGNATURES[name]
    return function


@pytest.fixture(params=["ctypes", "cffi", "numba"])
def axpy(request, library):
    if request.param == "ctypes":
        return tm.native(load(library, "axpy"))
    if request.param == "cffi":
        ffi = pytest.importorskip("cffi").FFI()
        ffi.cdef("void axpy(double, const double*, double*, int64_t);")
        request.node.opened = ffi.dlopen(library)
        return tm.native(request.node.opened.axpy)

    @pytest.importorskip("numba").cfunc(
        "void(float64, CPointer(float64), CPointer(float64), int64)"
    )
    def function(a, x, y, n):
        for i in range(n):
            y[i] += a * x[i]

    return tm.native(function)


def test_a_pointer_is_a_task_function(axpy):
    a, expected = np.ones((4, 8)), np.ones((4, 8))
    with tm.Runtime(4) as rt:
        for i in range(200):
            axpy(0.5, tm.In(a[i % 4]), a[(i + 1) % 4], 8)
            expected[(i + 1) % 4] += 0.5 * expected[i % 4]
        with pytest.raises(TypeError, match="float32"):
            rt.submit(axpy, 1, np.ones(8, "f4"), a[0], 8)
        with pytest.raises(TypeError, match="takes 4"):
            axpy(1, a[0])
    assert np.array_equal(a, expected)
    axpy(-1, a[0], tm.InOut(a[0]), 8)
    assert not a[0].any()


def test_numbers_pass_as_ctypes_passes_them(library, rt):
    blend, negate, values = load(library, "blend"), load(library, "negate"), range(-5, 5)
    assert rt.submit(tm.native(blend), *values).result() == blend(*values)
    assert rt.submit(tm.native(negate), rt.submit(abs, -7)).result() == -7
    with pytest.raises(OverflowError):
        rt.submit(tm.native(negate), 200)
    with pytest.raises(TypeError):
        rt.submit(tm.native(negate), 1.5)


def test_native_tasks_run_while_the_gil_is_held(library, rt):
    flag, x = np.zeros(1, np.int8), np.ones(1 << 22)
    dx1, _ = out = np.zeros_like(x), np.zeros_like(x)
    await_holding_the_gil = load(library, "await", ctypes.PyDLL)
    set_after = load(library, "set")
    set_after.argtypes = [c_void_p, c_void_p]
    for _ in range(5):
        rt.submit(tm.div_grad, x, x, x, out=out, accumulate=True)
    rt.submit(tm.native(set_after), flag, dx1)
    assert await_holding_the_gil(flag.ctypes.data) == 1
    assert dx1[-1] == 5


def test_what_is_no_usable_pointer_is_refused(library):
    for kind, message, function in [
        (TypeError, "expected a ctypes function", len),
        (TypeError, "set its argtypes", ctypes.CDLL(library).axpy),
        (TypeError, "needs the GIL", load(library, "set", ctypes.PyDLL)),
        (TypeError, "only numbers and pointers", ctypes.CFUNCTYPE(None, ctypes.py_object)(id)),
        (ValueError, "null", ctypes.CFUNCTYPE(None)(0)),
    ]:
        with pytest.raises(kind, match=message):
            tm.native(function)


def slowly_fill(x, value):
    time.sleep(0.05)
    x[...] = value


def test_div_grad_knows_its_marks():
    dy, x1, x2, dx1, dx2 = np.ones((5, 4))
    with tm.capture() as g:
        g.submit(tm.div_grad, dy, x1, x2)
        tm.div_grad(dy, x1, x2, out=(dx1, dx2))
        g.submit(len, tm.In(dx2))
        g.submit(len, x1)
    assert g.edges == [(1, 2), (0, 3), (1, 3)]


def test_div_grad_takes_its_turn(rt):
    ones, x2 = np.ones(4), np.ones(4)
    rt.submit(slowly_fill, x2, 2)
    submitted = rt.submit(tm.div_grad, ones, ones, x2)
    from_a_future = rt.submit(tm.div_grad, rt.submit(np.ones, 4), 1.0, x2)
    rt.submit(slowly_fill, x2, 4)
    assert tm.div_grad(ones, ones, x2)[0].tolist() == [0.25] * 4
    assert submitted.result()[0].tolist() == [0.5] * 4
    assert from_a_future.result()[0] == 2


def test_a_bad_div_grad_is_refused_at_submit(rt):
    x, out = np.ones(4), (np.zeros(4), np.zeros(4))
    with pytest.raises(ValueError, match=r"\(3,\)"):
        rt.submit(tm.div_grad, x, x[:3], x, out=out)
    with pytest.raises(TypeError, match="int64"):
        rt.submit(tm.div_grad, x, x.astype(np.int64), x, out=out)
    out[1].flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        rt.submit(tm.div_grad, x, x, x, out=out)
    rt.wait()
    assert not np.any(out)


def test_a_replay_keeps_its_order_while_tasks_are_tiny_and_when_they_grow(library):
    """Tiny ones are run in a row by one worker, until they prove longer."""
    fold, rng = tm.native(load(library, "fold")), np.random.default_rng(0)
    cells, delay = np.arange(5), np.zeros(1, np.int64)
    expected, pairs = cells.tolist(), rng.integers(5, size=(5000, 2)).tolist()
    with tm.capture() as g:
        futures = [fold(tm.In(cells[i:][:1]), cells[j:][:1], tm.In(delay)) for i, j in pairs]
    with tm.Runtime(2, window=1000) as rt:
        for iterations in [*[0] * 6, 5000] * 3:
            delay[0] = iterations
            g.run(rt)
            for i, j in pairs:
                expected[j] = (3 * expected[j] + expected[i] + 1) % 1_000_003
            assert cells.tolist() == expected
            assert all(future.done() for future in futures)


def test_a_replay_starts_afresh_on_each_runtime():
    ones, sums = np.ones(8), np.zeros((2, 8))
    with tm.capture() as g:
        options = {"out": tuple(sums), "accumulate": True}
        futures = [g.submit(tm.div_grad, ones, ones, ones, **options) for _ in range(10)]
    with tm.Runtime(1) as one, tm.Runtime(2) as two, tm.Runtime(record=True) as recorded:
        for run, rt in enumerate((one, one, two, two, recorded, two, one), start=1):
            g.run(rt)
            assert sums[0, 0] == 10 * run
            assert all(future.result()[0].base is sums for future in futures)


def test_div_grad_waits_for_the_users_of_a_futures_result(rt):
    ones, zeros = np.ones(4), rt.submit(np.zeros, 4)
    rt.submit(slowly_fill, zeros, 5)
    assert tm.div_grad(zeros, ones, ones)[0].tolist() == [5] * 4


def test_div_grad_takes_marks_outside_a_block_too():
    x, dx1, dx2 = np.ones((3, 2))
    tm.div_grad(tm.In(x), x, x, out=(tm.InOut(dx1), dx2), accumulate=True)
    assert (dx1[0], dx2[0]) == (2, 0)


def test_an_ndpointer_keeps_its_checks_and_a_bare_pointer_is_refused(library, rt):
    function, a = load(library, "set"), np.zeros(4, np.int8)
    with pytest.raises(TypeError, match="pass the array"):
        rt.submit(tm.native(function), c_void_p(a.ctypes.data))
    function.argtypes = [np.ctypeslib.ndpointer(flags="C_CONTIGUOUS")]
    with pytest.raises(TypeError, match="C_CONTIGUOUS"):
        rt.submit(tm.native(function), a[::2])
    rt.submit(tm.native(function), a[1:]).result()
    assert a.tolist() == [0, 1, 0, 0]
