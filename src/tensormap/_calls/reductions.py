"""`tm.Reduce`: the private array that a task accumulates into, and its fold into the target."""

import sys
from concurrent.futures import Future
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormap._calls.autograd import announce_write
from tensormap._layout import LogicalTensor
from tensormap._native.calls import set_op_check

_SMALLEST_WINS, _LARGEST_WINS = (np.minimum, np.fmin), (np.maximum, np.fmax)


class Reduction:
    """Holds a `Reduce` argument's place until its task starts."""

    __slots__ = ("identity", "op", "private", "target")

    def __init__(self, target: Any, op: np.ufunc, identity: NDArray[Any]) -> None:
        self.target, self.op, self.identity = target, op, identity
        self.private: Any = None

    @staticmethod
    def of(mark: Any, name: str, passed: bool) -> "Reduction":
        """Refuses what cannot be reduced into."""
        target, op = mark.value, np.add if mark.op is None else mark.op
        if not passed:
            raise TypeError(
                f"Reduce: {name} is no argument, so the task cannot get an array for it"
            )
        dtype = (
            np.dtype(target.dtype) if isinstance(target, LogicalTensor) else _dtype_of(target, name)
        )
        return Reduction(target, op, _identity(op, dtype, name))

    def begin(self) -> Any:
        """The task's own array, of the target's kind."""
        if isinstance(self.target, LogicalTensor):
            raise TypeError(
                "Reduce: a LogicalTensor has no memory to fold into, except on a cluster"
            )
        array = np.full_like(as_array(self.target), self.identity, subok=False)
        is_array = isinstance(self.target, np.ndarray)
        self.private = array if is_array else sys.modules["torch"].from_numpy(array)
        return self.private

    def fold(self) -> None:
        target, private, self.private = as_array(self.target), self.private, None
        self.op(target, as_array(private), out=target)
        announce_write(self.target)


def _check_op(op: Any) -> None:
    if not isinstance(op, np.ufunc) or (op.nin, op.nout, op.signature) != (2, 1, None):
        raise TypeError(f"Reduce: op must be a NumPy ufunc of two numbers, like np.add, not {op!r}")
    if op.identity is None and op not in _SMALLEST_WINS + _LARGEST_WINS:
        raise ValueError(f"Reduce: op {op.__name__} has no identity for the tasks to start from")


set_op_check(_check_op)


def fold(reductions: list[Reduction]) -> None:
    for reduction in reductions:
        reduction.fold()


def as_array(target: Any) -> NDArray[Any]:
    """Not `Tensor.numpy()`, after which the tensor's storage could never be resized."""
    if isinstance(target, np.ndarray):
        return np.asarray(target)
    array = np.from_dlpack(target.detach())  # read-only, unless both libraries have DLPack 1.0
    writable = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=writable, base=array))


def _dtype_of(target: Any, name: str) -> np.dtype[Any]:
    is_tensor = isinstance(target, getattr(sys.modules.get("torch"), "Tensor", ()))
    if not (is_tensor or isinstance(target, np.ndarray)) or hasattr(target, "mask"):
        hint = "; pass tm.result(future)" * isinstance(target, Future)
        raise TypeError(
            f"Reduce: {name} must be a NumPy array or a torch tensor, "
            f"not a {type(target).__name__}{hint}"
        )
    if is_tensor and (target.requires_grad or not target.is_cpu):
        raise ValueError(f"Reduce: {name} must be on the CPU, and must not require a gradient")
    if is_tensor and (target.is_conj() or target.is_neg() or str(target.layout) != "torch.strided"):
        raise TypeError(f"Reduce: {name} must not be sparse, or a conjugate or negated view")
    try:
        array = as_array(target)
    except (RuntimeError, BufferError) as error:
        raise TypeError(f"Reduce: NumPy has no array for {name}, of {target.dtype}") from error
    if not array.flags.writeable:
        raise ValueError(f"Reduce: {name} is read-only, so a task cannot write to it")
    return array.dtype


def _identity(op: np.ufunc, dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    none = np.empty(0, dtype)
    try:
        op(none, none, out=none)
    except TypeError as error:
        raise TypeError(f"Reduce: op {op.__name__} cannot fold into {name}, of {dtype}") from error
    if op in (np.fmin, np.fmax) and dtype.kind not in "biu":  # they pass over a missing value
        return np.array("NaT" if dtype.kind in "mM" else np.nan, dtype)
    if op in _SMALLEST_WINS + _LARGEST_WINS:
        return np.array(_extremes(dtype, name)[op in _SMALLEST_WINS], dtype)
    return np.array(op.identity).astype(dtype)


def _extremes(dtype: np.dtype[Any], name: str) -> tuple[Any, Any]:
    if dtype.kind == "b":
        return False, True
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    if dtype.kind in "mM":  # the least is NaT
        return np.iinfo(np.int64).min + 1, np.iinfo(np.int64).max
    if dtype.kind == "c":
        return complex(-np.inf, -np.inf), complex(np.inf, np.inf)
    if dtype.kind == "f" or dtype.name == "bfloat16":
        return -np.inf, np.inf
    raise TypeError(f"Reduce: {name} is of {dtype}, which has no least or greatest value")
