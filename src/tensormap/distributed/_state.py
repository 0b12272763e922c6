"""The state of a holder: an object, a container or a variable, which is tracked by identity.

A state is a dict of entries, such as attributes. Only the entries that tasks have changed travel.
Workers and the driver do the same with them: put them into their own copy of the holder, in place.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from types import CellType, FunctionType, MemberDescriptorType
from typing import Any

from tensormap._calls.libraries import is_library
from tensormap._native.calls import is_inert
from tensormap.distributed._pickling import Pickler
from tensormap.distributed._views import is_tensor

COLLECTIONS = (list, deque, dict, set)
Entries = dict[Any, Any]


class Special(Enum):
    ITEMS = "the name of the entry that lists a collection's items"
    PICKLED = "the name of the one entry of an object that has __setstate__"
    DELETED = "the value of an entry that is gone"


@dataclass(eq=False)
class Variable:
    """A global."""

    namespace: dict[str, Any]
    name: str


def has_state(value: Any) -> bool:
    """Whether a worker's changes to `value` can be carried back."""
    known = hasattr(value, "__setstate__") or hasattr(value, "__dict__") or _slots(value)
    is_plain = known or type(value) in (*COLLECTIONS, defaultdict, CellType, object)
    return bool(is_plain) and not isinstance(value, Iterator)


def stateful_parts(value: Any) -> list[Any]:
    """NumPy's generators keep their state in a bit generator, which they may share."""
    bits = getattr(value, "_bit_generator", None) if is_library(type(value)) else None
    if bits is None:
        return [value]
    return [value, bits] if hasattr(value, "get_state") else [bits]  # a spare normal too


def entries_of(holder: Any) -> Entries:
    if isinstance(holder, Variable):
        return {holder.name: holder.namespace.get(holder.name, Special.DELETED)}
    if type(holder) is CellType:
        return {} if holder == CellType() else {"cell_contents": holder.cell_contents}
    if is_tensor(holder):
        return {"grad": holder.grad}
    if _keeps_its_own_state(holder):
        return {Special.PICKLED: holder.__reduce_ex__(5)[2]}
    # Slots among them: a class that travels by value can lose its slots on the way.
    slots = {name: getattr(holder, name) for name in _slots(holder) if hasattr(holder, name)}
    entries: Entries = {**getattr(holder, "__dict__", {}), **slots}
    if isinstance(holder, dict):
        entries[Special.ITEMS] = [each for pair in holder.items() for each in pair]
    elif isinstance(holder, COLLECTIONS):
        entries[Special.ITEMS] = list(holder)
    return entries


def put_entries(holder: Any, entries: Entries) -> None:
    by_setattr = type(holder) is CellType or is_tensor(holder)
    slots = _slots(holder)
    for name, value in entries.items():
        if name is Special.PICKLED:
            holder.__setstate__(value)
        elif name is Special.ITEMS:
            _put_items(holder, value)
        elif not by_setattr and name not in slots:
            place = holder.namespace if isinstance(holder, Variable) else vars(holder)
            place[name] = value
            if value is Special.DELETED:
                del place[name]
        elif value is not Special.DELETED:
            object.__setattr__(holder, name, value)
        elif name in entries_of(holder):
            object.__delattr__(holder, name)


class Snapshot:
    """What a holder's entries are now. It does not look into their values."""

    def __init__(self, holder: Any) -> None:
        self.holder, self._entries = holder, entries_of(holder)
        # A random generator's state is all its own. Other such states hold caches that may fill.
        state = self._entries.pop(Special.PICKLED, None)
        self.is_generator = isinstance(state, tuple) or (state and not hasattr(holder, "__dict__"))
        if self.is_generator and len(stateful_parts(holder)) == 1:  # or else another has it
            with suppress(Exception):
                self._entries[Special.PICKLED] = _WithoutArrays().pickled(state)

    def changed(self) -> list[Any]:
        """The names of the entries that have been assigned since."""
        old, new, gone = self._entries, Snapshot(self.holder)._entries, Special.DELETED
        return [n for n in {**old, **new} if not _same(old.get(n, gone), new.get(n, gone), n)]


class _WithoutArrays(Pickler):
    def label_array(self, array: Any) -> Any:
        return "array"


def is_cache(holder: Any, name: Any) -> bool:
    """Whether a method that only reads the holder may well assign this entry."""
    if not isinstance(name, str):
        return False
    is_computed = isinstance(getattr(type(holder), name, None), cached_property)
    return is_computed or name.startswith("_")


def _same(old: Any, new: Any, name: Any = None) -> bool:
    if name is Special.ITEMS:
        return len(old) == len(new) and all(map(_same, old, new))
    is_value = type(old) is type(new) and is_inert(old) and is_inert(new)
    return old is new or (is_value and bool(old == new))


def _put_items(collection: Any, items: list[Any]) -> None:
    collection.clear()
    if isinstance(collection, dict):
        for key, item in zip(items[::2], items[1::2], strict=True):  # a Counter's update() counts
            collection[key] = item
    else:
        (collection.update if isinstance(collection, set) else collection.extend)(items)


def _keeps_its_own_state(value: Any) -> bool:
    """Whether attributes may not be all: it is compiled, or a library's, which may have caches."""
    setter = getattr(type(value), "__setstate__", None)
    return setter is not None and (type(setter) is not FunctionType or is_library(setter.__code__))


def _slots(value: Any) -> list[str]:
    return [
        name
        for kind in type(value).__mro__
        if "__slots__" in vars(kind)
        for name, member in vars(kind).items()
        if isinstance(member, MemberDescriptorType)
    ]
