"""What max_bytes saves, and what tm.Reduce costs beside partial sums that are made by hand."""

import runpy
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import (
    best_times,
    duration,
    in_new_process,
    keep_freed_memory,
    main,
    peak_mb,
    table,
    verdict,
)

import tensormap as tm

WORKERS, LOADS, MB, LIMIT = 2, 600, 2**20, 64


def _load(index: int) -> Any:
    return np.full(4 * MB // 8, float(index))


def _add(total: Any, part: Any) -> None:
    for _ in range(8):  # slower than a load, or nothing would pile up
        total += part


def _stream(form: str, max_bytes: int | None) -> tuple[float, float]:
    """Seconds, and the peak of the process in MB."""
    total, start = _load(0), time.perf_counter()
    with tm.Runtime(WORKERS, max_bytes=max_bytes) as rt:
        for index in range(LOADS):
            if form == "the plain loop":
                _add(total, _load(index))
            else:
                part = rt.submit(_load, index) if form == "loaded by tasks" else _load(index)
                rt.submit(_add, total, tm.In(part))
                del part
    seconds = time.perf_counter() - start
    assert total[-1] == 8 * sum(range(LOADS))
    return seconds, peak_mb()


def memory() -> None:
    seconds, plain = in_new_process(_stream, "the plain loop", None)
    rows = [("the plain loop", "", duration(seconds), f"{plain:.0f} MB", "")]
    for form in "loaded by the loop", "loaded by tasks":
        for limit in 2**40, LIMIT * MB:
            seconds, peak = in_new_process(_stream, form, limit)
            name, met = (
                (f"{LIMIT} MB", verdict(peak <= plain + LIMIT)) if limit < 2**40 else ("none", "")
            )
            rows.append((form, name, duration(seconds), f"{peak:.0f} MB", met))
    header = "", "`max_bytes`", "time", "peak memory", f"{LIMIT} MB above the plain loop at most"
    table(f"{LOADS} loads of 4 MB into one accumulator", header, rows)


def reduce() -> None:
    keep_freed_memory()
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "kmeans.py"))
    points, start = example["make"]()
    assign, move = example["assign"], example["move"]
    tiles = list(tm.tiles(len(points), 8192))

    def gather(sums: Any, counts: Any, centres: Any) -> None:
        move.__wrapped__(centres, sums.sum(axis=0), counts.sum(axis=0))
        sums[...], counts[...] = 0, 0

    def partial_sums(rt: tm.Runtime, centres: Any) -> None:
        sums, counts = (
            np.zeros((len(tiles), *centres.shape)),
            np.zeros((len(tiles), len(centres)), int),
        )
        for _ in range(8):
            for t, own_sums, own_counts in zip(tiles, sums, counts, strict=True):
                assign(points[t.inner], centres, tm.InOut(own_sums), tm.InOut(own_counts))
            rt.submit(gather, sums, counts, centres)

    def shared(rt: tm.Runtime, centres: Any) -> None:
        sums, counts = np.zeros_like(centres), np.zeros(len(centres), int)
        for _ in range(8):
            for t in tiles:
                assign(points[t.inner], centres, tm.InOut(sums), tm.InOut(counts))
            move(centres, sums, counts)

    def run(program: Callable[[tm.Runtime, Any], None]) -> Any:
        centres = start.copy()
        with tm.Runtime(WORKERS) as rt:
            program(rt, centres)
        return centres

    programs = {
        "partial sums by hand": partial_sums,
        "`tm.Reduce`": lambda _, centres: example["run"](points, centres),
        "one shared accumulator": shared,
    }
    np.testing.assert_allclose(run(partial_sums), run(programs["`tm.Reduce`"]))
    times = best_times({name: partial(run, each) for name, each in programs.items()}, 7, 0)
    speeds = {name: times["partial sums by hand"] / seconds for name, seconds in times.items()}
    rows = [
        (name, duration(times[name]), f"{speed:.2f}x", verdict(speed >= 0.95) * ("Reduce" in name))
        for name, speed in speeds.items()
    ]
    table("k-means", ("", "time", "speed", "0.95x"), rows)


if __name__ == "__main__":
    main({"memory": memory, "reduce": reduce}, __doc__)
