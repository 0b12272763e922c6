"""The views that the extension cannot read alone: file mappings, torch tensors and DLPack."""

import mmap
import zlib
from typing import Any
from weakref import WeakKeyDictionary

from tensormap._layout.geometry import Ints
from tensormap._layout.storage import DEVICE, HOST, LOGICAL
from tensormap._platform import backing_of
from tensormap._platform.backing import Backing

Part = tuple[tuple[int, int, int], int, int, Ints, Ints]  # a storage and a geometry


_mappings: WeakKeyDictionary[mmap.mmap, Backing] = WeakKeyDictionary()


def file_behind(mapping: mmap.mmap, address: int) -> tuple[int, int, int] | None:
    """The (inode, device, offset) of the byte at `address` of `mapping`, if it is in a file."""
    known = _mappings.get(mapping)
    if known is None or address not in known.addresses:  # resize() may have moved it
        known = _mappings[mapping] = backing_of(mapping, address)
    return (known.inode, known.device, address + known.shift) if known.inode else None


# DLPack's numbers, so that a tensor and its export meet. Other devices get one from their name.
_DEVICE_TYPES = {"cuda": 2, "mps": 8, "hip": 10, "xpu": 14}
_ROW_PARTS = ("values", "crow_indices", "col_indices")
_COLUMN_PARTS = ("values", "ccol_indices", "row_indices")
_SPARSE_PARTS = {
    "torch.sparse_coo": ("_values", "_indices"),
    "torch.sparse_csr": _ROW_PARTS,
    "torch.sparse_bsr": _ROW_PARTS,
    "torch.sparse_csc": _COLUMN_PARTS,
    "torch.sparse_bsc": _COLUMN_PARTS,
}


def torch_parts(tensor: Any) -> list[Part]:
    """The strided pieces of a tensor. It need not be on the CPU, nor have memory."""
    if inner := _inner_tensors(tensor):
        return [part for each in inner for part in torch_parts(each)]
    itemsize = tensor.element_size()
    strides = tuple([stride * itemsize for stride in tensor.stride()])
    return [(*_place(tensor), itemsize, tuple(tensor.shape), strides)]


def _inner_tensors(tensor: Any) -> list[Any]:
    """The dense tensors that hold the data of a sparse, nested or wrapping one."""
    if hasattr(type(tensor), "__tensor_flatten__"):
        inner = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
        return [each for each in inner if hasattr(each, "data_ptr")]
    if tensor.is_nested:
        return [tensor.values()]
    return [getattr(tensor, name)() for name in _SPARSE_PARTS.get(str(tensor.layout), ())]


def _place(tensor: Any) -> tuple[tuple[int, int, int], int]:
    if tensor.is_cpu and type(tensor).__name__ in ("Tensor", "Parameter"):  # the quick way
        return (HOST, 0, 0), tensor.data_ptr()
    memory = tensor.untyped_storage()
    device = memory.device  # a fake tensor claims a device, but its storage is on "meta"
    if device.type == "meta":
        return (LOGICAL, memory._cdata, 0), tensor.storage_offset() * tensor.element_size()
    if device.type == "cpu":
        return (HOST, 0, 0), tensor.data_ptr()
    number = _DEVICE_TYPES.get(device.type) or zlib.crc32(device.type.encode())
    return (DEVICE, number, device.index or 0), tensor.data_ptr()


def dlpack_capsule(array: Any) -> object:
    try:
        return array.__dlpack__(max_version=(1, 0), copy=False)
    except TypeError:  # the protocol before version 1
        return array.__dlpack__()
