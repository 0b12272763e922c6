"""What a call costs in each of its forms, and how failures and large results scale."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from harness import duration, in_new_process, main, peak_mb, table, verdict

import tensormap as tm

WORKERS, WIDTH, CALLS, ROUNDS = 2, 64, 20_000, 9
SCALE = 0.25


def nothing(*arguments: Any) -> None:
    pass


def names_globals(*arguments: Any) -> None:
    if not arguments:
        nothing(np.pi * SCALE)


@dataclass
class Cell:
    left: Any
    middle: Any
    right: Any
    out: Any

    def step(self) -> None:
        pass


def _fail(*arguments: Any) -> None:
    raise ArithmeticError


def _stencil(zeros: Callable[..., Any]) -> list[tuple[Any, ...]]:
    """Three reads and one write for each call, as in bench_runtime.py."""
    grids = [list(zeros((WIDTH + 2, 8))) for _ in range(2)]
    steps = [
        (*grids[step][i : i + 3], grids[1 - step][i + 1]) for step in (0, 1) for i in range(WIDTH)
    ]
    return steps * (CALLS // len(steps))


def _forms() -> dict[str, Callable[[tm.Runtime], object]]:
    views, spoiled = _stencil(np.zeros), np.zeros(1)
    objects = {id(each): Cell(*(view.copy() for view in each)) for each in views}
    cells = [objects[id(each)] for each in views]

    def plain(scope: Any, fn: Any = nothing, views: Any = views) -> None:
        for a, b, c, d in views:
            scope.submit(fn, tm.In(a), tm.In(b), tm.In(c), tm.Out(d))

    def listed(rt: tm.Runtime) -> None:
        for a, b, c, d in views:
            rt.submit(nothing, tm.In([a, b, c]), tm.Out(d))

    def methods(rt: tm.Runtime, cells: list[Cell] = cells) -> None:
        for cell in cells:
            rt.submit(cell.step)

    def futures(rt: tm.Runtime) -> None:
        last = None
        for a, b, c, d in views:
            last = rt.submit(nothing, tm.In(a), tm.In(b), tm.In(c), tm.Out(d), last)

    def after_a_failure(rt: tm.Runtime, target: Any) -> None:
        rt.submit(_fail, target).exception()
        plain(rt)

    return {
        "a plain call": plain,
        "its function names globals": lambda rt: plain(rt, names_globals),
        "with a list": listed,
        "a method, of 128 dataclasses in turn": methods,
        "a method, of one dataclass": lambda rt: methods(rt, cells[:1] * len(cells)),
        "with the future of the call before": futures,
        "captured": lambda _: plain(tm.capture()),
        "after a failure": lambda rt: after_a_failure(rt, spoiled),
        "skipped after a failure": lambda rt: after_a_failure(rt, views[0][0].base),
    }


def _torch_forms() -> dict[str, Callable[[tm.Runtime], object]]:
    import torch

    plain, tensors = _forms()["a plain call"], _stencil(torch.zeros)
    return {
        "a plain call, with torch loaded": plain,
        "with torch tensors": lambda rt: plain(rt, nothing, tensors),
    }


def _seconds_per_call(make: Callable[[], dict[str, Any]]) -> dict[str, float]:
    forms = make()
    best = dict.fromkeys(forms, float("inf"))
    for _ in range(ROUNDS):
        for name, form in forms.items():
            with tm.Runtime(WORKERS) as rt:
                start = time.perf_counter()
                form(rt)
                with suppress(ArithmeticError):
                    rt.wait()
                best[name] = min(best[name], (time.perf_counter() - start) / CALLS)
    return best


def forms() -> None:
    warnings.simplefilter("ignore", tm.PerformanceWarning)  # the dataclasses are unmarked
    costs = _seconds_per_call(_forms) | _seconds_per_call(_torch_forms)
    plain = costs["a plain call"]
    rows = [
        (k, duration(v), f"{v / plain:.1f}x", verdict(v <= 5 * plain)) for k, v in costs.items()
    ]
    table("Forms of a call", ("call", "per task", "against a plain one", "5x at most"), rows)


def _failing_tiles(rt: tm.Runtime, count: int) -> None:
    total = np.zeros(1)
    for tile in np.zeros((count, 8)):
        rt.submit(_fail, tm.Out(tile))
        rt.submit(nothing, tm.In(tile), total)


def _failing_with_locals(rt: tm.Runtime, count: int) -> None:
    for _ in range(count):
        rt.submit(lambda: _fail(np.ones(500_000)))


def _large_result(rt: tm.Runtime, count: int) -> None:
    for _ in range(10):
        rt.submit(nothing, rt.submit(lambda: [np.zeros(8) for _ in range(count)]))


def _measure(program: Callable[[tm.Runtime, int], None], count: int) -> tuple[float, float]:
    """The best seconds, and the peak of the process in MB."""
    best = float("inf")
    for _ in range(5):
        start = time.perf_counter()
        with suppress(ArithmeticError), tm.Runtime(WORKERS) as rt:
            program(rt, count)
        best = min(best, time.perf_counter() - start)
    return best, peak_mb()


def _growth_rows() -> Iterator[tuple[str, ...]]:
    for name, program, count in (
        ("failing tiles that feed one accumulator", _failing_tiles, 800),
        ("tasks that fail with a 4 MB local", _failing_with_locals, 30),
        ("arrays in a result that another task takes", _large_result, 300),
    ):
        (few, small), (many, large) = (
            in_new_process(_measure, program, n * count) for n in (1, 10)
        )
        times = duration(few), duration(many), f"{many / few:.1f}x", verdict(many <= 15 * few)
        yield f"{count:,} and {10 * count:,} {name}", *times, f"{small:.0f} and {large:.0f} MB"


def growth() -> None:
    header = "", "few", "ten times as many", "ratio", "15x at most", "peak memory"
    table("Ten times the work", header, _growth_rows())


if __name__ == "__main__":
    main({"forms": forms, "growth": growth}, __doc__)
