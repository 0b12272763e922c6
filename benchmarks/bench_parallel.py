"""tm.parallel and Numba against the same NumPy function, undecorated.

With no option it runs the programs of numpy_programs.py. With --npbench it runs those of a checkout
of github.com/spcl/npbench, unchanged, beside that project's parallel and serial Numba versions.
"""

import argparse
import contextlib
import importlib
import json
import math
import os
import statistics
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import numpy_programs
from harness import duration, hardware, in_new_process, table

import tensormap as tm

CHART = Path(__file__).parents[1] / "docs" / "images" / "parallel.svg"
TWELVE = """jacobi_2d heat_3d fdtd_2d hdiff vadv cavity_flow compute arc_distance softmax
floyd_warshall gemver gesummv""".split()  # noqa: SIM905
TICKS = [0.1, 0.3, 1, 3, 10, 30, 100, 300]
OURS = "ours"  # in place of a preset
LABELS = {"tm": "tm.parallel", "parallel": "Numba, parallel", "serial": "Numba, serial"}

Row = dict[str, Any]  # seconds for "numpy" and each label's key, and in "other_bits" such keys


class Program(NamedTuple):
    function: Callable[..., Any]
    arguments: list[Any]
    numba: Callable[[], list[tuple[str, Any]]]  # gives its Numba versions, with their kinds


def own_program(name: str) -> Program:
    function = getattr(numpy_programs, name)

    def compiled(kind: str) -> Any:
        """With a `laplacian` of its own kind. Uncached: the cache would not tell the two apart."""
        import numba

        jit = numba.njit(parallel=kind == "parallel")
        names = function.__globals__ | {"laplacian": jit(numpy_programs.laplacian)}
        return jit(FunctionType(function.__code__, names))

    def numba_versions() -> list[tuple[str, Any]]:
        return [(kind, compiled(kind)) for kind in ("parallel", "serial")]

    return Program(function, numpy_programs.PROGRAMS[function](), numba_versions)


def npbench_program(checkout: Path, name: str, preset: str) -> Program:
    info = json.loads((checkout / "bench_info" / f"{name}.json").read_text())["benchmark"]
    folder = checkout / "npbench" / "benchmarks" / info["relative_path"]
    sys.path.insert(0, str(folder))

    def load(suffix: str) -> Any:
        return importlib.import_module(info["module_name"] + suffix)

    def numba_versions() -> list[tuple[str, Any]]:
        versions = []
        for mode, kind in (("np", "parallel"), ("npr", "parallel"), ("n", "serial")):
            if (folder / f"{info['module_name']}_numba_{mode}.py").exists():
                # In a few modules the function has another name, and is the last one there.
                names = vars(load(f"_numba_{mode}"))
                version = names.get(info["func_name"]) or [*names.values()][-1]
                if hasattr(version, "enable_caching"):  # and a few lack their decorator
                    version.enable_caching()
                    versions.append((kind, version))
        return versions

    values = dict(info["parameters"][preset])
    if init := info.get("init"):
        made = getattr(load(""), init["func_name"])(*(values[key] for key in init["input_args"]))
        names = init["output_args"]
        values |= zip(names, made if len(names) > 1 else [made], strict=True)
    function = getattr(load("_numpy"), info["func_name"])
    return Program(function, [values[key] for key in info["input_args"]], numba_versions)


def same_bits(a: Any, b: Any) -> bool:
    if isinstance(a, (tuple, list)):
        return len(a) == len(b) and all(map(same_bits, a, b))
    a, b = np.asarray(a), np.asarray(b)
    if a.dtype != b.dtype or a.shape != b.shape or a.dtype == object:
        return a.dtype == b.dtype == object and a.tolist() == b.tolist()
    return np.array_equal(np.ravel(a).view(np.uint8), np.ravel(b).view(np.uint8))


class Trial:
    """Runs functions on one program's arguments, with new copies of those that it changes."""

    def __init__(self, program: Program) -> None:
        self.arguments = program.arguments
        self.changed = [isinstance(value, np.ndarray) for value in self.arguments]
        self.seconds, (result, after) = self.run(program.function)
        self.changed = [not same_bits(a, b) for a, b in zip(after, self.arguments, strict=True)]
        self.expected = result, self._changed_of(after)

    def run(self, function: Callable[..., Any], traced: bool = False) -> tuple[float, Any]:
        """Its seconds, or with `traced` its peak of allocated bytes, and its outputs."""
        pairs = zip(self.arguments, self.changed, strict=True)
        arguments = [np.copy(value) if changed else value for value, changed in pairs]
        if traced:
            tracemalloc.start()
        start = time.perf_counter()
        result = function(*arguments)
        figure = tracemalloc.get_traced_memory()[1] if traced else time.perf_counter() - start
        tracemalloc.stop()
        return figure, (result, arguments)

    def check(self, function: Callable[..., Any]) -> tuple[float, bool]:
        seconds, (result, after) = self.run(function)
        return seconds, same_bits((result, self._changed_of(after)), self.expected)

    def _changed_of(self, arguments: list[Any]) -> list[Any]:
        return [value for value, changed in zip(arguments, self.changed, strict=True) if changed]


def measure(options: argparse.Namespace, name: str) -> Row:
    warnings.simplefilter("ignore")
    checkout = options.npbench
    program = npbench_program(checkout, name, options.preset) if checkout else own_program(name)
    trial = Trial(program)
    contenders = {"numpy": program.function, "tm": tm.parallel(program.function)}
    seconds, same = trial.check(contenders["tm"])
    row: Row = {"other_bits": [] if same else ["tm"]}
    if options.memory:
        row["memory"] = [trial.run(function, traced=True)[0] for function in contenders.values()]
    # They take turns, so that a noisy spell falls on both.
    turns = min(math.ceil(options.seconds / (trial.seconds + seconds)), 200)
    pairs = [[trial.run(function)[0] for function in contenders.values()] for _ in range(turns)]
    pairs.append([trial.seconds, seconds])
    row["numpy"], row["tm"] = map(min, zip(*pairs, strict=True))
    row["median"] = statistics.median(plain / ours for plain, ours in pairs)  # steadier, if many
    if not options.no_numba:  # last, since its threads go on spinning for a while
        small = Trial(npbench_program(checkout, name, "S")) if checkout else trial
        add_numba(row, program.numba(), trial, small, options.seconds / 2)
    return row


def add_numba(
    row: Row, versions: list[tuple[str, Any]], trial: Trial, small: Trial, seconds: float
) -> None:
    """The best of each kind. `small` has the inputs that they are compiled on."""
    compiled: dict[str, list[Any]] = {}
    for kind, version in versions:
        with contextlib.suppress(Exception):  # it refuses some of these programs
            small.run(version)
            compiled.setdefault(kind, []).append(version)
    for kind, rivals in compiled.items():
        # One of two may take many minutes on large inputs, so they compete on the small ones.
        version = min(rivals, key=lambda v: small.run(v)[0]) if rivals[1:] else rivals[0]
        first, same = trial.check(version)
        repeats = min(math.ceil(seconds / first), 200)
        row[kind] = min([first, *(trial.run(version)[0] for _ in range(repeats))])
        row["other_bits"] += [] if same else [kind]


def first_call() -> float:
    """What decorating adds to the first call of 100 lines, in a new process."""
    import tempfile

    line = "    b[1:-1] = {0} * (a[:-2] + a[2:]) - np.sqrt(np.abs(b[1:-1])) / {0}\n"
    text = "import numpy as np\ndef f(a, b):\n" + "".join(map(line.format, range(2, 102)))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "hundred_lines.py").write_text(text)
        sys.path.insert(0, folder)
        function = importlib.import_module("hundred_lines").f
        a, b = np.ones(100_000), np.ones(100_000)
        start = time.perf_counter()
        decorated = tm.parallel(function)
        decorated(a, b)
        middle = time.perf_counter()
        decorated(a, b)
        return (middle - start) - (time.perf_counter() - middle)


def cells(name: str, row: Row) -> list[str]:
    def speed(key: str) -> str:
        if key not in row:
            return "-"
        return f"{row['numpy'] / row[key]:.2f}x" + ", other bits" * (key in row["other_bits"])

    memory = [" / ".join(f"{size / 1e6:.2f}" for size in row["memory"])] if "memory" in row else []
    return [name, duration(row["numpy"]), *map(speed, LABELS), f"{row['median']:.2f}x", *memory]


def best_numba(row: Row) -> str | None:
    return min(row.keys() & {"parallel", "serial"}, key=row.__getitem__, default=None)


def summarise(rows: dict[str, Row]) -> None:
    for wanted, label in (*LABELS.items(), (None, "Numba, the faster of the two")):
        keys = {name: wanted or best_numba(row) for name, row in rows.items()}
        if ratios := {n: rows[n]["numpy"] / rows[n][k] for n, k in keys.items() if k in rows[n]}:
            worst = min(ratios, key=ratios.__getitem__)
            print(
                f"{label}: geometric mean {statistics.geometric_mean(ratios.values()):.2f}x of "
                f"{len(ratios)}; least {ratios[worst]:.2f}x ({worst})"
            )


def draw_panel(axes: Any, rows: dict[str, Row]) -> None:
    names = sorted(rows, key=lambda name: rows[name]["numpy"] / rows[name]["tm"])
    ours, same, other = [], [], []
    for index, row in enumerate(rows[name] for name in names):
        ours.append((row["numpy"] / row["tm"], index))
        if key := best_numba(row):
            (other if key in row["other_bits"] else same).append((row["numpy"] / row[key], index))
    for label, points, style in (
        ("tm.parallel", ours, {"marker": "o", "color": "#0969da", "zorder": 4}),
        ("Numba, the same bits", same, {"marker": "D", "color": "#bc4c00", "zorder": 3}),
        ("Numba, other bits", other, {"marker": "x", "color": "#bc4c00", "zorder": 3}),
    ):
        axes.scatter(*np.reshape(points, (-1, 2)).T, label=label, s=26, **style)
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS])
    axes.minorticks_off()
    axes.set_yticks(range(len(names)), names, fontsize=8)
    axes.set(xlabel="speed, against plain NumPy", ylim=(-1, len(names)))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.grid(color="#e6e6e6")
    axes.spines[["top", "right"]].set_visible(False)


def draw(results: dict[str, dict[str, Row]]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    titles = {"L": "NPBench, preset L", "S": "NPBench, preset S", OURS: "numpy_programs.py"}
    presets = [preset for preset in titles if results.get(preset)]
    heights = [len(results[preset]) + 2 for preset in presets]
    figure = Figure((7.5, 1 + 0.19 * sum(heights)), layout="constrained")
    panels = figure.subplot_mosaic([[p] for p in presets], height_ratios=heights, sharex=True)
    for preset, axes in panels.items():
        draw_panel(axes, results[preset])
        axes.set_title(titles[preset])
        axes.tick_params(labelbottom=True)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False
    )
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tensormap"}):
        figure.savefig(CHART, metadata={"Date": None})


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="programs, or `twelve`; all if none is named")
    parser.add_argument("--npbench", type=Path, metavar="CHECKOUT")
    parser.add_argument("--preset", default="S", choices=["S", "M", "L", "paper"])
    parser.add_argument("--seconds", type=float, default=1, help="to spend on repeats of each")
    parser.add_argument("--no-numba", action="store_true")
    parser.add_argument("--memory", action="store_true", help="also trace the peak of allocations")
    parser.add_argument("--results", type=Path, metavar="FILE", help="add the figures to this JSON")
    parser.add_argument("--chart", action="store_true", help="only draw the figures of --results")
    options = parser.parse_args()
    known = [function.__name__ for function in numpy_programs.PROGRAMS]
    if options.npbench:
        known = sorted(path.stem for path in options.npbench.glob("bench_info/*.json"))
        if not known:
            parser.error(f"{options.npbench} is not a checkout of NPBench")
    else:
        options.preset = OURS
    options.names = TWELVE if options.names == ["twelve"] else options.names or known
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no program {unknown[0]!r}; choose from {', '.join(known)}")
    if options.chart and not options.results:
        parser.error("--chart needs --results")
    return options


def main() -> int:
    options = parse_arguments()
    # On TBB, Numba's short loops are slower, and a process may never exit.
    os.environ.setdefault("NUMBA_THREADING_LAYER_PRIORITY", "omp workqueue tbb")
    saved = options.results and options.results.exists()
    results = json.loads(options.results.read_text()) if saved else {}
    if options.chart:
        return draw(results) or 0
    rows = results.setdefault(options.preset, {})

    def measured(name: str) -> list[str]:
        try:
            rows[name] = in_new_process(measure, options, name)
        except BrokenProcessPool:  # a Numba version may crash; if it was ours, so will this
            without = argparse.Namespace(**{**vars(options), "no_numba": True})
            rows[name] = in_new_process(measure, without, name)
        if options.results:
            options.results.write_text(json.dumps(results))
        return cells(name, rows[name])

    print(hardware())
    header = ["program", "NumPy", *LABELS.values(), "tm.parallel, median turn"]
    header += ["peak MB, NumPy / tm.parallel"] * options.memory
    table(f"tm.parallel ({options.preset})", header, map(measured, options.names))
    print()
    summarise(rows)
    if not options.npbench:
        print(f"Added to the first call of 100 lines: {duration(in_new_process(first_call))}")
    return int(any("tm" in row["other_bits"] for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
