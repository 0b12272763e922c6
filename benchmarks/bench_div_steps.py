"""Whole training steps with `tensormap.torch.div`, against the same steps with `torch.div`."""

import math
import statistics
import time

import harness
import torch
from harness import duration, table, timed, verdict
from torch import nn

import tensormap.torch
from tensormap._kernels import instruction_set


class RMSNorm(nn.Module):
    def __init__(self, width, divide):
        super().__init__()
        self.weight, self.divide = nn.Parameter(torch.ones(width)), divide

    def forward(self, x):
        return self.divide(x, (x.square().mean(-1, keepdim=True) + 1e-6).sqrt()) * self.weight


class Block(nn.Module):
    """Pre-norm attention and a perceptron. It divides in the norms, scaling and softmax."""

    HEADS = 4

    def __init__(self, width, divide):
        super().__init__()
        self.first, self.second, self.divide = (
            RMSNorm(width, divide),
            RMSNorm(width, divide),
            divide,
        )
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        q, k, v = self.qkv(self.first(x)).unflatten(-1, (3, self.HEADS, -1)).permute(2, 0, 3, 1, 4)
        scores = self.divide(q @ k.mT, math.sqrt(q.shape[-1]))
        weights = (scores - scores.amax(-1, keepdim=True).detach()).exp()
        weights = self.divide(weights, weights.sum(-1, keepdim=True))
        x = x + self.out((weights @ v).transpose(1, 2).flatten(2))
        return x + self.mlp(self.second(x))


# The layer, its input's shape, and the target when eager.
CASES = [
    (RMSNorm, (4, 128, 512), 0.85),
    (RMSNorm, (8, 512, 1024), 0.85),
    (Block, (4, 256, 256), 1),
    (RMSNorm, (2, 8, 32), 1.3),
    (Block, (2, 8, 32), 1.3),
]


def step_of(layer, shape, divide, compiled):
    """Forward, backward and an update of the weights."""
    torch.manual_seed(0)
    model = layer(shape[-1], divide)
    x, dy = torch.randn(shape, requires_grad=True), torch.randn(shape)
    parameters = list(model.parameters())
    forward = torch.compile(model, fullgraph=True, dynamic=False) if compiled else model

    def step():
        _, *gradients = torch.autograd.grad(forward(x), [x, *parameters], dy)
        with torch.no_grad():
            torch._foreach_add_(parameters, gradients, alpha=-1e-9)

    return step


def paired_times(steps, seconds=2.0):
    """The median time of each step, and the median of their ratios, over many short turns.

    The two differ by a few percent, which is less than a machine drifts between long turns.
    """
    for step in steps:
        timed(step, 3)
    repeats = max(1, int(0.005 / timed(steps[0])))
    turns, end = [], time.perf_counter() + seconds
    while time.perf_counter() < end or len(turns) < 15:
        first, second, third, fourth = (timed(steps[i], repeats) for i in (0, 1, 1, 0))
        turns.append(((first + fourth) / 2, (second + third) / 2))
    medians = map(statistics.median, zip(*turns, strict=True))
    return *medians, statistics.median(ours / theirs for ours, theirs in turns)


def steps_table(compiled):
    def row(layer, shape, target):
        torch.compiler.reset()
        if compiled and target <= 1:
            target = 1.05
        steps = [step_of(layer, shape, f, compiled) for f in (tensormap.torch.div, torch.div)]
        ours, theirs, ratio = paired_times(steps)
        times = duration(ours), duration(theirs)
        return (
            layer.__name__,
            shape,
            *times,
            f"{ratio:.2f}x",
            f"{target:g}x",
            verdict(ratio <= target),
        )

    title = f"A float32 step, {'compiled' if compiled else f'eager, on {instruction_set()}'}"
    header = "Layer", "Input", "tensormap.torch.div", "torch.div", "Time", "Target", ""
    table(title, header, (row(*case) for case in CASES))


if __name__ == "__main__":
    sections = {"eager": lambda: steps_table(False), "compiled": lambda: steps_table(True)}
    harness.main(sections, __doc__)
