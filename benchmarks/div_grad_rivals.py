"""Five other ways to get the gradients of a division, each written to be as fast as it can.

Each takes `dy`, `x1` and `x2` as NumPy arrays, and returns a function that computes `(dx1, dx2)`
into new arrays, or None if it has no such dtype. Import this before torch.
"""

import os
from functools import partial

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages for torch's outputs, as NumPy's get

import jax
import ml_dtypes
import numba
import numpy as np
import torch
from numba import prange

CHUNKS = numba.config.NUMBA_NUM_THREADS


@jax.jit
def jax_div_grad(dy, x1, x2):
    return jax.vjp(jax.numpy.divide, x1, x2)[1](dy)


def with_jax(dy, x1, x2):
    arrays = jax.device_put((dy, x1, x2), jax.devices("cpu")[0])
    return lambda: jax.block_until_ready(jax_div_grad(*arrays))


def tensor(array):
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def with_torch(dy, x1, x2):
    leaves = tensor(x1).requires_grad_(), tensor(x2).requires_grad_()
    return partial(torch.autograd.grad, torch.div(*leaves), leaves, tensor(dy), retain_graph=True)


def torch_backward(dy, x1, x2):
    return (dy / x2).sum_to_size(x1.shape), (-dy * (x1 / x2 / x2)).sum_to_size(x2.shape)


def with_inductor(dy, x1, x2):
    """torch's own backward formula, compiled for these shapes, without autograd's overhead."""
    torch.compiler.reset()
    compiled = torch.compile(torch_backward, fullgraph=True, dynamic=False)
    return partial(compiled, *map(tensor, (dy, x1, x2)))


def summed_axes(dy, x):
    padded = (1,) * (dy.ndim - x.ndim) + x.shape
    return tuple(axis for axis in range(dy.ndim) if padded[axis] != dy.shape[axis])


def with_numpy(dy, x1, x2):
    """The fewest passes and temporaries that NumPy allows."""
    axes1, axes2 = summed_axes(dy, x1), summed_axes(dy, x2)

    def run():
        dx1 = dy / x2
        dx2 = dx1 * x1
        if axes1:
            dx1 = dx1.sum(axes1).reshape(x1.shape)
        if axes2:
            dx2 = dx2.sum(axes2).reshape(x2.shape)
        dx2 /= x2
        return dx1, np.negative(dx2, out=dx2)

    return run


# Numba's kernels take flat arrays. The extents are constants, so that short loops are unrolled.


def same_shapes(size):
    def kernel(dy, x1, x2, dx1, dx2):
        for i in prange(size):
            q = dy[i] / x2[i]
            dx1[i], dx2[i] = q, -q * x1[i] / x2[i]

    return kernel


def divisor_for_each_channel(batch, channels, inner):
    def kernel(dy, x1, x2, dx1, dx2):
        for channel in prange(channels):
            divisor, total = x2[channel], np.float32(0)
            for sample in range(batch):
                start = np.uint64((sample * channels + channel) * inner)
                for j in range(np.uint64(inner)):
                    q = dy[start + j] / divisor
                    total += q * x1[start + j]
                    dx1[start + j] = q
            dx2[channel] = -total / divisor

    return kernel


def divisor_for_each_column(rows, columns):
    def kernel(dy, x1, x2, dx1, dx2):
        partials = np.empty((CHUNKS, columns), np.float32)
        for chunk in prange(CHUNKS):
            totals = np.zeros(columns, np.float32)
            for row in range(rows * chunk // CHUNKS, rows * (chunk + 1) // CHUNKS):
                start = np.uint64(row * columns)
                for j in range(np.uint64(columns)):
                    q = dy[start + j] / x2[j]
                    totals[j] += q * x1[start + j]
                    dx1[start + j] = q
            partials[chunk] = totals
        for column in range(columns):
            total = np.float32(0)
            for chunk in range(CHUNKS):
                total += partials[chunk, column]
            dx2[column] = -total / x2[column]

    return kernel


def column_by_row(rows, columns):
    def kernel(dy, x1, x2, dx1, dx2):
        partials = np.empty((CHUNKS, columns), np.float32)
        for chunk in prange(CHUNKS):
            totals = np.zeros(columns, np.float32)
            for row in range(rows * chunk // CHUNKS, rows * (chunk + 1) // CHUNKS):
                start, dividend, total = np.uint64(row * columns), x1[row], np.float32(0)
                for j in range(np.uint64(columns)):
                    q = dy[start + j] / x2[j]
                    total += q
                    totals[j] += q * dividend
                dx1[row] = total
            partials[chunk] = totals
        for column in range(columns):
            total = np.float32(0)
            for chunk in range(CHUNKS):
                total += partials[chunk, column]
            dx2[column] = -total / x2[column]

    return kernel


def kernel_for(dy, x1, x2):
    axes = summed_axes(dy, x2)
    if summed_axes(dy, x1):
        return column_by_row(*dy.shape)
    if not axes:
        return same_shapes(dy.size)
    if axes == (0,):
        return divisor_for_each_column(*dy.shape)
    batch = dy.shape[0] if 0 in axes else 1
    return divisor_for_each_channel(batch, x2.size, dy.size // batch // x2.size)


def with_numba(dy, x1, x2):
    """One fused pass with fast math. NumPy allocates, because it asks for huge pages."""
    if dy.dtype not in (np.float32, np.float64):
        return None
    options = {"parallel": dy.size > 10_000, "fastmath": True, "error_model": "numpy"}
    kernel = numba.njit(kernel_for(dy, x1, x2), **options)
    flat = [array.ravel() for array in (dy, x1, x2)]

    def run():
        gradients = np.empty(x1.size, x1.dtype), np.empty(x2.size, x2.dtype)
        kernel(*flat, *gradients)
        return gradients

    return run


LIBRARIES = {"JAX": with_jax, "PyTorch": with_torch, "NumPy": with_numpy}
FUSED = {"Numba": with_numba, "inductor": with_inductor}
