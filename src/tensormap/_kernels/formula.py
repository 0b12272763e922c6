"""DivGrad in torch operations: what a compiler fuses, and what devices other than the CPU run.

Where there is a type wide enough for any term, the plain formula is computed in it. Otherwise each
number is split into a fraction in [1/2, 1) and an exponent. The fractions cannot leave the range
when they are multiplied, divided and summed, and the exponents are applied once, at the end.

Nothing branches on a tensor's values, or on a size that the compiler keeps symbolic.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

# By working type: the integer of its size, the bits of its fraction, and its exponent's bias.
_FORMATS = {torch.float32: (torch.int32, 23, 127), torch.float64: (torch.int64, 52, 1023)}
_BELOW_ANY_EXPONENT = -(2**20)


def div_grad(
    dy: Tensor, x1: Tensor, x2: Tensor, needs: Sequence[bool] = (True, True)
) -> tuple[Tensor | None, Tensor | None]:
    """The gradients of `x1 / x2`, with None for one that is not needed."""
    widens = dy.dtype != torch.float64 and has_float64(dy.device)
    dx1 = dx2 = None
    if needs[0]:
        if not (axes := summed_axes(x1.shape, dy.shape)):
            dx1 = dy / x2
        else:
            dx1 = (_widened_dx1 if widens else _split_dx1)(dy, x2, axes)
        dx1 = dx1.to(dy.dtype).reshape(x1.shape)
    if needs[1]:
        axes = summed_axes(x2.shape, dy.shape)
        dx2 = (_widened_dx2 if widens else _split_dx2)(dy, x1, x2, axes)
        dx2 = dx2.to(dy.dtype).reshape(x2.shape)
    return dx1, dx2


def has_float64(device: torch.device) -> bool:
    if device.type == "xpu":
        return bool(torch.xpu.get_device_properties(device).has_fp64)
    return device.type != "mps"


def summed_axes(shape: Sequence[int], other: Sequence[int]) -> list[int]:
    """The axes, counted from the end, along which `shape` is repeated to meet `other`."""
    return [
        axis
        for axis in range(-len(other), 0)
        if not _is_one(other[axis]) and (axis < -len(shape) or _is_one(shape[axis]))
    ]


def _is_one(extent: int) -> bool:
    return isinstance(extent, int) and extent == 1  # an axis that broadcasts is never symbolic


def _widened_dx1(dy: Tensor, x2: Tensor, axes: list[int]) -> Tensor:
    return (dy.double() / x2.double()).sum(axes, keepdim=True)


def _widened_dx2(dy: Tensor, x1: Tensor, x2: Tensor, axes: list[int]) -> Tensor:
    if not axes:
        wide = torch.float32 if dy.dtype == torch.float16 else torch.float64
        return -(dy.to(wide) * x1.to(wide)) / x2.to(wide).square()
    # The terms of a sum share their x2, so one division does. Where it is 0, terms of both signs
    # must add up to NaN, so they are made infinite first.
    factor = x1 * torch.where(x2 == 0, -math.inf, -1.0).to(x1.dtype)
    return (dy.double() * factor.double()).sum(axes, keepdim=True) / x2.double().square()


def _split_dx1(dy: Tensor, x2: Tensor, axes: list[int]) -> Tensor:
    (f, e), (f2, e2) = _split(dy), _split(x2)
    return _total(f / f2, e - e2, axes)


def _split_dx2(dy: Tensor, x1: Tensor, x2: Tensor, axes: list[int]) -> Tensor:
    (f, e), (f1, e1), (f2, e2) = _split(dy), _split(x1), _split(x2)
    return _total(-(f * f1) / (f2 * f2), e + e1 - 2 * e2, axes)


def _split(x: Tensor) -> tuple[Tensor, Tensor]:
    """As `torch.frexp`, for which inductor writes C++ that does not compile."""
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    integer, digits, bias = _FORMATS[x.dtype]
    subnormal = x.abs() < 2.0 ** (1 - bias)
    bits = torch.where(subnormal, x * 2.0**digits, x).view(integer)
    exponents = (bits >> digits & 2 * bias + 1) - (bias - 1)
    fractions = (bits - (exponents << digits)).view(x.dtype)
    plain = (x != 0) & (x.abs() < math.inf)
    exponents = torch.where(subnormal, exponents - digits, exponents)
    return torch.where(plain, fractions, x), torch.where(plain, exponents, 0)


def _total(fractions: Tensor, exponents: Tensor, axes: list[int]) -> Tensor:
    """The terms `fractions * 2**exponents`, summed over `axes`."""
    if not axes:
        return _scaled(fractions, exponents)
    if any(isinstance(extent, int) and extent == 0 for extent in fractions.shape):
        return fractions.sum(axes, keepdim=True)
    largest = exponents.masked_fill(fractions == 0, _BELOW_ANY_EXPONENT).amax(axes, keepdim=True)
    return _scaled(_sum(_scaled(fractions, exponents - largest), axes), largest)


def _sum(terms: Tensor, axes: list[int]) -> Tensor:
    """For terms below 4 in size. In float64, the error does not grow with their number.

    A compiler adds in any order, and with no compensation. But the terms' digits, taken 21 at a
    time, add up exactly, up to 2**30 terms.
    """
    if terms.dtype != torch.float64:
        return terms.sum(axes, keepdim=True)
    parts = []
    for scale in 2.0**21, 2.0**42, 2.0**63:
        digits = (terms * scale).round() * (1 / scale)
        parts.append(digits.sum(axes, keepdim=True))
        terms = torch.where(terms.abs() < math.inf, terms - digits, 0.0)
    return parts[0] + (parts[1] + (parts[2] + terms.sum(axes, keepdim=True)))


def _scaled(values: Tensor, exponents: Tensor) -> Tensor:
    """`values * 2**exponents` for values near 1, in two steps, since that power can overflow."""
    _, digits, bias = _FORMATS[values.dtype]
    exponents = exponents.clamp(2 - 2 * bias, 2 * bias)
    half = exponents >> 1
    for part in half, exponents - half:
        values = values * ((part + bias) << digits).view(values.dtype)
    return values
