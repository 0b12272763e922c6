"""The first half of `tensormap demo`: a NumPy function, with and without `tm.parallel`."""

import inspect
import time

import numpy as np
from numpy.typing import NDArray

from tensormap._parallel import parallel

SIZE, STEPS = 1500, 40


def diffuse(u: NDArray[np.float64], v: NDArray[np.float64], steps: int) -> None:
    for _ in range(steps):
        v[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u[1:-1, 1:-1] = np.where(v[1:-1, 1:-1] > 0.9, 0.9, v[1:-1, 1:-1])


def compare() -> bool:
    """Print both times, and tell whether the bits are the same."""
    print(f"1. Plain NumPy and one decorator: {STEPS} steps on a {SIZE} x {SIZE} grid.\n")
    print(f"@tm.parallel\n{inspect.getsource(diffuse)}", flush=True)
    grids, seconds = [], []
    for function in (diffuse, parallel(diffuse)):
        u, v = grid = np.random.default_rng(0).random((2, SIZE, SIZE))
        start = time.perf_counter()
        function(u, v, STEPS)
        seconds.append(time.perf_counter() - start)
        grids.append(grid.tobytes())
    same = grids[0] == grids[1]
    print(f"NumPy        {seconds[0]:.2f} s")
    print(f"tm.parallel  {seconds[1]:.2f} s on its first call, {seconds[0] / seconds[1]:.2f}x")
    print(f"same bits    {'yes' if same else 'NO'}\n")
    return same
