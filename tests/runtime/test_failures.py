import concurrent.futures
import dataclasses
import inspect
import re
import time
import traceback
import weakref

import numpy as np
import pytest

import tensormap as tm


def fail(*_, error=None, after=0.0):
    time.sleep(after)
    raise error or KeyError("planted")


def test_the_earliest_failure_is_raised_with_its_traceback_and_line(rt):
    line = inspect.currentframe().f_lineno + 1
    rt.submit(fail, after=0.05)
    rt.submit(divmod, 1, 0)
    with pytest.raises(KeyError) as caught:
        rt.wait()
    assert traceback.extract_tb(caught.tb)[-1].name == "fail"
    assert caught.value.__notes__[0] == f"Task fail was submitted at {__file__}:{line}"
    assert "1 more failed, first divmod" in caught.value.__notes__[1]
    rt.wait()


def test_the_line_of_a_task_function_is_its_callers(rt):
    line = inspect.currentframe().f_lineno + 1
    tm.task(fail)([np.zeros(1)])
    with pytest.raises(KeyError, match=re.escape(f"{__file__}:{line}")):
        rt.wait()


def test_a_dependant_is_skipped_however_late_it_comes():
    a, b = np.zeros(4), np.zeros(4)
    rt = tm.Runtime(2, window=4)
    error = rt.submit(fail, tm.Out(a[:2])).exception()
    for _ in range(1000):
        rt.submit(a[2:].fill, 1)
    direct, indirect = rt.submit(np.copyto, tm.Out(b), tm.In(a)), rt.submit(b.fill, 1)
    for future in (direct, indirect):
        assert isinstance(future.exception(), tm.TaskSkipped)
        assert future.exception().__cause__ is error
    with pytest.raises(KeyError):
        rt.wait()
    assert (a.tolist(), b.tolist()) == ([0, 0, 1, 1], [0] * 4)
    rt.submit(a.fill, 2)
    rt.close()
    assert a.tolist() == [2] * 4


def test_a_new_array_at_a_failed_ones_address_is_not_skipped(rt):
    a = np.zeros(64)
    address = a.ctypes.data
    rt.submit(np.copyto, tm.Out(a), "text").exception()
    del a
    arrays = [np.zeros(64) for _ in range(50)]
    (twin,) = (array for array in arrays if array.ctypes.data == address)
    assert rt.submit(twin.fill, 1).exception() is None
    with pytest.raises(TypeError):
        rt.wait()


def test_waiting_for_a_view_raises_only_what_reached_it(rt):
    a = np.zeros(4)
    rt.submit(fail, tm.Out(a[:2])).exception()
    rt.wait(a[2:])
    with pytest.raises(KeyError):
        rt.wait(a[1:])
    rt.wait()


def test_a_failed_future_passed_after_its_report_is_not_lost(rt):
    failed = rt.submit(fail)
    with pytest.raises(KeyError):
        rt.wait()
    rt.submit(repr, failed)
    with pytest.raises(tm.TaskSkipped, match="has no result"):
        rt.wait()


@pytest.mark.parametrize("error", [SystemExit(3), KeyboardInterrupt(), StopIteration()])
def test_any_exception_arrives(error):
    with pytest.raises(type(error)), tm.Runtime(1) as rt:
        rt.submit(fail, error=error)


def test_an_exception_in_the_block_still_waits_for_the_tasks():
    a = np.zeros(1)

    def block():
        with tm.Runtime() as rt:
            rt.submit(lambda x: (time.sleep(0.05), x.fill(1)), a)
            raise LookupError

    with pytest.raises(LookupError):
        block()
    assert a[0] == 1


def test_a_name_reaches_the_terminal_as_text(rt):
    def task():
        raise KeyError

    task.__name__ = "\x1b[2Jname"
    rt.submit(task)
    with pytest.raises(KeyError) as caught:
        rt.wait()
    assert r"Task \x1b[2Jname was" in caught.value.__notes__[0]


@pytest.mark.parametrize("action", ["submit", "wait", "close", "result"])
def test_a_task_that_submits_or_waits_gets_an_error(action):
    rt, later = tm.Runtime(1), []

    def task():
        while not later:
            time.sleep(0.001)
        {"submit": lambda: rt.submit(int), "result": later[0].result}.get(
            action, getattr(rt, action, None)
        )()

    rt.submit(task)
    later.append(rt.submit(int))
    with pytest.raises(RuntimeError, match=f"{action}: a task or its callback cannot submit"):
        rt.close()


def test_a_task_may_use_a_runtime_of_its_own(rt):
    def task():
        with tm.Runtime(2) as inner:
            return inner.submit(abs, -1).result()

    assert rt.submit(task).result() == 1


def test_a_closed_runtime_refuses_work():
    a, rt = np.zeros(1), tm.Runtime()
    rt.close()
    rt.close()
    rt.wait()
    for call in (lambda: rt.submit(a.fill, 1), lambda: rt.submit(len, a), rt.__enter__):
        with pytest.raises(RuntimeError, match="the runtime is closed"):
            call()
    assert a[0] == 0


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"workers": 0}, ValueError, "workers must be from 1"),
        ({"workers": 1.5}, TypeError, "workers must be an integer, not float"),
        ({"window": 0}, ValueError, "window must be from 1"),
        ({"core_mask": 0}, ValueError, "core_mask must be from 1"),
        ({"core_mask": -1}, ValueError, "core_mask must be from 1"),
        ({"method": "fast"}, ValueError, "fast"),
        ({"method": None}, TypeError, "method must be a string"),
    ],
)
def test_bad_options(options, kind, message):
    with pytest.raises(kind, match=message):
        tm.Runtime(**options)


def test_an_exception_that_takes_no_note(rt):
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        pass

    a = np.zeros(2)
    for view in (a[:1], a[1:]):
        rt.submit(fail, view, error=Frozen())
    assert isinstance(rt.submit(a.fill, 1).exception(), tm.TaskSkipped)
    with pytest.raises(Frozen):
        rt.wait()


def test_a_failure_does_not_replace_ctrl_c(capsys):
    def block():
        with tm.Runtime() as rt:
            rt.submit(fail).exception()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        block()
    assert "planted" in capsys.readouterr().err


def test_thousands_of_failures_skip_one_accumulator(rt):
    tiles, total = np.zeros((3000, 1)), np.zeros(1)
    for tile in tiles:
        rt.submit(fail, tm.Out(tile))
        last = rt.submit(np.add, total, tm.In(tile), out=total)
    with pytest.raises(KeyError, match="2999 more failed") as caught:
        rt.wait()
    assert last.exception().__cause__ is caught.value


def test_only_the_failure_that_is_raised_keeps_its_variables(rt, hold):
    alive = {}

    @tm.task(touches=lambda *_: [])
    def task(index, _):
        local = np.zeros(10)
        alive[index] = weakref.ref(local)
        raise KeyError(index)

    # The first to be submitted is the last to fail.
    futures = [rt.submit(task, 0, rt.submit(hold))]
    futures += [rt.submit(task, i, None) for i in range(1, 20)]
    assert not concurrent.futures.wait(futures[1:], 30).not_done
    hold.release()
    with pytest.raises(KeyError) as caught:
        rt.close()  # without a GIL, what another worker drops is freed only when its maker runs
    assert caught.value.args == (0,)
    assert [index for index, local in alive.items() if local() is not None] == [0]
    assert traceback.extract_tb(futures[5].exception().__traceback__)[-1].name == "task"


def test_a_skipped_task_lets_go_of_a_list_made_for_it(rt):
    a, b = np.zeros(1), np.zeros(1)
    alive = weakref.ref(b)
    rt.submit(fail, a).exception()
    skipped = rt.submit(len, [a, [b]])
    del b
    assert isinstance(skipped.exception(), tm.TaskSkipped)
    with pytest.raises(KeyError):
        rt.wait()
    assert alive() is None
