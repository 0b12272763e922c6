"""`tm.Reduce`. The task's private arrays are cluster arrays, and a second Dask task folds them.

Only the fold reads the targets, so Dask runs the functions side by side and the folds in order. On
the driver the two are one `Task`, whose writes are all kept or all void.
"""

from typing import Any

import numpy as np

from tensormap._calls.record import Call, Touch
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


def fold_call(call: Call, privates: list[LogicalTensor]) -> Call:
    """The call that folds these into the targets of `call`. It touches nothing but views."""
    folds = [(x.op, x.target, each) for x, each in zip(call.reductions, privates, strict=True)]
    touches = [Touch(each.target, "InOut", True, "Reduce") for each in call.reductions]
    touches += [Touch(each, "In", True, "Reduce") for each in privates]
    return Call(fold, (folds,), {}, touches, [], [], [], call.priority, None, None, None, False)


def fold(folds: list[tuple[np.ufunc, Any, Any]]) -> None:
    """On a worker."""
    for op, target, private in folds:
        array = as_array(target)
        op(array, private, out=array)
