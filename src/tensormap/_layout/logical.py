"""A tensor's layout without its memory."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import numpy as np

from tensormap._layout import history
from tensormap._layout.dtypes import dtype_of, to_dtype
from tensormap._layout.geometry import (
    Bounds,
    Geometry,
    Ints,
    check_fits,
    to_integer,
    to_integers,
    to_shape,
)
from tensormap._layout.history import History, Step
from tensormap._layout.region import Region
from tensormap._layout.storage import Storage, new_storage
from tensormap._native.layout import Described, parts_of

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

Kind = Literal["raw", "view", "reshape", "transpose", "clone", "contiguous"]


@dataclass(frozen=True)
class Root:
    """What all the shallow views of one tensor share. It dies with the last of them."""

    storage: Storage
    dtype: np.dtype[Any]
    geometry: Geometry  # of the array that owns the memory
    # The same bytes under other names, such as a mapping's file: (storage, difference of offsets).
    aliases: tuple[tuple[Storage, int], ...] = ()


class LogicalTensor(Described):
    """A fresh storage with no memory behind it, or a view of one. It is immutable and hashable.

    Indexing, `reshape`, `transpose`, `broadcast_to` and `as_strided` follow NumPy's rules and keep
    the storage. Two tensors are equal if they have the same storage, dtype, shape, strides and
    offset.

    >>> a = tm.LogicalTensor((1_000_000, 1_000_000))
    >>> a.nbytes
    4000000000000
    >>> tm.overlaps(a[:, :500_000], a[:, 500_000:])
    False
    >>> a[2:4, ::-1].strides
    (4000000, -4)
    """

    __slots__ = ("_geometry", "_history", "_kind", "_root")

    def __init__(self, shape: int | Sequence[int], dtype: Any = "float32") -> None:
        element = to_dtype(dtype)
        if not element.itemsize:
            raise ValueError(f"LogicalTensor: dtype {dtype!r} has no size")
        sizes = to_shape("LogicalTensor", shape, element.itemsize)
        self._describe(*_fresh(sizes, element), "raw")

    def _describe(self, root: Root, geometry: Geometry, steps: History, kind: Kind) -> None:
        parts = [(root.storage, *geometry)]
        for name, shift in root.aliases:
            parts.append((name, geometry.offset + shift, *geometry[1:]))
        super().__init__(tuple(parts), history.to_native(steps) if len(steps) > 1 else ())
        self._root, self._geometry, self._history, self._kind = root, geometry, steps, kind

    @staticmethod
    def of(array: object) -> LogicalTensor:
        """The layout of a real view. It conflicts with `array`, but does not keep it alive.

        All host memory is one storage, so `offset` and `bounds` are addresses.
        """
        if isinstance(array, LogicalTensor):
            return array
        (name, *fields), *others = parts_of(array)
        geometry = Geometry._make(fields)
        storage = Storage(*name)
        aliases = tuple(
            (Storage(*other), offset - geometry.offset)
            for other, offset, *_ in others
            if other != name
        )
        dtype = np.dtype("u1") if isinstance(array, Region) else dtype_of(array, geometry.itemsize)
        root = Root(storage, dtype, _owner_geometry(array, geometry), aliases)
        return _build(root, geometry, (Step("view", geometry.bounds()),), "raw")

    @property
    def shape(self) -> Ints:
        """The number of elements along each axis."""
        return self._geometry.shape

    @property
    def strides(self) -> Ints:
        """The bytes from one element to the next along each axis; may be negative or zero."""
        return self._geometry.strides

    @property
    def offset(self) -> int:
        """The byte of the storage at which element (0, ..., 0) starts."""
        return self._geometry.offset

    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return self._geometry.itemsize

    @property
    def dtype(self) -> np.dtype[Any]:
        """The element type; raw bytes of the right size if NumPy has no such type."""
        return self._root.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that a dense copy would take."""
        return self.size * self.itemsize

    @property
    def storage(self) -> Storage:
        """A hashable name that is equal for all views of one storage."""
        return self._root.storage

    @property
    def bounds(self) -> Bounds | None:
        """The first and the last byte within the storage, inclusive; None when empty."""
        return self._geometry.bounds()

    @property
    def is_contiguous(self) -> bool:
        """Whether it is C-contiguous, as in NumPy."""
        return self._geometry.is_contiguous()

    @property
    def kind(self) -> Kind:
        """The last operation: "raw", "view", "reshape", "transpose", "clone" or "contiguous"."""
        return self._kind

    @property
    def history(self) -> History:
        """Up to eight steps from the root: a `kind` with its `bounds`, `shape` or `permutation`."""
        return self._history

    @property
    def T(self) -> LogicalTensor:
        """The view with its axes reversed."""
        return self.transpose()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a LogicalTensor with no axes")
        return self.shape[0]

    def __iter__(self) -> Iterator[LogicalTensor]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        return True  # whatever its length: it has no values to judge by

    def __getitem__(self, key: object) -> LogicalTensor:
        return self._view(self._geometry.select(key))

    def reshape(self, *shape: int | Sequence[int]) -> LogicalTensor:
        """The same elements in another shape. Raises ValueError if that needs a copy."""
        sizes = to_integers("LogicalTensor.reshape", "shape", _unpacked(shape))
        geometry = self._geometry.reshape(sizes)
        return self._after(Step("reshape", shape=geometry.shape), geometry)

    def transpose(self, *axes: int | Sequence[int] | None) -> LogicalTensor:
        """The view with its axes in the given order, or reversed."""
        if not axes or (len(axes) == 1 and axes[0] is None):
            axes = (range(self.ndim)[::-1],)
        order = self._geometry.permutation(
            to_integers("LogicalTensor.transpose", "axes", _unpacked(axes))
        )
        return self._after(Step("transpose", permutation=order), self._geometry.transpose(order))

    def broadcast_to(self, shape: int | Sequence[int]) -> LogicalTensor:
        """The view repeated, with zero strides, to fill `shape`."""
        sizes = to_shape("LogicalTensor.broadcast_to", shape, self.itemsize)
        return self._view(self._geometry.broadcast_to(sizes))

    def as_strided(
        self, shape: Sequence[int], strides: Sequence[int], offset: int | None = None
    ) -> LogicalTensor:
        """Any view of the storage. Strides are in bytes, and `offset` defaults to this view's.

        It may leave this view's bounds. Raises ValueError if it leaves the storage.
        """
        name = "LogicalTensor.as_strided"
        geometry = Geometry(
            self.offset if offset is None else to_integer(name, "offset", offset),
            self.itemsize,
            to_shape(name, shape, self.itemsize),
            to_integers(name, "strides", strides),
        )
        if len(geometry.strides) != len(geometry.shape):
            raise ValueError(f"{name}: shape {shape} and strides {strides} differ in length")
        bounds, extent = geometry.bounds(), self._root.geometry.bounds()
        if not _holds(extent, bounds):
            raise ValueError(f"{name}: bytes {bounds} lie outside the storage's {extent}")
        for value in (geometry.offset, *geometry.strides):
            check_fits(name, "a stride or the offset", value)
        return _build(self._root, geometry, (Step("view", extent), Step("view", bounds)), "view")

    def clone(self) -> LogicalTensor:
        """A dense tensor of this shape and dtype in a new storage."""
        return _build(*_fresh(self.shape, self.dtype), "clone")

    def contiguous(self) -> LogicalTensor:
        """As `clone`: always a new storage, even if this view is contiguous already."""
        return _build(*_fresh(self.shape, self.dtype), "contiguous")

    def _at(self, offset: int) -> LogicalTensor:
        """For a tensor from `of`: what that gives at another address of the array, but cheaper."""
        old, itemsize, shape, strides = self._geometry
        if bounds := self._history[0].bounds:
            bounds = bounds[0] + offset - old, bounds[1] + offset - old
        geometry = Geometry(offset, itemsize, shape, strides)
        return _build(self._root, geometry, (Step("view", bounds),), "raw")

    def _view(self, geometry: Geometry) -> LogicalTensor:
        return self._after(Step("view", geometry.bounds()), geometry)

    def _after(self, step: Step, geometry: Geometry) -> LogicalTensor:
        steps = history.extended(self._history, step, step.bounds or geometry.bounds())
        return _build(self._root, geometry, steps, step.kind)

    def _identity(self) -> tuple[object, ...]:
        return self.storage, self.dtype, self._geometry

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, LogicalTensor):
            return NotImplemented
        return self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __reduce__(self) -> tuple[object, ...]:
        return _build, (self._root, self._geometry, self._history, self._kind)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("a LogicalTensor has no memory, so it cannot become an array")

    def __repr__(self) -> str:
        return (
            f"LogicalTensor(shape={self.shape}, dtype={self.dtype}, "
            f"strides={self.strides}, offset={self.offset})"
        )


def parts_behind(tensor: LogicalTensor) -> tuple[Root, Geometry]:
    """The array that a tensor was cut from, and the tensor's own layout."""
    return tensor._root, tensor._geometry


def _build(root: Root, geometry: Geometry, steps: History, kind: Kind) -> LogicalTensor:
    tensor = LogicalTensor.__new__(LogicalTensor)
    tensor._describe(root, geometry, steps, kind)
    return tensor


def _fresh(shape: Ints, dtype: np.dtype[Any]) -> tuple[Root, Geometry, History]:
    geometry = Geometry.dense(shape, dtype.itemsize)
    return Root(new_storage(), dtype, geometry), geometry, (Step("view", geometry.bounds()),)


def _unpacked(arguments: tuple[object, ...]) -> object:
    """f(2, 3) and f((2, 3)) mean the same."""
    return arguments[0] if len(arguments) == 1 else arguments


def _holds(outer: Bounds | None, inner: Bounds | None) -> bool:
    return inner is None or (outer is not None and outer[0] <= inner[0] and inner[1] <= outer[1])


def _owner_geometry(array: object, geometry: Geometry) -> Geometry:
    """The geometry of the array that `array` is a view of, if it is known; else its own."""
    owner = array
    while isinstance(owner, np.ndarray) and isinstance(owner.base, np.ndarray):
        owner = owner.base
    if (base := getattr(array, "_base", None)) is not None and hasattr(base, "data_ptr"):
        owner = base  # torch
    if owner is array:
        return geometry
    whole = Geometry._make(parts_of(owner)[0][1:])
    return whole if _holds(whole.bounds(), geometry.bounds()) else geometry
