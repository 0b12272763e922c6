"""The `with` block, `wait` and `close`, which are the same on one machine and on a cluster."""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from itertools import islice
from typing import TYPE_CHECKING, Any, Self, TypeVar

from tensormap._calls.derived import waits
from tensormap._native.runtime import add_block_methods
from tensormap._runtime.future import Future
from tensormap._runtime.options import integer

T = TypeVar("T")


class Scope:
    """What a `with` block sends the calls of `@tm.task` functions to: a runtime or a capture."""

    if TYPE_CHECKING:  # they are native, and call the two below

        def __enter__(self) -> Self: ...
        def __exit__(self, *exception: object) -> None: ...

    def _begin_block(self) -> None:
        pass

    def _end_block(self, error: BaseException | None) -> None:
        """If Ctrl-C strikes in here, it is called again with that."""


add_block_methods(Scope)


class BaseRuntime(Scope, Executor):
    """A subclass gives `submit` and the methods that raise NotImplementedError here."""

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """As `Executor.map`, but no task is cancelled if you stop reading the results.

        Otherwise timing would decide which of them write, and their dependants would be skipped.
        `buffersize` is the most tasks to submit ahead of the reader. `chunksize` has no effect.
        """
        if buffersize is not None:
            buffersize = integer("map", "buffersize", buffersize, 1, sys.maxsize)
        end = time.monotonic() + (timeout or 0)
        submitted = (self.submit(fn, *args) for args in zip(*iterables, strict=False))
        futures = deque(islice(submitted, buffersize))

        def results() -> Iterator[T]:
            while futures:
                futures.extend(islice(submitted, 1))
                yield futures.popleft().result(None if timeout is None else end - time.monotonic())

        return results()

    def wait(self, view: Any = None, *, progress: bool = False) -> None:
        """Wait for every task so far, and raise the earliest failure.

        Given a view, or anything that holds some, wait only for the tasks that use it (with
        `tm.In(view)`, that write it) and raise only a failure that reached it. `progress` shows a
        bar if standard error is a terminal.
        """
        self._require_waitable("wait")
        if isinstance(view, Future):
            raise TypeError("wait: expected a view; to wait for a future, call its result()")
        if isinstance(view, int | float | str):
            raise TypeError(f"wait: expected a view or a marked object, not {type(view).__name__}")
        _raise(self._interruptible_wait(view, progress))

    def close(self) -> None:
        """Wait as `wait()` does, and end the runtime. Closing again does nothing."""
        _raise(self._close())

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Close, as an `Executor` does. It raises no failure, but prints one that nobody saw."""
        if not self._is_running():
            return
        self._require_waitable("shutdown")
        self._refuse_tasks()
        if cancel_futures:
            self._cancel_all()
        if wait:
            close_and_report(self)
        else:
            threading.Thread(target=close_and_report, args=(self,), name="tensormap-close").start()

    def _begin_block(self) -> None:
        self._require_open("with")

    def _end_block(self, error: BaseException | None) -> None:
        cancelled = getattr(sys.modules.get("asyncio"), "CancelledError", KeyboardInterrupt)
        if isinstance(error, (KeyboardInterrupt, cancelled)):
            close_and_report(self, cancel=True)
        else:
            self.close()

    def _interruptible_wait(self, view: Any, progress: bool) -> BaseException | None:
        try:
            failure = self._wait(view, progress)
            waits.note()
            return failure
        except KeyboardInterrupt:
            self._cancel_all()
            raise

    def _close(self) -> BaseException | None:
        """After Ctrl-C, closing again does the rest."""
        if not self._is_running():
            return None
        self._require_waitable("close")
        self._refuse_tasks()
        try:
            failure = self._interruptible_wait(None, False)
        except Exception:
            self._release()
            raise
        self._release()
        return failure

    def _is_running(self) -> bool:
        """False once it has been released, and in a forked child."""
        raise NotImplementedError

    def _require_open(self, operation: str) -> None:
        """Raise RuntimeError if this thread may not submit."""
        raise NotImplementedError

    def _require_waitable(self, operation: str) -> None:
        """Raise RuntimeError if this thread may not wait."""
        raise NotImplementedError

    def _wait(self, view: Any, progress: bool) -> BaseException | None:
        """Wait, and return the failure to raise. It may be called after `_release`."""
        raise NotImplementedError

    def _cancel_all(self) -> None:
        """Cancel the tasks that have not started. That spoils nothing for later ones."""
        raise NotImplementedError

    def _refuse_tasks(self) -> None:
        raise NotImplementedError

    def _release(self) -> None:
        """End the workers, which are idle."""
        raise NotImplementedError

    def _was_seen(self, error: BaseException) -> bool:
        """Whether a future has given the program the error that `_wait` has just returned."""
        return False


def close_and_report(runtime: BaseRuntime, *, cancel: bool = False) -> None:
    """Close a runtime where a task's failure cannot be raised. Ctrl-C gives up the wait."""
    if cancel and runtime._is_running():
        runtime._cancel_all()
    try:
        error = runtime._close()
    except Exception as problem:
        error = problem
    if error is not None and (cancel or not runtime._was_seen(error)):
        print("tensormap: a task failed, and nobody waited for it:", file=sys.stderr)
        sys.excepthook(type(error), error, error.__traceback__)


def _raise(error: BaseException | None) -> None:
    if error is not None:
        try:
            raise error
        finally:
            del error  # the traceback holds this frame
