"""k-means, with `tm.Reduce` for the sums that all tiles add to.

Each task adds into zeros of its own, which are then folded into the real sums in the order of the
calls. So the tiles run side by side, and the bits are the same on any number of workers.
"""

import numpy as np

import tensormap as tm


@tm.task
def assign(points: tm.In, centres: tm.In, sums: tm.Reduce, counts: tm.Reduce):
    distances = (centres**2).sum(axis=1) - 2 * points @ centres.T
    members = distances.argmin(axis=1) == np.arange(len(centres))[:, None]
    sums += members.astype(points.dtype) @ points
    counts += members.sum(axis=1)


@tm.task
def move(centres: tm.InOut, sums: tm.InOut, counts: tm.InOut):
    """A centre without points stays where it is."""
    np.divide(sums, counts[:, None], out=centres, where=counts[:, None] > 0)
    sums[...], counts[...] = 0, 0


def make(n=500_000, dimensions=32, k=32):
    points = np.random.default_rng(0).standard_normal((n, dimensions))
    return points, points[:k].copy()


def run(points, centres, steps=8, tile=8192):
    sums, counts = np.zeros_like(centres), np.zeros(len(centres), int)
    for _ in range(steps):
        for t in tm.tiles(len(points), tile):
            assign(points[t.inner], centres, sums, counts)
        move(centres, sums, counts)


if __name__ == "__main__":
    points, centres = make()
    with tm.Runtime():
        run(points, centres)
    print(f"mean norm of the centres: {np.linalg.norm(centres, axis=1).mean():.3f}")
