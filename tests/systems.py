"""What tests do differently on each system. A script gets these names by starting with IMPORT."""

import functools
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

WINDOWS, MACOS, LINUX = (sys.platform == name for name in ("win32", "darwin", "linux"))
IMPORT = (
    f"import sys; sys.path.append({str(Path(__file__).parent)!r}); "
    "from systems import *; sys.path.pop(); "
)


def press_ctrl_c():
    if WINDOWS:  # where os.kill would end the process
        signal.raise_signal(signal.SIGINT)
    else:
        os.kill(os.getpid(), signal.SIGINT)


def set_alarm(seconds):
    """Raise the signal ALARM once, so much later."""
    if WINDOWS:
        threading.Timer(seconds, signal.raise_signal, [ALARM]).start()
    else:
        signal.setitimer(signal.ITIMER_REAL, seconds)


ALARM = signal.SIGBREAK if WINDOWS else signal.SIGALRM


@functools.cache
def makes_symbolic_links():
    """Windows lets only some users make them, and Wine reports success and makes none."""
    from tempfile import TemporaryDirectory

    with TemporaryDirectory() as folder, suppress(OSError):
        os.symlink(folder, link := os.path.join(folder, "link"))
        return os.path.islink(link)
    return False


def linked(target, name):
    """The name of a new symbolic link, or of its target where there are none."""
    if not makes_symbolic_links():
        return target
    os.symlink(target, name)
    return name


def thread_count():
    if LINUX:
        return len(os.listdir("/proc/self/task"))
    import psutil

    return psutil.Process().num_threads()


def thread_cpus():
    """Those that the calling thread may run on."""
    if LINUX:
        return sorted(os.sched_getaffinity(0))
    if MACOS:
        return list(range(os.cpu_count()))
    import ctypes

    affinity, this_thread = (ctypes.c_uint64 * 2)(), ctypes.c_void_p(-2)  # a mask, and its group
    assert ctypes.windll.kernel32.GetThreadGroupAffinity(this_thread, affinity)
    return [cpu for cpu in range(64) if affinity[0] >> cpu & 1]


def confine_process(cpus):
    if LINUX:
        os.sched_setaffinity(0, cpus)
    else:
        import psutil

        psutil.Process().cpu_affinity(cpus)
