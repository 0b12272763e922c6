"""Jacobi iteration for the heat equation, in bands of rows.

Each band reads one row more on either side than it writes. So it waits for its two neighbours'
last step, and for nothing else: there is no barrier between steps.
"""

import numpy as np

import tensormap as tm

STRIP = 32  # rows that stay in the cache through all four passes


@tm.task
def relax(src: tm.In, dst: tm.Out):
    for top in range(0, len(dst), STRIP):
        old, new = src[top : top + STRIP + 2], dst[top : top + STRIP]
        np.add(old[:-2, 1:-1], old[2:, 1:-1], out=new)
        new += old[1:-1, :-2]
        new += old[1:-1, 2:]
        new *= 0.25


def make(n=4096):
    """Two grids of n x n cells inside a fixed border."""
    grid = np.random.default_rng(0).random((n + 2, n + 2))
    return grid, grid.copy()


def run(a, b, steps=20, band=256):
    """After an even number of steps the result is in `a`."""
    for _ in range(steps):
        for t in tm.tiles(len(a), band, halo=1):
            relax(a[t.outer], b[t.outer][1:-1, 1:-1])
        a, b = b, a


if __name__ == "__main__":
    a, b = make()
    with tm.Runtime():
        run(a, b)
    print(f"standard deviation after smoothing: {a[1:-1, 1:-1].std():.4f}")
