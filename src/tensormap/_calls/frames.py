"""The arrays of pandas' frames and series, and what is taken from a frame before it is written.

In `update(df); total(df["a"])` the program takes the column before `update` has run. That would
do for a view of an array. But pandas copies a block before writing it if a Series shares it, and
`df["a"] = ...` replaces the column, so the Series would keep the old numbers.

So from the `submit` of a frame's writer until a wait finds that done, the frame tells us of each
*part* that the program takes from it. A part is *updated* once the frame is as the program expected
to find it: when a task that gets the part starts, when the next writer does, and at that wait. A
column is then taken again, into the same Series. No other part can be, so if the frame has left it
behind, the task that gets it warns.

Views of a part, such as `df["a"].to_numpy()`, are known by their `base`, which is a `PartMemory`.
"""

import itertools
import threading
import weakref
from functools import partial
from typing import Any

import numpy as np

from tensormap._calls.derived import Derived, waits
from tensormap._native.calls import In, being_written, call_site
from tensormap._native.runtime import in_task
from tensormap._warnings import RaceWarning, warn_once

# The methods through which a frame makes another frame or a series. Only pandas 2 has the last.
_MAKERS = ("_constructor_from_mgr", "_constructor_sliced_from_mgr", "_ixs", "_get_item_cache")
_updating = threading.RLock()
_serials = itertools.count(-1, -1)  # apart from those of runtimes


class _Changing:
    """A frame with a writer that has not been waited for."""

    def __init__(self, frame: Any) -> None:
        self.frame = weakref.ref(frame, partial(_changing.pop, id(frame)))
        self.serial = next(_serials)
        self.writers = 0
        self.started = 0  # the number of the last to start, in this process
        self.parts: list[weakref.ref[_Part]] = []  # those that are not final
        for name in filter(partial(hasattr, type(frame)), _MAKERS):
            vars(frame)[name] = partial(self._make, name)
        waits.listeners = (_after_wait,)

    def add_writer(self, frame: Any) -> Derived:
        self.writers += 1
        getattr(frame, "_item_cache", {}).clear()  # pandas 2 would hand out an older Series
        return Derived((), partial(self._start_writer, self.writers))

    def end(self, frame: Any) -> None:
        for name in _MAKERS:
            vars(frame).pop(name, None)
        self._finish_parts(self.writers)

    def _start_writer(self, number: int) -> None:
        self.started = number
        self._finish_parts(number - 1)

    def _finish_parts(self, writers: int) -> None:
        with _updating:
            parts = [part for part in (ref() for ref in self.parts) if part is not None]
            self.parts = [weakref.ref(part) for part in parts if part.writers > writers]
            for part in parts:
                # A captured call has yet to run, and needs its part updated in each replay.
                if part.writers <= writers and (self.started or not part.awaits_task):
                    part.update()
                    part.is_final = True

    def _make(self, method: str, *args: Any, **kwargs: Any) -> Any:
        frame = self.frame()
        is_early = not in_task() and (self.started < self.writers or being_written(frame))
        made = getattr(type(frame), method)(frame, *args, **kwargs)
        axis = kwargs.get("axis", args[-1] if len(args) > 1 else 0) if method == "_ixs" else 0
        is_column = axis == 1 or method == "_get_item_cache"
        if is_early and (is_column or _memories(made).keys() & _memories(frame).keys()):
            with _updating:
                if id(made) not in _parts:
                    self.parts.append(weakref.ref(_Part(made, self)))
                if is_column:
                    _parts[id(made)].labels, _parts[id(made)].is_column = [made.name], True
        return made


class _Part:
    """A frame or a series that the program took from a changing frame."""

    def __init__(self, made: Any, changing: _Changing) -> None:
        self.made = weakref.ref(made, partial(_parts.pop, id(made)))
        self.changing = changing
        self.writers = changing.writers  # it should show what these have done
        self.labels: Any = made.columns if made.ndim == 2 else None
        self.is_column = False
        self.memories = _memories(made)
        self.values = made._mgr.blocks[0].values
        self.is_final = self.was_updated = self.awaits_task = False
        self.is_stale = self.views_are_stale = False
        _parts[id(made)] = self
        for block in made._mgr.blocks:
            if type(block.values) is np.ndarray and not block.values.dtype.hasobject:
                block.values = np.asarray(PartMemory(block.values, self))

    def given(self, obj: Any, parts: tuple[object, ...], writes: bool) -> object:
        """What the walker visits, for a task that gets this part or a view of it."""
        frame = self.changing.frame()
        is_view = obj is not self.made()
        if self.is_final or frame is None:
            self._warn_if_stale(is_view, call_site())
            return parts
        writes_through = writes and self.is_column and hasattr(frame, "_item_cache")  # pandas 2
        is_current = self.writers == self.changing.writers
        self.awaits_task = True
        start = partial(self._start_task, obj, is_view, is_current, call_site())
        return Derived((frame if writes_through else In(frame), *parts), start)

    def update(self) -> None:
        frame, made = self.changing.frame(), self.made()
        if self.is_final or frame is None or not self._is_left_behind(frame):
            return
        if not self.is_column or not _has_columns(frame, self.labels):
            self.is_stale = self.views_are_stale = True
            return
        column = type(frame)._ixs(frame, frame.columns.get_loc(self.labels[0]), axis=1)
        # pandas may have copied it only for the sake of another column.
        differs = not _are_equal(column._values, self.values)
        self.views_are_stale |= differs
        if made is not None and _memories(made).keys() == self.memories.keys():
            made._mgr = column.copy(deep=False)._mgr
        else:  # the program has changed its Series
            self.is_stale |= differs
        self.memories = _memories(column)

    def _is_left_behind(self, frame: Any) -> bool:
        manager = frame._mgr
        numbers = manager.blknos
        if _has_columns(frame, self.labels):
            numbers = numbers[frame.columns.get_indexer(self.labels)]
        return any(id(manager.blocks[number].refs) not in self.memories for number in set(numbers))

    def _start_task(self, obj: Any, is_view: bool, is_current: bool, line: tuple[str, int]) -> Any:
        with _updating:
            if is_current:
                self.update()
                self.was_updated = True
            elif not self.is_final and not self.was_updated:  # on a cluster, no writer starts here
                self.is_stale = self.views_are_stale = self._is_left_behind(self.changing.frame())
            self.awaits_task = False
        self._warn_if_stale(is_view, line)
        return obj

    def _warn_if_stale(self, is_view: bool, line: tuple[str, int]) -> None:
        if self.views_are_stale if is_view else self.is_stale:
            message = (
                "this part of a DataFrame was taken while an earlier task had yet to write that, "
                "and pandas has left it with the old values; pass the DataFrame and select inside "
                "the task, or call rt.wait(df) first"
            )
            warn_once(RaceWarning, message, line, self.changing.serial)


class PartMemory:
    """The base of a part's arrays. The walker visits it when it meets a read-only view of one."""

    def __init__(self, values: np.ndarray[Any, Any], part: _Part) -> None:
        self.__array_interface__ = values.__array_interface__
        self.base = values
        self.part = part


_changing: dict[int, _Changing] = {}
_parts: dict[int, _Part] = {}


def frame_parts(frame: Any, writes: bool) -> object:
    parts = _own_parts(frame)
    if in_task():  # a second look, after an earlier task
        return parts
    if writes:
        if id(frame) not in _changing:
            _changing[id(frame)] = _Changing(frame)
        parts += (_changing[id(frame)].add_writer(frame),)
    return _with_origin(frame, parts, writes)


def series_parts(series: Any, writes: bool) -> object:
    parts = _own_parts(series)
    return parts if in_task() else _with_origin(series, parts, writes)


def memory_parts(memory: PartMemory, writes: bool) -> object:
    return () if in_task() else memory.part.given(memory, (), writes=False)


def _own_parts(obj: Any) -> tuple[object, ...]:
    manager = obj._mgr
    indexes = [In(axis) for axis in manager.axes if type(axis).__name__ != "RangeIndex"]
    return (*(block.values for block in manager.blocks), *indexes, np.empty(0))


def _with_origin(obj: Any, parts: tuple[object, ...], writes: bool) -> object:
    part = _parts.get(id(obj))
    for block in () if part else obj._mgr.blocks:
        base = block.values
        while type(base) is np.ndarray:
            base = base.base
        part = base.part if type(base) is PartMemory else part
    return parts if part is None else part.given(obj, parts, writes)


def _after_wait() -> None:
    for key, changing in list(_changing.items()):
        frame = changing.frame()
        if frame is not None and not being_written(frame):
            _changing.pop(key, None)
            changing.end(frame)


def _memories(obj: Any) -> dict[int, Any]:
    """By id: pandas' list of the blocks that share one memory, for each of the object's."""
    return {id(block.refs): block.refs for block in obj._mgr.blocks}


def _has_columns(frame: Any, labels: Any) -> bool:
    columns = frame.columns
    return labels is not None and columns.is_unique and all(label in columns for label in labels)


def _are_equal(new: Any, old: Any) -> bool:
    if type(new) is not np.ndarray or type(old) is not np.ndarray or new.dtype != old.dtype:
        return False
    return new.tobytes() == old.tobytes()
