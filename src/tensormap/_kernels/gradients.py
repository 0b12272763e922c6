"""DivGrad as a step of torch's backward pass: what computes it, and its own derivatives."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from tensormap._kernels import formula, tensors

_PLAIN_TYPES = Tensor, torch.nn.Parameter
# Those of a CPU tensor whose memory holds its values: not batched, lazily negated or wrapped.
with torch.inference_mode(False):
    _PLAIN_KEYS = torch._C._dispatch_keys(torch.empty(0, device="cpu"))


def gradients(dy: Tensor, x1: Tensor, x2: Tensor, needs: Sequence[bool]) -> tuple[Any, Any]:
    """The gradients of `x1 / x2`, with None for one that is not needed."""
    if torch.is_grad_enabled() or is_transforming():
        return _or_none(_DivGrad.apply(dy, x1, x2, *needs), needs)  # type: ignore[no-untyped-call]
    return _values(dy, x1, x2, needs)


def is_transforming() -> bool:
    """Under `torch.func` or forward mode, where `requires_grad` does not say what is derived."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def term(shape: Sequence[int], p: Tensor, q: Tensor, x2: Tensor) -> Any:
    """`-p q / x2²`, broadcast to `shape`."""
    factors = (x.expand(shape) for x in (p, q, x2))
    return _DivGrad.apply(*factors, False, True)[1]  # type: ignore[no-untyped-call]


def batch_first(size: int, axes: Sequence[int | None], *inputs: Tensor) -> list[Tensor]:
    """Inputs of a `vmap` rule, with the batch first and as many axes as each other."""
    batched = [
        x.expand(size, *x.shape) if axis is None else x.movedim(axis, 0)
        for x, axis in zip(inputs, axes, strict=False)
    ]
    ndim = max(x.ndim for x in batched)
    return [x[(slice(None), *[None] * (ndim - x.ndim))] for x in batched]


def _values(dy: Tensor, x1: Tensor, x2: Tensor, needs: Sequence[bool]) -> tuple[Any, Any]:
    # Compilers trace with subclasses, and other subclasses know only torch's own operators.
    if torch.compiler.is_compiling() or not (
        type(dy) in _PLAIN_TYPES and type(x1) in _PLAIN_TYPES and type(x2) in _PLAIN_TYPES
    ):
        return formula.div_grad(dy, x1, x2, needs)
    keys = torch._C._dispatch_keys
    if keys(dy) == keys(x1) == keys(x2) == _PLAIN_KEYS and not torch._C._len_torch_dispatch_stack():
        return tensors.div_grad(dy, x1, x2, needs)  # the dispatcher would take longer than it does
    return _or_none(_operator(dy, x1, x2, *needs), needs)


# Operators and transforms cannot return None, so there an empty tensor stands for it.


def _or_none(pair: Sequence[Tensor], needs: Sequence[bool]) -> tuple[Any, Any]:
    return pair[0] if needs[0] else None, pair[1] if needs[1] else None


def _or_empty(pair: Sequence[Tensor | None], like: Tensor) -> tuple[Tensor, Tensor]:
    first, second = (like.new_empty(0) if x is None else x for x in pair)
    return first, second


@torch.library.custom_op("tensormap::div_grad", mutates_args=())
def _operator(
    dy: Tensor, x1: Tensor, x2: Tensor, needs_dx1: bool = True, needs_dx2: bool = True
) -> tuple[Tensor, Tensor]:
    values = formula.div_grad(dy, x1, x2, (needs_dx1, needs_dx2))
    out = _like_inputs(dy, x1, x2, needs_dx1, needs_dx2)  # a traced graph counts on these strides
    for tensor, value in zip(out, values, strict=True):
        if value is not None:
            tensor.copy_(value)
    return out


def _like_inputs(
    dy: Tensor, x1: Tensor, x2: Tensor, needs_dx1: bool = True, needs_dx2: bool = True
) -> tuple[Tensor, Tensor]:
    pairs = (x1, needs_dx1), (x2, needs_dx2)
    return _or_empty([torch.empty_like(x) if needed else None for x, needed in pairs], dy)


@_operator.register_kernel("cpu")
def _on_cpu(
    dy: Tensor, x1: Tensor, x2: Tensor, needs_dx1: bool = True, needs_dx2: bool = True
) -> tuple[Tensor, Tensor]:
    return _or_empty(tensors.div_grad(dy, x1, x2, (needs_dx1, needs_dx2)), dy)


@_operator.register_vmap
def _batched(
    info: Any,
    axes: tuple[int | None, ...],
    dy: Tensor,
    x1: Tensor,
    x2: Tensor,
    needs_dx1: bool = True,
    needs_dx2: bool = True,
) -> Any:
    needs = needs_dx1, needs_dx2
    results = list(_operator(*batch_first(info.batch_size, axes, dy, x1, x2), *needs))
    for g, (x, axis) in enumerate(zip((x1, x2), axes[1:3], strict=True)):
        if needs[g]:
            shape = [extent for place, extent in enumerate(x.shape) if place != axis]
            results[g] = results[g].reshape(info.batch_size, *shape)
    return tuple(results), tuple(0 if needed else None for needed in needs)


class _DivGrad(torch.autograd.Function):
    """An operator alone has no forward derivative, and `torch.func.jvp` would take it for zero."""

    generate_vmap_rule = True

    @staticmethod
    def forward(dy: Tensor, x1: Tensor, x2: Tensor, needs_dx1: bool, needs_dx2: bool) -> Any:
        return _or_empty(_values(dy, x1, x2, (needs_dx1, needs_dx2)), dy)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs[:3])
        ctx.save_for_forward(*inputs[:3])
        ctx.needs = inputs[3:]

    @staticmethod
    def backward(ctx: Any, u: Tensor, v: Tensor) -> Any:
        """The gradients of the sum of `u dy / x2 - v dy x1 / x2²`."""
        dy, x1, x2 = ctx.saved_tensors
        along_dy, along_x1, along_x2 = torch.zeros_like(dy), None, torch.zeros_like(dy)
        if ctx.needs[0]:
            along_dy, along_x2 = u / x2, term(dy.shape, u, dy, x2)
        if ctx.needs[1]:
            mixed = term(dy.shape, v, dy, x2)
            along_dy, along_x2 = (
                along_dy + term(dy.shape, v, x1, x2),
                along_x2 - 2 * mixed * (x1 / x2),
            )
            along_x1 = mixed.sum_to_size(x1.shape)
        return along_dy, along_x1, along_x2.sum_to_size(x2.shape), None, None

    @staticmethod
    def jvp(ctx: Any, ddy: Tensor, dx1: Tensor, dx2: Tensor, *_: None) -> Any:
        dy, x1, x2 = ctx.saved_tensors
        first = second = None
        if ctx.needs[0]:
            first = (ddy / x2 + term(dy.shape, dy, dx2, x2)).sum_to_size(x1.shape)
        if ctx.needs[1]:
            second = term(dy.shape, ddy, x1, x2) + term(dy.shape, dy, dx1 - 2 * x1 * (dx2 / x2), x2)
            second = second.sum_to_size(x2.shape)
        return _or_empty((first, second), dy)


_operator.register_fake(_like_inputs)
_operator.register_autograd(_DivGrad.backward, setup_context=_DivGrad.setup_context)
