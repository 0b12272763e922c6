"""On a worker: pickling what a task changed in its holders, and its result.

Either may lead to what the task was given, which must then come back as the driver's own object
and not as a copy, or a write through one would be lost to the other.
"""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from tensormap._calls.record import Touch, touches_of
from tensormap._layout import LogicalTensor
from tensormap._map import TensorMap
from tensormap.distributed._arenas import Arena, Span
from tensormap.distributed._blocks import block_of, split
from tensormap.distributed._outputs import Has, Part
from tensormap.distributed._pickling import Pickler, read_only_copy, same
from tensormap.distributed._recipe import Absent, View
from tensormap.distributed._state import Entries, Special, entries_of, holders_of
from tensormap.distributed._views import Array, Located, locate

_MASK_BITS = 16
_BEYOND_TOUCHES = "an earlier task returned this array, but its touches= does not name all of it"


class Given:
    """The worker's counterparts of the driver's views and holders."""

    def __init__(self) -> None:
        self.things: dict[Any, Any] = {}  # by label
        self.labels: dict[int, Any] = {}  # by id
        self.copied: set[int] = set()  # the ids of the views that a result gets copies of
        self.arenas: dict[Arena, tuple[int, int] | None] = {}  # if the driver's: a view, its start
        self.twins: list[Any] = []  # what is the worker's own, and stands for the driver's
        self._filled: list[tuple[Arena, Span]] = []  # every view but the frames

    def add(self, label: Hashable, thing: Any) -> None:
        self.things[label], self.labels[id(thing)] = thing, label

    def add_view(self, about: View, view: Any, arena: Arena, span: Span, is_frame: bool) -> None:
        self.things |= dict.fromkeys(about.labels, view)
        if not span.is_empty:
            start = block_of(*span)[0].start
            self.arenas[arena] = (about.labels[0], start) if about.on_host else None
            self._filled += [] if is_frame else [(arena, span)]
        self.labels[id(view)] = about.labels[0]
        if not about.returnable:
            self.copied.add(id(view))

    def add_twin(self, own: Any, copy: Any) -> None:
        """The task uses the worker's own value of a variable, which equals the driver's."""
        for mine, theirs in zip(*(touches_of(x, None, "") for x in (own, copy)), strict=False):
            if id(theirs.value) in self.labels:
                self.labels[id(mine.value)] = self.labels[id(theirs.value)]
            self.twins.append(mine.value)

    def supply(self, label: Any) -> Any:
        """What a label in an earlier task's state or result stands for."""
        if not isinstance(label, Part) and label in self.things:
            return self.things[label]
        for arena in self.arenas_with(label.span) if isinstance(label, Part) else ():
            if self.arenas[arena] is not None:
                return label.form.around(arena.view(label.span, label.form.dtype))
        raise RuntimeError(
            "an earlier task returned or stored something that it was given, which the driver did "
            "not foresee, so this task would get a mere copy; wait for that task before submitting "
            "this one"
        )

    def arenas_with(self, wanted: Span) -> list[Arena]:
        """Those in which a view that was filled in has all these bytes."""
        block = block_of(*wanted)[0]
        return [arena for arena, span in self._filled if not split(block, block_of(*span)[0])[1]]

    def find(self, array: Any) -> tuple[Arena, Located] | None:
        """The arena that an array lies in."""
        located = locate(array) if self.arenas and not isinstance(array, LogicalTensor) else None
        if located is None or located.span.is_empty:
            return None
        return next(((x, located) for x in self.arenas if x.holds(located.span.offset)), None)

    def others_in(self, value: Any, name: str = "") -> list[Touch]:
        """What a value leads to, but for what the driver knows."""
        return self.others_among(touches_of(value, None, name))

    def others_among(self, touches: list[Touch]) -> list[Touch]:
        return [touch for touch in touches if not self._knows(touch)]

    def _knows(self, touch: Touch) -> bool:
        if touch.is_view:
            return id(touch.value) in self.labels or bool(self.find(touch.value))
        return any(id(each) in self.labels for each in (touch.value, *holders_of(touch)))


class Parts:
    """Some arrays and objects that can be changed, to ask whether others have a part in common."""

    def __init__(self) -> None:
        self._index = TensorMap()
        self._held: list[tuple[Touch, int]] = []  # each with its bit

    def __bool__(self) -> bool:
        return bool(self._held)

    def add(self, touches: list[Touch]) -> None:
        for at, touch in enumerate(touches):
            if touch.reached != "global" and not (touch.is_view and touch.mode == "In"):
                self._index.insert(touch.view, len(self._held))
                self._held.append((touch, 1 << at % _MASK_BITS))

    def meet(self, touches: list[Touch]) -> int:
        """A bit for each that they meet, by its place among those that were added with it."""
        return sum({self._held[at][1] for x in touches for at in self._index.lookup_all(x.view)})


class _Labelling(Pickler):
    """Labels what the task was given. A view that it cannot label becomes a read-only copy."""

    def __init__(self, given: Given, labels: Mapping[int, Any], parts: bool = True) -> None:
        super().__init__(labels)
        self._given, self._parts = given, parts
        self.bases: set[int] = set()  # the ids of arrays whose views must stay views

    def label_array(self, array: Any) -> Any:
        found = self._given.find(array) if self._parts else None
        if found is None or (label := self._given.arenas[found[0]]) is None:
            return None
        arena, located = found
        span = arena.origin(located.span)
        return span and Part(*label, span, located.form)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            base = value.base
            if found := self._given.find(value):
                arena, located = found
                span = arena.origin(located.span) if arena.frame else None
                if arena.frame and not (span and arena in self._given.arenas_with(span)):
                    return same, (Absent.array(_BEYOND_TOUCHES, value),)
                is_drivers = self._given.arenas[arena] is not None and not self._parts
                return (same, (value.copy("K"),)) if is_drivers else read_only_copy(value)
            twins = (each for each in self._given.twins if isinstance(each, np.ndarray))
            if any(np.may_share_memory(value, each) for each in twins):
                return read_only_copy(value)
            if id(base) in self.bases and type(value) is np.ndarray:
                offset = value.ctypes.data - base.ctypes.data  # type: ignore[union-attr]
                return _view_of, (base, value.shape, value.dtype, offset, value.strides)
        return super().reducer_override(value)


def _view_of(base: Array, shape: Any, dtype: Any, offset: int, strides: Any) -> Array:
    return np.ndarray(shape, dtype, base, offset, strides)


def _pickle(value: Any, given: Given, labels: Mapping[int, Any], parts: bool = True) -> _Labelling:
    """New arrays that share memory go on doing so."""

    def attempt(bases: set[int]) -> _Labelling:
        pickler = _Labelling(given, labels, parts)
        pickler.bases = bases
        pickler.dump(value)
        return pickler

    first = attempt(set())
    owners = [_owner(array) for array in first.arrays if type(array) is np.ndarray]
    counts = Counter(map(id, owners))
    shared = {id(x) for x in owners if counts[id(x)] > 1 and x.flags.forc and not x.dtype.hasobject}
    return attempt(shared) if shared else first


def _owner(array: Array) -> Array:
    return array.base if type(array.base) is np.ndarray else array


class HolderChanges:
    """Of one that the task may write. It passes on `earlier`, what earlier tasks changed."""

    def __init__(self, given: Given, key: Hashable, holder: Any, earlier: Entries) -> None:
        self.key, self.holder, self._given, self._earlier = key, holder, given, earlier
        self._before = self._fingerprints(entries_of(holder))

    def entries(self) -> Entries:
        """After the call: those that differ from the driver's."""
        now = entries_of(self.holder)
        before, after = self._before, self._fingerprints(now)
        changed = [name for name in before | after if before.get(name) != after.get(name)]
        return {name: now.get(name, Special.DELETED) for name in [*self._earlier, *changed]}

    def _fingerprints(self, entries: Entries) -> dict[Any, object]:
        return {name: self._fingerprint(name, value) for name, value in entries.items()}

    def _fingerprint(self, name: Any, value: Any) -> object:
        try:
            return hash(_Labelling(self._given, self._given.labels).pickled(value))
        except Exception:  # a lock, say, which matters only if the task has put it there
            return [*map(id, value)] if name is Special.ITEMS else id(value)


def pickled_state(state: dict[Hashable, Entries], given: Given) -> tuple[Has, bytes]:
    """One pickle for all the holders that differ from the driver's."""
    try:
        pickler = _pickle(state, given, given.labels)
    except Exception as error:
        raise TypeError(
            f"what the task stored cannot be pickled for the driver: {error}"
        ) from error
    links = pickler.labelled or (len(state) > 1 and _share_objects(state, given))
    return Has.STATE | (Has.LINKS if links else 0), pickler.file.getvalue()


def _share_objects(state: dict[Hashable, Entries], given: Given) -> bool:
    """Whether two holders lead to one new object, so that neither's state stands alone."""
    seen = Parts()
    for entries in state.values():
        if seen.meet(touches := given.others_in(entries)):
            return True
        seen.add(touches)
    return False


def pickled_results(result: Any, given: Given, fragments: Mapping[int, Any]) -> list[bytes]:
    """The result for the driver, after a copy for other workers if that has to differ."""
    labels = {at: label for at, label in given.labels.items() if at not in given.copied}
    try:
        pickler = _pickle(result, given, labels)
        copies = [_pickle(result, given, fragments, parts=False)] if pickler.labelled else []
    except Exception as error:
        raise TypeError(f"the task's result cannot be pickled for the driver: {error}") from error
    return [each.file.getvalue() for each in [*copies, pickler]]
