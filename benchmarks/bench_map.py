"""Overlap tests and the dependency map, from Python and from C."""

import functools
import itertools
import math
import os
import random
import shlex
import subprocess
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from harness import best_times, duration, main, table, verdict

import tensormap as tm

ROOT = Path(__file__).resolve().parents[1]
METHODS = ("exact", "bbox", "hbb", "gcd")  # in the order of tm_method
Pair = tuple[tm.LogicalTensor, tm.LogicalTensor]


@functools.cache
def timer() -> Path:
    """map_timer.cpp, compiled as the library is, unless it is up to date."""
    program = ROOT / "build" / "map_timer"
    sources = [ROOT / "benchmarks/map_timer.cpp"]
    sources += [*ROOT.glob("native/layout/*.cpp"), *ROOT.glob("native/map/*.cpp")]
    sources += [ROOT / f"native/capi/{name}.cpp" for name in ("error", "guard", "map", "view")]
    inputs = [*sources, *(header for source in sources for header in source.parent.glob("*.h"))]
    if not program.exists() or program.stat().st_mtime < max(p.stat().st_mtime for p in inputs):
        program.parent.mkdir(exist_ok=True)
        flags = ["-std=c++20", "-O3", "-DNDEBUG", "-fPIC", "-fvisibility=hidden"]
        compiler = shlex.split(os.environ.get("CXX", "c++"))
        command = [*compiler, *flags, "-Inative", "-Iinclude", *sources, "-o", program]
        subprocess.run(command, check=True, cwd=ROOT)
    return program


def native(
    *arguments: object, views: Iterable[tm.LogicalTensor] = (), histories: bool = False
) -> list[float]:
    words = []
    for view in views:
        steps = view.history if histories else ()
        words += [view.offset, view.itemsize, view.ndim, len(steps), *view.shape, *view.strides]
        for step in steps:
            values = step.bounds or step.shape or step.permutation
            words += [("view", "reshape", "transpose").index(step.kind), len(values), *values]
    command = [timer(), *map(str, arguments)]
    output = subprocess.check_output(command, input=np.array(words, np.int64).tobytes())
    return [float(word) for word in output.split()]


def each(function: Callable[..., object], *columns: Sequence[object]) -> Callable[[], object]:
    """Call `function` on each row, with no Python loop in the timing."""
    return lambda: deque(map(function, *columns), maxlen=0)


def overlaps() -> None:
    line, matrix, cube = np.zeros(100_000), np.zeros((1000, 1000)), np.zeros((64, 64, 64))
    pairs = {
        "separate arrays": (line, matrix),
        "`a[:500]`, `a[400:]`": (line[:500], line[400:]),
        "`a[::2]`, `a[1::2]`": (line[::2], line[1::2]),
        "row blocks": (matrix[:500], matrix[500:]),
        "column blocks": (matrix[:, :500], matrix[:, 500:]),
        "overlapping tiles": (matrix[100:300, 100:300], matrix[200:400, 200:400]),
        "a row and a column": (matrix[7], matrix[:, 9]),
        "3-D blocks": (cube[:32, :32, :32], cube[16:48, 16:48, 32:]),
    }

    def rows() -> Iterator[Sequence[object]]:
        for name, (a, b) in pairs.items():
            assert tm.overlaps(a, b) == np.shares_memory(a, b)
            columns = [a] * 1000, [b] * 1000
            calls = {"tm": each(tm.overlaps, *columns), "np": each(np.shares_memory, *columns)}
            ours, theirs = (time / 1000 for time in best_times(calls, seconds=0.01).values())
            ratio = theirs / ours
            yield name, duration(ours), duration(theirs), f"{ratio:.1f}x", verdict(ratio >= 2)

    header = "Views", "`tm.overlaps`", "`np.shares_memory`", "Faster by", "2x or more"
    table("Overlap of two NumPy arrays", header, rows())


def blocks(whole: tm.LogicalTensor, side: int) -> Iterator[tm.LogicalTensor]:
    cuts = [[slice(i, i + side) for i in range(0, size, side)] for size in whole.shape]
    return (whole[key] for key in itertools.product(*cuts))


def cube_for(count: int, ndim: int, side: int) -> tm.LogicalTensor:
    return tm.LogicalTensor((math.ceil(count ** (1 / ndim)) * side,) * ndim)


def column_blocks(count: int) -> Iterator[tm.LogicalTensor]:
    matrix = tm.LogicalTensor((512, 8 * count))
    return (matrix[:, 8 * i : 8 * i + 8] for i in range(count))


def residues(count: int) -> Iterator[tm.LogicalTensor]:
    line = tm.LogicalTensor(64 * count)
    return (line[i::count] for i in range(count))


# Each gives at least `count` disjoint views of one shape in one storage.
PATTERNS: dict[str, Callable[[int], Iterator[tm.LogicalTensor]]] = {
    "2-D tiles": lambda count: blocks(cube_for(count, 2, 32), 32),
    "column blocks": column_blocks,
    "`a[i::n]`": residues,
    "tiles of the transpose": lambda count: blocks(cube_for(count, 2, 32).T, 32),
    "3-D blocks": lambda count: blocks(cube_for(count, 3, 8), 8),
}


# The map knows a view that was inserted, and has to search for any other.
QUERIES = "an inserted view", "half of one"


def python_lookups(views: Sequence[tm.LogicalTensor]) -> list[Callable[[], object]]:
    """For each of QUERIES, 20,000 lookups of views drawn at random."""
    deps = tm.TensorMap()
    for task, view in enumerate(views):
        deps.insert(view, task)
    tasks = random.Random(1).choices(range(len(views)), k=20_000)
    calls = []
    for rows in (len(views[0]), len(views[0]) // 2):
        # A fresh object for each query, so that reading the queries costs the same at both sizes.
        queries = [views[task][:rows] for task in tasks]
        assert list(map(deps.lookup_all, queries)) == [[task] for task in tasks]
        calls.append(each(deps.lookup_all, queries))
    return calls


def scaling() -> None:
    def cell(few: float, many: float) -> str:
        return f"{duration(few)} → {duration(many)}, {many / few:.1f}x"

    def rows() -> Iterator[Sequence[object]]:
        for name, pattern in PATTERNS.items():
            sets = [list(itertools.islice(pattern(count), count)) for count in (100, 100_000)]
            for half, (small, large) in enumerate(zip(*map(python_lookups, sets), strict=True)):
                times = best_times({"few": small, "many": large})
                few, many = (time / 20_000 for time in times.values())
                in_c = [native("index", half, views=views)[0] for views in sets]
                yield name, QUERIES[half], cell(few, many), verdict(many <= 3 * few), cell(*in_c)

    header = "Views", "Query", "`lookup_all`", "3x at most", "From C"
    table("Lookups in random order, among 100 → 100,000 live views", header, rows())


def chain() -> None:
    def rows() -> Iterator[Sequence[object]]:
        tiles = list(PATTERNS["2-D tiles"](16_384))
        for half, query in enumerate(QUERIES):
            indexed, walked = (native(how, half, views=tiles)[0] for how in ("index", "chain"))
            ratio = walked / indexed
            yield query, duration(indexed), duration(walked), f"{ratio:.0f}x", verdict(ratio >= 300)

    header = "Query", "Index", "Chain walk", "Faster by", "300x or more"
    table("`tm_map_lookup_all` in random order, among 16,384 tiles", header, rows())


# The number of tiles, and whether they are column blocks.
STENCILS = {
    "64 ranges, over and over": (64, 0),
    "64 column blocks, over and over": (64, 1),
    "ranges that never repeat": (2**30, 0),
    "column blocks that never repeat": (2**30, 1),
}


def stencil() -> None:
    table(
        "`tm_map_add_task` with three reads and a write, 1,024 tasks live",
        ("Tiles", "Time per task"),
        ((name, duration(*native("stencil", *case))) for name, case in STENCILS.items()),
    )


def memory() -> None:
    def rows() -> Iterator[Sequence[object]]:
        for capacity, call in itertools.product((0, 1_000_000), ("insert", "add_task")):
            resident, allocated = native("weigh", capacity, int(call == "add_task"))
            cells = f"{resident:.0f}", f"{allocated:.0f}", verdict(resident <= 256)
            yield f"{capacity:,}" if capacity else "none", f"`{call}`", *cells

    header = "Capacity", "Filled by", "Resident", "Allocated", "Resident: 256 at most"
    table("Bytes per entry with 1,000,000 live 2-D tiles", header, rows())


def flat() -> None:
    def rows() -> Iterator[Sequence[object]]:
        for name, case in STENCILS.items():
            early, late = native("watch", *case)
            yield (
                name,
                f"{early / 1e6:.2f} MB",
                f"{late / 1e6:.2f} MB",
                verdict(late < 1.02 * early),
            )

    header = "Tiles", "After 1 million", "After 10 million", "Flat, to 2%"
    table("Resident memory of a process that adds and retires tasks", header, rows())


def random_pairs(shapes: Sequence[tuple[int, ...]], count: int) -> list[Pair]:
    """Slices with steps of 1 to 3, of one storage in the given shapes."""
    rng = random.Random(1)
    storage = tm.LogicalTensor(math.prod(shapes[0]))
    wholes = [storage.reshape(shape) for shape in shapes]

    def view() -> tm.LogicalTensor:
        whole = rng.choice(wholes)
        ends = [sorted(rng.sample(range(size + 1), 2)) for size in whole.shape]
        return whole[tuple(slice(*pair, rng.choice((1, 1, 2, 3))) for pair in ends)]

    return [(view(), view()) for _ in range(count)]


def methods() -> None:
    families = {
        "2-D": [(256, 256)],
        "4-D": [(16, 16, 16, 16)],
        "mixed reshapes": [(65536,), (256, 256), (64, 1024), (16, 64, 64), (16, 16, 16, 16)],
    }
    columns = []
    for shapes in families.values():
        pairs = random_pairs(shapes, 20_000)
        memory = np.empty(math.prod(shapes[0]), np.float32)

        def real(view: tm.LogicalTensor, memory: np.ndarray = memory) -> np.ndarray:
            return np.ndarray(view.shape, view.dtype, memory, view.offset, view.strides)

        disjoint = [(a, b) for a, b in pairs if not np.shares_memory(real(a), real(b))]
        times = native("methods", views=itertools.chain(*pairs[:2000]), histories=True)
        alarms = [sum(tm.overlaps(a, b, method) for a, b in disjoint) for method in METHODS]
        cells = zip(alarms, times, strict=True)
        columns.append([f"{count / len(disjoint):.0%}, {duration(time)}" for count, time in cells])
    table(
        "False alarms among disjoint pairs, and time per test of two footprints",
        ("Method", *families),
        zip((f'`"{method}"`' for method in METHODS), *columns, strict=True),
    )


if __name__ == "__main__":
    sections = overlaps, methods, scaling, chain, stencil, memory, flat
    main({section.__name__: section for section in sections}, __doc__)
