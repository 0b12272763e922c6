"""tm.parallel among threads, processes, signals and tasks, and what it costs in memory."""

import mmap
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from parallel.generated import assert_same, define

import tensormap as tm
from tensormap._parallel import recording_tiles


def relax(u, steps):
    for _ in range(steps):
        old = u.copy()
        u[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])
        u[:, 0] = u[:, 1]
        u[-1, :] = 0
        u[3, 4] = 1.0
    return u


def grid(seed=0, size=400):
    return np.random.default_rng(seed).random((size, size))


@pytest.mark.parametrize("workers", [1, 2, 8])
def test_many_threads_at_once(workers):
    parallel = tm.parallel(relax, workers=workers)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda seed: parallel(grid(seed), 30), range(8)))
    assert_same(results, [relax(grid(seed), 30) for seed in range(8)])
    assert parallel.explain().count(": fused") == 5


SHARED = np.zeros(200_000)


@tm.parallel(workers=2)
def add_shared(a):
    SHARED[:] = SHARED * 2 + a
    return SHARED.sum()


@pytest.mark.parametrize("slowly_filled", ["argument", "global"])
def test_in_a_block_it_follows_the_tasks_that_conflict(slowly_filled):
    a, unrelated = np.zeros_like(SHARED), np.zeros(4)
    SHARED[:] = 0
    release = threading.Event()

    def fill(x):
        time.sleep(0.05)  # only a call that does not wait is the worse for this
        x[:] = 1

    with tm.Runtime(2) as rt:
        blocked = rt.submit(lambda _: release.wait(60), unrelated)
        rt.submit(fill, a if slowly_filled == "argument" else SHARED)
        total = add_shared(a)
        assert not blocked.done()
        release.set()
    assert total == a.size * (1 if slowly_filled == "argument" else 2)


def test_as_a_task_it_is_ordered_by_its_globals():
    SHARED[:] = 0
    with pytest.warns(tm.PerformanceWarning, match="SHARED"), tm.Runtime(2) as rt:
        totals = [rt.submit(add_shared, tm.In(np.ones_like(SHARED))) for _ in range(10)]
    assert [total.result() / SHARED.size for total in totals] == [2**k - 1 for k in range(1, 11)]
    assert ": fused" in add_shared.explain()


def test_in_a_task_it_starts_no_threads(script):
    source = """
        @tm.task
        @tm.parallel(workers=8)
        def f(a):
            before = thread_count()
            a[:] = a * 2 + 1
            return thread_count() - before

        with tm.Runtime(2):
            inside = f(np.zeros(10**7))
        assert (inside.result(), f(np.zeros(10**7))) == (0, 7)
    """
    script(source, check=True)


def test_the_report_has_its_tiles_by_line(script, tmp_path):
    source = """
        @tm.parallel(workers=2)
        def smooth(a, b):
            for _ in range(5):
                b[1:-1] = 0.5 * (a[:-2] + a[2:])
                a[1:-1] = np.sqrt(b[1:-1]) + 1
            return a.sum()

        smooth(np.ones(10**6), np.ones(10**6))
    """
    report = tmp_path / "report.html"
    said = script(source, "-m", "tensormap", "run", "--report", report, check=True).stderr
    assert "smooth" in said
    assert "no tm.Runtime" not in said
    assert "np.sqrt(b[1:-1]) + 1" in report.read_text()


@pytest.mark.needs("fork")
def test_a_forked_child_has_workers_of_its_own(script):
    source = """
        import os, signal

        @tm.parallel(workers=2)
        def f(a):
            a[:] = a * 2 + 1
            child = os.fork()
            signal.alarm(60)
            a[:] = a * 2 + 1
            return child

        a = np.zeros(10**6)
        child = f(a)
        assert (a == 3).all()
        assert not child or os.waitpid(child, 0)[1] == 0
    """
    script(source, check=True)


def test_signal_handlers_and_ctrl_c_see_whole_statements(script):
    source = """
        import signal

        @tm.parallel(workers=2)
        def forever(a, b):
            while True:
                b[:] = a * 1 + 1
                a[:] = b * 1 + 1

        def check():
            assert a.min() == a.max() and b.min() == b.max() and abs(a[0] - b[0]) == 1

        def handler(*_):
            check()
            seen.append(a[0])
            if len(seen) % 3 == 0:
                raise KeyboardInterrupt
            set_alarm(0.003)

        a, b, seen = np.zeros(200_000), np.full(200_000, -1.0), []
        signal.signal(ALARM, handler)
        for _ in range(10):
            try:
                set_alarm(0.02)
                forever(a, b)
            except KeyboardInterrupt:
                check()
        assert a[0] > 0 and ": fused" in forever.explain()
    """
    script(source, check=True)


def test_a_daemon_thread_may_be_inside_at_exit(script):
    source = """
        import threading

        @tm.parallel(workers=2)
        def forever(a, started):
            while True:
                a[:] = a * 1 + 1
                started.set()

        started = threading.Event()
        threading.Thread(target=forever, args=(np.zeros(10**6), started), daemon=True).start()
        started.wait()
    """
    script(source, check=True)


def test_two_mappings_of_one_file(tmp_path):
    def shift(a, b):
        a[1:] = b[:-1] * 2 + 1

    expected = np.arange(200_000.0)
    expected.tofile(tmp_path / "data")
    with open(tmp_path / "data", "r+b") as file:
        a, b = (np.frombuffer(mmap.mmap(file.fileno(), 0)) for _ in "ab")
    tm.parallel(shift, workers=2)(a, b)
    shift(expected, expected)
    assert_same(a, expected)


def chain(a):
    x = a * 2 + 1
    for _ in range(20):
        y = x[1:] - x[:-1]
        x = np.sqrt(np.abs(y)) + a[: len(y)]
    return np.cumsum(x, axis=0) * 2 + 1


@pytest.mark.parametrize(("fn", "arguments"), [(relax, [40]), (chain, [])])
def test_peak_memory_is_no_more_than_numpys(fn, arguments):
    def peak(function):
        u = grid(size=700)
        tracemalloc.start()
        try:
            function(u, *arguments)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    parallel = tm.parallel(fn)
    # The first call rewrites it, and any may meet what a thread of an earlier test allocates.
    assert min(peak(parallel) for _ in range(4)) <= peak(fn) + 20_000


def test_explain():
    @tm.parallel
    def f(a, m, flag):
        count = len(a) + 1
        b = np.sin(a) * count
        c = m[0] * 2
        d = (2 * m + 1) @ m
        e = np.roll(a, 1)
        if flag:
            return 0
        return b, c, d, e

    assert f.explain().endswith("has not been called")
    f(np.ones(10**5), grid(), False)
    first = f.__wrapped__.__code__.co_firstlineno + 2
    assert f.explain().splitlines()[1:] == [
        f"  line {first}: not fused: count = len(a) + 1",
        "      it computes no array",
        f"  line {first + 1}: fused: b = np.sin(a) * count",
        f"  line {first + 2}: not fused: c = m[0] * 2",
        "      its arrays are small",
        f"  line {first + 3}: partly fused: d = (2 * m + 1) @ m",
        "      (2 * m + 1) @ m: matrix products run as written, on BLAS's own threads",
        f"  line {first + 4}: not fused: e = np.roll(a, 1)",
        "      np.roll(a, 1): it has no fused form",
        f"  line {first + 5}: not fused: if flag:",
        "      it computes no array",
        f"  line {first + 7}: not fused: return (b, c, d, e)",
        "      it computes no array",
    ]


def test_a_loop_that_has_run_on_small_arrays_still_fuses_large_ones():
    parallel = tm.parallel(relax)
    for _ in range(50):
        parallel(grid(size=6), 100)
    assert ": fused" not in parallel.explain()
    assert_same(parallel(grid(), 1), relax(grid(), 1))
    assert ": fused" in parallel.explain()


def test_a_loop_that_runs_as_written_is_fused_again_when_it_becomes_slow():
    """Its first passes are quick for their operations, yet too long to go unwatched."""
    source = f"""def f(a):
        for step in range(16):
            sum(range(3000{" + 0 * step" * 50}))
            if step == 14:
                time.sleep(0.01)
            if step == 15:
                a[:] = a * 2 + 1
    """
    parallel = tm.parallel(define(source, time=time))
    parallel(grid())
    assert "line 7: fused" in parallel.explain()


def test_a_statement_that_gains_nothing_is_given_up_at_that_size_only():
    parallel = tm.parallel(define("def f(a):\n    return a + 1\n"), workers=1)

    def has_tiles(size):
        with recording_tiles() as recording:
            assert_same(parallel(np.zeros(size)), np.ones(size))
        return bool(recording.tasks)

    assert [has_tiles(200_000) for _ in range(4)] == [True, True, False, False]
    assert all(has_tiles(2_000_000) for _ in range(3))


@pytest.mark.parametrize(("size", "verdict"), [(150, "not fused"), (800, "fused")])
def test_a_small_expression_joins_only_a_batch_that_is_worth_keeping(size, verdict):
    fn = define("def f(a, b):\n    a[:] = b * 2 + 1\n    a[0] = a[1] * 3 - a[2]\n    return a\n")
    parallel = tm.parallel(fn)
    with np.errstate(all="ignore"):  # or warnings that are errors would end each batch
        assert_same(parallel(grid(0, size), grid(1, size)), fn(grid(0, size), grid(1, size)))
    assert "line 2: fused" in parallel.explain()
    assert f"line 3: {verdict}" in parallel.explain()


def test_scipys_loops_keep_to_one_thread_only_if_it_must_hear_of_their_errors():
    special = pytest.importorskip("scipy.special")
    parallel = tm.parallel(define("def f(a):\n    return erf(a)\n", erf=special.erf), workers=2)

    def tiles():
        with recording_tiles() as recording:
            parallel(np.zeros(40_000))  # enough to share, and too little to cut for one worker
        return len(recording.tasks)

    assert tiles() == 2
    with special.errstate(domain="warn"):
        assert tiles() == 1
