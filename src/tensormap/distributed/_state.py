"""The state of a holder: an object, a container or a variable, which is tracked by identity.

A state is a dict of entries, such as attributes. Only the entries that tasks have changed travel.
Workers and the driver do the same with them: put them into their own copy of the holder, in place.
"""

import sys
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from types import CellType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, cast

from tensormap._calls.libraries import is_library
from tensormap._calls.record import Touch
from tensormap._native.calls import is_inert
from tensormap.distributed._pickling import Pickler
from tensormap.distributed._views import is_tensor

COLLECTIONS = (list, deque, dict, set)
Entries = dict[Any, Any]

Namespace = dict[str, Any] | type  # a module's globals, or a class


class Special(Enum):
    ITEMS = "the name of the entry that lists a collection's items"
    PICKLED = "the name of the one entry of an object that has __setstate__"
    DELETED = "the value of an entry that is gone"


@dataclass(eq=False)
class Variable:
    """A global, or an attribute of a class."""

    namespace: Namespace
    name: str

    def get(self) -> Any:
        return names_in(self.namespace).get(self.name, Special.DELETED)

    def set(self, value: Any) -> None:
        namespace = self.namespace
        if value is not Special.DELETED and isinstance(namespace, dict):
            namespace[self.name] = value
        elif value is not Special.DELETED:
            setattr(namespace, self.name, value)
        elif isinstance(namespace, dict):
            namespace.pop(self.name, None)
        elif self.name in vars(namespace):
            delattr(namespace, self.name)


def names_in(namespace: Namespace) -> dict[str, Any]:
    """Not to be changed."""
    return namespace if isinstance(namespace, dict) else cast("dict[str, Any]", vars(namespace))


def holders_of(touch: Touch) -> list[Any]:
    """What has the state behind a touch by identity."""
    value = touch.value
    if touch.identity is not None and touch.identity[1]:
        return [Variable(value, touch.name.rpartition(".")[2])]
    return _stateful_parts(value)


def key_of(holder: Any) -> Hashable:
    """The same for as long as the holder lives."""
    return (id(holder.namespace), holder.name) if isinstance(holder, Variable) else id(holder)


def restoring_order(holder: Any) -> bool:
    """A legacy generator's state includes its bit generator's, which may be newer."""
    return not hasattr(type(holder), "get_state")


def is_namespace(value: Any) -> bool:
    """Such a holder has no state of its own: each of its attributes is a variable."""
    return isinstance(value, type | ModuleType)


def is_a_librarys(value: Any) -> bool:
    """Of a type from an installed package, and more than a container or a tensor."""
    kind = type(value)
    is_standard = kind.__module__.partition(".")[0] in sys.stdlib_module_names
    is_plain = is_standard or isinstance(value, (*COLLECTIONS, Variable)) or is_tensor(value)
    return not is_plain and is_library(kind)


def has_state(value: Any) -> bool:
    """Whether a worker's changes to `value` can be carried back."""
    known = hasattr(value, "__setstate__") or hasattr(value, "__dict__") or _slots(value)
    is_plain = known or type(value) in (*COLLECTIONS, defaultdict, CellType, object)
    return bool(is_plain) and not isinstance(value, Iterator)


def _stateful_parts(value: Any) -> list[Any]:
    """NumPy's generators keep their state in a bit generator, which they may share."""
    bits = getattr(value, "_bit_generator", None) if is_library(type(value)) else None
    if bits is None:
        return [value]
    return [value, bits] if hasattr(value, "get_state") else [bits]  # a spare normal too


def entries_of(holder: Any) -> Entries:
    if isinstance(holder, Variable):
        return {holder.name: holder.get()}
    if type(holder) is CellType:
        return {} if holder == CellType() else {"cell_contents": holder.cell_contents}
    if is_tensor(holder):
        return {"grad": holder.grad}
    if _keeps_its_own_state(holder):
        with suppress(IndexError, TypeError):  # its pickle has no state, or it has no pickle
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
        elif isinstance(holder, Variable):
            holder.set(value)
        elif not by_setattr and name not in slots:
            Variable(vars(holder), name).set(value)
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
        if self.is_generator and len(_stateful_parts(holder)) == 1:  # or else another has it
            with suppress(Exception):
                self._entries[Special.PICKLED] = _WithoutArrays().pickled(state)
        elif state is not None and not self.is_generator:
            self._entries |= getattr(holder, "__dict__", {})

    def changed(self) -> list[Any]:
        """The names of the entries that have been assigned since."""
        old, new, gone = self._entries, Snapshot(self.holder)._entries, Special.DELETED
        return [n for n in {**old, **new} if not _same(old.get(n, gone), new.get(n, gone), n)]

    def changed_but_for_caches(self) -> bool:
        return not all(is_cache(self.holder, n, self._entries.get(n)) for n in self.changed())


class _WithoutArrays(Pickler):
    def label_array(self, array: Any) -> Any:
        return "array"


def is_cache(holder: Any, name: Any, old: Any) -> bool:
    """Whether a method that only reads the holder may well assign this entry. A count is none."""
    if not isinstance(name, str) or (type(old) in (int, float) and not is_a_librarys(holder)):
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
