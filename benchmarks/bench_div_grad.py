"""DivGrad against JAX, PyTorch and NumPy, and against the speed of memory.

The `peers` section also draws build/div-grad.svg.
"""

import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import harness
import jax
import matplotlib
import ml_dtypes
import numpy as np
import torch
from harness import best_times, duration, table, verdict
from matplotlib.figure import Figure

import tensormap as tm

HERE = Path(__file__).parent
CHART = HERE.parent / "build" / "div-grad.svg"
DTYPES = "float32", "float16"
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
}
EVERY_CASE, GEOMETRIC_MEAN, AGAINST_JAX = 1.5, 4.0, 2.0


def inputs(shape1, shape2, dtype):
    """Magnitudes near 1, and a `dy` of either sign, so that no contender's sums overflow."""
    rng = np.random.default_rng(0)
    dy = rng.random(np.broadcast_shapes(shape1, shape2), np.float32) - 0.5
    x1, x2 = (rng.random(shape, np.float32) + 0.5 for shape in (shape1, shape2))
    return [array.astype(dtype, copy=False) for array in (dy, x1, x2)]


@jax.jit
def jax_div_grad(dy, x1, x2):
    return jax.vjp(jax.numpy.divide, x1, x2)[1](dy)


def with_jax(dy, x1, x2):
    arrays = jax.device_put((dy, x1, x2), jax.devices("cpu")[0])
    return lambda: jax.block_until_ready(jax_div_grad(*arrays))


def with_torch(dy, x1, x2):
    def tensor(array):
        if array.dtype == ml_dtypes.bfloat16:
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(array)

    leaves = tensor(x1).requires_grad_(), tensor(x2).requires_grad_()
    return partial(torch.autograd.grad, torch.div(*leaves), leaves, tensor(dy), retain_graph=True)


def with_numpy(dy, x1, x2):
    """The fewest passes and temporaries that NumPy allows."""

    def axes_summed_for(x):
        padded = (1,) * (dy.ndim - x.ndim) + x.shape
        return tuple(axis for axis in range(dy.ndim) if padded[axis] != dy.shape[axis])

    axes1, axes2 = axes_summed_for(x1), axes_summed_for(x2)

    def run():
        dx1 = dy / x2
        dx2 = dx1 * x1
        if axes1:
            dx1 = dx1.sum(axes1).reshape(x1.shape)
        if axes2:
            dx2 = dx2.sum(axes2).reshape(x2.shape)
        dx2 /= x2
        return dx1, np.negative(dx2, out=dx2)

    return run


def with_tensormap(dy, x1, x2):
    return partial(tm.div_grad, dy, x1, x2)


CONTENDERS = {
    "tensormap": with_tensormap,
    "JAX": with_jax,
    "PyTorch": with_torch,
    "NumPy": with_numpy,
}


def race(arrays):
    return best_times({name: prepare(*arrays) for name, prepare in CONTENDERS.items()})


def speedup(times):
    return min(time for name, time in times.items() if name != "tensormap") / times["tensormap"]


def race_table(title, races, target):
    def row(case, dtype, times):
        ratio = speedup(times)
        return case, dtype, *map(duration, times.values()), f"{ratio:.1f}x", verdict(ratio > target)

    header = "Case", "dtype", *CONTENDERS, "Against the fastest", f"Target {target:g}x"
    table(title, header, (row(*result) for result in races))


def peers():
    results = {}

    def races():
        for dtype in DTYPES:
            for case, shapes in CASES.items():
                results[case, dtype] = times = race(inputs(*shapes, dtype))
                yield case, dtype, times

    race_table("Against peers, all allocating their outputs", races(), EVERY_CASE)
    ratios = {key: speedup(times) for key, times in results.items()}
    times = results["1024²", "float32"]
    summary = [
        ("geometric mean", statistics.geometric_mean(ratios.values()), GEOMETRIC_MEAN),
        ("1024² float32 against JAX", times["JAX"] / times["tensormap"], AGAINST_JAX),
    ]
    rows = (
        (name, f"{got:.1f}x", f"{goal:g}x", verdict(got >= goal)) for name, got, goal in summary
    )
    table("Overall", ("Measure", "Ratio", "Target", ""), rows)
    draw(ratios, CHART)


def draw(ratios, path):
    figure = Figure(figsize=(8, 5.2), layout="constrained")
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
    axes.set_xlabel("speed against the fastest of JAX, PyTorch and NumPy (longer is better)")
    axes.set_title(f"tm.div_grad on {harness.hardware()}", loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    path.parent.mkdir(exist_ok=True)
    with matplotlib.rc_context({"svg.hashsalt": "div-grad"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def strided():
    def races():
        for dtype in DTYPES:
            dy, x1, x2 = inputs(SQUARE, SQUARE, dtype)
            repeated = np.lib.stride_tricks.as_strided(dy, SQUARE, (0, 0))
            yield "transposed", dtype, race((dy.T, x1, x2))
            yield "stride 0", dtype, race((repeated, x1, x2))

    race_table("A strided dy, 4096² (JAX has no strides, so it gets a dense copy)", races(), 1)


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
        rates = (f"{5 * size.value / time / 1e9:.1f} GB/s" for time in (ours, ours * share))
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


HARD_CASES = [
    ("float16", 0.01, 1, 0.001),
    ("float16", 0, 1, 0.001),
    ("float32", 1e-10, 1, 1e-20),
    ("float32", 1e20, 1, 1e25),
    ("float32", [1, -1], [1, 1], 1e-20),
    ("float32", 1, 1e20, 1e20),
]


def dx2_of_each(arrays):
    for prepare in CONTENDERS.values():
        dx2 = prepare(*arrays)()[1]
        yield np.asarray(dx2.double() if isinstance(dx2, torch.Tensor) else dx2).astype(np.float64)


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
    header = "dtype", "dy, x1, x2", "Exact dx2", *CONTENDERS
    table("Hard cases", header, (hard_case_row(*case) for case in HARD_CASES))
    with jax.enable_x64():
        table(
            "Random bit patterns whose dx2 is a normal number: share off by more than 3 ULP",
            ("dtype", *CONTENDERS, "tensormap's worst, in ULP"),
            map(whole_range_row, ("float16", "bfloat16", "float32", "float64")),
        )


if __name__ == "__main__":
    sections = peers, strided, bandwidth, memory, accuracy
    harness.main({section.__name__: section for section in sections}, __doc__)
