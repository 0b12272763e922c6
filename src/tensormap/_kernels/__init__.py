"""DivGrad, the backward pass of division."""

from collections.abc import Sequence
from typing import Any

from tensormap._native import kernels as _native

__all__ = ["div_grad", "instruction_set"]


def div_grad(
    dy: Any,
    x1: Any,
    x2: Any,
    *,
    out: Sequence[Any] | None = None,
    accumulate: bool = False,
    core_mask: int | None = None,
    needs: Sequence[bool] = (True, True),
) -> tuple[Any, Any]:
    """The gradients `(dx1, dx2)` of `y = x1 / x2`, given the gradient `dy` of `y`.

    `dx1 = dy / x2` and `dx2 = -dy * x1 / x2**2`, each summed over the axes along which its input
    was broadcast. Nothing overflows or underflows on the way to a result that is representable,
    and the bits are the same on any number of cores.

    Args:
        dy, x1, x2: NumPy arrays, torch tensors or other arrays with DLPack, on the CPU and with any
            strides, all float16, bfloat16, float32 or float64. `dy` has the shape to which `x1`
            and `x2` broadcast. A Python number takes the dtype of `dy`.
        out: A pair of NumPy arrays or tensors, shaped like `x1` and `x2`, to write to and return.
            They may overlap the inputs, but not each other. Without it, each gradient is new: a
            tensor if its input is one, and else a NumPy array.
        accumulate: Add to `out` instead of overwriting it.
        core_mask: One thread for each set bit, so `1` is one core. `None` chooses by size.
        needs: Which gradients to compute. One that is not needed is `None` in the result, and must
            be `None` in `out`.

    Raises:
        TypeError: An argument is not an array, or the dtypes are unsupported or mixed.
        ValueError: The shapes disagree, an output is read-only or overlaps an output, or the mask
            is not positive. Nothing is written in either case.

    >>> tm.div_grad(np.ones((2, 2)), np.array([[1.0], [3.0]]), np.array([2.0, 4.0]))
    (array([[0.75],
           [0.75]]), array([-1.  , -0.25]))
    >>> tm.div_grad(np.ones(2), np.ones(2), 4.0, needs=(True, False))
    (array([0.25, 0.25]), None)
    """
    return _native.div_grad(dy, x1, x2, out, accumulate, core_mask, needs)


def instruction_set() -> str:
    """The vector instructions in use: `"baseline"`, `"avx2"`, `"avx512"` or `"neon"`."""
    return _native.instruction_set()
