"""Runs random programs for a while, and fails on a wrong byte, a hang or growth.

The rounds, in `rounds/`, cover tasks in every form, `tm.parallel` and the map. They have failures,
cancellations, tiny windows, more workers than cores, several submitting threads, a storm of
harmless signals, and Ctrl-C at random moments. The timed run needs Linux.
"""

import argparse
import ctypes
import faulthandler
import functools
import gc
import itertools
import os
import random
import signal
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

from rounds import fused, maps, tasks

import tensormap as tm

ROUNDS = (
    tasks.with_faults,
    tasks.on_one_runtime,
    tasks.from_threads,
    tasks.replayed,
    tasks.recorded,
    tasks.checked,
    tasks.tiny_tasks,
    tasks.by_priority,
    tasks.with_several_cores,
    tasks.tiled,
    tasks.streamed,
    tasks.as_an_executor,
    tasks.gradients,
    fused.fused_alone,
    fused.fused_from_threads,
    fused.fused_among_tasks,
    maps.scheduled_by_hand,
)
WITH_CTRL_C = tasks.interrupted, tasks.interrupted, tasks.interrupted, fused.fused_interrupted

MEMORY_CAP = 2 << 30  # thread stacks count
MOST_GROWTH = {"MB": 16, "thousand objects": 50, "threads": 8, "files": 0}
WARM_UP_ROUNDS = 1500  # until then, windows and free lists are still being filled
HANG_SECONDS = 120
CACHED_FUNCTION = type(functools.cache(id))
M_TRIM_THRESHOLD = -1


def play(rounds, seed):
    """Runs one round, and gives its counts of what it did."""
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
    # The frame's name is all that the dump of a hang can say about the round.
    call = compile("one(rng)", f"<repeat this round with --seed {seed}>", "eval")
    return eval(call, {"one": rounds[seed % len(rounds)], "rng": random.Random(seed)})


def size_of_process():
    """Less what is kept on purpose: caches that have a bound, and the allocator's free memory."""
    for each in gc.get_objects():
        if type(each) is CACHED_FUNCTION and each.cache_info().maxsize:
            each.cache_clear()
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    resident, of_files = map(int, Path("/proc/self/statm").read_text().split()[1:3])
    return {
        "MB": round((resident - of_files) * os.sysconf("SC_PAGESIZE") / 2**20, 1),
        "thousand objects": sys.getallocatedblocks() // 1000,
        "threads": len(os.listdir("/proc/self/task")),
        "files": len(os.listdir("/proc/self/fd")),
    }


def exit_unless_interrupted(unraisable):
    """Python drops an exception in a finalizer or a callback. Only Ctrl-C may end that way."""
    if unraisable.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(unraisable)
        faulthandler.dump_traceback()
        os._exit(1)


def listed(counts):
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def soak(rounds, seconds, first_seed):
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    # Or glibc raises it as it goes, and each thread's heap stays as large as it has ever been.
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 1 << 17)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.signal(signal.SIGPROF, lambda *_: None)
    signal.setitimer(signal.ITIMER_PROF, 1e-3, 1e-3)
    start, done, sizes, warm = time.monotonic(), Counter(), [], []
    try:
        for seed in itertools.count(first_seed):
            done.update(play(rounds, seed))
            if time.monotonic() - start >= seconds * (len(sizes) + 1) / 10:
                sizes.append(size_of_process())
                if seed - first_seed >= WARM_UP_ROUNDS:
                    warm.append(sizes[-1])
                print(f"{seed - first_seed + 1:,} rounds: {listed(sizes[-1])}", flush=True)
                if len(sizes) == 10:
                    break
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    print(listed(done))
    assert all(done.values()), "a round never did what it is there for"
    if len(warm) < 2:
        print("No wrong byte or hang. The run was too short to judge growth.")
        return
    for name, most in MOST_GROWTH.items():
        assert warm[-1][name] - warm[0][name] <= most, f"the process grew, in {name}"
    print("No wrong byte, hang or growth.")


def main():
    every = ROUNDS + WITH_CTRL_C
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0, help="that of the first round")
    parser.add_argument("--only", choices=sorted({each.__name__ for each in every}))
    parser.add_argument("--once", action="store_true", help="each round once, without signals")
    arguments = parser.parse_args()
    faulthandler.enable()  # a crash names its round, as a hang does
    sys.unraisablehook = exit_unless_interrupted
    warnings.simplefilter("error", tm.RaceWarning)
    warnings.simplefilter("ignore", tm.PerformanceWarning)
    if arguments.once:
        for seed in range(arguments.seed, arguments.seed + len(ROUNDS)):
            print(listed(play(ROUNDS, seed)))
    else:
        rounds = [each for each in every if arguments.only in (None, each.__name__)]
        soak(rounds, arguments.minutes * 60, arguments.seed)


if __name__ == "__main__":
    main()
