"""Writes that go round the arguments are the task's fault, and other people's writes are not."""

import ctypes
import sys
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import tensormap as tm
from tensormap._checker import checker, watch

TABLE = np.zeros(4)


def test_a_write_through_a_closure_names_the_task_the_argument_and_the_line():
    grid, scratch = np.zeros((3, 3)), np.zeros(2)

    def sneak(x):
        grid[2, 1] = 1

    rt = tm.Runtime(check=True)
    rt.submit(lambda image: None, tm.In(grid))
    line = sys._getframe().f_lineno + 1
    rt.submit(sneak, scratch)
    with pytest.raises(tm.CheckError) as caught:
        rt.close()
    assert str(caught.value) == (
        f"Task 'sneak' ({__file__}:{line}) wrote outside its declared views, to 'grid', the array "
        "behind argument 'image' of task '<lambda>': 1 of 9 elements changed, the first at [2, 1]. "
        "Pass that part as an Out or InOut argument."
    )


def test_a_write_between_the_elements_of_a_view():
    def overrun(x):
        x.base[3] = 1

    with pytest.raises(tm.CheckError, match=r"first at \[3\]"), tm.Runtime(check=True) as rt:
        rt.submit(overrun, np.zeros(8)[::2])


def test_a_write_by_address_to_an_earlier_tasks_array():
    a = np.zeros(4)
    write = a.ctypes.data_as(ctypes.POINTER(ctypes.c_double)).__setitem__
    rt = tm.Runtime(check=True)
    rt.submit(np.sum, tm.In(a))
    rt.submit(lambda: write(2, 1.0))
    with pytest.raises(tm.CheckError, match="to the array behind argument"):
        rt.close()


def bump_table():
    TABLE[1] += 1


class Model:
    def __init__(self, weights):
        self.weights = weights

    def step(self):
        self.weights[1] += 1


def routes(a):
    """Functions that write element 1 of `a`, or of TABLE, by the name that they have for it."""
    nest, view = SimpleNamespace(parts={"k": [a]}), a[1:]

    def helper(default=a):
        default.put(1, 7)

    return {
        "'a'": lambda: a.put(1, 7),
        "'default'": lambda: helper(),
        "'self.weights'": Model(a).step,
        "\"nest.parts['k'][0]\"": lambda: nest.parts["k"][0].put(1, 7),
        "the array behind 'view'": partial(lambda value: view.put(0, value), 7),
        "'TABLE'": lambda: [bump_table() for _ in range(1)],
    }


@pytest.mark.parametrize("name", routes(np.zeros(4)))
def test_a_write_to_an_array_that_a_later_task_takes(name):
    a = TABLE if "TABLE" in name else np.zeros(4)
    rt = tm.Runtime(check=True)
    line = sys._getframe().f_lineno + 1
    rt.submit(routes(a)[name])
    rt.submit(np.sum, tm.In(a[2:]))
    rt.submit(lambda part: None, tm.In(a[:2]))
    with pytest.raises(tm.CheckError) as caught:
        rt.close()
    assert f":{line}) wrote outside its declared views, to {name}, which task" in str(caught.value)
    assert f":{line + 2}) then takes as argument 'part': 1 of 4 elements" in str(caught.value)


def test_the_writes_of_a_loop_add_up():
    log, rt = np.zeros(4), tm.Runtime(check=True)
    for i in range(3):
        rt.submit(lambda i: log.put(i, 1), i)
    rt.submit(np.sum, tm.In(log[:2]))
    with pytest.raises(tm.CheckError, match=r"2 of 4 elements changed, the first at \[0\]"):
        rt.close()


def test_an_array_past_the_limits_is_not_watched_but_its_marks_are_checked(monkeypatch):
    monkeypatch.setattr(watch, "WATCHED_BYTES", 64)
    large, rt = np.zeros(9), tm.Runtime(check=True)
    rt.submit(lambda x: large.put(8, 1), large[:4])
    rt.wait()
    rt.submit(lambda x: x.fill(2), tm.In(large))
    with pytest.raises(tm.CheckError, match="wrote to its In"):
        rt.close()


def test_memory_that_no_task_takes_until_after_a_wait_is_the_programs_own():
    log = np.zeros(4)
    with tm.Runtime(check=True) as rt:
        for i in range(4):
            rt.submit(lambda i=i: log.put(i, 1))
        rt.wait()
        assert rt.submit(np.sum, tm.In(log)).result() == 4


def test_the_program_may_write_to_what_no_unfinished_task_uses():
    a = np.zeros((50, 2000))
    with tm.Runtime(check=True) as rt:
        for row in a:
            row[...] = 1
            rt.submit(np.negative, tm.In(row), out=tm.Out(row))
    assert (a == -1).all()


def test_several_threads_submit_and_write():
    a = np.zeros((4, 20, 500))

    def submit(rows):
        for row in rows:
            row[...] = 1
            rt.submit(np.negative, row, out=row)

    with tm.Runtime(check=True) as rt:
        threads = [threading.Thread(target=submit, args=[rows]) for rows in a]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert (a == -1).all()


def test_a_task_that_waits_for_the_submitter_neither_hangs_nor_takes_its_blame(monkeypatch):
    monkeypatch.setattr(checker, "PATIENCE", 0.05)
    a, go = np.zeros(4), threading.Event()
    rt = tm.Runtime(check=True)
    waiter = rt.submit(lambda x: go.wait(60), a[:2])
    rt.submit(lambda x: x.fill(1), tm.In(a[:2]))
    a[3] = 5
    go.set()
    with pytest.raises(tm.CheckError, match="In argument 'x'"):
        rt.close()
    assert waiter.result() is True
