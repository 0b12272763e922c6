"""What Linux and macOS share."""

import ctypes
import functools
import mmap
import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from tensormap._platform.backing import addresses_of

assert sys.platform != "win32"

import resource  # noqa: E402

join_words = shlex.join


def after_fork_in_child(action: Callable[[], object]) -> None:
    os.register_at_fork(after_in_child=action)


def memory_limits() -> list[int]:
    """The machine's bytes, and those that `ulimit` allows."""
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return [machine, *(limit for limit in limits if limit > 0)]


def resident_pages(zeros: mmap.mmap) -> bytes:
    flags = ctypes.create_string_buffer(-(-len(zeros) // mmap.PAGESIZE))
    start = ctypes.c_void_p(addresses_of(zeros).start)
    return b"" if _libc().mincore(start, ctypes.c_size_t(len(zeros)), flags) else flags.raw


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def run_path_flags(folder: Path) -> list[str]:
    return [f"-Wl,-rpath,{folder}"]
