"""Pickling a call for a worker, and learning what the pickle holds.

The walker says what a task touches, but a pickle holds all that the call refers to. It may hold
more: with `touches=`, the whole of an array of which the task uses a slice. Or less: a worker has
its own copy of a module that it imports.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future as PlainFuture
from typing import Any

from tensormap._calls.derived import Derived
from tensormap._runtime.future import Future
from tensormap.distributed._pickling import SharingPickler
from tensormap.distributed._recipe import Absent


class CallPickler(SharingPickler):
    """`adopt(array)` decides about an array with no label: a label, a stand-in, or None."""

    def __init__(
        self,
        labels: Mapping[int, Any],
        cells: Iterable[Any],
        results: Mapping[int, Callable[[], Any]],
        adopt: Callable[[Any], Any],
    ) -> None:
        super().__init__(labels, cells)
        self._results, self._adopt = results, adopt
        self._stand_ins: dict[int, Absent] = {}
        self.absent: list[tuple[Any, Absent]] = []  # what was left out, and what stands for it
        self.has_derived = False

    def label_array(self, array: Any) -> Any:
        if id(array) in self._stand_ins:
            return None
        decision = self._adopt(array)
        if not isinstance(decision, Absent):
            return decision
        self._stand_ins[id(array)] = decision
        self.absent.append((array, decision))
        return None

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._stand_ins:
            return _same, (self._stand_ins[id(value)],)
        if isinstance(value, Future):
            if id(value) in self._results:
                return _same, (self._results[id(value)](),)
            self.absent.append((value, Absent("the task was not seen to use this future")))
            return _same, (self.absent[-1][1],)
        if isinstance(value, Derived):
            self.has_derived = True
            return _same, (value.get(),)
        if type(value).__name__ == "LocalStore" and type(value).__module__.startswith("zarr."):
            # The workers' working folder is not the driver's.
            return _local_store, (type(value), os.path.abspath(value.root), value.read_only)
        return super().reducer_override(value)


class Finished:
    """Travels as a future that has this result."""

    def __init__(self, result: Any) -> None:
        self._result = result

    def __reduce__(self) -> tuple[Any, ...]:
        return _finished, (self._result,)


def _finished(result: Any) -> PlainFuture[Any]:
    future = PlainFuture[Any]()
    future.set_result(result)
    return future


def _local_store(kind: Any, root: str, read_only: bool) -> Any:
    return kind(root, read_only=read_only)


def _same(value: Any) -> Any:
    return value
