"""Overlap tests and the dependency map, from Python and from C."""

import functools
import itertools
import math
import random
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from harness import best_times, duration, main, native_timer, table, verdict

import tensormap as tm

METHODS = ("exact", "bbox", "hbb", "gcd")  # in the order of tm_method
Pair = tuple[tm.LogicalTensor, tm.LogicalTensor]


@functools.cache
def timer() -> Path:
    capi = [f"capi/{name}" for name in ("error", "guard", "map", "tensor", "view")]
    return native_timer("map_timer", ["platform/linux/pages", "layout/*", "map/*", *capi])


def native(*arguments: object, words: Iterable[int] = ()) -> list[float]:
    command = [timer(), *map(str, arguments)]
    output = subprocess.check_output(command, input=np.fromiter(words, np.int64).tobytes())
    return [float(word) for word in output.split()]


def array_words(arrays: Iterable[np.ndarray]) -> Iterator[int]:
    for array in arrays:
        address = array.__array_interface__["data"][0]
        yield from (address, array.itemsize, array.ndim, 0, *array.shape, *array.strides)


def tensor_words(tensors: Iterable[tm.LogicalTensor]) -> Iterator[int]:
    for t in tensors:
        yield from (t.offset, t.itemsize, t.ndim, len(t.history), *t.shape, *t.strides)
        for step in t.history:
            values = step.bounds or step.shape or step.permutation
            yield from (("view", "reshape", "transpose").index(step.kind), len(values), *values)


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


def blocks(count: int, ndim: int, side: int, order: str = "C") -> list[np.ndarray]:
    size = math.ceil(count ** (1 / ndim)) * side
    whole = np.empty((size,) * ndim, np.float32, order)
    cuts = [slice(i, i + side) for i in range(0, size, side)]
    return [whole[key] for key in itertools.product(cuts, repeat=ndim)][:count]


def column_blocks(count: int) -> list[np.ndarray]:
    matrix = np.empty((64, 8 * count), np.float32)
    return [matrix[:, 8 * i : 8 * i + 8] for i in range(count)]


def residues(count: int) -> list[np.ndarray]:
    line = np.empty(64 * count, np.float32)
    return [line[i::count] for i in range(count)]


# Each gives `count` disjoint views of one shape in one array, whose memory is never touched.
PATTERNS: dict[str, Callable[[int], list[np.ndarray]]] = {
    "2-D tiles": lambda count: blocks(count, 2, 16),
    "column blocks": column_blocks,
    "`a[i::n]`": residues,
    "tiles of the transpose": lambda count: blocks(count, 2, 16, "F"),
    "3-D blocks": lambda count: blocks(count, 3, 8),
}


def moved(view: np.ndarray) -> np.ndarray:
    offset = view.ctypes.data - view.base.ctypes.data + 1
    return np.ndarray(view.shape, view.dtype, view.base, offset, view.strides)


# The map finds the first by hash and the second through its tile, and must search for the third,
# which also overlaps the next view. map_timer.cpp has them in the same order.
QUERIES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "an inserted view": lambda view: view[:],
    "half of one": lambda view: view[: len(view) // 2],
    "one moved by a byte": moved,
}


def filled(views: Sequence[np.ndarray]) -> tm.TensorMap:
    deps = tm.TensorMap()
    for task, view in enumerate(views):
        deps.insert(view, task)
    return deps


def lookups(
    deps: tm.TensorMap, views: Sequence[np.ndarray], query: str, count: int
) -> Callable[[], object]:
    """`count` lookups of views drawn at random."""
    tasks = random.Random(1).choices(range(len(views) - 1), k=count)
    # A fresh object for each query, so that reading the queries costs the same at both sizes.
    queries = [QUERIES[query](views[task]) for task in tasks]
    for task, found in zip(tasks, map(deps.lookup_all, queries), strict=True):
        assert task in found if QUERIES[query] is moved else found == [task]
    return each(deps.lookup_all, queries)


def scaling() -> None:
    def cell(maps: Sequence[tuple[tm.TensorMap, list[np.ndarray]]], query: str, count: int) -> str:
        calls = {str(len(views)): lookups(deps, views, query, count) for deps, views in maps}
        few, many = (time / count for time in best_times(calls, seconds=0.01).values())
        return f"{duration(few)} → {duration(many)}: {many / few:.1f}x, {verdict(many <= 3 * few)}"

    def rows() -> Iterator[Sequence[object]]:
        for name, pattern in PATTERNS.items():
            maps = [(filled(views), views) for views in map(pattern, (100, 100_000))]
            for query in QUERIES:
                yield name, query, cell(maps, query, 1000), cell(maps, query, 20_000)

    header = "Views", "Query", "1,000 random queries, repeated", "20,000 random queries, repeated"
    table("`lookup_all` among 100 → 100,000 live views; 3x at most", header, rows())


def chain() -> None:
    def rows() -> Iterator[Sequence[object]]:
        words = list(array_words(PATTERNS["2-D tiles"](16_384)))
        for kind, query in enumerate(QUERIES):
            indexed, walked = (native(how, kind, words=words)[0] for how in ("index", "chain"))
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
        ("Tiles", "With `retire`", "With `finish`"),
        ((name, *map(duration, native("stencil", *case))) for name, case in STENCILS.items()),
    )


def memory() -> None:
    def rows() -> Iterator[Sequence[object]]:
        for capacity, call in itertools.product((0, 1_000_000), ("insert", "add_task")):
            resident, allocated = native("weigh", capacity, int(call == "add_task"))
            cells = f"{resident:.0f}", f"{allocated:.0f}", verdict(resident <= 256)
            yield f"{capacity:,}" if capacity else "none", f"`{call}`", *cells

    header = "Capacity", "Filled by", "Resident", "Allocated", "Resident: 256 at most"
    table("Bytes per entry with 1,000,000 live 2-D tiles", header, rows())


def fixed() -> None:
    capacities = 1024, 1025, 3000, 65_536, 1_000_000

    def rows() -> Iterator[Sequence[object]]:
        for method in METHODS:
            sizes = [tm.TensorMap(count, method).stats()["memory"] / count for count in capacities]
            yield f'`"{method}"`', *(f"{size:.0f}" for size in sizes), verdict(max(sizes) <= 512)

    header = "Method", *(f"{count:,}" for count in capacities), "512 at most"
    table("Bytes allocated per entry of a fixed map, by capacity", header, rows())
    header = "A write that replaces an entry", "One that is refused"
    table("`tm_map_add_task` on a full map", header, [[*map(duration, native("full"))]])


def straggler() -> None:
    def rows() -> Iterator[Sequence[object]]:
        for by_finish, name in enumerate(("`retire`, no capacity", "`finish`, capacity 512")):
            live, time = native("straggler", by_finish)
            yield name, f"{live:,.0f}", duration(time), verdict(live == 0) if by_finish else ""

    header = "Freed by", "Finished tasks that stay live", "Time per task", "None"
    table("2,000 tasks behind one that never ends", header, rows())


def derive() -> None:
    def rows() -> Iterator[Sequence[object]]:
        for side in 8, 32, 128:
            alone, both = native("derive", side)
            cells = duration(alone), duration(both), f"{both / alone:.2f}x"
            yield f"{side * side:,}", *cells, verdict(both < 2 * alone)

    header = "Live tiles", "Lookup of a ready view", "`tm_tensor_view` too", "Ratio", "Under 2x"
    table("Deriving a tile and looking it up, from C", header, rows())


# The reads and writes of task k.
CROWDS: dict[str, Callable[[np.ndarray, int], tuple[list[np.ndarray], list[np.ndarray]]]] = {
    "write `a[k:, k:]`": lambda a, k: ([], [a[k:, k:]]),
    "read `a`, write `a[k]`": lambda a, k: ([a], [a[k]]),
    "read `a[:k]`, write `a[k]`": lambda a, k: ([a[:k]], [a[k]]),
    "write `a[:k]`": lambda a, k: ([], [a[:k]]),
}


def crowds() -> None:
    matrix = np.empty((10_001, 10_001), np.int8)

    def in_map(tasks: Sequence[tuple[list[np.ndarray], list[np.ndarray]]]) -> None:
        deps = tm.TensorMap()
        deps.add_task(0, writes=[matrix])
        each(deps.add_task, range(1, len(tasks) + 1), *zip(*tasks, strict=True))()

    def in_runtime(tasks: Sequence[tuple[list[np.ndarray], list[np.ndarray]]]) -> None:
        submitted = threading.Event()
        with tm.Runtime(2) as rt:
            rt.submit(lambda _: submitted.wait(60), matrix)
            for reads, writes in tasks:
                rt.submit(lambda *_: None, *map(tm.In, reads), *writes)
            submitted.set()

    def cell(run: Callable[..., None], name: str) -> str:
        tasks = [CROWDS[name](matrix, k) for k in range(1, 10_001)]
        calls = {str(n): functools.partial(run, tasks[:n]) for n in (1000, 10_000)}
        few, many = best_times(calls, rounds=3, seconds=0.02).values()
        return f"{duration(few)} → {duration(many)}: {many / few:.0f}x, {verdict(many <= 20 * few)}"

    table(
        "1,000 → 10,000 tasks behind one slow task; 20x at most",
        ("Task k", "`TensorMap.add_task`", "`Runtime.submit`, and running them"),
        ((name, cell(in_map, name), cell(in_runtime, name)) for name in CROWDS),
    )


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
        times = native("methods", words=tensor_words(itertools.chain(*pairs)))
        alarms = [sum(tm.overlaps(a, b, method) for a, b in disjoint) for method in METHODS]
        cells = zip(alarms, times, strict=True)
        columns.append([f"{count / len(disjoint):.0%}, {duration(time)}" for count, time in cells])
    table(
        "False alarms among disjoint pairs, and time per test of two footprints",
        ("Method", *families),
        zip((f'`"{method}"`' for method in METHODS), *columns, strict=True),
    )


if __name__ == "__main__":
    sections = [overlaps, methods, scaling, chain, derive, stencil, crowds, straggler]
    sections += [memory, fixed, flat]
    main({section.__name__: section for section in sections}, __doc__)
