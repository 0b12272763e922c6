"""How many threads BLAS and OpenMP get in a task, and that the program gets its own limits back."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from systems import LINUX, thread_cpus
from threadpoolctl import threadpool_info, threadpool_limits

import tensormap as tm

CPUS = thread_cpus()
WORKERS = max(4, len(CPUS))  # so that a task's share is one thread


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


pytestmark = pytest.mark.skipif(
    {pool.get("threading_layer") for pool in threadpool_info() if pool["user_api"] == "blas"}
    != {"pthreads"},
    reason="NumPy's BLAS has no limit for the whole process",
)
several_cpus = pytest.mark.skipif(len(CPUS) < 2 or CPUS[1] > 63, reason="it needs two CPUs")


@pytest.fixture(autouse=True)
def three_threads():
    tm.Runtime(1).submit(int).result()  # lifts the limits of runtimes that other tests left open
    with threadpool_limits(3, "blas"):
        yield


def test_blas_is_limited_while_tasks_run_and_then_restored():
    with tm.Runtime(WORKERS) as rt:
        for _ in range(2):
            inside = rt.submit(blas_threads)
            rt.wait()
            assert (inside.result(), blas_threads()) == ({1}, {3})
        with tm.Runtime(WORKERS) as other:
            rt.submit(int)
            other.submit(int)
        assert rt.submit(blas_threads).result() == {1}
        rt.close()
        assert blas_threads() == {3}
    with tm.Runtime(1) as rt:
        assert rt.submit(blas_threads).result() == {3}


def test_a_result_restores_the_limit_if_nothing_runs():
    with tm.Runtime(WORKERS) as rt:
        for _ in range(20):
            assert (rt.submit(int).result(), blas_threads()) == (0, {3})


@settings(max_examples=60)
@given(st.lists(st.sampled_from(["submit", "wait", "leave", 1, 2, 4]), max_size=8), st.booleans())
def test_the_programs_own_limits_need_not_nest_with_the_runtimes(steps, close_first):
    own, blocks, busy = [3], [], False
    with tm.Runtime(WORKERS) as rt:
        for step in [*steps, *["close"] * close_first, *["leave"] * len(steps)]:
            if step == "submit":
                rt.submit(int)
                busy = True
            elif step in ("wait", "close"):
                getattr(rt, step)()
                busy = False
            elif step != "leave":
                blocks.append(ExitStack())
                blocks[-1].enter_context(threadpool_limits(step, "blas"))
                own.append(step)
            elif blocks:
                blocks.pop().close()
                own.pop()
            assert blas_threads() == {1 if busy else own[-1]}
    assert blas_threads() == {3}


def test_tasks_that_set_limits_do_not_change_the_programs():
    with tm.Runtime(WORKERS) as rt:
        rt.submit(threadpool_limits, 2)
        rt.submit(threadpool_limits, 1)
    assert blas_threads() == {3}


@pytest.mark.parametrize("elsewhere", ["submit", "close"])
def test_one_thread_submits_and_another_closes(elsewhere):
    rt = tm.Runtime(WORKERS)
    with ThreadPoolExecutor(1) as other:  # its thread stays alive
        if elsewhere == "submit":
            inside = other.submit(rt.submit, blas_threads).result()
            rt.close()
        else:
            inside = rt.submit(blas_threads)
            other.submit(rt.close).result()
        assert (inside.result(), blas_threads()) == ({1}, {3})
        with threadpool_limits(2, "blas"):
            assert blas_threads() == {2}


@pytest.mark.needs("fork")
def test_a_forked_child_has_the_programs_limit(script):
    result = script(f"""
        from threadpoolctl import threadpool_info, threadpool_limits
        threadpool_limits(3)
        with tm.Runtime({WORKERS}) as rt:
            rt.submit(int)
            if not os.fork():
                print(threadpool_info()[0]["num_threads"], flush=True)
                os._exit(0)
            os.wait()
    """)
    assert (result.stdout, result.stderr) == ("3\n", "")


@several_cpus
@pytest.mark.parametrize("options", [f"workers={WORKERS}", f"core_mask={1 << CPUS[0]}"])
def test_a_library_first_imported_in_a_task(options, script):
    if not find_spec("sklearn"):
        pytest.skip("it needs scikit-learn, which loads SciPy's OpenBLAS and an OpenMP")
    result = script(f"""
        from threadpoolctl import threadpool_info
        def threads():
            import sklearn
            pools = threadpool_info()
            has_openmp = any(pool["user_api"] == "openmp" for pool in pools)
            return has_openmp, {{pool["num_threads"] for pool in pools}}
        before = min(pool["num_threads"] for pool in threadpool_info())
        with tm.Runtime({options}) as rt:
            print(rt.submit(threads).result())
        print(min(threads()[1]) >= before)
    """)
    assert (result.stdout, result.stderr) == ("(True, {1})\nTrue\n", "")


@several_cpus
@pytest.mark.skipif(not LINUX, reason="only there do new threads inherit a worker's CPUs")
def test_torch_keeps_to_the_core_mask():
    torch = pytest.importorskip("torch")

    def look():
        info = torch.__config__.parallel_info().splitlines()
        counts = {int(line.split()[-1]) for line in info if "_get_max_threads" in line}
        return counts | {torch.get_num_threads()}, thread_cpus()

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with tm.Runtime(core_mask=1 << CPUS[0]) as rt:
            assert rt.submit(look).result() == ({1}, CPUS[:1])
            assert rt.submit(tm.task(look, threads="all")).result() == ({1}, CPUS[:1])
        with tm.Runtime(core_mask=1 << CPUS[0] | 1 << CPUS[1]) as rt:
            assert rt.submit(tm.task(look, threads="all")).result() == ({2}, CPUS[:2])
            counts, cpus = rt.submit(look).result()
            assert (counts, len(cpus)) == ({1}, 1)
        assert look() == ({2}, CPUS)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(("threads", "expected"), [(1, 1), (2, 2), (1000, 3), ("all", 3)])
def test_threads_holds_for_that_task_alone(threads, expected):
    parallel = tm.task(blas_threads, threads=threads)
    with tm.Runtime(WORKERS) as rt:
        seen = [rt.submit(blas_threads if i % 5 else parallel) for i in range(40)]
    assert [future.result() for future in seen] == [{1 if i % 5 else expected} for i in range(40)]
    assert blas_threads() == {3}


def test_all_threads_give_the_plain_calls_bits_in_a_replay_and_after_a_failure():
    x, out = np.random.default_rng(0).random(100_001), np.zeros(2)

    @tm.task(threads="all")
    def dot(x: tm.In, out: tm.Out):
        out[...] = x @ x, *blas_threads()

    with tm.capture() as g:
        dot(x, out)
    with tm.Runtime(WORKERS) as rt:
        for _ in range(2):
            out[...] = 0
            g.run(rt)
            assert out.tolist() == [x @ x, 3]
        rt.submit(tm.task(divmod, threads="all"), 1, 0)
        after = rt.submit(blas_threads)
        with pytest.raises(ZeroDivisionError):
            rt.wait()
        assert (after.result(), blas_threads()) == ({1}, {3})


def test_another_busy_runtime_keeps_its_limit_and_the_parallel_task_warns():
    go = threading.Event()
    with tm.Runtime(WORKERS) as rt, tm.Runtime(WORKERS) as other:
        other.submit(go.wait, 30)
        with pytest.warns(tm.RaceWarning, match="another runtime has unfinished tasks"):
            assert rt.submit(tm.task(blas_threads, threads="all")).result() == {1}
        go.set()
        other.wait()
        assert rt.submit(tm.task(blas_threads, threads="all")).result() == {3}
