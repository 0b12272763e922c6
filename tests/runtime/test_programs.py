"""The promise: memory ends bit for bit as if the calls had run in order."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from runtime.programs import Memory, check_program, random_program, run_in_order, submit_step

import tensormap as tm

pytestmark = pytest.mark.filterwarnings(
    "error::tensormap.RaceWarning", "ignore::tensormap.PerformanceWarning"
)
settings = pytest.mark.parametrize(
    ("workers", "window"), [(workers, window) for workers in (1, 2, 8) for window in (1, 7, 16384)]
)


@settings
def test_random_programs(workers, window):
    for seed in range(8):
        with tm.Runtime(workers, window=window) as rt:
            check_program(random_program(f"{seed} {workers} {window}", 120), rt)


@settings
def test_failures_and_cancellations_skip_exactly_the_dependants(workers, window):
    fates = Counter()
    with tm.Runtime(workers, window=window) as rt:  # each program finds it usable again
        for seed in range(20):
            fates.update(check_program(random_program(f"{seed} {workers} {window}", 50, 0.04), rt))
    assert min(fates["done"], fates["skipped"]) > 100
    assert fates["failed"] > 5


@pytest.mark.parametrize("workers", [1, 4])
def test_a_tiny_memory_limit_changes_nothing(workers):
    with tm.Runtime(workers, max_bytes=1) as rt:
        for seed in range(6):
            check_program(random_program(seed, 80, seed % 2 * 0.02), rt)


@pytest.mark.parametrize("method", ["bbox", "hbb", "gcd"])
def test_a_false_edge_changes_nothing_and_skips_nothing(method):
    with tm.Runtime(4, method=method) as rt:
        for seed in range(10):
            check_program(random_program(seed, 60, 0.02), rt)


@pytest.mark.parametrize("option", ["record", "check"])
def test_recording_and_checking_change_nothing(option):
    with tm.Runtime(4, **{option: True}) as rt:
        for seed in range(4):
            check_program(random_program(seed, 60, 0.01), rt)


@settings
def test_replay(workers, window):
    for seed in range(3):
        steps, memory, expected, futures = random_program(seed, 80), Memory(), Memory(), []
        with tm.capture() as graph:
            for step in steps:
                futures.append(submit_step(graph, step, memory, futures))
        assert np.array_equal(memory, expected)
        with tm.Runtime(workers, window=window, record=seed == 2) as rt:
            for _ in range(3):
                graph.run(rt)
                run_in_order(steps, expected)
                assert np.array_equal(memory, expected)


@pytest.mark.parametrize("window", [1, 7, 16384])
def test_several_threads_submit_at_once(window):
    with tm.Runtime(3, window=window) as rt, ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda seed: check_program(random_program(seed, 100), rt), range(8)))


def test_several_threads_submit_on_one_array():
    count = np.zeros(3)

    def add_ones(_):
        for _ in range(2000):
            rt.submit(np.add, tm.In(count), 1, out=tm.Out(count))

    with tm.Runtime(4, window=64) as rt, ThreadPoolExecutor(4) as threads:
        list(threads.map(add_ones, range(4)))
    assert count.tolist() == [8000] * 3
