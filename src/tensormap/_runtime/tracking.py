"""The argument rules: what is tracked in a value, and in which mode."""

import sys
import types
from collections import ChainMap, UserDict, UserList
from collections.abc import Hashable, ItemsView, Iterator, ValuesView
from typing import Any, NamedTuple

import numpy as np

from tensormap._layout import Region
from tensormap._native.layout import parts_of
from tensormap._native.runtime import In, InOut, Out, inspect_view, is_inert, warn_if_copy
from tensormap._recording import IDENTITY_TILE, Mode
from tensormap._runtime.containers import CONTAINERS, map_items
from tensormap._runtime.future import Future

MODES: dict[type, Mode] = {In: "In", Out: "Out", InOut: "InOut"}
_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
# Looked into like containers, but never rebuilt.
_WRAPPERS = ChainMap, UserDict, UserList, ItemsView, ValuesView, types.MappingProxyType
_RANDOM_STATES = (
    ("numpy.random", "BitGenerator"),
    ("numpy.random", "Generator"),
    ("numpy.random", "RandomState"),
    ("random", "Random"),
    ("torch", "Generator"),
)


class Tracked(NamedTuple):
    """An array, or an object that is tracked by identity, somewhere in a call's arguments."""

    value: Any
    mode: Mode
    marked: bool
    name: str = ""
    is_view: bool = True

    @property
    def view(self) -> Any:
        """What stands for the value in a map."""
        if self.is_view:
            return self.value
        state = self.value
        if _is_stateful(state):  # NumPy's generators may share one bit generator
            state = getattr(state, "_bit_generator", state)
        return Region(id(state), 0, 1, tile=IDENTITY_TILE)

    @property
    def key(self) -> Hashable:
        """Equal for accesses that conflict with the same others."""
        return self.mode == "In", *parts_of(self.view)


class Promised:
    """Holds a future's place among the arguments until its result is known."""

    def __init__(self, future: Future[Any], mode: Mode | None, name: str) -> None:
        self.future, self.mode, self.name = future, mode, name
        # See overtaking.py: the views in the result that other tasks may be reading, and those
        # that must therefore stay as they are.
        self.shared: list[Tracked] = []
        self.overtaken: list[Tracked] = []

    def tracked_in_result(self) -> list[Tracked]:
        """The result is an argument like any other. The future must have succeeded."""
        return track(self.future._outcome, self.mode, self.name)

    def tracked_when_done(self) -> list[Tracked]:
        """Wait for the future. Nothing is tracked if it has no result."""
        succeeded = not self.future.cancelled() and self.future.exception() is None
        return self.tracked_in_result() if succeeded else []


def accesses(tracked: list[Tracked]) -> list[tuple[Any, bool]]:
    """(view, is written) pairs, as the native layer takes them."""
    return [(item.view, item.mode != "In") for item in tracked]


def tracked_of(task: Future[Any]) -> list[Tracked]:
    """What a task was submitted with. Empty once it has finished."""
    return [Tracked(*item) for item in task._tracked]


def track(value: Any, mode: Mode | None, name: str) -> list[Tracked]:
    """What there is to track in a value that is not about to be passed, so nothing is refused."""
    scanner = Scanner(strict=False)
    scanner.scan(value, mode, name, own_mark=mode is not None)
    return scanner.tracked


def _is_stateful(value: Any) -> bool:
    """Whether merely using the value changes it: a random generator or an iterator."""
    # A class whose module nobody has imported has no instances.
    kinds = (getattr(sys.modules.get(module), name, ()) for module, name in _RANDOM_STATES)
    return isinstance(value, (Iterator, *kinds))


class Scanner:
    """Walks the arguments of one call, collecting what it finds."""

    def __init__(self, strict: bool = True) -> None:
        self.tracked: list[Tracked] = []
        self.promised: list[Promised] = []
        self.on_device: list[Tracked] = []  # in a GPU's memory, say
        self.logical = False  # some view has no memory behind it
        self._strict = strict
        # The container is held too, so that its id stays its own.
        self._seen: dict[tuple[int, Mode | None], tuple[Any, Any]] = {}

    def scan(self, value: Any, mode: Mode | None, name: str, own_mark: bool = False) -> Any:
        """Return the value without marks. `mode` is that of the nearest mark around it."""
        if type(value) in MODES:
            if self._strict:
                warn_if_copy(value)
            return self.scan(value.value, MODES[type(value)], name, own_mark=True)
        if isinstance(value, Future):
            self.promised.append(Promised(value, mode, name))
            return self.promised[-1]
        if isinstance(value, CONTAINERS):
            return self._scan_container(value, mode, name, own_mark)
        if is_inert(value) and not (own_mark and (callable(value) or mode != "In")):
            return value
        if isinstance(value, _METHODS):
            self.scan(value.__self__, mode, name, own_mark)
        elif isinstance(value, np.flatiter):
            self.scan(value.base, mode, name, own_mark)
        elif found := inspect_view(value):
            if mode == "InOut" and not own_mark and not found[0]:
                mode = "In"  # a read-only item of a container that is changed
            self._add_view(value, mode, name, *found)
        elif _is_stateful(value):
            # Drawing from a generator changes it, so a mark on its container cannot make it In.
            chosen = mode if own_mark and mode else "InOut"
            self.tracked.append(Tracked(value, chosen, own_mark, name, is_view=False))
        else:
            if mode:
                self.tracked.append(Tracked(value, mode, True, name, is_view=False))
            if isinstance(value, _WRAPPERS) and (id(value), mode) not in self._seen:
                self._seen[id(value), mode] = value, value
                self.scan(tuple(value.values() if hasattr(value, "values") else value), mode, name)
        return value

    def _add_view(
        self, view: Any, mode: Mode | None, name: str, writable: bool, on_host: bool, logical: bool
    ) -> None:
        if self._strict and not writable and mode in ("Out", "InOut"):
            raise ValueError(f"{mode}: {name} is read-only, so a task cannot write to it")
        item = Tracked(view, mode or ("InOut" if writable else "In"), mode is not None, name)
        self.tracked.append(item)
        self.logical |= logical
        if not on_host and not logical:
            self.on_device.append(item)

    def _scan_container(self, container: Any, mode: Mode | None, name: str, own_mark: bool) -> Any:
        mutable = not isinstance(container, tuple | frozenset)
        if mode and mutable:
            self.tracked.append(Tracked(container, mode, True, name, is_view=False))
        key = id(container), mode
        if key not in self._seen and not is_inert(container):
            self._seen[key] = container, container  # for a container that holds itself
            rebuilt = map_items(container, lambda at, item: self._scan_item(item, mode, name, at))
            self._seen[key] = container, rebuilt
        rebuilt = self._seen.get(key, (container, container))[1]
        written = own_mark and mutable and mode != "In"
        if self._strict and written and rebuilt is not container:
            raise TypeError(
                f"{mode}: {name} holds marks or futures, so the task would get a copy of it and "
                "its changes would be lost; mark the items, or pass them apart"
            )
        return rebuilt

    def _scan_item(self, item: Any, mode: Mode | None, name: str, key: Any) -> Any:
        return item if is_inert(item) else self.scan(item, mode, f"{name}[{key!r}]")
