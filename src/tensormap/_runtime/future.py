"""What `submit` returns."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import suppress
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from tensormap._native.runtime import Task, in_task, set_future_type
from tensormap._runtime.pools import pools

if TYPE_CHECKING:
    from tensormap._runtime.failures import Failure

T = TypeVar("T", covariant=True)


class TaskSkipped(RuntimeError):
    """Raised by the future of a task that depends on a failed or cancelled one: its `__cause__`.

    >>> a = np.zeros(2)
    >>> rt = tm.Runtime()
    >>> _, reader = rt.submit(a.fill, "text"), rt.submit(np.sum, tm.In(a))
    >>> isinstance(reader.exception(), tm.TaskSkipped)
    True
    >>> rt.close()  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    ValueError: could not convert string to float: 'text'
    """

    __module__ = "tensormap"
    _causes: frozenset[Failure] = frozenset()


def cancelled_error() -> BaseException:
    from concurrent.futures import CancelledError  # on use: the package brings in logging

    return CancelledError()


class Future(Task, Generic[T]):
    """The outcome of a task, with the methods of `concurrent.futures.Future`. It can be awaited.

    As an argument of another task it is a dependency, and is replaced by its result.

    >>> with tm.Runtime() as rt:
    ...     total = rt.submit(sum, [1, 2, 3])
    ...     half = rt.submit(divmod, total, 2)
    >>> half.result()
    (3, 0)
    """

    __module__ = "tensormap"
    __slots__ = ("__weakref__",)

    def result(self, timeout: float | None = None) -> T:
        """Wait for the task, and return its result or raise its exception."""
        error = self.exception(timeout)
        if error is None:
            return cast("T", self._outcome)
        try:
            raise error
        finally:
            del self, error  # the traceback holds this frame

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Wait for the task, and return its exception or None. Raises if it was cancelled."""
        runtime = self._runtime
        if runtime is not None:
            runtime._await_future(self, timeout)
        if not in_task():
            pools.release_idle()
        state = self._state
        if state == "cancelled":
            raise cancelled_error()
        if state in ("pending", "running"):
            raise RuntimeError("result: this task was captured, and its graph has not been run")
        return None if state == "done" else cast("BaseException", self._outcome)

    def done(self) -> bool:
        """Whether the task has finished, failed, been skipped or been cancelled."""
        return self._state not in ("pending", "running")

    def running(self) -> bool:
        """Whether the task is running now."""
        return self._state == "running"

    def cancelled(self) -> bool:
        """Whether the task was cancelled."""
        return self._state == "cancelled"

    def cancel(self) -> bool:
        """Cancel the task unless it has started. The tasks that depend on it are then skipped."""
        return self._cancel() or self.cancelled()

    def add_done_callback(self, fn: Callable[[Future[T]], object]) -> None:
        """Call `fn(future)` when the task is done: on its worker, or at once if it is already.

        An exception in `fn` is logged and goes no further.
        """
        if not callable(fn):
            raise TypeError(f"add_done_callback: expected a function, but got {type(fn).__name__}")

        context = copy_context()  # so that a @tm.task call in it is never run out of turn

        def guarded(future: Future[T]) -> None:
            try:
                context.run(fn, future)
            except Exception:
                import logging

                logging.getLogger("tensormap").exception("a callback of %r raised", future)

        if not self._add_callback(guarded):
            guarded(self)

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        if not self.done() and self._runtime is not None:
            loop, finished = asyncio.get_running_loop(), asyncio.Event()
            self._runtime._require_waitable("await")

            def wake(_: object) -> None:
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(finished.set)

            self.add_done_callback(wake)
            try:
                yield from finished.wait().__await__()
            except asyncio.CancelledError:
                self.cancel()
                raise
        return self.result()

    def __repr__(self) -> str:
        file, line = self._location
        return f"<tensormap.Future {self._state}, submitted at {file!r}, line {line}>"


set_future_type(Future)
