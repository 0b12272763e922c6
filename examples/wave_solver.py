"""A wave equation as a class, whose methods say with `touches=` which rows they use.

Without that, each call would count as writing every array of `self`, and they would take turns.
"""

import numpy as np

import tensormap as tm


class Wave:
    """Leapfrog steps on a grid whose edges are free."""

    def __init__(self, height, speed, courant=0.5):
        self.height, self.speed, self.courant = height, speed, courant

    @tm.task(touches=lambda self, t: [tm.In(self.height[t.outer]), tm.InOut(self.speed[t.inner])])
    def accelerate(self, t):
        u = np.pad(self.height[t.outer], 1, mode="edge")
        curvature = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
        self.speed[t.inner] += self.courant**2 * curvature[t.crop]

    @tm.task(touches=lambda self, t: [tm.In(self.speed[t.inner]), tm.InOut(self.height[t.inner])])
    def move(self, t):
        self.height[t.inner] += self.speed[t.inner]

    def step(self, band):
        bands = list(tm.tiles(len(self.height), band, halo=1))
        for t in bands:
            self.accelerate(t)
        for t in bands:
            self.move(t)


def make(n=2048):
    """A bump at rest."""
    x = np.linspace(-1, 1, n)
    return np.exp(-50 * (x**2 + x[:, None] ** 2)), np.zeros((n, n))


def run(height, speed, steps=20, band=64):
    wave = Wave(height, speed)
    for _ in range(steps):
        wave.step(band)


if __name__ == "__main__":
    height, speed = make()
    with tm.Runtime():
        run(height, speed)
    print(f"highest point: {height.max():.4f}")
