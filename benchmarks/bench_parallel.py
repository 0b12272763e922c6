"""tm.parallel and Numba against the same NumPy function, undecorated.

With no option it runs the programs of numpy_programs.py. With --npbench it runs those of a checkout
of github.com/spcl/npbench, unchanged, beside the fastest of that project's parallel Numba versions.
"""

import argparse
import importlib
import json
import math
import statistics
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy_programs
from harness import duration, hardware, in_new_process, table

import tensormap as tm

CHART = Path(__file__).parents[1] / "docs" / "images" / "parallel.svg"
TWELVE = """jacobi_2d heat_3d fdtd_2d hdiff vadv cavity_flow compute arc_distance softmax
floyd_warshall gemver gesummv""".split()  # noqa: SIM905
OURS = "ours"  # in place of a preset


class Program(NamedTuple):
    function: Callable[..., Any]
    arguments: list[Any]
    numba: Callable[[], list[Any]]  # gives its Numba versions


def own_program(name: str) -> Program:
    function = getattr(numpy_programs, name)

    def numba_versions() -> list[Any]:
        import numba.extending

        numba.extending.register_jitable(parallel=True)(numpy_programs.laplacian)
        return [numba.njit(parallel=True)(function)]

    return Program(function, numpy_programs.PROGRAMS[function](), numba_versions)


def npbench_program(checkout: Path, name: str, preset: str) -> Program:
    info = json.loads((checkout / "bench_info" / f"{name}.json").read_text())["benchmark"]
    folder = checkout / "npbench" / "benchmarks" / info["relative_path"]
    sys.path.insert(0, str(folder))

    def load(suffix: str) -> Any:
        return importlib.import_module(info["module_name"] + suffix)

    def numba_versions() -> list[Any]:
        def present(*modes: str) -> list[str]:
            return [m for m in modes if (folder / f"{info['module_name']}_numba_{m}.py").exists()]

        # In a few modules the function has another name. It is the last one there.
        modules = [vars(load(f"_numba_{mode}")) for mode in present("np", "npr") or present("n")]
        versions = [names.get(info["func_name"]) or [*names.values()][-1] for names in modules]
        if len(versions) < 2 or preset == "S":
            return versions
        # One of them may take many minutes on large inputs, so they compete on small ones.
        trial = Trial(npbench_program(checkout, name, "S"))
        return [min(versions, key=lambda version: min(trial.run(version)[0] for _ in range(2)))]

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


def measure(options: argparse.Namespace, name: str) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    checkout = options.npbench
    program = npbench_program(checkout, name, options.preset) if checkout else own_program(name)
    trial = Trial(program)
    contenders = {"numpy": program.function, "tm": tm.parallel(program.function)}
    seconds, same = trial.check(contenders["tm"])
    row = {"numpy": trial.seconds, "tm": seconds, "same": same}
    if options.memory:
        row["memory"] = [trial.run(function, traced=True)[0] for function in contenders.values()]
    # They take turns, so that a noisy spell falls on both.
    turns = min(math.ceil(options.seconds / (trial.seconds + seconds)), 200)
    for _ in range(turns):
        for key, function in contenders.items():
            row[key] = min(row[key], trial.run(function)[0])
    # Last, since its threads go on spinning for a while.
    for version in [] if options.no_numba else program.numba():
        try:
            version.enable_caching()
            seconds, same = trial.check(version)
        except Exception:  # it refuses some of these programs
            continue
        runs = [trial.run(version)[0] for _ in range(turns)]
        if (best := min([seconds, *runs])) < row.get("numba", np.inf):
            row |= {"numba": best, "numba_same": same}
    return row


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


def cells(name: str, row: dict[str, Any]) -> list[str]:
    def speed(key: str, same: str) -> str:
        if key not in row:
            return "-"
        return f"{row['numpy'] / row[key]:.2f}x" + ("" if row[same] else ", other bits")

    memory = " / ".join(f"{size / 1e6:.2f}" for size in row.get("memory", [])) or "-"
    return [name, duration(row["numpy"]), speed("tm", "same"), speed("numba", "numba_same"), memory]


def summarise(rows: dict[str, dict[str, Any]]) -> None:
    for key, label in (("tm", "tm.parallel"), ("numba", "Numba")):
        if ratios := {name: row["numpy"] / row[key] for name, row in rows.items() if key in row}:
            worst = min(ratios, key=ratios.__getitem__)
            print(
                f"{label}: geometric mean {statistics.geometric_mean(ratios.values()):.2f}x of "
                f"{len(ratios)}; least {ratios[worst]:.2f}x ({worst})"
            )


def draw(results: dict[str, dict[str, dict[str, Any]]]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    titles = {"L": "NPBench, preset L", OURS: "numpy_programs.py", "S": "NPBench, preset S"}
    presets = [preset for preset in titles if results.get(preset)]
    heights = [len(results[preset]) + 4 for preset in presets]
    figure = Figure((7, 0.4 + 0.19 * sum(heights)), layout="constrained")
    panels = figure.subplot_mosaic([[preset] for preset in presets], height_ratios=heights)
    for preset, axes in panels.items():
        rows = sorted(results[preset].items(), key=lambda item: item[1]["numpy"] / item[1]["tm"])
        series = (
            ("tm.parallel", "tm", "same", True, {"marker": "o", "color": "#0969da"}),
            ("Numba", "numba", "numba_same", True, {"marker": "D", "color": "#bc4c00"}),
            (
                "Numba, other bits",
                "numba",
                "numba_same",
                False,
                {"marker": "x", "color": "#bc4c00"},
            ),
        )
        for label, key, bits, same, style in series:
            points = [
                (row["numpy"] / row[key], index)
                for index, (_, row) in enumerate(rows)
                if key in row and row[bits] == same
            ]
            axes.scatter(*np.reshape(points, (-1, 2)).T, label=label, s=26, zorder=3, **style)
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.set_yticks(range(len(rows)), [name for name, _ in rows], fontsize=8)
        axes.set(title=titles[preset], xlabel="speed, against plain NumPy", ylim=(-1, len(rows)))
        axes.axvline(1, color="black", linewidth=0.8)
        axes.grid(axis="y", color="#e6e6e6")
        axes.spines[["top", "right"]].set_visible(False)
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
    header = ("program", "NumPy", "tm.parallel", "Numba", "peak MB, NumPy / tm.parallel")
    table(f"tm.parallel ({options.preset})", header, map(measured, options.names))
    print()
    summarise(rows)
    if not options.npbench:
        print(f"Added to the first call of 100 lines: {duration(in_new_process(first_call))}")
    return 0 if all(row["same"] for row in rows.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
