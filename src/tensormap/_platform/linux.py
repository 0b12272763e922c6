"""Linux's side of the platform layer. `__init__` says what each name is for."""

import functools
import mmap
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager, suppress
from pathlib import Path

from tensormap._platform import posix
from tensormap._platform.backing import Backing

assert sys.platform == "linux", f"tensormap runs on Linux, macOS and Windows, not {sys.platform}"

after_fork_in_child = posix.after_fork_in_child
join_words = posix.join_words
real_path = os.path.realpath
resident_pages = posix.resident_pages
run_path_flags = posix.run_path_flags

_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # Python names it from 3.13


def allowed_cpus() -> frozenset[int]:
    return frozenset(os.sched_getaffinity(0))


@contextmanager
def running_on(cpus: Set[int]) -> Iterator[None]:
    before = allowed_cpus()
    if not cpus or cpus == before:
        yield
        return
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def cpu_clock() -> Callable[[], float]:
    clock = time.pthread_getcpuclockid(threading.get_ident())

    def read() -> float:
        try:
            return time.clock_gettime(clock)
        except OSError:  # the thread has ended
            return 0.0

    return read


@functools.cache
def usable_memory() -> int:
    limits = posix.memory_limits()
    for line in _text_of("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        root, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        while True:  # the limit of any group above holds too
            text = _text_of(f"/sys/fs/cgroup/{root}{path}/{name}").strip()
            limits += [int(text)] if text.isdigit() else []
            if not path:
                break
            path = path.rpartition("/")[0]
    return min(limit for limit in limits if limit > 0)


def _text_of(path: str) -> str:
    """Empty if the file cannot be read."""
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""


def sparse_zeros(size: int) -> mmap.mmap:
    zeros = mmap.mmap(-1, size, mmap.MAP_PRIVATE | _NO_RESERVE)
    with suppress(OSError):  # the kernel has no huge pages
        zeros.madvise(mmap.MADV_NOHUGEPAGE)
    return zeros


def predictable_malloc() -> dict[str, str]:
    tunables = [os.environ.get("GLIBC_TUNABLES"), "glibc.malloc.tcache_count=0"]
    # glibc fills a new block with the complement of this byte, unless its cache has the block.
    return {"MALLOC_PERTURB_": "255", "GLIBC_TUNABLES": ":".join(filter(None, tunables))}


def backing_of(mapping: mmap.mmap, address: int) -> Backing:
    # The kernel's table, unlike a path, is right for files that were renamed, linked or deleted.
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        start, _, rest = line.partition(b"-")
        addresses = range(int(start, 16), int(rest[: rest.index(b" ")], 16))
        if address in addresses:
            _, _, offset, device, inode = line.split()[:5]
            number = os.makedev(*(int(half, 16) for half in device.split(b":")))
            return Backing(addresses, int(inode), number, int(offset, 16) - addresses.start)
    return Backing(range(0))
