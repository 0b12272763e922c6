"""What a task costs: beside other runtimes, over a long run, and when tasks fight for the GIL."""

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import stencil
from harness import best_times, duration, in_new_process, main, peak_mb, table, verdict
from stencil import WIDTH, WORKERS, Contender

import tensormap as tm


def per_task(contenders: Mapping[str, tuple[Contender, int]], rounds: int) -> dict[str, float]:
    """The best seconds per empty task of contenders that take turns, each with its steps."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, (contender, steps) in contenders.items():
            best[name] = min(best[name], contender(steps, 0) / (steps * WIDTH))
    return best


def ratios(title: str, costs: Mapping[str, float], targets: list[tuple[str, str, int]]) -> None:
    header = "tensormap", "per task", "peer", "per task", "ratio", "target", ""
    rows = []
    for ours, peer, target in targets:
        ratio = costs[peer] / costs[ours]
        times = ours, duration(costs[ours]), peer, duration(costs[peer])
        rows.append((*times, f"{ratio:.1f}x", f"{target}x", verdict(ratio >= target)))
    table(title, header, rows)


def python() -> None:
    contenders = {
        "`rt.submit`": (stencil.python_tasks, 1000),
        "`@tm.task`": (stencil.decorated_tasks, 1000),
        "`dask.threaded.get`": (stencil.dask_threads, 100),
        "`ThreadPoolExecutor`": (stencil.thread_pool, 300),
    }
    names = list(contenders)
    peers = (names[2], 70), (names[3], 6)
    targets = [(ours, peer, target) for ours in names[:2] for peer, target in peers]
    ratios("Empty Python tasks", per_task(contenders, rounds=5), targets)


def native() -> None:
    contenders = {
        "from C": (stencil.from_c, 4000),
        "replay": (stencil.replay, 500),
        "OpenMP `depend`": (stencil.openmp, 1000),
        "StarPU": (stencil.starpu, 200),
    }
    targets = [("from C", "OpenMP `depend`", 2), ("from C", "StarPU", 10)]
    targets.append(("replay", "OpenMP `depend`", 6))
    ratios("Empty native tasks", per_task(contenders, rounds=3), targets)


def recording() -> None:
    recorded = partial(stencil.python_tasks, record=True)
    costs = per_task({"off": (stencil.python_tasks, 500), "on": (recorded, 500)}, rounds=100)
    added = costs["on"] / costs["off"] - 1
    row = duration(costs["off"]), duration(costs["on"]), f"{added:.0%}", "25% at most"
    header = "`record=False`", "`record=True`", "added", "target", ""
    table("Recording an empty task", header, [(*row, verdict(added <= 0.25))])


def _long_run(tasks: int) -> tuple[float, float]:
    seconds = stencil.python_tasks(tasks // WIDTH, 0)
    return seconds / tasks, peak_mb()


def long_run() -> None:
    (short, small), (long, large) = (in_new_process(_long_run, 10**power) for power in (6, 7))
    rows = [
        ("time per task", duration(short), duration(long), verdict(long <= 1.2 * short)),
        ("peak memory", f"{small:.1f} MB", f"{large:.1f} MB", verdict(large <= 1.05 * small)),
    ]
    table("A long run", ("", "1 million tasks", "10 million", "the same, to 20% and 5%"), rows)


def hold_the_gil(x: Any, repeats: int) -> None:
    total = 0
    for i in range(repeats):
        total += i


def drop_the_gil_often(x: Any, repeats: int) -> None:
    for _ in range(repeats):
        np.negative(x, out=x)  # NumPy drops the GIL from 500 elements on


def _per_call(task: Callable[..., None], length: float, seconds: float) -> tuple[float, float]:
    """Seconds per call in order and as a task, with the task sized to take `length` in order."""
    rows, repeats = list(np.ones((WIDTH, 2048))), 1000
    in_order = best_times({"": partial(task, rows[0], repeats)}, 40, 0.002)[""]
    for _ in range(3):  # the machine's speed may change after the sizing
        repeats = round(repeats * length / in_order)
        calls = [(row, repeats) for row in rows] * round(seconds / length / WIDTH)
        runs = {run.__name__: partial(run, task, calls) for run in (_in_order, _as_tasks)}
        in_order, ours = (best / len(calls) for best in best_times(runs, 15, 0).values())
        if 0.9 < in_order / length < 1.2:
            break
    return in_order, ours


def _gil_rows() -> Iterator[tuple[str, ...]]:
    for name, task in (("holds the GIL", hold_the_gil), ("drops it often", drop_the_gil_often)):
        for length in (10e-6, 30e-6, 100e-6):
            in_order, ours = _per_call(task, length, 0.04)
            ratio = ours / in_order
            yield name, duration(in_order), duration(ours), f"{ratio:.2f}x", verdict(ratio <= 1.3)


def _in_order(task: Callable[..., None], calls: list[tuple[Any, int]]) -> None:
    for row, repeats in calls:
        task(row, repeats)


def _as_tasks(task: Callable[..., None], calls: list[tuple[Any, int]]) -> None:
    with tm.Runtime(WORKERS) as rt:
        for row, repeats in calls:
            rt.submit(task, tm.InOut(row), repeats)


def gil() -> None:
    header = "task", "in order", "as a task", "time", "1.3x at most"
    table("Short tasks that cannot gain from a second core", header, _gil_rows())


def pure_python() -> None:
    """Run this one on a free-threaded interpreter."""
    times = [_per_call(hold_the_gil, length, 0.15) for length in (100e-6, 1e-3)]
    rows = [(duration(alone), duration(ours), f"{alone / ours:.2f}x") for alone, ours in times]
    gil = "with" if getattr(sys, "_is_gil_enabled", lambda: True)() else "without"
    table(f"Pure-Python tasks, {gil} the GIL", ("in order", "as a task", "speed-up"), rows)


if __name__ == "__main__":
    sections = python, native, recording, long_run, gil, pure_python
    main({section.__name__: section for section in sections}, __doc__)
