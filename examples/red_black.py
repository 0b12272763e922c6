"""Red-black Gauss-Seidel, in place on strided views of one array.

The red and the black cells interleave, so the bounds of their views all intersect. Only an exact
overlap test sees that the tasks of one colour are independent.
"""

import numpy as np

import tensormap as tm

RED_THEN_BLACK = (1, 1), (2, 2), (1, 2), (2, 1)  # where each quarter of the cells starts


@tm.task
def relax(cells: tm.Out, north: tm.In, south: tm.In, west: tm.In, east: tm.In):
    total = north + south
    total += west
    total += east
    np.multiply(total, 0.25, out=cells)


def make(n=4096):
    """A grid of n x n cells inside a fixed border; n is even."""
    return (np.random.default_rng(0).random((n + 2, n + 2)),)


def run(u, sweeps=10, band=128):
    n = len(u) - 2
    for _ in range(sweeps):
        for i, j in RED_THEN_BLACK:
            starts = (i, j), (i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)
            quarters = [u[top : top + n : 2, left : left + n : 2] for top, left in starts]
            for t in tm.tiles(n // 2, band):
                relax(*(quarter[t.inner] for quarter in quarters))


if __name__ == "__main__":
    (u,) = make()
    with tm.Runtime():
        run(u)
    print(f"standard deviation after smoothing: {u[1:-1, 1:-1].std():.4f}")
