"""The edit distance of two sequences, with a Numba kernel for each tile of the table.

A tile reads the row above it and the column to its left, so the tiles run as a wavefront.
"""

import numba
import numpy as np

import tensormap as tm


@numba.njit(nogil=True)
def fill_cells(a, b, above, left, cells):
    corner = above[0]
    previous = above[1:]
    for i in range(len(a)):
        diagonal, cost = np.int64(corner), np.int64(left[i])
        for j in range(len(b)):
            up = np.int64(previous[j])
            cost = min(diagonal + (a[i] != b[j]), up + 1, cost + 1)
            cells[i, j] = cost
            diagonal = up
        corner, previous = left[i], cells[i]


@tm.task
def fill(a: tm.In, b: tm.In, above: tm.In, left: tm.In, cells: tm.Out):
    fill_cells(a, b, above, left, cells)


def make(n=16384):
    """Two random sequences of four letters, and the table with its first row and column."""
    a, b = np.random.default_rng(0).integers(4, size=(2, n), dtype=np.uint8)
    steps = np.arange(n + 1, dtype=np.uint16)
    return a, b, np.maximum.outer(steps, steps)


def run(a, b, table, tile=1280):
    for t in tm.tiles((len(a), len(b)), tile):
        i, j = t.inner
        block = table[i.start : i.stop + 1, j.start : j.stop + 1]
        fill(a[i], b[j], block[0], block[1:, 0], block[1:, 1:])


if __name__ == "__main__":
    a, b, table = make()
    with tm.Runtime():
        run(a, b, table)
    print(f"edit distance: {table[-1, -1]}")
