"""`tensormap demo`: two programs, each run in order and then in parallel, and compared."""

import argparse
import operator
import sys
import time
from collections.abc import Callable

from tensormap._api import Runtime
from tensormap._cli import diffusion
from tensormap._cli.division_layer import SIZE, STEPS, TILE, Layer, make_target
from tensormap._graph_api import Graph
from tensormap._kernels import instruction_set
from tensormap._report.output import check_writable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", metavar="FILE", help="write an HTML report of the tasks")


def main(args: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.progress import Progress

    try:
        vectors = instruction_set()
        if args.report is not None:
            check_writable(args.report)
    except (OSError, ValueError) as error:
        print(f"tensormap: {error}", file=sys.stderr)
        return 2
    same_as_numpy = diffusion.compare()
    print(
        f"2. Tasks. Fitting numerator / scale to a {SIZE} x {SIZE} matrix: {STEPS} steps of "
        f"gradient\ndescent on {TILE} x {TILE} tiles, with no dependency written by hand.\n",
        flush=True,
    )
    target = make_target()
    in_order, parallel = Layer(target), Layer(target)
    with Progress(console=Console(), refresh_per_second=4) as progress:
        bars = [progress.add_task(name, total=STEPS) for name in ("in order", "in parallel")]
        seconds_in_order = _run_in_order(in_order, lambda: progress.advance(bars[0]))
        seconds, workers, graph = _run_in_parallel(parallel, lambda: progress.advance(bars[1]))

    print("\nstep  mean squared error")
    for step in (*range(0, STEPS, STEPS // 5), STEPS - 1):
        print(f"{step + 1:4}  {parallel.losses[step].sum() / target.size:.6f}")
    same = parallel.same_bits(in_order)
    print(f"\n{len(graph):,} tasks, {len(graph.edges):,} edges found; DivGrad on {vectors}")
    print(f"in order     {seconds_in_order:.2f} s")
    print(f"in parallel  {seconds:.2f} s, {seconds_in_order / seconds:.2f}x, workers: {workers}")
    print(f"same bits    {'yes' if same else 'NO'}")
    if args.report is not None:
        graph.save_report(args.report, title="tensormap demo")
        print(f"report       {args.report!r}")
    return 0 if same and same_as_numpy else 1


def _run_in_order(layer: Layer, advance: Callable[[], None]) -> float:
    start = time.perf_counter()
    for step in range(STEPS):
        layer.step(step, operator.call)
        advance()
    return time.perf_counter() - start


def _run_in_parallel(layer: Layer, advance: Callable[[], None]) -> tuple[float, int, Graph]:
    start = time.perf_counter()
    with Runtime(record=True) as rt:
        for step in range(STEPS):
            layer.step(step, rt.submit)
        for losses in layer.losses:
            rt.wait(losses)
            advance()
    return time.perf_counter() - start, rt.workers, rt.graph
