"""Runs random programs for a while, and fails on a wrong byte, a hang or growth.

The programs have failures, cancellations, tiny windows, more workers than cores, replays, several
submitting threads, a storm of harmless signals, and Ctrl-C at random moments.
"""

import argparse
import faulthandler
import itertools
import os
import random
import resource
import signal
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from runtime.programs import Memory, check_program, random_program, run_in_order, submit_step

import tensormap as tm

MEMORY_CAP = 2 << 30  # thread stacks count
MOST_GROWTH_MB = 16
HANG_SECONDS = 120


def new_runtime(rng):
    return tm.Runtime(
        rng.choice((1, 2, 3, 8, 32)),
        core_mask=rng.choice((None, None, 1, 0xFF)),
        window=rng.choice((1, 2, 7, 64, 16384)),
        method=rng.choice(("exact", "exact", "bbox", "hbb", "gcd")),
        record=rng.random() < 0.2,
        max_bytes=rng.choice((None, None, 1, 256)),
    )


def with_faults(rng):
    with new_runtime(rng) as rt:
        for _ in range(3):
            check_program(random_program(rng.random(), 100, rng.choice((0, 0.005, 0.05))), rt)
    return 300


def from_threads(rng):
    programs = [random_program(rng.random(), 100) for _ in range(3)]
    with new_runtime(rng) as rt, ThreadPoolExecutor(3) as threads:
        list(threads.map(check_program, programs, [rt] * 3))
    return 300


def replayed(rng):
    steps, memory, expected, futures = (
        random_program(rng.random(), 100),
        Memory(),
        Memory(),
        [],
    )
    with tm.capture() as graph:
        for step in steps:
            futures.append(submit_step(graph, step, memory, futures))
    with new_runtime(rng) as rt:
        for _ in range(3):
            graph.run(rt)
            run_in_order(steps, expected)
    assert np.array_equal(memory, expected)
    return 300


def tiny_tasks(rng):
    """Fast enough to fill the window, and to make the workers sleep and wake."""
    count, width = rng.choice((1000, 5000)), rng.choice((1, 8))
    x, sums = np.ones(1), np.zeros((width, 2, 1))
    with new_runtime(rng) as rt:
        for dx1, dx2 in itertools.islice(itertools.cycle(sums), count):
            if rng.random() < 0.1:
                rt.submit(tm.div_grad, x, x, x, out=(dx1, dx2), accumulate=True)
            else:
                rt.submit(np.add, dx1, 1, out=dx1)
    assert (sums[:, 0] == count / width).all()
    return count


def interrupted(rng):
    """After Ctrl-C, memory is that of the tasks that ran, in order."""
    steps, memory, futures = random_program(rng.random(), 100), Memory(), []
    rt = new_runtime(rng)
    try:
        with rt:
            signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-4, 8e-3))
            for step in steps:
                futures.append(submit_step(rt, step, memory, futures))
            rt.wait()
            time.sleep(0.1)
            raise KeyboardInterrupt  # Python drops one that strikes inside a finalizer
    except KeyboardInterrupt:
        assert all(future.done() for future in futures)
    cancelled = {index for index, future in enumerate(futures) if future.cancelled()}
    outcomes = [Memory(), Memory()]
    for extra, expected in enumerate(outcomes):  # one more may have gone in, its future unseen
        run_in_order(steps[: len(futures) + extra], expected, cancelled)
    assert any(np.array_equal(memory, expected) for expected in outcomes)
    return len(futures)


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def soak(seconds, first_seed):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    warnings.simplefilter("error", tm.RaceWarning)
    warnings.simplefilter("ignore", tm.PerformanceWarning)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.signal(signal.SIGPROF, lambda *_: None)
    signal.setitimer(signal.ITIMER_PROF, 1e-3, 1e-3)
    kinds = with_faults, with_faults, from_threads, replayed, tiny_tasks, interrupted, interrupted
    start, tasks, sizes = time.monotonic(), 0, []
    for seed in itertools.count(first_seed):
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        try:
            tasks += kinds[seed % len(kinds)](random.Random(seed))
        except BaseException as error:
            error.add_note(f"Repeat this round with --seed {seed}")
            raise
        if time.monotonic() - start >= seconds * (len(sizes) + 1) / 10:
            sizes.append(resident_mb())
            print(
                f"{seed - first_seed + 1:,} rounds, {tasks:,} tasks, {sizes[-1]:.1f} MB", flush=True
            )
            if len(sizes) == 10:
                break
    signal.setitimer(signal.ITIMER_PROF, 0)
    assert sizes[-1] - sizes[2] < MOST_GROWTH_MB, "the process grew"
    print("No wrong byte, hang or growth.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0, help="that of the first round")
    arguments = parser.parse_args()
    soak(arguments.minutes * 60, arguments.seed)
