"""Plain NumPy programs for bench_parallel.py. PROGRAMS gives each with a maker of its arguments."""

import numpy as np


def diffuse(u, v, steps):
    for _ in range(steps):
        v[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u[1:-1, 1:-1] = np.where(v[1:-1, 1:-1] > 0.9, 0.9, v[1:-1, 1:-1])


def laplacian(z):
    return z[:-2, 1:-1] + z[2:, 1:-1] + z[1:-1, :-2] + z[1:-1, 2:] - 4 * z[1:-1, 1:-1]


def gray_scott(u, v, steps):
    for _ in range(steps):
        spread_u, spread_v = laplacian(u), laplacian(v)
        inner_u, inner_v = u[1:-1, 1:-1], v[1:-1, 1:-1]
        reaction = inner_u * inner_v * inner_v
        inner_u += 0.16 * spread_u - reaction + 0.06 * (1 - inner_u)
        inner_v += 0.08 * spread_v + reaction - 0.122 * inner_v


def wave(before, now, after, steps):
    for _ in range(steps):
        after[1:-1] = 2 * now[1:-1] - before[1:-1] + 0.3 * (now[2:] - 2 * now[1:-1] + now[:-2])
        after[0] = 0.0
        after[-1] = 0.0
        before, now, after = now, after, before


def life(cells, steps):
    for _ in range(steps):
        rows = cells[:-2] + cells[1:-1] + cells[2:]
        around = rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]
        cells[1:-1, 1:-1] = (around == 3) | ((around == 4) & (cells[1:-1, 1:-1] == 1))


def adam(weights, gradient, first, second, steps):
    for step in range(1, steps + 1):
        first[:] = 0.9 * first + 0.1 * gradient
        second[:] = 0.999 * second + 0.001 * gradient**2
        weights -= 1e-3 * (first / (1 - 0.9**step)) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)


def layer_norm(x, scale, shift):
    centred = x - x.sum(axis=1)[:, None] / x.shape[1]
    variance = (centred * centred).sum(axis=1)[:, None] / x.shape[1]
    return centred / np.sqrt(variance + 1e-5) * scale + shift


def option_prices(spot, strike, years):
    spread = 0.3 * np.sqrt(years)
    d = (np.log(spot / strike) + 0.065 * years) / spread
    above = 0.5 + 0.5 * np.tanh(0.8 * d)
    paid = 0.5 + 0.5 * np.tanh(0.8 * (d - spread))
    return spot * above - strike * np.exp(-0.02 * years) * paid


def potential(x, y):
    return (1 / np.sqrt((x[:, None] - x) ** 2 + (y[:, None] - y) ** 2 + 0.01)).sum(axis=1)


def relax_until_still(u, v, tolerance):
    change = 1.0
    while change > tolerance:
        v[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        change = np.abs(v - u).max()
        u, v = v, u
    return change


def small_steps(position, velocity, steps):
    for _ in range(steps):
        velocity -= 0.01 * position / (1 + position * position)
        position += 0.01 * velocity


def scalar_loop(count):
    total = 0
    for i in range(count):
        total += i * i % 7
    return total


def _random(count, *shape, dtype=np.float64):
    return [*np.random.default_rng(0).random((count, *shape), dtype)]


PROGRAMS = {
    diffuse: lambda: [*_random(2, 1500, 1500), 20],
    gray_scott: lambda: [*_random(2, 800, 800), 30],
    wave: lambda: [*_random(3, 200_000), 400],
    life: lambda: [(_random(1, 2000, 2000)[0] < 0.3).astype(np.uint8), 40],
    adam: lambda: [*_random(4, 4_000_000, dtype=np.float32), 10],
    layer_norm: lambda: [*_random(1, 16_000, 1024), *_random(2, 1024)],
    option_prices: lambda: [x + 0.5 for x in _random(3, 4_000_000)],
    potential: lambda: _random(2, 4000),
    relax_until_still: lambda: [*[_random(1, 1000, 1000)[0].copy() for _ in "uv"], 0.13],
    small_steps: lambda: [*_random(2, 100), 20_000],
    scalar_loop: lambda: [2_000_000],
}
