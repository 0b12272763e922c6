"""The graphs of real runs and captures."""

import json
import sys
import threading
import weakref
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pytest
from graph.records import HOSTILE_NAMES
from graph.test_edges import NUMBERS, PROGRAMS, build
from hypothesis import given, settings

import tensormap as tm
from tensormap._graph.joined import join
from tensormap._runtime import recording


def touch(*arrays):
    pass


def submit_all(scope, program, general):
    for accesses in program:
        marked = [getattr(tm, mode)(NUMBERS[r, c]) for mode, r, c in accesses]
        scope.submit(touch, *[marked] if general else marked)


@settings(max_examples=40)
@given(PROGRAMS)
def test_a_run_and_a_capture_have_the_edges_of_their_views(program):
    expected = build(program)
    for general in (False, True):  # a list takes the runtime's other path
        with tm.Runtime(2, window=1, record=True) as rt:  # so every predecessor has finished
            submit_all(rt, program, general)
        with tm.capture() as captured:
            submit_all(captured, program, general)
        for g in (rt.graph, captured):
            assert g.edges == expected.edges
            assert [g.why(*e).elements for e in g.edges] == [
                expected.why(*e).elements for e in g.edges
            ]


def test_why_quotes_both_lines():
    @tm.task
    def shift(src: tm.In, dst: tm.Out):
        dst[...] = src

    a, line = np.zeros((4, 6)), sys._getframe().f_lineno
    with tm.Runtime(record=True) as rt:
        shift(a[0], dst=a[1])
        rt.wait()
        shift(a[1:3, 4], a[2:, 0])
    assert str(rt.graph.why(0, 1)).splitlines() == [
        "Task 1 (shift) follows task 0 (shift): read after write.",
        f"  task 0 writes dst (Out) at {__file__}:{line + 2}",
        "      shift(a[0], dst=a[1])",
        f"  task 1 reads src (In) at {__file__}:{line + 4}",
        "      shift(a[1:3, 4], a[2:, 0])",
        "  dst[4] is src[0]",
    ]


def test_futures_objects_and_other_libraries_make_edges():
    a, rng = np.zeros(8), np.random.default_rng(0)
    with tm.Runtime(record=True) as rt:
        rt.submit(touch, rt.submit(rng.random))
        rt.submit(lambda generator: None, rng)
        rt.submit(touch, tm.Out(memoryview(a)))
        rt.submit(touch, tm.In(a.view("u1")[63:]))
    g = rt.graph
    assert g.edges == [(0, 1), (0, 2), (3, 4)]
    assert g.why(0, 1).kind == "future"
    assert "self and generator are the same object" in str(g.why(0, 2))
    assert g.why(3, 4).elements == ((7,), (0,))


def test_a_recording_keeps_no_array_alive_and_their_addresses_make_no_edge():
    with tm.Runtime(record=True) as rt:
        addresses = set()
        for _ in range(20):
            a = np.zeros(16)
            addresses.add(a.ctypes.data)
            rt.submit(touch, tm.Out(a[:8]))
            rt.submit(touch, tm.In(a[4:12]))
            rt.wait()
            alive = weakref.ref(a)
            del a
            assert alive() is None
    assert len(addresses) < 20
    assert rt.graph.edges == [(i, i + 1) for i in range(0, 40, 2)]


def test_joined_runs_know_an_array_whatever_number_each_gave_it():
    a, b, recordings = np.zeros(4), np.zeros(5), []
    for arrays in ((a, b), (b, a)):
        with tm.Runtime(record=True) as rt:
            for array in arrays:
                rt.submit(touch, array)
        recordings.append(rt.graph._snapshot())
    assert tm.Graph(join(recordings)).edges == [(1, 2), (0, 3)]


def test_times_respect_the_edges_and_the_workers():
    a = np.zeros((8, 20_000))
    with tm.capture() as g:
        for i in range(200):
            g.submit(np.sin, tm.In(a[i % 8]), out=tm.Out(a[3 * i % 8]))
    with tm.Runtime(3, record=True) as rt:
        g.run(rt)
    for tasks in (g.tasks, rt.graph.tasks):
        assert {task.status for task in tasks} == {"done"}
        assert all(tasks[i].end <= tasks[j].start for i, j in g.edges)
        for first, second in pairwise(sorted(tasks, key=lambda task: (task.worker, task.start))):
            assert first.worker != second.worker or first.end <= second.start
    assert rt.graph.edges == g.edges


def test_compare_methods_on_column_blocks():
    a = tm.LogicalTensor((64, 64))
    with tm.capture() as g:
        for j in range(0, 64, 16):
            g.submit(touch, tm.Out(a[:, j : j + 16]))
    costs = g.compare_methods()
    assert costs["exact"] == (0, 0, 1, 4.0)
    for method in ("bbox", "hbb", "gcd"):
        assert costs[method].false_edges == costs[method].edges >= 3
        assert costs[method].critical_path == 4


@pytest.mark.parametrize("name", HOSTILE_NAMES)
def test_a_functions_name_reaches_every_format_as_it_is(name, tmp_path):
    def fn():
        pass

    fn.__name__ = name
    with tm.Runtime(record=True) as rt:
        rt.submit(fn)
    g = rt.graph
    g.save_trace(tmp_path / "trace.json")
    g.save_report(tmp_path / "report.html")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"][-1]["name"] == name
    assert f"{name}: task 0" in ElementTree.fromstring(g._repr_svg_()).itertext()
    assert "<img" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_past_the_limit_recording_says_so_and_the_run_goes_on(monkeypatch):
    monkeypatch.setattr(recording, "RECORD_LIMIT", 10)
    a = np.zeros(1)
    with tm.Runtime(record=True) as rt, pytest.warns(RuntimeWarning, match="10 tasks at most"):
        _ = [rt.submit(np.add, a, 1, out=a) for _ in range(25)]
    assert (a[0], len(rt.graph)) == (25, 10)
    assert "Another 15 ran unrecorded" in " ".join(rt.graph.summary().split())


def test_an_empty_run_gives_a_report(tmp_path):
    with tm.Runtime(record=True) as rt:
        pass
    rt.graph.save_report(tmp_path / "report.html")
    assert "No task was recorded." in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_report_of_100_000_tasks_is_small(tmp_path):
    a = np.zeros(1002)
    with tm.Runtime(record=True) as rt:
        for i in range(100_000):
            rt.submit(touch, tm.In(a[i % 1000 :][:1]), tm.Out(a[i % 1000 + 1 :][:2]))
    rt.graph.save_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert len(page) < 20e6
    assert "100,000 tasks in" in page
    assert page.count('class="node"') <= 100


@pytest.mark.parametrize("finished", [False, True])
def test_an_array_from_a_future_has_its_edges_whenever_that_finishes(finished):
    a, go = np.zeros(8), threading.Event()
    with tm.Runtime(2, record=True) as rt:
        half = rt.submit(lambda x: go.wait(60) and x[:4], a)
        if finished:
            go.set()
            half.result()
        rt.submit(np.copyto, tm.Out(half), 1.0)
        rt.submit(np.sum, tm.In(half))
        rt.submit(np.sum, tm.In(a[3:]))
        rt.submit(np.sum, tm.In(a[4:]))
        go.set()
    g = rt.graph
    assert g.edges == [(0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (0, 4)]
    assert str(g.why(1, 3)).endswith("element [3] of argument 1 is element [0] of argument 1")
