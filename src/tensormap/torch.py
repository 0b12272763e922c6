"""Division for PyTorch, with `tm.div_grad` as its backward pass."""

from typing import Any

import torch
from torch import Tensor

from tensormap import _kernels
from tensormap._kernels import formula

__all__ = ["div"]

_DTYPES = torch.float16, torch.bfloat16, torch.float32, torch.float64


def div(a: Tensor | float, b: Tensor | float) -> Tensor:
    """`a / b`, with gradients that do not overflow or underflow on the way to their values.

    It broadcasts and promotes types as `torch.div` does. On the CPU the backward pass is
    `tm.div_grad`; on other devices it is a formula in torch operations that keeps the same range.

    Raises:
        TypeError: An argument is not a tensor or a real number, or is complex.

    >>> import torch, tensormap.torch
    >>> b = torch.tensor(1e-20, requires_grad=True)
    >>> tensormap.torch.div(torch.tensor(1.0), b).backward(torch.tensor(1e-10))
    >>> f"{b.grad:.3g}"
    '-1e+30'
    """
    for name, value in ("a", a), ("b", b):
        if not isinstance(value, Tensor | float | int):
            kind = type(value).__name__
            raise TypeError(f"div: {name} must be a tensor or a real number, not {kind}")
    dtype = torch.div(_stand_in(a), _stand_in(b)).dtype
    if dtype not in _DTYPES:
        raise TypeError(f"div: a / b is {dtype}, but must be float16, bfloat16, float32 or float64")
    tensors = [x for x in (a, b) if isinstance(x, Tensor)]
    device = next((x.device for x in tensors if not x.is_cpu), torch.device("cpu"))
    # Like torch, do not round a scalar divisor to 16 bits, in which 100000 may be infinite.
    would_round = not isinstance(b, Tensor) or (b.ndim == 0 and b.dtype != dtype)
    working = torch.promote_types(dtype, torch.float32) if would_round else dtype
    divide: Any = _div if _needs_bare_operator() else _Div.apply
    dividend = _converted(a, dtype, device).to(working)
    quotient: Tensor = divide(dividend, _converted(b, working, device))
    return quotient.to(dtype)


def _needs_bare_operator() -> bool:
    """The compiler cannot trace `_Div` whole, but only `_Div` is right under other transforms."""
    return (
        torch.compiler.is_compiling()
        and not torch._C._are_functorch_transforms_active()
        and torch.autograd.forward_ad._current_level < 0
    )


def _stand_in(x: Tensor | float) -> Tensor | float:
    """What promotes as `x` does, and costs nothing to divide."""
    if not isinstance(x, Tensor):
        return x
    return torch.ones((1,) if x.ndim else (), dtype=x.dtype, device="cpu")


def _converted(x: Tensor | float, dtype: torch.dtype, device: torch.device) -> Tensor:
    if not isinstance(x, Tensor):
        return torch.tensor(x, dtype=dtype, device=device)
    return x.to(device if x.ndim == 0 else x.device, dtype)


@torch.library.custom_op("tensormap::div", mutates_args=())
def _div(a: Tensor, b: Tensor) -> Tensor:
    return a / b


@torch.library.custom_op("tensormap::div_grad", mutates_args=())
def _div_grad(dy: Tensor, x1: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
    return formula.div_grad(dy, x1, x2)


def _like_inputs(dy: Tensor, x1: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x1), torch.empty_like(x2)


@_div_grad.register_kernel("cpu")
def _div_grad_on_cpu(dy: Tensor, x1: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
    # The kernel's own outputs get huge pages, but a compiled graph counts on torch's strides.
    out = None if x1.is_contiguous() and x2.is_contiguous() else _like_inputs(dy, x1, x2)
    return _kernels.div_grad(dy, x1, x2, out=out)


@_div_grad.register_vmap
def _div_grad_batched(info: Any, axes: tuple[int | None, ...], *inputs: Tensor) -> Any:
    batched = [
        x.expand(info.batch_size, *x.shape) if axis is None else x.movedim(axis, 0)
        for x, axis in zip(inputs, axes, strict=True)
    ]
    dy, x1, x2 = batched
    dx1, dx2 = _div_grad(*(x[(slice(None), *[None] * (dy.ndim - x.ndim))] for x in batched))
    return (dx1.reshape(x1.shape), dx2.reshape(x2.shape)), (0, 0)


class _SavesInputs(torch.autograd.Function):
    """An operator alone has no forward derivative, and `torch.func.jvp` would take it for zero."""

    generate_vmap_rule = True

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)


class _Div(_SavesInputs):
    @staticmethod
    def forward(a: Tensor, b: Tensor) -> Tensor:
        return a / b

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        return _gradients(dy, *ctx.saved_tensors)

    @staticmethod
    def jvp(ctx: Any, da: Tensor, db: Tensor) -> Any:
        a, b = ctx.saved_tensors
        return da / b + _term(db, a, b)


class _DivGrad(_SavesInputs):
    @staticmethod
    def forward(dy: Tensor, x1: Tensor, x2: Tensor) -> Any:
        return _div_grad(dy, x1, x2)

    @staticmethod
    def backward(ctx: Any, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of the sum of `u dy / x2 - v dy x1 / x2²`."""
        dy, x1, x2 = ctx.saved_tensors
        along_x1 = _term(v, dy, x2)
        along_x2 = _term(u, dy, x2) - 2 * along_x1 * (x1 / x2)
        along_dy = u / x2 + _term(v, x1, x2)
        return along_dy, along_x1.sum_to_size(x1.shape), along_x2.sum_to_size(x2.shape)

    @staticmethod
    def jvp(ctx: Any, ddy: Tensor, dx1: Tensor, dx2: Tensor) -> tuple[Tensor, Tensor]:
        dy, x1, x2 = ctx.saved_tensors
        first = ddy / x2 + _term(dy, dx2, x2)
        second = _term(ddy, x1, x2) + _term(dy, dx1 - 2 * x1 * (dx2 / x2), x2)
        return first.sum_to_size(x1.shape), second.sum_to_size(x2.shape)


_gradients: Any = _DivGrad.apply


def _term(p: Tensor, q: Tensor, x2: Tensor) -> Tensor:
    """`-p q / x2²` on the broadcast shape."""
    factors = torch.broadcast_tensors(p, q, x2)  # type: ignore[no-untyped-call]
    product: Tensor = _gradients(*factors)[1]
    return product


_div.register_fake(torch.div)
_div.register_autograd(_Div.backward, setup_context=_Div.setup_context)
_div_grad.register_fake(_like_inputs)
_div_grad.register_autograd(_DivGrad.backward, setup_context=_DivGrad.setup_context)
