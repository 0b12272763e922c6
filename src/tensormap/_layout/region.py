"""The plain 1-D view: a range of bytes in a numbered storage."""

from tensormap._layout.geometry import check_fits, to_integer
from tensormap._layout.storage import REGION
from tensormap._native.layout import Described


class Region(Described):
    """Bytes `[offset, offset + size)` of tile `tile` of the storage named by the integer `base`.

    Different bases and different tiles never overlap, and no region overlaps an array or a
    `LogicalTensor`. It is immutable and hashable.

    >>> tm.overlaps(tm.Region(7, 0, 64), tm.Region(7, 60, 8))
    True
    >>> tm.overlaps(tm.Region(7, 0, 64), tm.Region(7, 0, 64, tile=1))
    False
    """

    __slots__ = ("_fields",)

    def __init__(self, base: int, offset: int, size: int, tile: int = 0) -> None:
        base, tile = _unsigned(base, "base"), _unsigned(tile, "tile")
        offset, size = _unsigned(offset, "offset"), _unsigned(size, "size")
        check_fits("Region", "offset + size", offset + size)
        super().__init__((((REGION, base, tile), offset, 1, (size,), (1,)),), ())
        self._fields = base, offset, size, tile

    @property
    def base(self) -> int:
        """The number that names the storage."""
        return self._fields[0]

    @property
    def offset(self) -> int:
        """The first byte."""
        return self._fields[1]

    @property
    def size(self) -> int:
        """The number of bytes."""
        return self._fields[2]

    @property
    def tile(self) -> int:
        """The tile of the storage."""
        return self._fields[3]

    @property
    def bounds(self) -> tuple[int, int] | None:
        """The first and the last byte, inclusive; None when empty."""
        return (self.offset, self.offset + self.size - 1) if self.size else None

    def __eq__(self, other: object) -> bool:
        return self._fields == other._fields if isinstance(other, Region) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._fields)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self._fields

    def __repr__(self) -> str:
        return "Region(base={}, offset={}, size={}, tile={})".format(*self._fields)


def _unsigned(value: object, name: str) -> int:
    number = to_integer("Region", name, value)
    if number < 0:
        raise ValueError(f"Region: {name} {number} is negative")
    if number >= 2**64:
        raise OverflowError(f"Region: {name} {number} does not fit 64 bits")
    return number
