"""Blocked Cholesky factorisation, in place: the lower triangle of `a` becomes L.

The tiles are plain slices of one matrix. All later work waits for a column's `factor` and `solve`,
so those have priority.
"""

import numpy as np

import tensormap as tm


@tm.task(priority=2)
def factor(diagonal: tm.InOut):
    diagonal[...] = np.linalg.cholesky(diagonal)


@tm.task(priority=1)
def solve(diagonal: tm.In, below: tm.InOut):
    below[...] = np.linalg.solve(diagonal, below.T).T


@tm.task
def subtract_product(left: tm.In, right: tm.In, target: tm.InOut):
    target -= left @ right.T


def make(n=4608):
    """A symmetric matrix, positive definite because its diagonal dominates."""
    a = np.random.default_rng(0).random((n, n))
    return (a + a.T + 2 * n * np.eye(n),)


def run(a, tile=384):
    blocks = [t.inner[0] for t in tm.tiles(len(a), tile)]
    while blocks:
        k, *blocks = blocks
        factor(a[k, k])
        for i in blocks:
            solve(a[k, k], a[i, k])
        for position, j in enumerate(blocks):
            for i in blocks[position:]:
                subtract_product(a[i, k], a[j, k], a[i, j])


if __name__ == "__main__":
    (a,) = make()
    original = a.copy()
    with tm.Runtime():
        run(a)
    lower = np.tril(a)
    print(f"largest error of L @ L.T: {abs(lower @ lower.T - original).max():.1e}")
