"""The programs in examples/, beside the same calls in order and beside dask.array."""

import runpy
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import (
    duration,
    in_new_process,
    keep_freed_memory,
    main,
    peak_mb,
    table,
    timed,
    verdict,
)
from threadpoolctl import threadpool_limits

import tensormap as tm

EXAMPLES = Path(__file__).parents[1] / "examples"
WORKERS, ROUNDS = 2, 9
JACOBI_STEPS = 20


def _speedup_row(path: Path) -> tuple[str, ...]:
    example = runpy.run_path(str(path))
    inputs, run = example["make"](), example["run"]
    arrays, twins = ([array.copy() for array in inputs] for _ in range(2))
    with tm.capture() as graph:
        run(*arrays)

    def as_tasks() -> None:
        with tm.Runtime(WORKERS):
            run(*arrays)

    def two_copies() -> None:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(run, *twins)
            run(*arrays)

    def seconds(contender: Callable[[], None]) -> float:
        for array, original in zip(arrays + twins, inputs * 2, strict=True):
            array[...] = original
        return timed(contender)

    contenders = partial(run, *arrays), as_tasks, two_copies
    in_order, ours, both = np.min([list(map(seconds, contenders)) for _ in range(ROUNDS)], axis=0)
    times = map(duration, (in_order / len(graph), in_order, ours))
    ratio, limit = in_order / ours, 2 * in_order / both
    return f"`{path.name}`", *times, f"{ratio:.2f}x", verdict(ratio >= 1.8), f"{limit:.2f}x"


def speedups() -> None:
    """The last column is what the machine allows: two unrelated runs on two plain threads."""
    header = "example", "mean task", "in order", "two workers", "ratio", "1.8x", "two copies"
    keep_freed_memory()
    with threadpool_limits(1, "blas"):
        table("The examples", header, map(_speedup_row, sorted(EXAMPLES.glob("*.py"))))


def _relax_block(relax: Callable[..., None], src: Any) -> Any:
    """The example's own kernel, into a new block with the same border."""
    dst = np.empty_like(src)
    dst[[0, -1]], dst[:, [0, -1]] = src[[0, -1]], src[:, [0, -1]]
    relax(src, dst[1:-1, 1:-1])
    return dst


def _jacobi(contender: str) -> tuple[float, float, float]:
    """Seconds, the MB by which the process grew at most, and the sum of the result."""
    import dask.array as da

    example = runpy.run_path(str(EXAMPLES / "jacobi.py"))
    before = peak_mb()
    a, b = example["make"]()
    if contender == "tensormap":
        start = time.perf_counter()
        with tm.Runtime(WORKERS):
            example["run"](a, b, JACOBI_STEPS)
    else:
        del b
        kernel = partial(_relax_block, example["relax"].__wrapped__)
        grid = da.from_array(a, chunks=(257, -1), name=False)
        start = time.perf_counter()
        for _ in range(JACOBI_STEPS):
            grid = grid.map_overlap(kernel, depth={0: 1}, boundary="none", meta=a[:0])
        a = grid.compute(scheduler="threads", num_workers=WORKERS)
    seconds = time.perf_counter() - start
    return seconds, peak_mb() - before, float(a.sum())


def _jacobi_rows() -> Iterator[tuple[str, ...]]:
    runs = [[in_new_process(_jacobi, name) for name in ("tensormap", "dask")] for _ in range(3)]
    (our_time, our_peak, our_sum), (time_, peak, sum_) = np.min(runs, axis=0)
    assert our_sum == sum_, "the two programs disagree"
    ratio = time_ / our_time
    yield "time", duration(our_time), duration(time_), f"{ratio:.1f}x", "3x", verdict(ratio >= 3)
    ratio, peaks = peak / our_peak, (f"{our_peak:.0f} MB", f"{peak:.0f} MB")
    yield "peak memory", *peaks, f"{ratio:.1f}x", "2x", verdict(ratio >= 2)


def jacobi() -> None:
    header = "", "tensormap", "`dask.array`", "ratio", "target", ""
    table(f"Jacobi, {JACOBI_STEPS} steps", header, _jacobi_rows())


if __name__ == "__main__":
    main({"speedups": speedups, "jacobi": jacobi}, __doc__)
