"""Pickling a call for a worker, and learning what the pickle holds.

The walker says what a task touches, but a pickle holds all that the call refers to. It may hold
more: with `touches=`, the whole of an array of which the task uses a slice. Or less: a worker has
its own copy of a module that it imports.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future as PlainFuture
from types import CellType, FunctionType
from typing import Any

from tensormap._calls.derived import Derived
from tensormap._runtime.future import Future
from tensormap.distributed._pickling import Pickler, same
from tensormap.distributed._recipe import Absent


class CallPickler(Pickler):
    """`adopt(array)` decides about an array with no label: a label, a stand-in, or None."""

    defines_classes = True

    def __init__(
        self,
        labels: Mapping[int, Any],
        cells: Iterable[Any],
        results: Mapping[int, Callable[[], Any]],
        adopt: Callable[[Any], Any],
    ) -> None:
        super().__init__(labels)
        # These stay shared, where cloudpickle gives each function a copy of its own.
        self._cells = {*map(id, cells)}
        self._blanks: dict[FunctionType, FunctionType] = {}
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
            return same, (self._stand_ins[id(value)],)
        if isinstance(value, Future):
            if id(value) in self._results:
                return same, (self._results[id(value)](),)
            self.absent.append((value, Absent("the task was not seen to use this future")))
            return same, (self.absent[-1][1],)
        if isinstance(value, Derived):
            self.has_derived = True
            return same, (value.get(),)
        if type(value).__name__ == "LocalStore" and type(value).__module__.startswith("zarr."):
            # The workers' working folder is not the driver's.
            return _local_store, (type(value), os.path.abspath(value.root), value.read_only)
        if type(value) is CellType and id(value) in self._cells:
            # Filled afterwards, since its contents may lead back to it.
            return _new_cell, (), _contents(value), None, None, _fill_cell
        if isinstance(value, FunctionType) and self._cells & {*map(id, value.__closure__ or ())}:
            cells = value.__closure__ or ()
            blank = self._blanks.get(value) or _with_cells(value, *(CellType() for _ in cells))
            return _with_cells, (self._blanks.setdefault(value, blank), *cells)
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


def _new_cell() -> CellType:
    return CellType()


def _contents(cell: CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # it is not assigned
        return []


def _fill_cell(cell: CellType, contents: list[Any]) -> None:
    for value in contents:
        cell.cell_contents = value


def _with_cells(fn: FunctionType, *cells: CellType) -> FunctionType:
    copy = FunctionType(fn.__code__, fn.__globals__, fn.__name__, fn.__defaults__, cells)
    copy.__kwdefaults__, copy.__qualname__ = fn.__kwdefaults__, fn.__qualname__
    copy.__dict__.update(fn.__dict__)
    return copy


def _local_store(kind: Any, root: str, read_only: bool) -> Any:
    return kind(root, read_only=read_only)
