"""Small tasks that many tests use, and the comparison with a sequential run."""

import numpy as np
from threadpoolctl import threadpool_limits

import tensormap as tm
from tensormap.distributed import DaskRuntime


@tm.task
def fill(x: tm.Out, value):
    x[...] = value


@tm.task
def total(x: tm.In):
    return float(np.sum(x))


def assert_as_in_order(client, program):
    """The program returns a function that gives what it made, once its tasks are done."""
    with threadpool_limits(1):  # as Dask's workers have it: the number of threads changes bits
        expected = program()()
    with DaskRuntime(client):
        outcome = program()
    np.testing.assert_equal(outcome(), expected)
