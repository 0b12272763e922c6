"""Writes that go round the arguments are the task's fault, and other people's writes are not."""

import sys
import threading

import numpy as np
import pytest
from checker.hidden import address_of, poke, smudge

import tensormap as tm
from tensormap._checker import checker, whole_arrays

TABLE = np.zeros(4)


def test_a_write_through_a_closure_names_the_task_the_variable_and_the_line():
    grid = np.zeros((3, 3))

    def sneak():
        smudge(grid[2, 1:])

    rt = tm.Runtime(check=True)
    line = sys._getframe().f_lineno + 1
    rt.submit(sneak)
    with pytest.raises(tm.CheckError) as caught:
        rt.close()
    assert str(caught.value) == (
        f"Task 'sneak' ({__file__}:{line}) wrote to closure variable 'grid', which was taken as "
        "read: 1 of 9 elements changed, the first at [2, 1]. Pass that part as an Out or InOut "
        "argument."
    )


def test_a_write_between_the_elements_of_a_view():
    def overrun(x):
        x.base[3] = 1

    with pytest.raises(tm.CheckError, match=r"first at \[3\]"), tm.Runtime(check=True) as rt:
        rt.submit(overrun, np.zeros(8)[::2])


def test_a_write_by_address_to_an_earlier_tasks_array():
    a, rt = np.zeros(4), tm.Runtime(check=True)
    rt.submit(lambda image: None, tm.In(a))
    rt.submit(poke, address_of(a))
    with pytest.raises(tm.CheckError, match="to the array behind argument 'image' of task"):
        rt.close()


class Model:
    def __init__(self):
        self.weights, self.bias, self.steps = np.zeros(4), np.zeros(4), 0

    def step(self):
        self.weights[1] += 1

    def count(self):
        self.steps += 1

    def rows(self, i, j):
        self.weights[i:j] = self.bias[i:j] + 1


def stating(*parts):
    return tm.task(Model.rows, touches=lambda self, i, j: [part(self, i, j) for part in parts])


def reads_bias(self, i, j):
    return tm.In(self.bias[i:j])


WRONG = {
    "wrote to global variable 'TABLE', which": lambda: (lambda: smudge(TABLE),),
    "wrote to its In argument 'self.weights'": lambda: (Model.step, tm.In(Model())),
    "changed 'self.steps', which was taken as read": lambda: (Model.count, tm.In(Model())),
    "changed 'items', which was taken as read": lambda: (lambda items: items.clear(), tm.In([1])),
    "behind argument 'self.weights' of task 'rows': 2 of 4 .* touches=": lambda: (
        *(stating(reads_bias), Model(), 1, 3),
    ),
    "1 of 4 elements changed, the first at \\[2\\]. Add that part to touches=": lambda: (
        *(stating(reads_bias, lambda self, i, j: tm.Out(self.weights[i : j - 1])), Model(), 1, 3),
    ),
    "did not overwrite all of its Out 'touches\\[1\\]'": lambda: (
        *(stating(reads_bias, lambda self, i, j: tm.Out(self.weights[i:])), Model(), 1, 3),
    ),
}


@pytest.mark.parametrize("words", WRONG)
def test_writes_to_what_was_taken_as_read_or_left_out(words):
    with pytest.raises(tm.CheckError, match=words), tm.Runtime(check=True) as rt:
        rt.submit(*WRONG[words]())


@pytest.mark.filterwarnings("ignore::tensormap.PerformanceWarning")
def test_writes_that_the_code_shows_or_touches_states_are_no_fault():
    log, model, calls = np.zeros(4), Model(), 0

    def note(i):
        nonlocal calls
        log[i] = calls = calls + 1

    with tm.Runtime(check=True) as rt:
        for i in range(4):
            rt.submit(note, i)
            rt.submit(stating(reads_bias, lambda s, i, j: tm.Out(s.weights[i:j])), model, i, i + 1)
            rt.submit(model.count)
        rt.submit(model.step)
    assert (log.tolist(), model.weights.tolist(), model.steps) == ([1, 2, 3, 4], [1, 2, 1, 1], 4)


def test_an_array_past_the_limits_is_not_watched_but_its_marks_are_checked(monkeypatch):
    monkeypatch.setattr(whole_arrays, "WATCHED_BYTES", 64)
    large, rt = np.zeros(9), tm.Runtime(check=True)
    rt.submit(lambda x, address: poke(address), large[:4], address_of(large[8:]))
    rt.wait()
    rt.submit(lambda x: x.fill(2), tm.In(large))
    with pytest.raises(tm.CheckError, match="wrote to its In"):
        rt.close()


def test_an_array_can_be_resized_after_a_wait():
    a = np.ones(4)
    with tm.Runtime(check=True) as rt:
        rt.submit(np.sum, tm.In(a)).result()
        a.resize(8, refcheck=False)
        assert rt.submit(len, a).result() == 8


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
