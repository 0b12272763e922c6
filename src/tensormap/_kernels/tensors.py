"""How the native kernels read and make torch tensors. They import this when they meet one."""

from typing import Any

import numpy.typing as npt
import torch


def describe(
    tensor: torch.Tensor, name: str, output: bool
) -> tuple[str, int, tuple[int, ...], tuple[int, ...]]:
    """The tensor's dtype, address, shape and strides in elements.

    Not through `Tensor.numpy()`, which would leave the caller's storage unable to resize.
    """
    if not tensor.is_cpu:
        raise ValueError(f"div_grad: {name} is on device {tensor.device}, but must be on the CPU")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError(f"div_grad: {name} is a sparse or nested tensor, but must be dense")
    if tensor.is_neg():
        raise ValueError(f"div_grad: {name} is a lazily negated view; pass its resolve_neg()")
    address = tensor.data_ptr()
    if not address and tensor.numel():
        raise ValueError(f"div_grad: {name} is a tensor with no memory behind it")
    if output and tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"div_grad: output {name} requires grad, but writing it records none")
    return str(tensor.dtype).removeprefix("torch."), address, tensor.shape, tensor.stride()


def announce_write(tensor: torch.Tensor) -> None:
    """So that autograd notices if it had saved the old contents."""
    torch.autograd.graph.increment_version(tensor)


def wrap(array: npt.NDArray[Any]) -> torch.Tensor:
    """A tensor on the array's memory. NumPy has no bfloat16, so int16 stands for it."""
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if tensor.dtype is torch.int16 else tensor
