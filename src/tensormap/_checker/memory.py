"""The bytes behind any kind of view, so that they can be copied and compared whatever the dtype."""

from __future__ import annotations

import sys
from array import ArrayType
from dataclasses import dataclass, replace
from mmap import mmap
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from tensormap._layout.dtypes import dtype_of
from tensormap._layout.storage import FILE, HOST
from tensormap._native.layout import parts_of

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from numpy.typing import NDArray

_MOVABLE = np.ndarray, mmap


@dataclass(frozen=True)
class Memory:
    """A view as a plain array, which keeps the view alive."""

    array: NDArray[Any]
    # Where its first element lies, by address space. A mapped file has a second place, in the file.
    places: dict[object, int]
    # Whether the view has left these bytes since: `resize_` frees a tensor's, for example.
    has_moved: Callable[[], bool]

    def bytes(self) -> NDArray[np.uint8]:
        """The same memory, with the `long_axes` and then an axis for an item's bytes."""
        return self._laid_over(self.places[None], self.array)

    def extent(self) -> NDArray[np.uint8]:
        """Every byte from its first to its last."""
        low, high = self._bounds(None)
        return _array_at(low, (high - low,), (1,), "|u1", self.array)

    def bytes_in(self, extent: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """What `bytes()` would be in a copy of `extent()`."""
        shift = extent.ctypes.data - self._bounds(None)[0]
        return self._laid_over(self.places[None] + shift, extent)

    def long_axes(self) -> list[int]:
        """The axes along which the address changes."""
        array = self.array
        return [axis for axis in range(array.ndim) if array.shape[axis] > 1 and array.strides[axis]]

    def count(self, mask: NDArray[np.bool_], verb: str) -> str:
        """In words, the elements that have a byte in a mask of `bytes()`."""
        chosen = np.asarray(mask.any(axis=-1))
        first = np.unravel_index(np.argmax(chosen), chosen.shape)
        found = dict(zip(self.long_axes(), first, strict=True))
        index = [int(found.get(axis, 0)) for axis in range(self.array.ndim)]
        return f"{chosen.sum():,} of {chosen.size:,} elements {verb}, the first at {index}"

    def shared_with(self, others: Iterable[Memory]) -> NDArray[np.bool_]:
        """Which of `bytes()` belong to one of `others` too."""
        shared = np.zeros(self.bytes().shape, bool)
        others = list(others)
        for space in self.places:
            low, high = self._bounds(space)
            near = [other for other in others if other._meets(space, low, high)]
            if not near:
                continue
            # Paint the others on a blank copy of the address range, and read it through this view.
            lows, highs = zip((low, high), *(other._bounds(space) for other in near), strict=True)
            canvas = np.zeros(max(highs) - min(lows), np.uint8)
            shift = canvas.ctypes.data - min(lows)
            for other in near:
                other._laid_over(other.places[space] + shift, canvas)[...] = 1
            shared |= self._laid_over(self.places[space] + shift, canvas).view(bool)
        return shared

    def part(self, array: NDArray[Any]) -> Memory:
        """A view of this memory's array."""
        shift = array.ctypes.data - self.places[None]
        places = {space: start + shift for space, start in self.places.items()}
        return replace(self, array=array, places=places)

    def _bounds(self, space: object) -> tuple[int, int]:
        low, high = np.lib.array_utils.byte_bounds(self.array)
        shift = self.places[space] - self.places[None]
        return low + shift, high + shift

    def _meets(self, space: object, low: int, high: int) -> bool:
        if space not in self.places:
            return False
        own_low, own_high = self._bounds(space)
        return own_low < high and low < own_high

    def _laid_over(self, address: int, owner: object) -> NDArray[np.uint8]:
        array, axes = self.array, self.long_axes()
        shape = (*(array.shape[axis] for axis in axes), array.itemsize)
        strides = (*(array.strides[axis] for axis in axes), 1)
        return _array_at(address, shape, strides, "|u1", owner)


def memories(view: Any) -> list[Memory]:
    """The pieces of host memory behind a view: none if it is empty, two if it is masked."""
    if is_array(view) and _is_tensor(view) and _is_freed(view):
        return []
    found: list[Memory] = []
    parts, has_moved = parts_of(view), _movement_of(view)

    for storage, offset, itemsize, shape, strides in () if has_moved() else parts:
        if 0 in shape or not itemsize:
            continue
        if storage[0] == FILE:
            found[-1].places[storage] = offset
        elif storage[0] == HOST and isinstance(view, np.ndarray) and not found:
            found.append(Memory(np.asarray(view), {None: offset}, has_moved))
        elif storage[0] == HOST:
            dtype = dtype_of(view, itemsize)
            if str(getattr(view, "dtype", "")).endswith("bfloat16"):
                dtype = np.dtype(np.float16)  # the same poison suits both
            array = _array_at(offset, shape, strides, dtype.str, view)
            found.append(Memory(array, {None: offset}, has_moved))
    return found


def _movement_of(view: Any) -> Callable[[], bool]:
    """An array's base can be resized from under it, and its mapping closed."""
    owners = [view]
    while isinstance(owners[-1], np.ndarray) and owners[-1].base is not None:
        owners.append(owners[-1].base)

    def places() -> list[object]:
        return [_place_of(each) for each in owners if each is view or isinstance(each, _MOVABLE)]

    before = places()
    return lambda: places() != before or None in before


def _place_of(owner: Any) -> object:
    if isinstance(owner, mmap):
        return None if owner.closed else len(owner)
    if isinstance(owner, np.ndarray):
        return owner.__array_interface__["data"][0], owner.nbytes
    try:
        return parts_of(owner)
    except ValueError:  # a memoryview that was released
        return None


def whole_array(view: Any) -> Any:
    """The array or tensor that a view was cut from, or else the view."""
    if _is_tensor(view):
        return view if view._base is None else view._base
    whole = view
    while (view := getattr(view, "base", None)) is not None:
        if isinstance(view, np.ndarray):
            whole = view
    return whole


def keeps_memory(array: object) -> bool:
    """Whether it is an array whose memory lasts as long as it does. A mapping can be closed."""
    if not isinstance(array, np.ndarray):
        return _is_tensor(array)
    owner = array.base
    if isinstance(owner, memoryview):  # which stops its object from being resized
        owner = owner.obj
        if isinstance(owner, bytearray | ArrayType):
            return True
    return array.flags.owndata or isinstance(owner, bytes) or keeps_memory(owner)


def is_array(value: Any) -> bool:
    """Whether it is an array or a plain, dense tensor. It runs none of the value's own code."""
    torch = sys.modules.get("torch")
    if torch is not None and type(value) in (torch.Tensor, torch.nn.Parameter):
        return bool(value.layout == torch.strided)
    return issubclass(type(value), np.ndarray)


def _is_tensor(view: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(view, torch.Tensor)


def _is_freed(tensor: Any) -> bool:
    """Sharded training resizes a storage to nothing, and leaves the tensor its shape."""
    return not tensor.untyped_storage().nbytes()


def _array_at(
    address: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: str, owner: object
) -> NDArray[Any]:
    interface = {
        "version": 3,
        "data": (address, False),
        "shape": shape,
        "strides": strides,
        "typestr": dtype,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
