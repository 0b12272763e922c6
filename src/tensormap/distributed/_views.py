"""Where a view's bytes are, and how a worker makes an object of the same kind on its own copy."""

import sys
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tensormap._layout import LogicalTensor
from tensormap._layout.dtypes import dtype_of
from tensormap._layout.storage import FILE, HOST
from tensormap._native.layout import parts_of
from tensormap.distributed._arenas import Span
from tensormap.distributed._blocks import Block, Bytes, block_of

Array = np.ndarray[Any, Any]
StorageName = tuple[int, int, int]


class Form(NamedTuple):
    """All that a view is, apart from its place and contents."""

    dtype: np.dtype[Any]
    writable: bool = True
    wrap: Callable[[Array], Any] | None = None

    def around(self, array: Array) -> Any:
        array.flags.writeable = self.writable
        return self.wrap(array) if self.wrap else array


class Located(NamedTuple):
    storage: StorageName
    span: Span
    form: Form
    file: tuple[StorageName, int] | None  # for a mapping: its file, and offset less address


def host_blocks(view: Any) -> list[Block]:
    """The driver's memory behind any view. A masked array has two blocks, an empty one none."""
    spans = (
        Span(at, shape, strides, size)
        for name, at, size, shape, strides in parts_of(view)
        if name[0] == HOST
    )
    return [block_of(*span)[0] for span in spans if not span.is_empty]


def memory_at(block: Block, owner: Any = None) -> Bytes:
    """This process's bytes from a block's start to its end. They keep `owner` alive."""
    size = block.end - block.start
    interface = {"data": (block.start, False), "shape": (size,), "typestr": "|u1"}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def locate(view: Any) -> Located | None:
    """None for a view that is more than strided bytes, and so can only be pickled whole."""
    parts = parts_of(view)
    pieces = [part for part in parts if part[0][0] != FILE]
    form = _form(view, pieces[0][2]) if len(pieces) == 1 else None
    if form is None or form.dtype.hasobject:
        return None
    storage, offset, itemsize, shape, strides = pieces[0]
    span = Span(offset, shape, strides, itemsize)
    if span.is_empty:  # any place will do
        span = span._replace(offset=0, strides=(0,) * len(shape))
    file = next(((part[0], part[1] - offset) for part in parts if part[0][0] == FILE), None)
    return Located(storage, span, form, file)


def _form(view: Any, itemsize: int) -> Form | None:
    if isinstance(view, LogicalTensor):
        return Form(view.dtype)
    if isinstance(view, np.void):
        return Form(view.dtype, view.flags.writeable, _as_record)
    if isinstance(view, np.ndarray):
        if type(view) is np.ndarray or isinstance(view, np.memmap):
            return Form(view.dtype, view.flags.writeable)
        if isinstance(view, np.ma.MaskedArray):
            return None
        wrap = partial(_as_subclass, type(view), getattr(view, "__dict__", {}))
        return Form(view.dtype, view.flags.writeable, wrap)
    if is_tensor(view):
        if str(view.layout) != "torch.strided" or view.is_conj() or view.is_neg():
            return None
        stand_in = np.dtype(f"i{itemsize}" if itemsize <= 8 else "c16")
        is_parameter = isinstance(view, sys.modules["torch"].nn.Parameter)
        wrap = partial(_as_tensor, view.dtype, is_parameter, view.requires_grad and view.is_leaf)
        return Form(stand_in, True, wrap)
    try:
        return Form(dtype_of(view, itemsize), not memoryview(view).readonly, _as_buffer)
    except TypeError:  # it has DLPack alone
        return Form(dtype_of(view, itemsize))


def is_zarr(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("zarr"), "Array", ()))


def is_tensor(view: Any) -> bool:
    return isinstance(view, getattr(sys.modules.get("torch"), "Tensor", ()))


def _as_record(array: Array) -> Any:
    return array[()]


def _as_subclass(kind: type[Array], attributes: dict[str, Any], array: Array) -> Array:
    view = array.view(kind)
    getattr(view, "__dict__", {}).update(attributes)
    return view


def _as_tensor(dtype: Any, is_parameter: bool, requires_grad: bool, array: Array) -> Any:
    import torch

    tensor = torch.from_numpy(array).view(dtype).detach()
    if is_parameter:
        return torch.nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_(requires_grad)


def _as_buffer(array: Array) -> memoryview:
    return array.data
