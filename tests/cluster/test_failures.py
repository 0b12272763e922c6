"""Failures, cancellation and misuse: as on one machine, and never a hang."""

import asyncio
import gc
import os
import re
import runpy
import signal
import subprocess
import sys
import threading
import traceback
import warnings
from concurrent.futures import CancelledError
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from cluster.local import Gate, bytes_held, once_waiting
from distributed import Client, KilledWorker
from polling import until
from systems import press_ctrl_c

import tensormap as tm
import tensormap.distributed
from tensormap.distributed import DaskRuntime


class TwoPartError(Exception):
    def __init__(self, code, place):
        super().__init__(f"{code} at {place}")


def half_then_fail(view, before=int):
    view[: len(view) // 2] = -1
    before()
    raise TwoPartError(7, "the middle")


def test_a_failure_has_its_type_traceback_and_line_and_writes_nothing(rt):
    a = np.zeros(4)
    rt.submit(a.fill, 1)
    future, line = rt.submit(half_then_fail, tm.Out(a)), sys._getframe().f_lineno
    with pytest.raises(TwoPartError, match="7 at the middle") as caught:
        rt.wait()
    assert caught.value is future.exception()
    assert "half_then_fail" in [frame.name for frame in traceback.extract_tb(caught.tb)]
    assert f"{__file__}:{line}" in caught.value.__notes__[0]
    assert a.tolist() == [1] * 4
    rt.submit(np.add, a, 1, out=a)
    rt.wait()
    assert a.tolist() == [2] * 4


def test_dependants_are_skipped_however_late_and_the_others_go_on(rt, gate, tmp_path):
    source, target, other = np.zeros(4), np.zeros(4), np.zeros(4)
    failed = rt.submit(lambda _, view: half_then_fail(view, gate), tm.In(source), tm.Out(target))
    overwrites_input = rt.submit(lambda x: (x.fill(5), (tmp_path / "ran").touch()), tm.Out(source))
    early = [overwrites_input, rt.submit(np.sum, tm.In(target)), rt.submit(str, failed)]
    assert rt.submit(other.fill, 3).result() is None
    until((tmp_path / "ran").exists)  # Dask runs it at once, but it must not count yet
    with pytest.raises(TimeoutError):
        overwrites_input.result(0.3)
    gate.open()
    failed.exception()
    late = [rt.submit(np.copyto, tm.Out(target), 6), rt.submit(np.sum, tm.In(source))]
    for future in early + late:
        assert isinstance(future.exception(), tm.TaskSkipped)
        assert future.exception().__cause__ is failed.exception()
    with pytest.raises(TwoPartError):
        rt.wait()
    assert (source.sum(), target.sum(), other.sum()) == (0, 0, 12)


def test_the_earliest_failure_is_raised_not_the_first_in_time(rt, gate):
    rt.submit(half_then_fail, np.zeros(2), gate)
    rt.submit(int, "text").exception()
    gate.open()
    with pytest.raises(TwoPartError):
        rt.close()


def test_waiting_for_a_view_raises_only_what_reached_it(rt):
    a = rt.array(8, "int64")
    rt.submit(np.copyto, tm.Out(a), 1)
    rt.submit(half_then_fail, a[:4]).exception()
    rt.submit(np.copyto, tm.Out(a[:2]), 2)
    rt.wait(a[4:])
    with pytest.raises(TwoPartError):
        rt.gather(a[:1])
    rt.submit(np.add, a, 10, out=a)
    assert rt.gather(a).tolist() == [11] * 8


def test_a_future_whose_failure_was_raised_already_fails_its_consumer(rt):
    failed = rt.submit(int, "text")
    with pytest.raises(ValueError, match="text"):
        rt.wait()
    rt.submit(str, rt.submit(str, failed))
    with pytest.raises(tm.TaskSkipped, match="has no result") as caught:
        rt.wait()
    assert caught.value.__cause__ is failed.exception()


class NoProblems(Exception):
    def __len__(self):
        return 0


def raise_something_false():
    raise NoProblems("empty")


def raise_with_a_lock():
    raise ValueError("held", threading.Lock())


@pytest.mark.parametrize(
    ("fn", "kind", "text"),
    [
        (lambda: sys.exit(3), SystemExit, "3"),
        (raise_something_false, NoProblems, "empty"),
        (raise_with_a_lock, RuntimeError, "ValueError.*held.*could not be pickled"),
        (lambda: threading.Lock(), TypeError, "result cannot be pickled"),
    ],
)
def test_awkward_outcomes(rt, fn, kind, text):
    rt.submit(fn)
    with pytest.raises(kind, match=text):
        rt.wait()


def test_what_cannot_be_pickled_is_refused_and_changes_nothing(rt):
    a, lock = np.zeros(2), threading.Lock()

    def locked(view):
        with lock:
            view += 1

    rt.submit(a.fill, 1)
    with pytest.raises(TypeError, match="the function locked cannot be pickled"):
        rt.submit(locked, a)
    with pytest.raises(TypeError, match="argument 2 of print cannot be pickled"):
        rt.submit(print, a, lock)
    with pytest.raises(TypeError, match="cannot be pickled"):
        rt.submit(rt.wait)
    rt.wait()
    assert a.tolist() == [1, 1]


def test_cancelling_skips_dependants_and_keeps_the_old_values(rt, gate):
    a, b = np.zeros(2), np.zeros(2)
    rt.submit(lambda view: (gate(), view.fill(1)), a)
    cancelled = rt.submit(a.fill, 2)
    reader = rt.submit(np.copyto, tm.Out(b), tm.In(a))
    assert cancelled.cancel()
    late = rt.submit(np.sum, tm.In(a))
    gate.open()
    rt.wait()
    with pytest.raises(CancelledError):
        cancelled.result()
    assert isinstance(reader.exception(), tm.TaskSkipped)
    assert isinstance(late.exception(), tm.TaskSkipped)
    assert (a.tolist(), b.tolist()) == ([1, 1], [0, 0])


def test_ctrl_c_cancels_what_is_unfinished_and_the_runtime_goes_on(rt, gate):
    a = np.zeros(2)
    first = rt.submit(a.fill, 1)
    first.result()
    rt.submit(gate, a)
    queued = [rt.submit(np.add, a, 1, out=a) for _ in range(200)]
    once_waiting(press_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        rt.wait()
    assert all(future.cancelled() for future in queued)
    assert not first.cancel()
    rt.submit(np.add, a, 10, out=a)
    rt.wait()
    assert a.tolist() == [11, 11]


def test_cancelling_a_coroutine_cancels_the_tasks_of_its_block(client, tmp_path):
    a, gate, futures = np.zeros(2), Gate(tmp_path / "gate"), []

    async def main():
        with DaskRuntime(client) as rt:
            await rt.submit(a.fill, 1)
            futures.extend([rt.submit(gate, a), rt.submit(a.fill, 2)])
            asyncio.current_task().cancel()
            await asyncio.Event().wait()

    try:
        with pytest.raises(asyncio.CancelledError):
            asyncio.run(main())
    finally:
        gate.open()
    assert [future.cancelled() for future in futures] == [True, True]
    assert a.tolist() == [1, 1]


def test_each_failure_of_many_spoils_only_what_it_reached(rt):
    tiles, total = np.zeros((20, 2)), np.zeros(1)
    failed = [rt.submit(np.copyto, tm.Out(tile), "text") for tile in tiles]
    skipped = [rt.submit(np.add, total, tm.In(tile[:1]), out=total) for tile in tiles]
    for index in (7, 3):
        with pytest.raises(TypeError) as caught:
            rt.wait(tm.In(tiles[index]))
        assert caught.value is failed[index].exception()
    assert rt.submit(np.sum, tm.In(tiles[3::4][:2])).result() == 0
    assert rt.submit(np.sum, tm.In(tiles[3:])).exception().__cause__ is failed[4].exception()
    assert all(future.exception().__cause__ is failed[0].exception() for future in skipped)
    with pytest.raises(TypeError) as caught:
        rt.wait()
    assert caught.value is failed[0].exception()
    assert "17 more failed" in caught.value.__notes__[-1]


def test_ctrl_c_within_submit_leaves_the_versions_whole(rt, monkeypatch):
    a = np.zeros(8)
    rt.submit(a.fill, 1)
    table = rt._session.memory.host.table
    remove = table._remove
    monkeypatch.setattr(
        table, "_remove", lambda at: (remove(at), signal.raise_signal(signal.SIGINT))
    )
    with pytest.raises(KeyboardInterrupt):
        rt.submit(np.copyto, tm.Out(a[2:4]), 2)
    monkeypatch.undo()
    rt.wait()
    assert a.tolist() == [1, 1, 2, 2, 1, 1, 1, 1]


def test_a_task_that_kills_every_worker_fails(rt, client, monkeypatch):
    monkeypatch.setattr(client.cluster.scheduler, "allowed_failures", 0)
    rt.submit(os._exit, 1)
    with pytest.raises(KilledWorker):
        rt.wait()


def test_a_closed_client_is_an_error(client, gate):
    own = Client(client.cluster, set_as_default=False)
    rt, a = DaskRuntime(own), np.zeros(2)
    rt.submit(a.fill, 1).result()
    held = rt.submit(gate, a)
    own.close()
    assert isinstance(held.exception(30), ConnectionError)
    with pytest.raises(ConnectionError, match="lost the Dask scheduler"):
        rt.submit(int)
    with pytest.raises(ConnectionError, match="lost the Dask scheduler"):
        rt.close()
    assert a.tolist() == [0, 0]
    with pytest.raises(ConnectionError, match="the client is closed"):
        DaskRuntime(own)


def test_a_scheduler_that_dies_is_an_error(tmp_path):
    address = tmp_path / "scheduler.json"
    command = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--scheduler-file", address]
    command += ["--host=127.0.0.1", "--port=0", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as scheduler:
        try:
            with Client(scheduler_file=address, set_as_default=False, timeout=40) as client:
                rt, a = DaskRuntime(client), np.zeros(2)
                rt.submit(a.fill, 1)
                until(
                    lambda: client.run_on_scheduler(
                        lambda dask_scheduler: len(dask_scheduler.tasks)
                    )
                )
                client._timeout = 0.1  # or it would try to reconnect for as long again
                once_waiting(scheduler.kill)
                with pytest.raises(ConnectionError, match="lost the Dask scheduler"):
                    rt.close()
                assert a.tolist() == [0, 0]
                client._timeout = 40  # which closing heeds too
        finally:
            scheduler.kill()


@pytest.mark.parametrize(
    ("package", "stand_in", "problem"),
    [
        ("distributed", None, "it cannot be imported"),
        ("distributed", SimpleNamespace(__version__="2024.12.1"), "2024.12.1 is installed"),
        ("zarr", SimpleNamespace(__version__="3.1.5"), "3.1.5 is installed"),
    ],
)
def test_a_missing_or_old_package_says_what_to_install(rt, monkeypatch, package, stand_in, problem):
    def use():
        runpy.run_path(tensormap.distributed.__file__)
        rt.open_zarr("a.zarr")

    project = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    floor = re.search(rf"{package}\]?>=([\d.]+)", project)[1]
    wanted = rf"needs {package} {floor} or later, but {problem}.*tensormap-runtime\[dask\]"
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, package, stand_in)
        with pytest.raises(ImportError, match=wanted):
            use()


def test_misuse(rt, client):
    a = np.zeros(2)
    for error, text, misuse in [
        (TypeError, "expected a distributed.Client", lambda: DaskRuntime(client.cluster)),
        (ValueError, "window must be at least 1", lambda: DaskRuntime(client, window=0)),
        (TypeError, "window must be an integer", lambda: DaskRuntime(client, window=1.5)),
        (TypeError, "must be callable", lambda: rt.submit(3)),
        (TypeError, "expected a view", lambda: rt.wait(3)),
        (TypeError, "call its result", lambda: rt.wait(rt.submit(int))),
        (TypeError, "expected a view", lambda: rt.gather([a])),
        (TypeError, "Region", lambda: rt.submit(print, tm.Region(1, 0, 8))),
        (ValueError, "not an array of this runtime", lambda: rt.submit(len, tm.LogicalTensor(3))),
        (ValueError, "not an array of this runtime", lambda: rt.gather(tm.LogicalTensor.of(a))),
        (TypeError, "Python objects", lambda: rt.array(3, object)),
        (ValueError, "one value", lambda: rt.array(3, "f4", fill=[1, 2, 3])),
        (TypeError, "mark it tm.In", lambda: rt.submit(len, np.zeros(2, object))),
        (TypeError, "mark it tm.In", lambda: rt.submit(len, np.ma.array(a))),
        (TypeError, "cannot be brought back", lambda: rt.submit(next, iter([1]))),
    ]:
        with pytest.raises(error, match=text):
            misuse()
    rt.close()
    for misuse in (lambda: rt.submit(int), lambda: rt.array(1, "f4"), lambda: rt.gather(a)):
        with pytest.raises(RuntimeError, match="closed"):
            misuse()


def test_a_callback_may_submit_but_not_wait(rt, gate):
    seen = []

    def callback(future):
        seen.append(rt.submit(abs, -future.result()))
        with pytest.raises(RuntimeError, match="cannot wait") as caught:
            rt.wait()
        seen.append(caught)

    rt.submit(lambda: gate() or 4).add_done_callback(callback)
    gate.open()
    until(lambda: len(seen) == 2)
    assert seen[0].result() == 4


def test_dropping_an_open_runtime_warns_and_frees_the_cluster(client):
    rt, a = DaskRuntime(client), np.zeros(1000)
    rt.submit(a.fill, 1).result()
    held = bytes_held(rt)
    assert held()
    with warnings.catch_warnings(record=True, action="always") as caught:
        del rt
        until(lambda: any("never closed" in str(each.message) for each in caught))
    until(lambda: (gc.collect(), held())[1] == 0)
