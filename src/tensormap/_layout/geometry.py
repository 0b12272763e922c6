"""NumPy's rules for the shape, strides and offset of a view, with no array behind them."""

import math
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

Ints = tuple[int, ...]
Bounds = tuple[int, int]

MAX_AXES = 64
_LIMIT = 2**63


def to_integer(operation: str, name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(
            f"{operation}: {name} must be an integer, not {type(value).__name__}"
        ) from None


def to_integers(operation: str, name: str, values: Any) -> Ints:
    """A sequence of integers, or a single one, as a tuple."""
    try:
        is_many = isinstance(values, Iterable) and getattr(values, "ndim", 1) != 0
        return tuple(map(operator.index, values if is_many else (values,)))
    except TypeError:
        raise TypeError(f"{operation}: {name} must be integers, not {values!r}") from None


def check_fits(operation: str, what: str, value: int) -> None:
    if not -_LIMIT <= value < _LIMIT:
        raise OverflowError(f"{operation}: {what} is {value}: it overflows a signed 64-bit integer")


def to_shape(operation: str, values: object, itemsize: int) -> Ints:
    shape = to_integers(operation, "shape", values)
    if len(shape) > MAX_AXES:
        raise ValueError(f"{operation}: {len(shape)} axes are more than the limit of {MAX_AXES}")
    if min(shape, default=0) < 0:
        raise ValueError(f"{operation}: shape {shape} has a negative size")
    check_fits(operation, f"the size of shape {shape}", itemsize * math.prod(filter(None, shape)))
    return shape


def dense_strides(shape: Ints, itemsize: int) -> Ints:
    strides = []
    for size in reversed(shape):
        strides.append(itemsize)
        itemsize *= size or 1
    return tuple(reversed(strides))


class Geometry(NamedTuple):
    """Where a view's elements lie, in bytes."""

    offset: int
    itemsize: int
    shape: Ints
    strides: Ints

    @classmethod
    def dense(cls, shape: Ints, itemsize: int) -> "Geometry":
        strides = (0,) * len(shape) if 0 in shape else dense_strides(shape, itemsize)
        return cls(0, itemsize, shape, strides)

    def bounds(self) -> Bounds | None:
        if 0 in self.shape or not self.itemsize:
            return None
        first, last = self.offset, self.offset + self.itemsize - 1
        for size, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                first += stride * (size - 1)
            else:
                last += stride * (size - 1)
        return first, last

    def is_contiguous(self) -> bool:
        dense = dense_strides(self.shape, self.itemsize)
        axes = zip(self.shape, self.strides, dense, strict=True)
        return 0 in self.shape or all(size == 1 or have == want for size, have, want in axes)

    def select(self, key: object) -> "Geometry":
        """Basic indexing."""
        items = key if isinstance(key, tuple) else (key,)
        given = dots = 0
        for item in items:
            dots += item is Ellipsis
            given += item is not Ellipsis and item is not None
        if dots > 1:
            raise IndexError(f"LogicalTensor: index {key!r} has more than one ellipsis")
        if given > len(self.shape):
            raise IndexError(f"LogicalTensor: {given} indices are too many for shape {self.shape}")
        offset, axis = self.offset, 0
        shape: list[int] = []
        strides: list[int] = []
        for item in items if dots else (*items, Ellipsis):
            if isinstance(item, slice):
                start, size, stride = _slice_axis(item, self.shape[axis], self.strides[axis])
                offset += start
                shape.append(size)
                strides.append(stride)
                axis += 1
            elif item is Ellipsis:
                start, axis = axis, axis + len(self.shape) - given
                shape += self.shape[start:axis]
                strides += self.strides[start:axis]
            elif item is None:
                shape.append(1)
                strides.append(0)
            else:
                offset += _position(item, axis, self.shape[axis]) * self.strides[axis]
                axis += 1
        if len(shape) > MAX_AXES:
            raise IndexError(f"LogicalTensor: {len(shape)} axes are more than {MAX_AXES}")
        return Geometry(offset, self.itemsize, tuple(shape), tuple(strides))

    def reshape(self, requested: Ints) -> "Geometry":
        size, shape = math.prod(self.shape), requested
        if requested.count(-1) == 1 and (known := -math.prod(requested)) > 0:
            shape = tuple(size // known if n == -1 else n for n in requested)
        if min(shape, default=0) < 0 or math.prod(shape) != size:
            raise ValueError(f"LogicalTensor.reshape: shape {self.shape} cannot become {requested}")
        shape = to_shape("LogicalTensor.reshape", shape, self.itemsize)
        if requested == self.shape:
            return self
        if self.is_contiguous():
            return self._replace(shape=shape, strides=dense_strides(shape, self.itemsize))
        return self._replace(shape=shape, strides=self._split_runs(shape))

    def _split_runs(self, shape: Ints) -> Ints:
        """Strides for `shape`, each of whose axes must lie within one evenly spaced run."""
        runs: list[tuple[int, int]] = []  # (elements, stride), outermost first
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size > 1:
                joins = bool(runs) and runs[-1][1] == size * stride
                runs.append((runs.pop()[0] * size if joins else size, stride))
        strides = []
        left, stride = runs.pop()
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = runs.pop()
            if left % size:
                raise ValueError(
                    f"LogicalTensor.reshape: shape {self.shape} with strides {self.strides} "
                    f"needs a copy to become {shape}; call contiguous() first"
                )
            strides.append(_unused_if_huge(stride))
            left //= size
            stride *= size
        return tuple(reversed(strides))

    def permutation(self, axes: Ints) -> Ints:
        """`axes` with none negative."""
        ndim = len(self.shape)
        order = tuple(axis + ndim if axis < 0 else axis for axis in axes)
        if sorted(order) != list(range(ndim)):
            raise ValueError(
                f"LogicalTensor.transpose: {axes} is not a permutation of the axes of {self.shape}"
            )
        return order

    def transpose(self, order: Ints) -> "Geometry":
        shape = tuple(self.shape[axis] for axis in order)
        return self._replace(shape=shape, strides=tuple(self.strides[axis] for axis in order))

    def broadcast_to(self, shape: Ints) -> "Geometry":
        added = len(shape) - len(self.shape)
        axes = list(zip(self.shape, self.strides, shape[added:], strict=False))
        if added < 0 or any(old not in (1, new) for old, _, new in axes):
            raise ValueError(
                f"LogicalTensor.broadcast_to: shape {self.shape} does not broadcast to {shape}"
            )
        strides = (0,) * added + tuple(0 if old == 1 else stride for old, stride, _ in axes)
        return self._replace(shape=shape, strides=strides)


def _unused_if_huge(stride: int) -> int:
    """Only an axis of one element can have a stride past 64 bits, and any other will do there."""
    return stride if -_LIMIT <= stride < _LIMIT else 0


def _slice_axis(item: slice, size: int, stride: int) -> tuple[int, int, int]:
    """The offset, size and stride that a slice leaves of an axis."""
    try:
        chosen = range(size)[item]
    except (TypeError, ValueError) as error:
        raise type(error)(f"LogicalTensor: {item} is no index: {error}") from None
    if not chosen:
        return 0, 0, stride
    return chosen.start * stride, len(chosen), _unused_if_huge(chosen.step * stride)


def _position(item: Any, axis: int, size: int) -> int:
    try:
        position = None if isinstance(item, bool) else operator.index(item)
    except TypeError:
        position = None
    if position is None:
        raise IndexError(
            f"LogicalTensor: an index of type {type(item).__name__} gives no view; "
            "use integers, slices, None and ..."
        )
    if not -size <= position < size:
        raise IndexError(
            f"LogicalTensor: index {position} is out of bounds for axis {axis} of size {size}"
        )
    return position % size
