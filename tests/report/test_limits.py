"""The summary names what holds back a real program, however busy the machine is."""

import time

import numpy as np
import pytest

import tensormap as tm


def nap(*arrays):
    time.sleep(0.02)


def nothing(*arrays):
    pass


def count(*arrays):
    end = time.thread_time() + 0.02
    while time.thread_time() < end:
        sum(range(1000))


def record(submit, steps=12, **options):
    """The graph of `submit(rt, a, i)` for each step, where `a` has a row for each."""
    a = np.zeros((steps, steps if steps < 100 else 1))
    with tm.Runtime(2, record=True, **options) as rt:
        for i in range(steps):
            submit(rt, a, i)
    return rt.graph


@pytest.mark.parametrize(
    ("submit", "options", "limit"),
    [
        (lambda rt, a, i: rt.submit(nap, tm.InOut(a)), {}, "the critical path"),
        (lambda rt, a, i: rt.submit(nothing, a[i]), {"steps": 20_000}, "tasks are too small"),
        (lambda rt, a, i: rt.submit(nothing, tm.Out(a)), {"steps": 20_000}, "tasks are too small"),
        (lambda rt, a, i: rt.submit(nap, a[0], tm.InOut(a[i])), {}, "unmarked arguments"),
        (lambda rt, a, i: rt.submit(nap, a[i]), {"window": 1}, "the window is too small"),
        (lambda rt, a, i: rt.submit(nap, a[i]).result(), {}, "tasks are submitted late"),
        (lambda rt, a, i: rt.submit(nap, a[:, i]), {"method": "bbox"}, "false edges"),
        (lambda rt, a, i: rt.submit(nap, a[i]), {}, "tasks wait"),
    ],
)
def test_the_main_limit(submit, options, limit):
    assert record(submit, **options).summary().startswith(f"The main limit: {limit}.")


def test_the_gil():
    g = record(lambda rt, a, i: rt.submit(count, a[i]))
    if not g._snapshot().gil or g._snapshot().cpus < 2:
        pytest.skip("needs a GIL and two cores")
    # On a busy machine the threads get too little CPU to tell, and the GIL is one of the suspects.
    first_finding = " ".join(g.summary().split("\n\n")[1].split())
    assert "the GIL" in first_finding
    if sum(task.cpu or task.end - task.start for task in g.tasks) > 0.7 * max(
        t.end for t in g.tasks
    ):
        assert first_finding.startswith("The GIL")


def test_a_checked_run_says_that_its_times_are_not_to_be_trusted():
    g = record(lambda rt, a, i: rt.submit(nothing, a[i]), check=True)
    assert "The run was checked" in g.summary()
