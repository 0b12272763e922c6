import ctypes
import time

import numpy as np
import pytest

import tensormap as tm
from tensormap._runtime import recording


def test_logical_tensors_are_planned_and_nothing_runs():
    t = tm.LogicalTensor((1 << 20, 1 << 20))
    edges = {}
    for method in ("exact", "bbox"):
        with tm.capture(method) as g:
            g.submit(pytest.fail, tm.Out(t[:, :5]))
            g.submit(pytest.fail, tm.Out(t[:, 5:]))
            future = g.submit(pytest.fail, tm.In(t[0]))
            g.submit(pytest.fail, future)
        edges[method] = g.edges
    assert edges == {"exact": [(0, 2), (1, 2), (2, 3)], "bbox": [(0, 1), (0, 2), (1, 2), (2, 3)]}
    with pytest.raises(RuntimeError, match="has not been run"):
        future.result()


def test_a_replay_works_on_what_the_arrays_hold_then(rt):
    x = np.ones(3)
    with tm.capture() as g:
        total, gradients = g.submit(np.sum, tm.In(x)), g.submit(tm.div_grad, x, x, 2.0)
    g.run(rt)
    first = gradients.result()[0]
    rt.submit(lambda a: (time.sleep(0.05), a.fill(4)), x)
    g.run(rt)
    assert (total.result(), first[0], gradients.result()[0][0]) == (12, 0.5, 2)


def test_a_replay_raises_and_can_be_repeated(rt):
    divisor, a = np.zeros((), int), np.zeros(2)
    with tm.capture() as g:
        g.submit(lambda d, x: x.fill(1 / int(d)), tm.In(divisor), a[:1])
        skipped = g.submit(np.add, a[:1], 1, out=a[:1])
        g.submit(np.add, a[1:], 1, out=a[1:])
    with pytest.raises(ZeroDivisionError):
        g.run(rt)
    assert isinstance(skipped.exception(), tm.TaskSkipped)
    divisor[...] = 2
    g.run(rt)
    assert a.tolist() == [1.5, 2]


def test_a_graph_can_grow_between_runs(rt):
    a, g = np.zeros(1), tm.capture()
    for _ in range(3):
        g.run(rt)
        g.submit(np.add, a, 1, out=a)
    assert a[0] == 0 + 1 + 2


def test_bad_arguments():
    with pytest.raises(ValueError, match="fast"):
        tm.capture("fast")
    with pytest.raises(TypeError, match=r"expected a tm\.Runtime"):
        tm.capture().run(None)
    with tm.Runtime() as rt, pytest.raises(RuntimeError, match="record=True"):
        _ = rt.graph
    with pytest.raises(RuntimeError, match="closed"):
        tm.capture().run(rt)


def test_a_recording_has_edges_to_finished_tasks_but_none_through_freed_memory():
    a = np.zeros(64)
    with tm.Runtime(record=True) as rt:
        for _ in range(3):
            rt.submit(np.copyto, tm.Out(a), 1).result()
        for _ in range(3):
            rt.submit(len, np.zeros(64)).result()
    assert rt.graph.edges == [(0, 1), (1, 2)]
    assert all(0 < task.submitted <= task.start <= task.end for task in rt.graph.tasks)


def test_past_its_limit_a_recording_says_so_and_the_run_goes_on(monkeypatch):
    monkeypatch.setattr(recording, "RECORD_LIMIT", 10)
    a = np.zeros(1)
    with tm.Runtime(record=True) as rt, pytest.warns(RuntimeWarning, match="10 tasks") as caught:
        [rt.submit(np.add, a, 1, out=a) for _ in range(25)]
    assert (a[0], len(rt.graph), len(caught)) == (25, 10, 1)


class OnGpu:
    """An array whose DLPack capsule says that it lies in CUDA memory."""

    device = "cuda:0"

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **_):
        capsule = self.array.__dlpack__()
        kind = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = kind(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_int32.from_address(tensor + 8).value = 2
        return capsule

    def __dlpack_device__(self):
        return 2, 0


def test_memory_on_a_gpu_is_analysed_but_not_run(rt):
    a = np.zeros(4)
    with pytest.raises(ValueError, match="argument 1 of repr is on device cuda:0"):
        rt.submit(repr, OnGpu(a))
    with tm.capture() as g:
        for view in (OnGpu(a[:2]), a, OnGpu(a[1:])):
            g.submit(repr, view)
    assert g.edges == [(0, 2)]
    with pytest.raises(ValueError, match="is on device cuda:0"):
        g.run(rt)


def test_an_array_can_be_resized_after_a_recorded_wait():
    a = np.zeros(4)
    with tm.Runtime(record=True) as rt:
        for size in (4, 8000):
            a.resize(size, refcheck=False)
            rt.submit(np.copyto, tm.Out(a), 1)
            rt.submit(np.sum, tm.In(a))
            rt.wait()
    assert (a.sum(), rt.graph.edges) == (8000, [(0, 1), (2, 3)])


@tm.parallel
def doubled(source, target):
    target[...] = 2 * source + 1
    return target.sum()


def test_a_parallel_function_is_captured_as_a_task(rt):
    a, b = np.zeros((2, 100_000))
    with tm.capture() as g:
        g.submit(np.add, a, 1, out=a)
        total = doubled(a, b)
    assert (g.edges, g.tasks[1].name, g.tasks[1].file) == ([(0, 1)], "doubled", __file__)
    for value in 3, 5:
        g.run(rt)
        assert (b[0], total.result()) == (value, value * b.size)
