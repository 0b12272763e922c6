"""Efficiency against task length, and the shortest task that keeps half of it (METG).

Efficiency is the tasks' own work over the time of both cores. As in Task Bench, a point's task
length is the time of both cores per task, so it includes the overhead.
"""

from pathlib import Path

import numpy as np
import stencil
from harness import duration, main, table
from stencil import WIDTH, WORKERS, Contender, iteration_time

CHART = Path(__file__).parents[1] / "docs" / "images" / "efficiency.svg"
LENGTHS = 2.0 ** np.arange(-5, 12) * 1e-6
# name: (contender, a rough cost of its empty task, which only sizes the runs)
CONTENDERS: dict[str, tuple[Contender, float]] = {
    "tensormap, replay": (stencil.replay, 1e-5),
    "tensormap, from C": (stencil.from_c, 3e-7),
    "tensormap, Python": (stencil.python_tasks, 1e-6),
    "Taskflow": (stencil.taskflow, 3e-7),
    "oneTBB, flow graph": (stencil.onetbb, 1e-6),
    "oneTBB, wavefront": (stencil.onetbb_wavefront, 1e-7),
    "OpenMP": (stencil.openmp, 2e-6),
    "StarPU": (stencil.starpu, 1e-5),
    "ThreadPoolExecutor": (stencil.thread_pool, 1e-5),
    "Dask": (stencil.dask_threads, 1e-4),
}
Curve = list[tuple[float, float]]  # (task length, efficiency), longest first


def _curve(contender: Contender, overhead: float) -> Curve:
    points: Curve = []
    for length in LENGTHS[::-1]:
        iteration = iteration_time()
        iterations = round(length / iteration)
        steps = max(2, round(0.04 / (length / WORKERS + overhead) / WIDTH))
        core_time = min(contender(steps, iterations) for _ in range(3)) * WORKERS / steps / WIDTH
        points.append((core_time, iterations * min(iteration, iteration_time()) / core_time))
        if points[-1][1] < 0.15:
            break
    return points


def _metg(curve: Curve) -> str:
    """Interpolated where the efficiency falls below a half for good."""
    kept = [index for index, (_, efficiency) in enumerate(curve) if efficiency >= 0.5]
    if not kept or kept[-1] == len(curve) - 1:
        return "outside the range measured"
    (long, high), (short, low) = curve[kept[-1] : kept[-1] + 2]
    return duration(float(np.interp(0.5, (low, high), (short, long))))


def _draw(curves: dict[str, Curve]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        lengths, efficiencies = np.transpose(curve)
        style = "o-" if name.startswith("tensormap") else ".--"
        axes.semilogx(lengths * 1e6, efficiencies * 100, style, label=name, markersize=4)
    axes.axhline(50, color="grey", linewidth=0.8)
    axes.set(xlabel="time of a core per task, µs", ylabel="efficiency, %", ylim=(0, 105))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tensormap"}):
        figure.savefig(CHART, metadata={"Date": None})


def metg() -> None:
    curves = {name: _curve(*contender) for name, contender in CONTENDERS.items()}
    rows = [(name, _metg(curve)) for name, curve in curves.items()]
    table("The shortest task at 50% efficiency", ("runtime", "METG"), rows)
    _draw(curves)


if __name__ == "__main__":
    main({"metg": metg}, __doc__)
