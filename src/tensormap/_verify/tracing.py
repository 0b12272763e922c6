"""Writes down what each task of a run was given and what it made."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from numpy.lib.array_utils import byte_bounds

from tensormap._calls.record import Call
from tensormap._checker.memory import is_array, memories
from tensormap._checker.wording import label_of
from tensormap._native.calls import Watch
from tensormap._native.runtime import site_of
from tensormap._runtime.future import Future
from tensormap._runtime.observers import Observer
from tensormap._verify.digests import Digest, of_text, of_value, of_view, without_addresses
from tensormap._verify.log import Item, LogWriter, Site

RESULT = "result"
_LIKE_AN_ADDRESS = range(2**40, 2**48)  # what `id` or a thread's identifier gives


@dataclass
class _Task:
    """It may finish before `submitted` is called."""

    position: int | None = None
    items: list[Item] = field(default_factory=list)
    error: str | None = "was skipped or cancelled"
    stated: bool = False
    places: list[range] = field(default_factory=list)  # the addresses of what it touches
    finished: bool = False


class Tracer(Observer):
    def __init__(self, log: LogWriter) -> None:
        super().__init__()
        self._log = log
        self._takes_first_done = False
        self._lock = threading.Lock()
        self._tasks: dict[Future[Any], _Task] = {}

    def submitted(self, future: Future[Any], call: Call) -> None:
        # Other threads may submit in any order, and so may a loop over `as_completed`.
        is_main = threading.current_thread() is threading.main_thread()
        ordered = is_main and not self._takes_first_done
        position = self._log.begin(Site("task", call.name, *site_of(future)), ordered)
        self._update(future, position=position)

    @contextmanager
    def running(self, future: Future[Any], call: Call) -> Iterator[None]:
        task = self._update(future, stated=call.stated)
        views = [touch for touch in call.touches if touch.is_view and touch.mode != "Reduce"]
        extents = [memory.extent() for touch in views for memory in memories(touch.value)]
        task.places = [range(*byte_bounds(extent)) for extent in extents]
        task.places += [range(id(touch.value), id(touch.value) + 1) for touch in call.touches]
        before = [None if touch.mode == "Out" else of_view(touch.value) for touch in views]
        watches = [(each, each.digest_now()) for each in call.watched if each.kind in _VALUES]
        task.items += _plain_arguments(call)
        for touch, digest in zip(views, before, strict=True):
            if digest is not None:
                task.items.append(
                    Item(label_of(touch), digest, matters=touch.reached == "argument")
                )
        task.items += [_watched(watch, after=False) for watch, _ in watches]
        try:
            yield
            task.error = None
        except BaseException as error:
            task.error = f"raised {type(error).__name__}: {error}"
            raise
        finally:
            for touch, old in zip(views, before, strict=True):
                if touch.mode != "In":
                    new = of_view(touch.value)
                    task.items.append(Item(label_of(touch), new, after=True, matters=new != old))
            # A fold may wait for other tasks, so the share is this task's and the total is not.
            for share in call.reductions:
                task.items.append(Item("share of a Reduce", of_view(share.private), after=True))
            for watch, old_digest in watches:
                if watch.digest_now() != old_digest:
                    task.items.append(_watched(watch, after=True))

    def finished(self, future: Future[Any]) -> None:
        task = self._update(future)
        if task.error is None and future.exception() is None:
            task.items.append(_result(future.result(), task))
        else:
            text = without_addresses(task.error or "could not be folded in")
            task.items.append(Item(RESULT, Digest(of_text(text).code, text[:120]), after=True))
        self._update(future, finished=True)

    def following(self, future: Future[Any], is_wait: bool) -> None:
        self._takes_first_done |= is_wait

    def _update(self, future: Future[Any], **fields: object) -> _Task:
        with self._lock:
            task = self._tasks.setdefault(future, _Task())
            vars(task).update(fields)
            if task.finished and task.position is not None:
                self._log.add(task.position, self._tasks.pop(future).items)
        return task


def _result(value: Any, task: _Task) -> Item:
    if type(value) is int:  # a C function may return a pointer into its argument
        value = next((f"address + {value - at.start}" for at in task.places if value in at), value)
    # Under `touches=`, the arrays in a returned `self` are not all the task's.
    digest = of_value(value, arrays=is_array(value) or not task.stated, objects=not task.stated)
    is_address = type(value) is int and value in _LIKE_AN_ADDRESS
    return Item(RESULT, digest, after=True, is_data=not is_address)


def _plain_arguments(call: Call) -> Iterator[Item]:
    """Numbers, strings, and the shape of containers. The arrays are among the touches."""
    named: dict[str, Any] = {f"argument {i}": value for i, value in enumerate(call.args, 1)}
    with suppress(TypeError, ValueError):  # many built-in functions have no signature
        bound = inspect.signature(call.fn).bind_partial(*call.args)
        named = {f"argument {name!r}": value for name, value in bound.arguments.items()}
    named |= {f"argument {name!r}": value for name, value in call.kwargs.items()}
    for label, value in named.items():
        if not is_array(value):
            yield Item(label, of_value(value, arrays=False, objects=False), is_data=False)


_VALUES = {
    "items": lambda watch: watch.holder,
    "entry": lambda watch: watch.holder.get(watch.key),
    "cell": lambda watch: watch.holder.cell_contents,
    "slot": lambda watch: object.__getattribute__(watch.holder, watch.key),
}


def _watched(watch: Watch, *, after: bool) -> Item:
    """A container, an attribute or a variable: before the task, or after it has changed it."""
    value = None
    with suppress(AttributeError, ValueError):  # it is not assigned
        value = _VALUES[watch.kind](watch)
    digest = of_value(value, arrays=after and is_array(value), objects=False)
    return Item(repr(watch.name), digest, after=after, matters=after, is_data=after)
