"""How the native kernels read and make torch tensors. They import this when they meet one."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy.typing as npt
import torch

from tensormap._native.kernels import div_grad_for_autograd

DTYPES = torch.float16, torch.bfloat16, torch.float32, torch.float64  # in the kernel's order


def checked_dtype(tensor: torch.Tensor, name: str, output: bool) -> str:
    """The name of the tensor's dtype, if the kernel can use its memory."""
    if not tensor.is_cpu:
        raise ValueError(f"div_grad: {name} is on device {tensor.device}, but must be on the CPU")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError(f"div_grad: {name} is a sparse or nested tensor, but must be dense")
    if tensor.is_neg():
        raise ValueError(f"div_grad: {name} is a lazily negated view; pass its resolve_neg()")
    if output and tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"div_grad: output {name} requires grad, but writing it records none")
    return str(tensor.dtype).removeprefix("torch.")


def div_grad(
    dy: torch.Tensor, x1: torch.Tensor, x2: torch.Tensor, needs: Sequence[bool]
) -> tuple[Any, Any]:
    """The kernel as one of torch's own: on torch's threads, and into torch's resizable memory."""
    dtype = dy.dtype
    if x1.dtype is not dtype or x2.dtype is not dtype or dtype not in DTYPES:
        found = f"{dtype}, {x1.dtype} and {x2.dtype}"
        raise TypeError(f"div_grad: the inputs are {found}, but must have one floating-point dtype")
    out = torch.empty_like(x1) if needs[0] else None, torch.empty_like(x2) if needs[1] else None
    div_grad_for_autograd(
        (dy, x1, x2, *out), DTYPES.index(dtype), _openmp(), torch.get_num_threads()
    )
    return out


@functools.cache
def _openmp() -> int:
    """The address of `GOMP_parallel` in the OpenMP runtime that torch is linked to, or 0."""
    entry = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return 0 if entry is None else ctypes.c_void_p.from_buffer(entry).value or 0


def announce_write(tensor: torch.Tensor) -> None:
    """So that autograd notices if it had saved the old contents."""
    torch.autograd.graph.increment_version(tensor)


def wrap(array: npt.NDArray[Any]) -> torch.Tensor:
    """A tensor on the array's memory. NumPy has no bfloat16, so int16 stands for it."""
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if tensor.dtype is torch.int16 else tensor
