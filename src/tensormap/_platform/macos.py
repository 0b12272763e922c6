"""macOS's side of the platform layer. `__init__` says what each name is for."""

import ctypes
import functools
import mmap
import os
import sys
import threading
from collections.abc import Callable, Set
from contextlib import AbstractContextManager, nullcontext, suppress
from ctypes import c_char, c_int, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from tensormap._platform import posix
from tensormap._platform.backing import Backing, addresses_of

assert sys.platform == "darwin"

import fcntl  # noqa: E402

after_fork_in_child = posix.after_fork_in_child
join_words = posix.join_words
resident_pages = posix.resident_pages
run_path_flags = posix.run_path_flags

_LONGEST_PATH = 1024
_NO_DEVICE = 1 << 32  # a real one has 32 bits


# From <sys/proc_info.h>. `.ci/run macos` checks the sizes and offsets against that header.
class ThreadInfo(ctypes.Structure):
    QUESTION = 15  # PROC_PIDTHREADID64INFO
    _fields_ = (("pth_user_time", c_uint64), ("pth_system_time", c_uint64), ("", c_char * 96))


class RegionInfo(ctypes.Structure):
    QUESTION = 8  # PROC_PIDREGIONPATHINFO
    _fields_ = (
        ("", c_char * 16),
        ("pri_offset", c_uint64),
        ("", c_char * 48),
        ("pri_obj_id", c_uint32),
        ("pri_address", c_uint64),
        ("pri_size", c_uint64),
        ("vst_dev", c_uint32),
        ("vst_ino", c_uint64),
        ("", c_char * 1160),
    )


@functools.cache
def _proc_pidinfo() -> Any:
    function = ctypes.CDLL(None, use_errno=True).proc_pidinfo
    function.argtypes = c_int, c_int, c_uint64, c_void_p, c_int
    return function


def _ask(answer: ThreadInfo | RegionInfo, subject: int) -> bool:
    size = ctypes.sizeof(answer)
    filled = _proc_pidinfo()(os.getpid(), answer.QUESTION, subject, ctypes.byref(answer), size)
    return bool(filled == size)


def allowed_cpus() -> frozenset[int]:
    return frozenset(range(os.cpu_count() or 1))


def running_on(cpus: Set[int]) -> AbstractContextManager[None]:
    return nullcontext()  # no thread can choose its CPU


def cpu_clock() -> Callable[[], float]:
    thread = threading.get_native_id()

    def read() -> float:
        info = ThreadInfo()
        return float(info.pth_user_time + info.pth_system_time) / 1e9 if _ask(info, thread) else 0.0

    return read


@functools.cache
def usable_memory() -> int:
    return min(posix.memory_limits())


def sparse_zeros(size: int) -> mmap.mmap:
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE)


def predictable_malloc() -> dict[str, str]:
    return {"MallocPreScribble": "1"}


def backing_of(mapping: mmap.mmap, address: int) -> Backing:
    # Always its first byte: large shared memory is made of several objects, each with its number.
    addresses, region = addresses_of(mapping), RegionInfo()
    if not _ask(region, addresses.start):
        raise OSError(ctypes.get_errno(), "cannot find out which file an mmap maps")
    shift = region.pri_offset - region.pri_address
    if region.vst_ino:
        return Backing(addresses, region.vst_ino, region.vst_dev, shift)
    return Backing(addresses, region.pri_obj_id, _NO_DEVICE, shift)  # shared memory is no file


def real_path(path: str | os.PathLike[str]) -> str:
    """Most volumes ignore case, and only the system knows how a name is spelled on the disk."""
    resolved = Path(os.path.realpath(path))
    for known in (resolved, *resolved.parents):
        with suppress(OSError):  # it does not exist yet, or may not be read
            return str(_spelled_on_disk(known) / resolved.relative_to(known))
    return str(resolved)


def _spelled_on_disk(path: Path) -> Path:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        answer = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(_LONGEST_PATH))
    finally:
        os.close(descriptor)
    return Path(os.fsdecode(answer.partition(b"\0")[0]))
