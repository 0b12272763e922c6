"""DivGrad in torch operations, for devices that the native kernel does not run on.

Each number is split into a fraction in [1/2, 1) and an exponent. The fractions cannot leave the
range when they are multiplied, divided and summed, and the exponents are applied once, at the end.
"""

import torch
from torch import Tensor

# By working type: the integer of its size, the bits of its fraction, and its exponent's bias.
_FORMATS = {torch.float32: (torch.int32, 23, 127), torch.float64: (torch.int64, 52, 1023)}
_BELOW_ANY_EXPONENT = -(2**20)


def div_grad(dy: Tensor, x1: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of `x1 / x2`, with the strides of `torch.empty_like`."""
    working = torch.promote_types(dy.dtype, torch.float32)
    (f, e), (f1, e1), (f2, e2) = (torch.frexp(x.to(working)) for x in (dy, x1, x2))
    dx1 = dy / x2 if x1.shape == dy.shape else _total(f / f2, e - e2, x1.shape)
    dx2 = _total(-(f * f1) / (f2 * f2), e + e1 - 2 * e2, x2.shape)
    return torch.empty_like(x1).copy_(dx1), torch.empty_like(x2).copy_(dx2)


def _total(fractions: Tensor, exponents: Tensor, shape: torch.Size) -> Tensor:
    """The terms `fractions * 2**exponents`, summed to `shape`."""
    if fractions.numel() == 0:
        return fractions.new_zeros(shape)
    padded = (1,) * (fractions.ndim - len(shape)) + tuple(shape)
    axes = [axis for axis, extent in enumerate(padded) if extent != fractions.shape[axis]]
    if axes:
        largest = exponents.masked_fill(fractions == 0, _BELOW_ANY_EXPONENT).amax(axes, True)
        wider = None if fractions.is_mps else torch.float64  # Metal has no float64
        fractions = _scaled(fractions, exponents - largest).sum(axes, True, dtype=wider)
        exponents = largest
    return _scaled(fractions, exponents).reshape(shape)


def _scaled(values: Tensor, exponents: Tensor) -> Tensor:
    """`values * 2**exponents`, rounded once. The power that `torch.ldexp` forms can overflow."""
    integer, digits, bias = _FORMATS[values.dtype]
    values, own = torch.frexp(values)
    exponents = (exponents + own).clamp(2 - 2 * bias, 2 * bias).to(integer)
    half = exponents >> 1
    for part in half, exponents - half:
        values = values * ((part + bias) << digits).view(values.dtype)
    return values
