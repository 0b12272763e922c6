"""Division for PyTorch, with `tm.div_grad` as its backward pass."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._C._functorch import TransformType, get_interpreter_stack, unwrap_if_dead

from tensormap._kernels import formula
from tensormap._kernels.gradients import batch_first, gradients, is_transforming, term
from tensormap._kernels.tensors import DTYPES

__all__ = ["div"]

_NUMBERS = int, float, complex, torch.SymInt, torch.SymFloat, np.number, np.bool_


def div(
    a: Tensor | complex,
    b: Tensor | complex,
    *,
    rounding_mode: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`torch.div`, with gradients that do not overflow or underflow on the way to their values.

    The backward pass is `tm.div_grad` on the CPU. Under `torch.compile`, and on other devices, it
    is a formula in torch operations that keeps the same range. Calls with `rounding_mode` or `out`,
    and complex, sparse and nested tensors, are left to `torch.div`.

    Raises:
        TypeError: An argument is not a tensor or a number.

    >>> import torch, tensormap.torch
    >>> b = torch.tensor(1e-20, requires_grad=True)
    >>> tensormap.torch.div(torch.tensor(1.0), b).backward(torch.tensor(1e-10))
    >>> f"{b.grad:.3g}"
    '-1e+30'
    """
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
        for name, value in ("a", a), ("b", b):
            if isinstance(value, torch.fx.Proxy):  # one node, which calls this function
                return value.__torch_function__(div, None, (a, b), _given(rounding_mode, out))
            if not isinstance(value, (Tensor, *_NUMBERS)):
                kind = type(value).__name__
                raise TypeError(f"div: {name} must be a tensor or a real number, not {kind}")
    # A number has no gradient, and torch's for the dividend is one division already.
    if rounding_mode is not None or out is not None or not isinstance(b, Tensor):
        return torch.div(a, b, **_given(rounding_mode, out))  # type: ignore[arg-type]
    if not isinstance(a, Tensor):
        if b.dtype not in DTYPES or isinstance(a, (complex, np.complexfloating)):
            return torch.div(a, b)  # type: ignore[arg-type]
        a = torch.tensor(a, dtype=b.dtype, device=b.device)
    if torch.compiler.is_compiling() or torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return torch.ops.tensormap.div.default(a, b)  # type: ignore[no-any-return]
    return _divide(a, b)


def _given(rounding_mode: str | None, out: Tensor | None) -> dict[str, Any]:
    """Only the options in use, so that a trace shows the plain operator."""
    options = {"rounding_mode": rounding_mode, "out": out}
    return {name: value for name, value in options.items() if value is not None}


def _divide(a: Tensor, b: Tensor) -> Tensor:
    function = _function_for(a, b)
    if function is None:
        return torch.div(a, b)
    if a.dtype is b.dtype and a.dtype in DTYPES:
        return function(a, b)  # type: ignore[no-any-return]
    dtype = torch.result_type(a, b)
    if dtype not in DTYPES:
        return torch.div(a, b)
    # Like torch, do not round a scalar divisor to 16 bits, in which 100000 may be infinite.
    would_round = b.ndim == 0 and b.dtype != dtype
    working = torch.promote_types(dtype, torch.float32) if would_round else dtype
    return function(a.to(dtype).to(working), b.to(working)).to(dtype)  # type: ignore[no-any-return]


def _function_for(a: Tensor, b: Tensor) -> Any:
    """The autograd function for `a / b`, or None where `torch.div` should do it."""
    if a.layout != torch.strided or b.layout != torch.strided or a.is_nested or b.is_nested:
        return None
    if is_transforming():
        transforms = [each.key() for each in get_interpreter_stack() or ()]
        # That one has no rule for autograd functions.
        return None if TransformType.Functionalize in transforms else _TransformedDiv.apply
    # Unless dx2 or a sum is wanted, the gradient is `dy / b`, which is what torch computes.
    wanted = b.requires_grad or (a.requires_grad and formula.summed_axes(a.shape, b.shape))
    return _apply_div if wanted and torch.is_grad_enabled() else None


def _operator(a: Tensor, b: Tensor) -> Tensor:
    if not torch._C._are_functorch_transforms_active():
        return _divide(a, b)
    # Inside an operator `torch.func` cannot run an autograd function. In float64, torch's own
    # derivative has range enough for the narrower types.
    quotient = torch.div(a, b)
    if quotient.dtype not in DTYPES or not formula.has_float64(quotient.device):
        return quotient
    return torch.div(a.double(), b.double()).to(quotient.dtype)


# Tracers keep this operator whole, and compilers look inside it, at the formula.
torch.library.define(
    "tensormap::div", "(Tensor a, Tensor b) -> Tensor", tags=[torch.Tag.pt2_compliant_tag]
)
for _key in "CompositeImplicitAutograd", "FuncTorchBatchedDecomposition":
    torch.library.impl("tensormap::div", _key, _operator)


class _Div(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        _save(ctx, a, b)
        return torch.div(a, b)

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None) -> Any:
        if dy is None:
            return None, None
        a, b = ctx.saved_tensors
        if a is None:
            a = b.new_zeros(()).expand(ctx.dividend_shape)
        return gradients(dy, a, b, ctx.needs_input_grad)


_apply_untransformed: Any = super(torch.autograd.Function, _Div).apply


def _apply_div(a: Tensor, b: Tensor) -> Any:
    """All that `_Div.apply` does outside `torch.func`, in half the time."""
    return _apply_untransformed(unwrap_if_dead(a), unwrap_if_dead(b))


class _TransformedDiv(_Div):
    """The form that `torch.func` needs, which costs more than a small division to call."""

    @staticmethod
    def forward(a: Tensor, b: Tensor) -> Tensor:  # type: ignore[override]
        return torch.div(a, b)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        _save(ctx, *inputs)
        ctx.save_for_forward(*inputs)
        ctx.set_materialize_grads(False)
        ctx.quotient_shape = output.shape

    @staticmethod
    def jvp(ctx: Any, da: Tensor, db: Tensor) -> Any:
        a, b = ctx.saved_tensors
        if db is None:
            return da / b
        along_b = term(ctx.quotient_shape, db, a, b)
        return along_b if da is None else da / b + along_b

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], a: Tensor, b: Tensor) -> Any:
        return _divide(*batch_first(info.batch_size, axes, a, b)), 0


def _save(ctx: Any, a: Tensor, b: Tensor) -> None:
    """The dividend's values are needed only for the divisor's gradient."""
    if ctx.needs_input_grad[1]:
        ctx.save_for_backward(a, b)
    else:
        ctx.save_for_backward(None, b)
        ctx.dividend_shape = a.shape
