"""The covariance of a file that need not fit in memory, within `max_bytes`.

All the loads are submitted at once. The runtime holds them back while the blocks that are loaded
and not yet used exceed the limit. An h5py dataset or a Zarr array does in place of the mapped file.
"""

import tempfile
from pathlib import Path

import numpy as np

import tensormap as tm


@tm.task
def load(source: tm.In, rows):
    return np.array(source[rows], np.float64)


@tm.task
def add_moments(block: tm.In, sums: tm.Reduce, products: tm.Reduce):
    sums += block.sum(axis=0)
    products += block.T @ block


@tm.task
def finish(sums: tm.In, products: tm.In, rows, covariance: tm.Out):
    covariance[...] = (products - np.outer(sums, sums) / rows) / (rows - 1)


def make(n=250_000, columns=256):
    samples = np.random.default_rng(0).standard_normal((n, columns), np.float32)
    return samples, np.zeros((columns, columns))


def run(source, covariance, block=4096):
    sums, products = np.zeros(len(covariance)), np.zeros_like(covariance)
    for t in tm.tiles(len(source), block):
        add_moments(load(source, t.inner), sums, products)
    finish(sums, products, len(source), covariance)


if __name__ == "__main__":
    samples, covariance = make()
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "samples.npy"), samples)
        del samples
        with tm.Runtime(max_bytes=64 << 20):
            run(np.load(path, mmap_mode="r"), covariance)
    print(f"largest difference from the identity: {abs(covariance - np.eye(256)).max():.4f}")
