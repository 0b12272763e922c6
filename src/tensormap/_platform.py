"""Python's calls to the operating system. A port to another system starts here."""

import functools
import os
import resource
import threading
import time
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager


def allowed_cpus() -> frozenset[int]:
    """The CPUs that the calling thread may run on."""
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


@contextmanager
def running_on(cpus: Set[int]) -> Iterator[None]:
    """Move the calling thread to `cpus` for a while. The threads that it starts stay there."""
    before = allowed_cpus()
    if not cpus or cpus == before or not hasattr(os, "sched_setaffinity"):
        yield
        return
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def cpu_clock() -> Callable[[], float]:
    """A clock of the calling thread's CPU time that any thread can read. It is 0 once that ends."""
    clock = time.pthread_getcpuclockid(threading.get_ident())

    def read() -> float:
        try:
            return time.clock_gettime(clock)
        except OSError:
            return 0.0

    return read


def predictable_malloc() -> dict[str, str]:
    """Environment variables under which new memory is always the same, where there are any."""
    tunables = [os.environ.get("GLIBC_TUNABLES"), "glibc.malloc.tcache_count=0"]
    # glibc fills a new block with the complement of this byte, unless its cache has the block.
    return {"MALLOC_PERTURB_": "255", "GLIBC_TUNABLES": ":".join(filter(None, tunables))}


def after_fork_in_child(action: Callable[[], object]) -> None:
    """Have every forked child call `action` first."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


@functools.cache
def usable_memory() -> int:
    """The bytes that this process may use: the machine's, or less under a cgroup or a ulimit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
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
