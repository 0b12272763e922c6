"""`tm.Reduce`. The task's private array is a cluster array, and a task of its own folds it."""

from typing import Any

import numpy as np

from tensormap._calls.reductions import Reduction, as_array
from tensormap._layout import LogicalTensor
from tensormap.distributed._memory import Memory
from tensormap.distributed._views import locate


def private_array(reduction: Reduction, memory: Memory) -> LogicalTensor:
    """Its axes lie as on one machine, since the order of a sum can depend on that."""
    located = locate(reduction.target)
    if located is None:
        raise TypeError("Reduce: a cluster cannot fold into an array of objects")
    if problem := memory.storage_of(reduction.target, located, "Reduce: the target").read_only:
        raise ValueError(f"Reduce: the target is read-only: {problem}")
    _, shape, strides, _ = located.span
    axes = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]))
    identity = reduction.identity
    tensor = memory.new_array([shape[axis] for axis in axes], identity.dtype, identity)
    return tensor.transpose(np.argsort(axes).tolist()) if axes else tensor


def fold(op: np.ufunc, target: Any, private: Any) -> None:
    """On a worker."""
    array = as_array(target)
    op(array, private, out=array)
