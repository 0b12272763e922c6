"""DivGrad against JAX, PyTorch, NumPy, Numba and inductor, and against the speed of memory.

The `peers` section also draws build/div-grad.svg. TENSORMAP_ISA=avx2 narrows our kernel alone.
"""

import ctypes
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from div_grad_rivals import FUSED, LIBRARIES  # isort: skip

import harness
import jax
import matplotlib
import ml_dtypes
import numpy as np
import torch
from harness import best_times, duration, table, verdict
from matplotlib.figure import Figure

import tensormap as tm
from tensormap._kernels import instruction_set

HERE = Path(__file__).parent
CHART = HERE.parent / "build" / "div-grad.svg"
DTYPES = "float32", "float16"
ROUNDS = 7
SQUARE = 4096, 4096
CASES = {
    "(4,4,4,4)": ((4, 4, 4, 4), (4, 4, 4, 4)),
    "256²": ((256, 256), (256, 256)),
    "1024²": ((1024, 1024), (1024, 1024)),
    "4096²": (SQUARE, SQUARE),
    "4096² by (4096,1)": (SQUARE, (4096, 1)),
    "4096² by (4096,)": (SQUARE, (4096,)),
    "(32,64,56,56) by (1,64,1,1)": ((32, 64, 56, 56), (1, 64, 1, 1)),
    "(4096,1) by (1,4096)": ((4096, 1), (1, 4096)),
    "(2²²,3) by (3,)": ((2**22, 3), (3,)),
    "(2²²,3) by (2²²,1)": ((2**22, 3), (2**22, 1)),
    "(999,1003)": ((999, 1003), (999, 1003)),
    "(3001,777) by (777,)": ((3001, 777), (777,)),
    "(30001,77) by (30001,1)": ((30001, 77), (30001, 1)),
    "(1500,1) by (1,1700)": ((1500, 1), (1, 1700)),
    "(10⁶,4) by (10⁶,1)": ((10**6, 4), (10**6, 1)),
}
# Against the fastest of these: the geometric mean, and the least ratio in any case.
TARGETS = (LIBRARIES, 4, 2), (FUSED, 1.5, 0.95), (LIBRARIES | FUSED, None, None)


def inputs(shape1, shape2, dtype):
    """Magnitudes near 1, and a `dy` of either sign, so that no contender's sums overflow."""
    rng = np.random.default_rng(0)
    dy = rng.random(np.broadcast_shapes(shape1, shape2), np.float32) - 0.5
    x1, x2 = (rng.random(shape, np.float32) + 0.5 for shape in (shape1, shape2))
    return [array.astype(dtype, copy=False) for array in (dy, x1, x2)]


def with_tensormap(dy, x1, x2):
    return partial(tm.div_grad, dy, x1, x2)


CONTENDERS = {"tensormap": with_tensormap, **LIBRARIES, **FUSED}


def prepared(arrays, names=CONTENDERS):
    calls = {name: CONTENDERS[name](*arrays) for name in names}
    return {name: call for name, call in calls.items() if call}


def as_doubles(array):
    return np.asarray(array.double() if isinstance(array, torch.Tensor) else array, np.float64)


def turn(call, seconds=0.025):
    """Seconds per call, after the last contender's threads have stopped spinning."""
    time.sleep(0.01)
    call()
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        for _ in range(batch := 1 + count // 4):
            call()
        count += batch
    return elapsed / count


def race(arrays, names=CONTENDERS):
    calls = prepared(arrays, names)
    # The fused kernels are written here, so see that they do the work.
    for name in calls.keys() & FUSED:
        for got, ours in zip(calls[name](), calls["tensormap"](), strict=True):
            got, ours = (as_doubles(x.reshape(-1)[::101]) for x in (got, ours))
            assert np.abs(got - ours).max() <= 0.02 * np.abs(ours).max(), name
    best, running = dict.fromkeys(calls, math.inf), set(calls)
    for done in range(1, ROUNDS + 1):
        for name in filter(running.__contains__, calls):
            best[name] = min(best[name], turn(calls[name]))
        # One that stays far behind another of its kind decides no ratio, and may take seconds.
        for kind in (LIBRARIES.keys() & best, FUSED.keys() & best) if done >= 2 else ():
            running -= {name for name in kind if best[name] > 4 * min(map(best.get, kind))}
    return best


def speedup(times, rivals=None):
    """Against the fastest of `rivals`, or of all."""
    names = times.keys() & rivals if rivals else times.keys() - {"tensormap"}
    return min(times[name] for name in names) / times["tensormap"]


def race_table(title, races, names=CONTENDERS):
    def row(case, dtype, times):
        cells = (duration(times[name]) if name in times else "" for name in names)
        return case, dtype, *cells, f"{speedup(times):.2f}x"

    table(title, ("Case", "dtype", *names, "Against the fastest"), (row(*each) for each in races))


def peers():
    results = {}

    def races():
        for dtype in DTYPES:
            for case, shapes in CASES.items():
                results[case, dtype] = times = race(inputs(*shapes, dtype))
                yield case, dtype, times

    def summary():
        for rivals, mean_target, least_target in TARGETS:
            ratios = [speedup(times, rivals) for times in results.values()]
            mean, least = statistics.geometric_mean(ratios), min(ratios)
            for measure, got, goal in ("mean", mean, mean_target), ("least", least, least_target):
                judged = (f"{goal:g}x", verdict(got >= goal)) if goal else ("", "")
                yield ", ".join(rivals), measure, f"{got:.2f}x", *judged

    race_table(f"On {instruction_set()}, all allocating their outputs", races())
    header = "Against the fastest of", "Over the cases", "Ratio", "Target", ""
    table("Overall; means are geometric", header, summary())
    draw({key: speedup(times) for key, times in results.items()}, CHART)


def one_gradient():
    def row(case, dtype):
        call = with_tensormap(*inputs(*CASES[case], dtype))
        needs = {"both": (True, True), "dx1": (True, False), "dx2": (False, True)}
        times = best_times({name: partial(call, needs=pair) for name, pair in needs.items()}, 9)
        ratios = [times["both"] / times[name] for name in ("dx1", "dx2")]
        cells = (f"{ratio:.2f}x" for ratio in ratios)
        return case, dtype, duration(times["both"]), *cells, verdict(min(ratios) >= 1.25)

    same = [case for case, (first, second) in CASES.items() if first == second]
    header = "Case", "dtype", "Both", "dx1 alone", "dx2 alone", "Target 1.25x"
    table("One gradient against both", header, (row(c, dtype) for dtype in DTYPES for c in same))


def draw(ratios, path):
    figure = Figure(figsize=(8, 6.6), layout="constrained")
    axes = figure.subplots()
    rows = np.arange(len(CASES))
    for dtype, shift, colour in zip(DTYPES, (-0.2, 0.2), ("#0072b2", "#e69f00"), strict=True):
        lengths = [ratios[case, dtype] for case in CASES]
        bars = axes.barh(rows + shift, lengths, 0.38, color=colour, label=dtype)
        axes.bar_label(bars, fmt="{:.1f}x", padding=3, fontsize=9)
    axes.axvline(1, color="#222", linewidth=1, linestyle="--", label="fastest peer")
    axes.set_yticks(rows, CASES)
    axes.set_ylim(len(CASES) - 0.4, -0.6)
    axes.margins(x=0.08)
    axes.set_xlabel("speed against the fastest of JAX, PyTorch, NumPy, Numba and inductor")
    axes.set_title(f"tm.div_grad on {harness.hardware()}", loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    path.parent.mkdir(exist_ok=True)
    with matplotlib.rc_context({"svg.hashsalt": "div-grad"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def strided():
    names = "tensormap", *LIBRARIES, "inductor"

    def races():
        for dtype in DTYPES:
            dy, x1, x2 = inputs(SQUARE, SQUARE, dtype)
            repeated = np.lib.stride_tricks.as_strided(dy, SQUARE, (0, 0))
            yield "transposed", dtype, race((dy.T, x1, x2), names)
            yield "stride 0", dtype, race((repeated, x1, x2), names)

    race_table("A strided dy, 4096² (JAX has no strides, so it gets a dense copy)", races(), names)


def movers():
    """The loops of move_bytes.c, compiled for this very CPU."""
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/move_bytes.so"
        flags = "-O3", "-march=native", "-fopenmp", "-shared", "-fPIC", "-o", path
        subprocess.run([os.environ.get("CC", "cc"), HERE / "move_bytes.c", *flags], check=True)
        library = ctypes.CDLL(path)
    names = "move_cached", "move_streamed"
    return {name: getattr(library, name) for name in names if hasattr(library, name)}


def on_a_cache_line(like):
    memory = np.zeros(like.nbytes + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][: like.nbytes]


def bandwidth():
    loops = movers()

    def row(dtype):
        arrays = inputs(SQUARE, SQUARE, dtype)
        out = [np.empty_like(x) for x in arrays[1:]]
        aligned = [on_a_cache_line(x) for x in out]
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in (*arrays, *aligned)]
        size = ctypes.c_size_t(out[0].nbytes)
        contenders = {name: partial(loop, *pointers, size) for name, loop in loops.items()}
        contenders["tensormap"] = partial(tm.div_grad, *arrays, out=out)
        # Long turns, because OpenMP's threads spin for milliseconds into the next contender's.
        times = best_times(contenders, seconds=0.3)
        ours, share = times["tensormap"], speedup(times)
        rates = (f"{5 * size.value / taken / 1e9:.1f} GB/s" for taken in (ours, ours * share))
        return dtype, *rates, f"{share:.0%}", verdict(share >= 0.9)

    header = "dtype", "tensormap", "Moving the bytes", "Share", "Target 90%"
    table("4096² with out=, against a threaded loop with no arithmetic", header, map(row, DTYPES))


# Run in a fresh process, where no freed block can be reused unseen. It counts the first call's
# threads and code pages too.
PEAK_MEMORY = """
import numpy as np, tensormap as tm

def resident(field):
    lines = open("/proc/self/status").read().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))

dy, x1, x2, *out = (np.ones(shape, {dtype!r}) for shape in {shapes!r})
div_grad, before = tm.div_grad, resident("VmRSS")
div_grad(dy, x1, x2, out=out)
print((resident("VmHWM") - before) / dy.nbytes)
"""


def memory():
    def row(case, dtype):
        script = PEAK_MEMORY.format(dtype=dtype, shapes=(SQUARE, *CASES[case], *CASES[case]))
        share = float(subprocess.check_output([sys.executable, "-c", script]))
        return case, dtype, f"{share:.1%}", verdict(share < 0.05)

    rows = (row(case, dtype) for dtype in DTYPES for case in CASES if "4096" in case)
    header = "Case", "dtype", "Share of dy", "Target 5%"
    table("Peak memory beyond inputs and outputs", header, rows)


COMPARED = "tensormap", *LIBRARIES
HARD_CASES = [
    ("float16", 0.01, 1, 0.001),
    ("float16", 0, 1, 0.001),
    ("float32", 1e-10, 1, 1e-20),
    ("float32", 1e20, 1, 1e25),
    ("float32", [1, -1], [1, 1], 1e-20),
    ("float32", 1, 1e20, 1e20),
]


def dx2_of_each(arrays):
    return (as_doubles(call()[1]) for call in prepared(arrays, COMPARED).values())


def exact_dx2(arrays):
    dy, x1, x2 = (array.astype(np.float64).astype(np.longdouble) for array in arrays)
    return -dy * x1 / x2**2


def hard_case_row(dtype, *values):
    arrays = [np.array(value, dtype, ndmin=1) for value in values]
    results = exact_dx2(arrays).sum(), *(dx2.item() for dx2 in dx2_of_each(arrays))
    return dtype, ", ".join(map(str, values)), *(f"{float(value):.4g}" for value in results)


def whole_range_row(dtype):
    info, rng = ml_dtypes.finfo(dtype), np.random.default_rng(0)
    bits = rng.integers(0, 2**info.bits, (3, 10**6), f"u{info.bits // 8}")
    arrays = bits.view(info.dtype)
    exact = exact_dx2(arrays)
    normal = (np.abs(exact) >= float(info.tiny)) & (np.abs(exact) <= float(info.max))
    arrays, exact = [array[normal] for array in arrays], exact[normal]
    ulp = np.ldexp(np.longdouble(1), np.frexp(exact)[1] - 1 - info.nmant)
    errors = [np.abs(dx2 - exact) / ulp for dx2 in dx2_of_each(arrays)]
    return dtype, *(f"{np.mean(~(error <= 3)):.1%}" for error in errors), f"{errors[0].max():.2f}"


@np.errstate(all="ignore")
def accuracy():
    header = "dtype", "dy, x1, x2", "Exact dx2", *COMPARED
    table("Hard cases", header, (hard_case_row(*case) for case in HARD_CASES))
    with jax.enable_x64():
        table(
            "Random bit patterns whose dx2 is a normal number: share off by more than 3 ULP",
            ("dtype", *COMPARED, "tensormap's worst, in ULP"),
            map(whole_range_row, ("float16", "bfloat16", "float32", "float64")),
        )


if __name__ == "__main__":
    sections = peers, one_gradient, strided, bandwidth, memory, accuracy
    harness.main({section.__name__: section for section in sections}, __doc__)
