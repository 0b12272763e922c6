"""How good the schedule is, and what a native task costs beside Taskflow and oneTBB.

Sleeping tasks stand in for more cores than the machine has. A sleep lasts longer than asked, so
the ideal schedules use its measured length.
"""

import heapq
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
import stencil
from harness import duration, main, native_timer, table, timed, verdict

import tensormap as tm


@dataclass
class Node:
    microseconds: int
    reads: Sequence[int]
    write: int
    before: set[int] = field(default_factory=set)
    priority: int = 0


def with_edges(nodes: list[Node]) -> list[Node]:
    """In these graphs no cell is written after it was read, but by the task that read it."""
    writers: dict[int, int] = {}
    for index, node in enumerate(nodes):
        node.before = {writers[cell] for cell in (*node.reads, node.write) if cell in writers}
        writers[node.write] = index
    return nodes


def by_critical_path(nodes: list[Node]) -> list[Node]:
    """Gives each task the length of the longest path that starts with it, as its priority."""
    for node in reversed(nodes):
        node.priority += node.microseconds
        for before in node.before:
            nodes[before].priority = max(nodes[before].priority, node.priority)
    return nodes


@cache
def sleep_length(microseconds: int) -> float:
    return statistics.median(timed(partial(time.sleep, microseconds / 1e6)) for _ in range(15))


def list_schedule(nodes: list[Node], workers: int) -> float:
    """Seconds if an idle worker takes the ready task of highest priority, at no cost."""
    waiting = [len(node.before) for node in nodes]
    after: list[list[int]] = [[] for _ in nodes]
    for index, node in enumerate(nodes):
        for before in node.before:
            after[before].append(index)
    ready = sorted((-node.priority, i) for i, node in enumerate(nodes) if not node.before)
    running: list[tuple[float, int]] = []
    now = 0.0
    while ready or running:
        while ready and len(running) < workers:
            index = heapq.heappop(ready)[1]
            heapq.heappush(running, (now + sleep_length(nodes[index].microseconds), index))
        now, done = heapq.heappop(running)
        for index in after[done]:
            waiting[index] -= 1
            if not waiting[index]:
                heapq.heappush(ready, (-nodes[index].priority, index))
    return now


def sleep(microseconds: int, *cells: Any) -> None:
    if microseconds:
        time.sleep(microseconds / 1e6)


def on_tensormap(nodes: list[Node], workers: int) -> float:
    """Python tasks, from the first submit to the last finish."""
    cells = list(np.zeros((max(node.write for node in nodes) + 1, 1)))
    tasks = {p: tm.task(sleep, priority=p) if p else sleep for p in {n.priority for n in nodes}}

    def run() -> None:
        for node in nodes:
            reads = [tm.In(cells[cell]) for cell in node.reads]
            rt.submit(tasks[node.priority], node.microseconds, *reads, tm.InOut(cells[node.write]))
        rt.wait()

    with tm.Runtime(workers) as rt:
        return min(timed(run) for _ in range(2))


def on_peer(peer: str, nodes: list[Node], workers: int) -> float:
    lines = ([n.microseconds, n.priority, len(n.before), *n.before] for n in nodes)
    text = "\n".join(" ".join(map(str, line)) for line in lines)
    command = [str(stencil.compiled("../sleeping_graph.cpp")), peer, str(workers)]
    return float(subprocess.check_output(command, input=text, text=True))


RUNTIMES = {
    "tensormap": on_tensormap,
    "Taskflow": partial(on_peer, "taskflow"),
    "oneTBB": partial(on_peer, "onetbb"),
}


def against(ideal: float, nodes: list[Node], workers: int, target: float) -> list[str]:
    ratios = [run(nodes, workers) / ideal for run in RUNTIMES.values()]
    return [duration(ideal), *(f"{r:.2f}x" for r in ratios), verdict(ratios[0] <= target)]


def chains() -> None:
    steps, length = 40, 5000

    def rows() -> Iterator[list[object]]:
        for (count, workers), order in product(((9, 8), (3, 2)), ("step", "chain")):
            cells = [cell for _ in range(steps) for cell in range(count)]
            cells = sorted(cells) if order == "chain" else cells
            nodes = with_edges([Node(length, (), cell) for cell in cells])
            ideal = len(nodes) * sleep_length(length) / workers
            yield [count, workers, f"{order} by {order}", *against(ideal, nodes, workers, 1.1)]

    header = "chains", "workers", "submitted", "ideal", *RUNTIMES, "1.1x at most"
    table("Equal chains", header, rows())


def cholesky_graph(tiles: int, unit: int) -> list[Node]:
    """The tasks' lengths are in the ratio of their arithmetic."""
    nodes = []
    for k in range(tiles):
        nodes.append(Node(unit, (), k * tiles + k))
        nodes += [Node(3 * unit, (k * tiles + k,), i * tiles + k) for i in range(k + 1, tiles)]
        for i in range(k + 1, tiles):
            nodes.append(Node(3 * unit, (i * tiles + k,), i * tiles + i))
            for j in range(k + 1, i):
                nodes.append(Node(6 * unit, (i * tiles + k, j * tiles + k), i * tiles + j))
    return with_edges(nodes)


def cholesky() -> None:
    def rows() -> Iterator[list[object]]:
        for workers, tiles in (8, 10), (16, 13), (32, 17), (64, 22):
            nodes = by_critical_path(cholesky_graph(tiles, 3000))
            ideal = list_schedule(nodes, workers)
            yield [workers, len(nodes), *against(ideal, nodes, workers, 1.03)]

    header = "workers", "tasks", "list scheduling", *RUNTIMES, "1.03x at most"
    table("Cholesky's graph, with the critical path as the priority", header, rows())


def submit_all(task: Callable[..., object], lengths: Sequence[int], **options: Any) -> float:
    """The best seconds of independent tasks."""

    def run() -> None:
        for microseconds in lengths:
            rt.submit(task, microseconds)
        rt.wait()

    with tm.Runtime(**options) as rt:
        return min(timed(run) for _ in range(3))


def slow_task() -> None:
    run = partial(submit_all, sleep, [500_000, *[0] * 20_000] * 4, workers=8)
    usual, endless = run(), run(window=2**20)
    row = duration(usual), duration(endless), f"{usual / endless:.2f}x"
    header = "the default window", "an endless one", "ratio", "1.1x at most"
    title = "Four rounds of one 0.5 s task and 20,000 empty ones"
    table(title, header, [(*row, verdict(usual <= 1.1 * endless))])


def mixed() -> None:
    def rows() -> Iterator[list[object]]:
        kinds = {"Python": sleep, "native": tm.native(stencil.library().nap)}
        for (kind, task), between in product(kinds.items(), (20, 200)):
            run = partial(submit_all, task, workers=64)
            long, short = run([10_000] * 640), run([0] * between * 640)
            both = run([10_000, *[0] * between] * 640)
            ratio = both / (long + short)
            times = map(duration, (long, short, both))
            yield [kind, between * 640, *times, f"{ratio:.2f}x", verdict(ratio <= 1.1)]

    header = "tasks", "empty ones", "long alone", "empty alone", "together", "of the sum"
    table("640 tasks of 10 ms among empty ones, 64 workers", (*header, "1.1x at most"), rows())


def stencil_from_c() -> None:
    contenders = stencil.from_c, stencil.taskflow, stencil.onetbb, stencil.onetbb_wavefront
    steps = 2000

    def row(name: str, length: float, target: str, limit: float) -> list[object]:
        iterations = round(length / stencil.iteration_time())
        turns = [[run(steps, iterations) for run in contenders] for _ in range(5)]
        ours, *peers = np.min(turns, axis=0) / (steps * stencil.WIDTH)
        ratios = ours / min(peers[:2]), ours / min(peers)
        judged = (f"{ratio:.2f}x, {verdict(ratio <= limit)}" for ratio in ratios)
        return [name, *map(duration, (ours, *peers)), target, *judged]

    against = "of the faster graph's time", "of the fastest peer's time"
    header = "task", *RUNTIMES, "oneTBB, wavefront", "target", *against
    rows = [row("1 µs", 1e-6, "0.91x", 1 / 1.1), row("empty", 0, "1.2x", 1.2)]
    table("The stencil from C, time per task", header, rows)


def bookkeeping() -> None:
    program = native_timer(
        "scheduler_timer",
        ("platform/linux/*", "platform/posix/*", "layout/*", "map/*", "scheduler/*"),
    )
    lines = [line.split("\t") for line in subprocess.check_output(program, text=True).splitlines()]
    rows = [(name, *(duration(float(time)) for time in times)) for name, *times in lines]
    table("Late accesses and failures, time per item", ("items", "10,000", "100,000"), rows)


if __name__ == "__main__":
    sections = {"chains": chains, "cholesky": cholesky, "slow_task": slow_task, "mixed": mixed}
    main(sections | {"stencil": stencil_from_c, "bookkeeping": bookkeeping}, __doc__)
