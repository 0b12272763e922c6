"""From a real run to what the summary and the page say of it."""

import sys
import threading
import time
from dataclasses import dataclass

import numpy as np
import pytest
from graph.records import HOSTILE_NAMES
from report.browser import heading, visit

import tensormap as tm


def words(g):
    return " ".join(g.summary().split())


@tm.task
def factor(tile: tm.InOut, message, go):
    go.wait(60)
    raise ValueError(message)


RAISING_LINE = sys._getframe().f_lineno - 3


@tm.task
def solve(tile: tm.In, row: tm.InOut):
    row -= tile


def failed_run(message):
    a, go = np.ones((166, 4)), threading.Event()

    def run(rt):
        with rt:
            solve(a[165], a[0])
            factor(a[0], message, go)
            for i in range(1, 165):
                solve(a[i // 2], a[i])
            go.set()

    rt = tm.Runtime(2, record=True)
    with pytest.raises(ValueError):  # noqa: PT011
        run(rt)
    return rt.graph


def test_the_summary_of_a_failed_run():
    g = failed_run("negative pivot")
    assert g.summary().splitlines()[:2] == [
        "Task 1 (factor) failed with ValueError: negative pivot",
        "Of 166 tasks: 1 failed, 164 skipped, 1 done.",
    ]
    assert f"raised at {__file__}:{RAISING_LINE}, in factor raise ValueError(message)" in words(g)
    assert "164 tasks skipped: 2 to 165" in words(g)
    assert "GIL" not in words(g)


def test_the_page_of_a_failed_run(show):
    page = show(failed_run(HOSTILE_NAMES[0]))
    assert page.inner_text("#headline").endswith(f"failed with ValueError: {HOSTILE_NAMES[0]}")
    assert f"Raised in factor at test_real_runs.py:{RAISING_LINE}" in page.inner_text("#summary")
    assert page.locator('#graph [data-state="skipped"]').count() > 0
    assert page.locator("img").count() == 0
    visit(page, "165")
    page.click('#details [data-task="1"]')
    assert heading(page) == "1 factorfailed"


def test_a_built_in_function_has_no_raising_line(show):
    rt = tm.Runtime(1, record=True)
    rt.submit(np.zeros(4).fill, "text")
    with pytest.raises(ValueError, match="could not convert"):
        rt.close()
    for text in (rt.graph.summary(), show(rt.graph).inner_text("main")):
        assert "ValueError: could not convert" in text
        assert "raised" not in text.lower()


def add(part, total):
    total += part


@pytest.mark.parametrize("recorded", ["run", "capture"])
def test_reduce_is_advised_and_then_does_what_was_promised(recorded):
    parts, total = np.ones((8, 4)), np.zeros(4)

    def graph_with(mark):
        with tm.Runtime(2, record=True) if recorded == "run" else tm.capture() as scope:
            for part in parts:
                scope.submit(add, tm.In(part), mark(total))
            scope.submit(np.sum, tm.In(total))
        return scope.graph if recorded == "run" else scope

    if recorded == "capture":  # in a run, one slow task could hide the gain
        advice = words(graph_with(tm.InOut))
        assert "each updates total of add" in advice
        assert "from 1.0 to as much as 4.5" in advice
    g = graph_with(tm.Reduce)
    assert g.edges == [(i, 8) for i in range(8)]
    assert g.parallelism(timed=False) == 4.5
    assert "Both reduce into total" in str(g.why(0, 1))
    assert "tm.Reduce" not in g.summary()


@dataclass
class Solver:
    u: np.ndarray

    @tm.task
    def step(self, i):
        self.u[i] += 1

    @tm.task(touches=lambda self, i: [tm.InOut(self.u[i])])
    def step_row(self, i):
        self.u[i] += 1


@pytest.mark.filterwarnings("ignore::tensormap.PerformanceWarning")
def test_touches_is_advised_for_an_object_that_serialises():
    solver = Solver(np.zeros((8, 4)))
    with tm.capture() as whole:
        for i in range(8):
            solver.step(i)
    with tm.capture() as by_rows:
        for i in range(8):
            solver.step_row(i)
    assert "A shared object." in words(whole)
    assert "self.u of" in words(whole)
    assert "touches=" in words(whole)
    assert "touches=" not in words(by_rows)


@pytest.mark.filterwarnings("ignore::tensormap.PerformanceWarning")
def test_a_closure_variable_that_is_assigned_into_is_named():
    table = np.zeros(8)

    def store(i):
        table[i] = i

    with tm.capture() as g:
        for i in range(8):
            g.submit(store, i)
    assert "A global or a closure variable." in words(g)
    assert "table of store" in words(g)
    assert "table (a closure variable" in str(g.why(0, 1))


def test_max_bytes_is_named_when_it_holds_submit():
    with tm.Runtime(4, record=True, max_bytes=1_000_000) as rt:
        for _ in range(12):
            rt.submit(lambda block: time.sleep(0.05), tm.In(np.zeros(250_000)))
    assert "max_bytes holds submit." in words(rt.graph)
    assert "more than 1 MB of arrays" in words(rt.graph)
