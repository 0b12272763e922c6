"""A place in a store is spelled as `Region`s, so that the map orders it as it does memory."""

import os
import sys
from collections.abc import Hashable
from hashlib import blake2b

from tensormap._layout import Region

STORE_TILE = 2**63 - 2  # keeps these regions apart from a user's, and from objects' identities
_WHOLE = 2**62


def is_one_of(cls: type, module: str, *names: str) -> bool:
    """A class whose module nobody has imported has no instances."""
    loaded = sys.modules.get(module)
    return any(issubclass(cls, getattr(loaded, name, ())) for name in names)


def region_of(name: Hashable, byte: int | None = None) -> Region:
    """All of the storage that has this name, or one byte of it."""
    offset, size = (0, _WHOLE) if byte is None else (byte % _WHOLE, 1)
    return Region(number_of(name), offset, size, STORE_TILE)


def number_of(name: Hashable) -> int:
    return int.from_bytes(blake2b(ascii(name).encode(), digest_size=8).digest())


def file_name(file: int | str | os.PathLike[str]) -> tuple[str, int, int]:
    """The same under every path and link of a file."""
    status = os.stat(file)
    return "file", status.st_dev, status.st_ino
