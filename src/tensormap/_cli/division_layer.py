"""The demo's program: fit `numerator / scale` to a matrix by gradient descent, tile by tile.

It is sequential code. Nothing in it says which call must wait for which.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import tensormap as tm

SIZE, TILE, STEPS = 4096, 1024, 60
RATE = 0.1 / SIZE


@tm.task
def forward(numerator: tm.In, scale: tm.In, y: tm.Out) -> None:
    np.divide(numerator, scale, out=y)


@tm.task
def squared_error(y: tm.InOut, target: tm.In, loss: tm.Out) -> None:
    """Leaves in `y` the gradient of half the loss."""
    y -= target
    loss[...] = np.einsum("ij,ij", y, y)


@tm.task
def update(parameter: tm.InOut, gradient: tm.InOut) -> None:
    parameter -= RATE * gradient
    gradient[...] = 0


def make_target() -> np.ndarray:
    """A noisy quotient of a column by a row."""
    rng = np.random.default_rng(0)
    column, row = 1 + rng.random((SIZE, 1), np.float32), 1 + rng.random(SIZE, np.float32)
    noise = (rng.random((SIZE, SIZE), np.float32) - 0.5) / 50
    return np.asarray(column / row + noise)


class Layer:
    def __init__(self, target: np.ndarray) -> None:
        self.target = target
        self.numerator, self.d_numerator = np.ones((SIZE, 1), "f4"), np.zeros((SIZE, 1), "f4")
        self.scale, self.d_scale = np.ones(SIZE, "f4"), np.zeros(SIZE, "f4")
        self.y = np.ones_like(target)
        self.losses = np.zeros((STEPS, SIZE // TILE, SIZE // TILE))

    def step(self, step: int, submit: Callable[..., Any]) -> None:
        blocks = [slice(start, start + TILE) for start in range(0, SIZE, TILE)]
        for i, rows in enumerate(blocks):
            for j, columns in enumerate(blocks):
                x1, x2, y = self.numerator[rows], self.scale[columns], self.y[rows, columns]
                forward(x1, x2, y)
                squared_error(y, self.target[rows, columns], self.losses[step, i, j, ...])
                gradients = self.d_numerator[rows], self.d_scale[columns]
                submit(tm.div_grad, y, x1, x2, out=gradients, accumulate=True)
        for block in blocks:
            update(self.numerator[block], self.d_numerator[block])
            update(self.scale[block], self.d_scale[block])

    def same_bits(self, other: "Layer") -> bool:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return all(ours.tobytes() == theirs.tobytes() for ours, theirs in pairs)
