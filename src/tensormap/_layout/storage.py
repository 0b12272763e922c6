"""The name of a storage: bytes of different storages are never the same bytes."""

import os
from typing import NamedTuple

# As in native/layout/footprint.h.
HOST, DEVICE, FILE, LOGICAL, REGION = range(5)


class Storage(NamedTuple):
    """Equal for views of one storage. What its numbers mean is private."""

    kind: int
    base: int = 0
    part: int = 0

    def __repr__(self) -> str:
        if self.kind == HOST:
            return "<host memory>"
        if self.kind == DEVICE:
            return f"<device {self.base}:{self.part}>"
        return f"<storage {self.base:x}>"


def new_storage() -> Storage:
    """A random name, so that tensors pickled by different processes stay apart."""
    return Storage(LOGICAL, *divmod(int.from_bytes(os.urandom(16)), 2**64))
