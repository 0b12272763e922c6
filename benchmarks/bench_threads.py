"""One large matrix product as a task, against the plain call on all of BLAS's threads."""

from functools import partial

import numpy as np
from harness import best_times, duration, main, table, verdict

import tensormap as tm

SIZE, TARGET = 2000, 0.95


def product() -> None:
    a, out = np.random.default_rng(0).random((SIZE, SIZE)), np.empty((SIZE, SIZE))

    def as_task(rt: tm.Runtime, threads: str | None) -> None:
        rt.submit(tm.task(np.matmul, threads=threads), tm.In(a), tm.In(a), out=tm.Out(out))
        rt.wait()

    with tm.Runtime() as rt:
        contenders = {
            "the plain call": partial(np.matmul, a, a, out=out),
            "a task": partial(as_task, rt, None),
            'a task with `threads="all"`': partial(as_task, rt, "all"),
        }
        times = best_times(contenders, rounds=12)
    plain, one_thread, all_threads = (
        [name, duration(time), f"{times['the plain call'] / time:.2f}x"]
        for name, time in times.items()
    )
    met = times["the plain call"] / times[all_threads[0]] >= TARGET
    table(
        f"A {SIZE} x {SIZE} matrix product in float64",
        ["run as", "time", "speed", "target", ""],
        [[*plain, "", ""], [*one_thread, "", ""], [*all_threads, f"{TARGET}x", verdict(met)]],
    )


if __name__ == "__main__":
    main({"product": product}, __doc__)
