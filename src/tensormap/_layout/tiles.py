"""`tm.tiles`: the slices that cut an array into tiles, with or without a halo."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any, NamedTuple

Slices = tuple[slice, ...]


class Tile(NamedTuple):
    inner: Slices  # the tile, in the array
    outer: Slices  # the tile and its halo, in the array
    crop: Slices  # the tile, in its `outer`


def tiles(
    shape: int | Sequence[int], tile: int | Sequence[int], halo: int | Sequence[int] = 0
) -> Iterator[Tile]:
    """Yield the tiles that cover an array, in C order, each with `inner`, `outer` and `crop`.

    `tile` and `halo` are one number for all axes, or one for each. The last tile of an axis may be
    smaller, and a halo is clipped at the border.

    >>> a, out = np.arange(5.0) ** 2, np.empty(5)
    >>> for t in tm.tiles(a.shape, 2, halo=1):
    ...     out[t.inner] = np.gradient(a[t.outer])[t.crop]
    >>> bool((out == np.gradient(a)).all())
    True
    """
    extents = _integers("shape", shape, None, 0)
    sizes = _integers("tile", tile, len(extents), 1)
    halos = _integers("halo", halo, len(extents), 0)
    axes = [list(_cuts(*axis)) for axis in zip(extents, sizes, halos, strict=True)]
    return (
        Tile(*(tuple(cut[part] for cut in cuts) for part in range(3)))
        for cuts in itertools.product(*axes)
    )


def _cuts(extent: int, size: int, halo: int) -> Iterator[tuple[slice, slice, slice]]:
    for start in range(0, extent, size):
        stop, low = min(start + size, extent), max(start - halo, 0)
        yield (
            slice(start, stop),
            slice(low, min(stop + halo, extent)),
            slice(start - low, stop - low),
        )


def _integers(name: str, given: Any, axes: int | None, least: int) -> list[int]:
    is_one = not hasattr(given, "__len__") or getattr(given, "ndim", 1) == 0
    values = [given] if is_one else list(given)
    if any(isinstance(value, bool) or not isinstance(value, Integral) for value in values):
        raise TypeError(f"tiles: {name} must be an integer or a sequence of them, not {given!r}")
    numbers = list(map(operator.index, values))
    if any(number < least for number in numbers):
        raise ValueError(
            f"tiles: {name} must be at least {least} on each axis, but it is {given!r}"
        )
    if axes is not None and not is_one and len(numbers) != axes:
        raise ValueError(f"tiles: {name} has {len(numbers)} numbers, but the shape has {axes} axes")
    return numbers * axes if is_one and axes is not None else numbers
