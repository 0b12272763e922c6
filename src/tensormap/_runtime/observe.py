"""Lets a tool record or check the runtimes of a program that it does not change."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tensormap._runtime.runtime import Runtime


class Observer(NamedTuple):
    record: bool
    check: bool
    runtimes: list[Runtime]


observers: list[Observer] = []


@contextmanager
def observing(record: bool, check: bool) -> Iterator[list[Runtime]]:
    """Force these options on each runtime made meanwhile, list them, and close them at the end."""
    observer = Observer(record, check, [])
    observers.append(observer)
    try:
        yield observer.runtimes
    except KeyboardInterrupt:
        for runtime in observer.runtimes:
            runtime._on_interrupt()
        raise
    finally:
        observers.remove(observer)
        with ExitStack() as closing:  # closes all, whichever raise
            for runtime in observer.runtimes:
                closing.callback(runtime.close)
