"""What `submit` returns."""

from __future__ import annotations

import concurrent.futures
import logging
import operator
import sys
import threading
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, Generic, NoReturn, TypeVar, cast

import numpy as np

from tensormap._calls.derived import waits
from tensormap._calls.rules import Awaited
from tensormap._native.runtime import Task, engine_of, in_task
from tensormap._runtime.failures import label_of
from tensormap._runtime.thread_limits import rest_idle
from tensormap._warnings import RaceWarning, warn_once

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


def skipped_error(label: str, cause_label: str, cause: BaseException | None) -> TaskSkipped:
    """`cause` is None for a task that was cancelled."""
    fate = "was cancelled" if cause is None else "failed"
    error = TaskSkipped(f"{label} was skipped: it depends on {cause_label}, which {fate}")
    error.__cause__ = CancelledError() if cause is None else cause
    return error


class _ForWaiters:
    """One of the attributes by which `concurrent.futures.wait` and `as_completed` follow a future.

    Most futures never need them, so they are made on first use.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, future: Future[Any] | None, owner: type) -> Any:
        if future is None:
            return self
        own, condition = vars(future), threading.Condition()
        own.setdefault("_waiters", [])
        own.setdefault("_state", "PENDING")
        if own.setdefault("_condition", condition) is condition:
            future.add_done_callback(_tell_waiters)
        return own[self._name]


def _tell_waiters(future: Any) -> None:
    with future._condition:
        cancelled = future.cancelled()
        future._state = "CANCELLED_AND_NOTIFIED" if cancelled else "FINISHED"
        for waiter in future._waiters:
            if cancelled:
                waiter.add_cancelled(future)
            elif future._status == "done":
                waiter.add_result(future)
            else:
                waiter.add_exception(future)


class Future(concurrent.futures.Future, Awaited, Generic[T]):  # type: ignore[type-arg]
    """The outcome of a task: a `concurrent.futures.Future` that can also be awaited.

    As an argument of another task it is a dependency, and is replaced by its result.

    >>> with tm.Runtime() as rt:
    ...     total = rt.submit(sum, [1, 2, 3])
    ...     half = rt.submit(divmod, total, 2)
    >>> half.result()
    (3, 0)
    """

    __module__ = "tensormap"
    _condition: Any = _ForWaiters()
    _state: Any = _ForWaiters()
    _waiters: Any = _ForWaiters()

    # Each runtime has a subclass, which gives these.
    _status: str  # pending, running, done, failed, skipped or cancelled
    _location: tuple[str, int]
    _serial: int  # tells its runtime from others

    def __init__(self) -> None:
        pass

    def _await(self, timeout: float | None) -> None:
        """Wait until it is done, or raise TimeoutError."""
        raise NotImplementedError

    def _outcome(self) -> Any:
        """The result or the exception of a task that is done and not cancelled."""
        raise NotImplementedError

    def _cancel(self) -> bool:
        raise NotImplementedError

    def _add_callback(self, callback: Callable[[Any], object], /) -> bool:
        """False, with nothing added, if it is done."""
        raise NotImplementedError

    def _expect_wait(self) -> None:
        """The program is about to wait by a callback. Raises if this thread may not wait."""

    def result(self, timeout: float | None = None) -> T:
        """Wait for the task, and return its result or raise its exception."""
        error = self.exception(timeout)
        if error is None:
            return cast("T", self._outcome())
        try:
            raise error
        finally:
            del self, error  # the traceback holds this frame

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Wait for the task, and return its exception or None. Raises if it was cancelled."""
        self._await(timeout)
        status = self._status
        if status == "cancelled":
            raise CancelledError
        if status in ("pending", "running"):
            raise RuntimeError("result: this task was captured, and its graph has not been run")
        return None if status == "done" else cast("BaseException", self._outcome())

    def done(self) -> bool:
        """Whether the task has finished, failed, been skipped or been cancelled."""
        return self._status not in ("pending", "running")

    def running(self) -> bool:
        """Whether the task is running now."""
        return self._status == "running"

    def cancelled(self) -> bool:
        """Whether the task was cancelled."""
        return self._status == "cancelled"

    def _get_snapshot(self) -> tuple[bool, bool, Any, BaseException | None]:
        """Done, cancelled, result and exception, as asyncio asks for them from Python 3.15 on."""
        if not self.done() or self.cancelled():
            return self.cancelled(), self.cancelled(), None, None
        error = self.exception()
        return True, False, self.result() if error is None else None, error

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
        wanted = vars(self).setdefault("_wanted", [])
        wanted.append(fn)

        def guarded(future: Future[T]) -> None:
            try:
                wanted.remove(fn)
            except ValueError:  # it was removed
                return
            try:
                context.run(fn, future)
            except Exception:
                logging.getLogger("tensormap").exception("a callback of %r raised", future)

        callback: Callable[[Future[T]], object] = guarded
        if (
            getattr(fn, "__module__", None) == "asyncio.tasks"
        ):  # asyncio.wait expects its own thread
            self._expect_wait()
            callback = partial(_call_in_loop, sys.modules["asyncio"].get_running_loop(), guarded)
        if not self._add_callback(callback):
            callback(self)

    def remove_done_callback(self, fn: Callable[[Future[T]], object]) -> int:
        """Take back a callback that has not been called. Returns how often it had been added."""
        wanted, count = vars(self).get("_wanted", []), 0
        with suppress(ValueError):
            while True:
                wanted.remove(fn)
                count += 1
        return count

    def set_result(self, result: object) -> NoReturn:
        """Refused: only its task can settle this future."""
        raise RuntimeError("only its task can settle a tensormap future")

    def set_exception(self, exception: BaseException | None) -> NoReturn:
        """Refused: only its task can settle this future."""
        self.set_result(None)

    def set_running_or_notify_cancel(self) -> NoReturn:
        """Refused: only its task can settle this future."""
        self.set_result(None)

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        if not self.done() and self._serial:
            self._expect_wait()
            loop, finished = asyncio.get_running_loop(), asyncio.Event()
            self.add_done_callback(partial(_call_in_loop, loop, lambda _: finished.set()))
            try:
                yield from finished.wait().__await__()
            except asyncio.CancelledError:
                self.cancel()
                raise
        if self.cancelled():
            raise asyncio.CancelledError
        return self.result()

    def __repr__(self) -> str:
        file, line = self._location
        return f"<tensormap.Future {self._status}, submitted at {file!r}, line {line}>"

    # In a block, `if converged(a):` and `if residual(a) < limit:` get a future for an answer.

    def __bool__(self) -> bool:
        self._warn("used as a truth value, and is always true")
        return True

    def __eq__(self, other: object) -> bool:
        if other is not self and _is_value(other):
            self._warn("compared with a value, and never equals one")
        return NotImplemented if other is not self else True

    __hash__ = object.__hash__

    def _compare(self, test: Callable[[Any, Any], Any], other: object) -> Any:
        self._warn("compared with a value, so the comparison has to wait for the task")
        return test(self.result(), result(other))

    def __lt__(self, other: object) -> Any:
        return self._compare(operator.lt, other)

    def __le__(self, other: object) -> Any:
        return self._compare(operator.le, other)

    def __gt__(self, other: object) -> Any:
        return self._compare(operator.gt, other)

    def __ge__(self, other: object) -> Any:
        return self._compare(operator.ge, other)

    def __array_function__(self, func: Any, _types: object, args: Any, kwargs: Any) -> Any:
        self._warn(f"given to np.{func.__name__}, which takes it for one object")
        return np.empty(0).__array_function__(func, (np.ndarray,), args, kwargs)

    def _warn(self, misuse: str) -> None:
        frame = sys._getframe(1)
        while frame.f_globals is globals() and frame.f_back is not None:
            frame = frame.f_back
        if str(frame.f_globals.get("__name__")).partition(".")[0] in sys.stdlib_module_names:
            return  # asyncio or a queue, asking whether there is a future at all
        message = (
            f"a future is {misuse}. Inside a block a task's call returns one: use tm.result(...)"
        )
        warn_once(RaceWarning, message, (frame.f_code.co_filename, frame.f_lineno), self._serial)


def _is_value(other: object) -> bool:
    """Unlike None, a sentinel or another future, which a program may well compare a future with."""
    return isinstance(other, int | float | complex | str | bytes | tuple | list | dict) or hasattr(
        other, "__array__"
    )


def _call_in_loop(loop: Any, callback: Callable[[Any], object], future: Future[Any]) -> None:
    with suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(callback, future)


def result(value: Future[T] | T) -> T:
    """A future's result, and any other value itself, so that one loop runs in a block and outside.

    >>> @tm.task
    ... def converged(a: tm.In):
    ...     return bool(abs(a).max() < 1e-6)
    >>> with tm.Runtime():
    ...     inside = tm.result(converged(np.ones(4)))
    >>> inside, tm.result(converged(np.ones(4)))
    (False, False)
    """
    return cast("T", value.result()) if isinstance(value, Future) else value


def _told(observers: tuple[Any, ...]) -> list[Any]:
    """A task that looks at a future is no wait, unless it has made that future's runtime."""
    return [each for each in observers if not in_task() or each.maker == threading.get_ident()]


class LocalFuture(Task, Future[T]):
    """The future of a task that runs in this process. Only the native runtime makes these."""

    def _await(self, timeout: float | None) -> None:
        observers = _told(self._observers) if self._observers else ()
        for observer in observers:
            observer.waiting(self)
        if not (self._wait() if timeout is None else self._wait_up_to(timeout)):
            raise TimeoutError(f"the task did not finish within {timeout} s")
        if not in_task():
            waits.note()
            rest_idle()
        for observer in observers:
            observer.waited(self)

    def _outcome(self) -> Any:
        status = self._status
        if status == "done":
            return self._result
        failure = self._failure
        if status == "failed":
            failure.seen = True
            return self._error
        known = vars(self).get("_skipped")
        if known is None or known[0] is not failure:  # a replay may have skipped it anew
            label = label_of(self._name, self._location)
            known = self._skipped = failure, skipped_error(label, failure.label, failure.error)
        return known[1]

    def _expect_wait(self) -> None:
        if (runtime := self._runtime) is not None:
            engine_of(runtime).require_waitable("await")

    def add_done_callback(self, fn: Callable[[Future[T]], object]) -> None:
        super().add_done_callback(fn)
        for observer in _told(self._observers or ()):
            module = getattr(fn, "__module__", None)
            observer.following(
                self, is_wait=module in (__name__, "asyncio.futures", "asyncio.tasks")
            )

    def done(self) -> bool:
        if self._observers is None:
            return super().done()
        observers = _told(self._observers)
        for observer in observers:
            observer.waiting(self)
        if done := super().done():
            for observer in observers:
                observer.waited(self)
        return done


LocalFuture.__name__ = "Future"  # as the interpreter's own messages should call it
