"""Closes the runtimes that their users did not: when one is dropped, and at exit."""

import atexit
import os
import sys
import threading
import weakref
from contextlib import suppress
from typing import Protocol

from tensormap._native.runtime import in_task


class Closeable(Protocol):
    def close(self) -> None: ...
    def _on_interrupt(self) -> None: ...


_open: weakref.WeakSet[Closeable] = weakref.WeakSet()


def opened(runtime: Closeable) -> None:
    _open.add(runtime)


def dropped(runtime: Closeable) -> None:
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


def close_and_report(runtime: Closeable) -> None:
    """Close a runtime where a task's failure cannot be raised. Ctrl-C gives up the wait."""
    try:
        runtime.close()
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        print("tensormap: a task failed, and nobody waited for it:", file=sys.stderr)
        sys.excepthook(type(error), error, error.__traceback__)


def _close(runtime: Closeable) -> None:
    try:
        close_and_report(runtime)
    except KeyboardInterrupt:
        close_and_report(runtime)  # for the tasks that are running; the rest have been cancelled


@atexit.register
def _close_all() -> None:
    for runtime in list(_open):
        if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            runtime._on_interrupt()  # that is why the program is ending
        _close(runtime)


os.register_at_fork(after_in_child=_open.clear)
