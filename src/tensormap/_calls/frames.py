"""The arrays of pandas' frames and series, and columns that are taken while a frame is written.

In `update(df); total(df["a"])` the program takes the column before `update` has run. That would
do for a view of an array. But pandas copies a block before writing it if a Series shares it, and
`df["a"] = ...` replaces the column, so the Series would keep the old numbers.

So when a frame is given to a task that may write it, we note which blocks share its memory
already. A Series that shares it later, with the frame's index and a column's name, is that column.
It is taken from the frame again when its own task starts. For any other such part of the frame,
there is a warning if the frame has left it behind by then.
"""

import sys
import weakref
from functools import partial
from typing import Any

import numpy as np

from tensormap._calls.derived import Derived, waits
from tensormap._calls.libraries import is_library
from tensormap._native.calls import In, being_written
from tensormap._native.runtime import in_task
from tensormap._warnings import RaceWarning, warn_once


class _Changing:
    """A frame with a writer that has not been waited for."""

    def __init__(self, frame: Any) -> None:
        self.frame = weakref.ref(frame, partial(_changing.pop, id(frame)))
        self.waits = waits.count
        self.writers = 0
        # By id: pandas' list of the blocks that share one memory, for each that the frame has had.
        self.sharers: dict[int, Any] = {}
        self.before_first = _blocks_sharing(frame)
        self.before_last = self.before_first
        self.index_id: object = None

    def add_writer(self, frame: Any) -> None:
        self.waits = waits.count
        self.writers += 1
        self.before_last = _blocks_sharing(frame)
        # A column has the identity of its frame's index. A shallow copy's must not match.
        frame.index._reset_identity()
        self.index_id = frame.index._id
        getattr(frame, "_item_cache", {}).clear()  # pandas 2 would hand out an older Series

    def note_blocks(self, frame: Any) -> None:
        kept = {key: refs for key, refs in list(self.sharers.items()) if _blocks_in(refs)}
        self.sharers = kept | {id(block.refs): block.refs for block in frame._mgr.blocks}


class _Column:
    """A Series that stands for its frame's column after so many writers."""

    def __init__(self, series: Any, changing: _Changing) -> None:
        self.series = weakref.ref(series, partial(_columns.pop, id(series)))
        self.changing = changing
        self.writers: int | None = changing.writers  # None once a task may write the Series


_changing: dict[int, _Changing] = {}
_columns: dict[int, _Column] = {}


def frame_parts(frame: Any, writes: bool) -> object:
    parts = _own_parts(frame)
    if in_task():  # a second look, after an earlier task
        if (changing := _changing.get(id(frame))) is not None:
            changing.note_blocks(frame)
        return parts
    origin = _origin(frame)
    if writes:
        changing = _changing.get(id(frame))
        if changing is None or not _is_pending(changing):
            changing = _changing[id(frame)] = _Changing(frame)
        changing.add_writer(frame)
        changing.note_blocks(frame)
    return parts if origin is None else _checked(frame, origin[1], parts)


def series_parts(series: Any, writes: bool) -> object:
    parts = _own_parts(series)
    if in_task() or not _changing:
        return parts
    column = _columns.get(id(series))
    if column is None:
        origin = _origin(series)
        if origin is None:
            return parts
        if not _is_column(series, *origin):
            return _checked(series, origin[1], parts)
        column = _columns[id(series)] = _Column(series, origin[0])
    frame = column.changing.frame()
    if frame is None or not _is_pending(column.changing):
        return parts
    if column.writers != column.changing.writers:  # an earlier task brings it up to date
        return (In(frame), *parts)
    if writes:
        column.writers = None
    writes_through = writes and hasattr(frame, "_item_cache")  # before copy-on-write
    source = (frame if writes_through else In(frame), *parts)
    return Derived(source, partial(_take_again, series, frame, series.name))


def _own_parts(obj: Any) -> tuple[object, ...]:
    manager = obj._mgr
    indexes = [In(axis) for axis in manager.axes if type(axis).__name__ != "RangeIndex"]
    return (*(block.values for block in manager.blocks), *indexes, np.empty(0))


def _is_pending(changing: _Changing) -> bool:
    return changing.waits == waits.count or being_written(changing.frame())


def _origin(obj: Any) -> tuple[_Changing, Any] | None:
    """The frame that `obj` was taken from while it had a writer."""
    for key, changing in list(_changing.items()):
        frame = changing.frame()
        if frame is None or not _is_pending(changing):
            _changing.pop(key, None)
        elif frame is not obj:
            current = {id(block.refs) for block in frame._mgr.blocks}
            for block in obj._mgr.blocks:
                shares = id(block.refs) in current or id(block.refs) in changing.sharers
                if shares and _is_new(obj, block, changing, frame):
                    return changing, frame
    return None


def _is_new(obj: Any, block: Any, changing: _Changing, frame: Any) -> bool:
    """Whether it was taken after the first writer, and from the frame, not from an older view."""
    if _is_among(block, changing.before_first):
        return False
    older = (ref() for ref in changing.before_first.values())
    has_older_view = any(b is not None and b.refs is block.refs for b in older)
    return _has_index_of(obj, changing, frame) or not has_older_view


def _has_index_of(obj: Any, changing: _Changing, frame: Any) -> bool:
    if "_cacher" in vars(obj):  # pandas 2, where shallow copies have one index, names the frame
        return obj._cacher[1]() is frame
    return obj.index._id is changing.index_id or obj.index._id is frame.index._id


def _is_column(series: Any, changing: _Changing, frame: Any) -> bool:
    return (
        not _is_among(series._mgr.blocks[0], changing.before_last)
        and _has_index_of(series, changing, frame)
        and series.name in frame.columns
        and frame.columns.is_unique
    )


def _take_again(series: Any, frame: Any, name: object) -> object:
    series._mgr = frame[name].copy(deep=False)._mgr
    return series


def _checked(obj: Any, frame: Any, parts: tuple[object, ...]) -> Derived:
    caller = sys._getframe()
    while caller.f_back is not None and is_library(caller.f_code):
        caller = caller.f_back
    check = partial(_warn_if_left_behind, obj, frame, caller.f_code.co_filename, caller.f_lineno)
    return Derived((In(frame), *parts), check)


def _warn_if_left_behind(obj: Any, frame: Any, file: str, line: int) -> object:
    labels = obj.columns if obj.ndim == 2 else [obj.name]
    named = all(label in frame.columns for label in labels) and frame.columns.is_unique
    manager, shared = frame._mgr, {id(block.refs) for block in obj._mgr.blocks}
    numbers = manager.blknos[frame.columns.get_indexer(labels)] if named else manager.blknos
    if any(id(manager.blocks[number].refs) not in shared for number in set(numbers)):
        message = (
            f"this {type(obj).__name__} was taken from a DataFrame that an earlier task had yet to "
            "write, and pandas has left it with the old values; pass the DataFrame and select "
            "inside the task, or call rt.wait(df) first"
        )
        warn_once(RaceWarning, message, (file, line), -id(frame))
    return obj


def _blocks_sharing(frame: Any) -> dict[int, weakref.ref[Any]]:
    """Those of other frames and series."""
    own = frame._mgr.blocks
    blocks = (other for block in own for other in _blocks_in(block.refs))
    return {id(b): weakref.ref(b) for b in blocks if not any(b is block for block in own)}


def _blocks_in(refs: Any) -> list[Any]:
    alive = (ref() for ref in list(refs.referenced_blocks))
    return [block for block in alive if hasattr(block, "refs")]


def _is_among(block: Any, blocks: dict[int, weakref.ref[Any]]) -> bool:
    return id(block) in blocks and blocks[id(block)]() is block
