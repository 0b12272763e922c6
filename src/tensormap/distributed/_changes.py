"""On a worker: pickling what a task changed in its holders, and its result.

Either may lead to what the task was given, which must then come back as the driver's own object
and not as a copy, or a write through one would be lost to the other.
"""

from collections import Counter, deque
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from tensormap._layout import LogicalTensor
from tensormap.distributed._blocks import block_of, split
from tensormap.distributed._errors import unseen_change
from tensormap.distributed._outputs import Has, Part
from tensormap.distributed._pickling import Pickler, read_only_copy
from tensormap.distributed._private import Arena, Span
from tensormap.distributed._recipe import Holder, View
from tensormap.distributed._state import Entries, Snapshot, Special, entries_of, is_cache
from tensormap.distributed._views import Array, locate


class Given:
    """The worker's counterparts of the driver's views and holders."""

    def __init__(self) -> None:
        self.things: dict[Any, Any] = {}  # by label
        self.labels: dict[int, Any] = {}  # by id
        self.copied: set[int] = set()  # the ids of the views that a result gets copies of
        self.arenas: dict[Arena, tuple[int, int] | None] = {}  # if the driver's: a view, its start
        self._spans: list[tuple[Arena, Span]] = []
        self.in_states: list[Any] = []  # the arrays that only holders' states have

    def add(self, label: Hashable, thing: Any) -> None:
        self.things[label], self.labels[id(thing)] = thing, label

    def add_view(self, about: View, view: Any, arena: Arena, span: Span) -> None:
        self._spans.append((arena, span))
        self.things |= dict.fromkeys(about.labels, view)
        if not span.is_empty:
            start = block_of(*span)[0].start
            self.arenas[arena] = (about.labels[0], start) if about.on_host else None
        self.labels[id(view)] = about.labels[0]
        if not about.returnable:
            self.copied.add(id(view))

    def supply(self, label: Any) -> Any:
        """What a label in an earlier task's state or result stands for."""
        if not isinstance(label, Part) and label in self.things:
            return self.things[label]
        for arena, span in self._spans if isinstance(label, Part) else ():
            outside = split(block_of(*label.span)[0], block_of(*span)[0])[1]
            if self.arenas.get(arena) is not None and not span.is_empty and not outside:
                return label.form.around(arena.view(label.span, label.form.dtype))
        raise RuntimeError(
            "an earlier task returned or stored something that it was given, which the driver did "
            "not foresee, so this task would get a mere copy; wait for that task before submitting "
            "this one"
        )


class _Labelling(Pickler):
    """Labels what the task was given. A view that it cannot label becomes a read-only copy."""

    def __init__(self, given: Given, labels: Mapping[int, Any], parts: bool = True) -> None:
        super().__init__(labels)
        self._given, self._parts = given, parts
        self.detached: list[Any] = []  # arrays that must become read-only copies too
        self.bases: set[int] = set()  # the ids of arrays whose views must stay views

    def label_array(self, array: Any) -> Any:
        arena, label, located = self._find(array)
        span = arena.origin(located.span) if arena and label and self._parts else None
        return span and Part(label[0], label[1], span, located.form)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            base = value.base
            if self._find(value)[0] or any(np.may_share_memory(value, x) for x in self.detached):
                return read_only_copy(value)
            if id(base) in self.bases and type(value) is np.ndarray:
                offset = value.ctypes.data - base.ctypes.data  # type: ignore[union-attr]
                return _view_of, (base, value.shape, value.dtype, offset, value.strides)
        return super().reducer_override(value)

    def _find(self, array: Any) -> tuple[Arena | None, Any, Any]:
        if isinstance(array, LogicalTensor):
            return None, None, None
        if self._given.arenas and (located := locate(array)) and not located.span.is_empty:
            for arena, label in self._given.arenas.items():
                if arena.holds(located.span.offset):
                    return arena, label, located
        return None, None, None


def _view_of(base: Array, shape: Any, dtype: Any, offset: int, strides: Any) -> Array:
    return np.ndarray(shape, dtype, base, offset, strides)


def _pickle(value: Any, given: Given, labels: Mapping[int, Any], **options: Any) -> _Labelling:
    """New arrays that share memory go on doing so."""

    def attempt(bases: set[int]) -> _Labelling:
        pickler = _Labelling(given, labels, options.get("parts", True))
        pickler.detached, pickler.bases = options.get("detached", []), bases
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
    """Made before the call. `earlier` is what earlier tasks changed, which it passes on."""

    def __init__(self, given: Given, about: Holder, holder: Any, earlier: Entries) -> None:
        self.about, self.holder, self._given, self._earlier = about, holder, given, earlier
        self._snapshot = Snapshot(holder) if about.watched else None
        entries = entries_of(holder) if about.written else earlier
        self._before = {name: self._fingerprint(name, value) for name, value in entries.items()}

    def entries(self) -> Entries:
        """After the call: those that differ from the driver's. Raises if none may have changed."""
        now = entries_of(self.holder) if self.about.written else self._earlier
        changed = [
            name
            for name in {**self._before, **now}
            if name not in now or self._fingerprint(name, now[name]) != self._before.get(name)
        ]
        if self.about.written:
            return {name: now.get(name, Special.DELETED) for name in [*self._earlier, *changed]}
        changed = changed + self._snapshot.changed() if self._snapshot else []
        if not all(is_cache(self.holder, name) for name in changed):
            raise unseen_change(self.about.name)
        return {}

    def _fingerprint(self, name: Any, value: Any) -> object:
        pickler = _Labelling(self._given, self._given.labels)
        try:
            pickler.dump(value)
        except Exception:  # a lock, say, which matters only if the task has put it there
            return [*map(id, value)] if name is Special.ITEMS else id(value)
        if name in self._earlier:
            self._given.in_states += pickler.arrays
        return hash(pickler.file.getvalue())


def pickled_state(changes: list[HolderChanges], given: Given) -> tuple[Has, list[bytes]]:
    """One pickle for all the holders, if any differs from the driver's."""
    state = {each.about.key: entries for each in changes if (entries := each.entries())}
    if not state:
        return Has(0), []
    try:
        pickler = _pickle(state, given, given.labels)
    except Exception as error:
        raise TypeError(
            f"what the task stored cannot be pickled for the driver: {error}"
        ) from error
    given.in_states += pickler.arrays
    links = pickler.labelled or (len(state) > 1 and _share_objects(state, given))
    return Has.STATE | (Has.LINKS if links else 0), [pickler.file.getvalue()]


def _share_objects(state: dict[Hashable, Entries], given: Given) -> bool:
    """Whether two holders lead to one new object, so that neither's state stands alone."""
    seen: dict[int, Any] = {}
    for entries in state.values():
        pickler = _Labelling(given, given.labels)
        pickler.dump(entries)
        found = [_owner(array) for array in pickler.arrays if isinstance(array, np.ndarray)]
        found += filter(_is_mutable, pickler.copied().values())
        if any(id(each) in seen for each in found):
            return True
        seen |= {id(each): each for each in found}
    return False


def _is_mutable(value: Any) -> bool:
    is_instance = hasattr(value, "__dict__") and not callable(value) and type(value) is not Special
    return is_instance or isinstance(value, list | dict | set | deque | bytearray)


def pickled_results(result: Any, given: Given, fragments: Mapping[int, Any]) -> list[bytes]:
    """The result for the driver, after a copy for other workers if that has to differ."""
    detached = [array for array in given.in_states if isinstance(array, np.ndarray)]
    labels = {at: label for at, label in given.labels.items() if at not in given.copied}
    try:
        pickler = _pickle(result, given, labels, detached=detached)
        copies = [_pickle(result, given, fragments, parts=False)] if pickler.labelled else []
    except Exception as error:
        raise TypeError(f"the task's result cannot be pickled for the driver: {error}") from error
    return [each.file.getvalue() for each in [*copies, pickler]]
