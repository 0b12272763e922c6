"""What lies behind a memory mapping. Two mappings of it are the same bytes at other addresses."""

import mmap
from typing import NamedTuple

import numpy as np


class Backing(NamedTuple):
    addresses: range  # for which this holds
    inode: int = 0  # 0 if nothing else can map it
    device: int = 0
    shift: int = 0  # a byte's place in the file, less its address


def addresses_of(mapping: mmap.mmap) -> range:
    start = np.frombuffer(mapping, np.uint8).ctypes.data
    return range(start, start + len(mapping))
