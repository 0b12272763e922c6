"""Closes the runtimes that their users did not: when one is dropped, and at exit."""

import atexit
import sys
import threading
import weakref
from contextlib import suppress

from tensormap._native.runtime import in_task
from tensormap._platform import after_fork_in_child
from tensormap._runtime.base import BaseRuntime, close_and_report

_open: weakref.WeakSet[BaseRuntime] = weakref.WeakSet()


def opened(runtime: BaseRuntime) -> None:
    _open.add(runtime)


def dropped(runtime: BaseRuntime) -> None:
    """Called by the finalizer of an open runtime."""
    if sys.is_finalizing():  # its workers can no longer run
        return
    if not in_task():
        _close(runtime)
        return
    # Its last task held the last reference, so this may be one of the threads to be joined.
    opened(runtime)
    with suppress(RuntimeError):  # no thread can start at exit
        threading.Thread(target=_close, args=(runtime,), name="tensormap-close").start()


def _close(runtime: BaseRuntime, cancel: bool = False) -> None:
    try:
        close_and_report(runtime, cancel=cancel)
    except KeyboardInterrupt:
        close_and_report(runtime, cancel=True)  # for the tasks that are running


@atexit.register
def _close_all() -> None:
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for runtime in list(_open):
        _close(runtime, cancel=interrupted)


after_fork_in_child(_open.clear)
