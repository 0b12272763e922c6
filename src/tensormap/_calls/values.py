"""What a reference leads to now, found without running any of the user's code.

Whether `row = sim.u[i]; row += 1` writes `sim` depends on what is there: a row of a matrix, or a
number out of a vector. `Values` answers that for one call.
"""

import array
import enum
import gc
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from types import (
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from tensormap._calls import conventions, libraries
from tensormap._calls.references import (
    DEFAULT_OF,
    Constant,
    Index,
    Kind,
    Reference,
    Root,
    Scope,
    Step,
    Token,
)

_MOST_CANDIDATES = 16


class Found(Token):
    UNKNOWN = enum.auto()
    PRIVATE = enum.auto()  # a copy or a scalar: writing it changes nothing else


class Instance(NamedTuple):
    """Stands for any object of a class; for an array, perhaps with so many axes."""

    cls: type
    ndim: int | None = None


class Member(NamedTuple):
    """A method of an object, or of a class."""

    cls: type
    name: str
    function: Any
    bound: bool


class _Bases(NamedTuple):
    cls: type


class _ShallowCopy(NamedTuple):
    of: Any


_SCALARS = (int, float, complex, str, bytes, range, frozenset, np.number, np.bool_)
_COPYING_MODULES = ("scipy.sparse._cs", "jax", "pyarrow")
_SEQUENCES = (list, tuple, deque, bytearray, array.array)


class Values:
    """The variables of a function, and the arguments of one call of it."""

    def __init__(self, fn: FunctionType, arguments: Mapping[str, object]) -> None:
        self._fn = fn
        self._arguments = arguments

    def at(self, reference: Reference) -> list[Any]:
        """What it may be: several things if an index is unknown. Never empty."""
        found = self._root(reference.root)
        for step in reference.steps:
            found = [part for value in found for part in self._follow(value, step)]
        return found

    def _root(self, root: Root) -> list[Any]:
        if root.scope is Scope.PARAMETER:
            return [self._arguments.get(root.name, Found.UNKNOWN)]
        if root.scope in (Scope.IMPORT, Scope.LIBRARY):
            return [sys.modules.get(root.name, Found.UNKNOWN)]
        owners = [self._fn] if root.helper is None else map(function_behind, self.at(root.helper))
        return [_variable(owner, root) for owner in owners]

    def _follow(self, value: Any, step: str | Index | Step) -> list[Any]:
        if type(value) is Found:
            return [value]
        if type(value) is _ShallowCopy:
            value = value.of
        if isinstance(step, str):
            return [attribute(value, step)]
        if step is Step.TEXT:
            return [Constant(value) if type(value) is str else Found.UNKNOWN]
        if step is Step.BASES:
            return [_Bases(value) if isinstance(value, type) else Found.UNKNOWN]
        if isinstance(step, Index):
            keys = [self._key(key) for key in step.keys]
        else:
            keys = [Kind.NUMBER if step is Step.EACH else Kind.ANY]
        if (described := _as_array(value)) is not None:
            return [_part_of_array(described, step, keys)]
        if step is Step.COPY:
            shallow = isinstance(value, dict | list | deque) or not libraries.is_library(
                type(value)
            )
            return [_ShallowCopy(value) if shallow else Found.PRIVATE]
        if step is Step.VIEW or step is Step.FLATTEN:  # np.asarray of a list is new
            return [Found.PRIVATE if isinstance(value, (list, tuple, *_SCALARS)) else Found.UNKNOWN]
        if type(value) is MappingProxyType:
            value = gc.get_referents(value)[0]
        if isinstance(value, dict):
            return _one_of_each_kind(list(value)) if step is Step.EACH else _values_of(value, keys)
        if isinstance(value, _SEQUENCES):
            return _items_of(value, keys[0] if keys else Kind.ANY)
        return [_selected_from(value, keys)]

    def _key(self, key: Kind | Constant | Reference) -> Any:
        """A kind, or the actual integer or string."""
        if isinstance(key, Kind):
            return key
        found = [key.value] if isinstance(key, Constant) else self.at(key)
        if isinstance(key, Reference) and not key.is_plain:  # one of many
            kinds = {_kind_of_key(value) for value in found}
            return kinds.pop() if len(kinds) == 1 else Kind.ANY
        return found[0] if type(found[0]) in (int, str) else _kind_of_key(found[0])


def attribute(value: Any, name: str) -> Any:
    """`value.name`, if that needs no code to be run."""
    if isinstance(value, ModuleType):
        return vars(value).get(name, Found.UNKNOWN)
    if name.startswith(DEFAULT_OF):
        fn = function_behind(value)
        return (defaults_of(fn) if fn else {}).get(name.removeprefix(DEFAULT_OF), Found.UNKNOWN)
    if name in ("loc", "iloc") and _is_frame(value):
        return value
    if name == "__self__" and isinstance(value, MethodType):
        return value.__self__
    if (described := _as_array(value)) is not None and name not in _instance_dict(value):
        if name in conventions.DESCRIPTIONS:
            return Found.PRIVATE
        if name in conventions.WHOLE_VIEWS or name == "flat":
            return described._replace(ndim=described.ndim and 1) if name == "flat" else described
    is_class = isinstance(value, type | _Bases)
    cls = value.cls if type(value) in (Instance, _Bases) else value if is_class else type(value)
    if name == "__class__" and not is_class:
        return cls
    bases = cls.__mro__[type(value) is _Bases :]
    member: Any = next((vars(base)[name] for base in bases if name in vars(base)), Found.UNKNOWN)
    if not is_class and type(value) is not Instance:
        if type(member) is MemberDescriptorType or type(member).__name__ == "_tuplegetter":
            try:
                return member.__get__(value)
            except AttributeError:  # an empty slot
                return Found.UNKNOWN
        own = _instance_dict(value)
        if name in own:
            return own[name]
        if member is Found.UNKNOWN and "_modules" in own:  # as torch.nn.Module.__getattr__ does
            tables = (own.get(table, {}) for table in ("_parameters", "_buffers", "_modules"))
            return next((table[name] for table in tables if name in table), Found.UNKNOWN)
    if isinstance(member, staticmethod):
        return member.__func__
    if isinstance(member, classmethod):
        return MethodType(member.__func__, cls)
    if not hasattr(type(member), "__get__") or (is_class and isinstance(member, property)):
        return member
    return Member(cls, name, member, not is_class) if callable(member) else Found.UNKNOWN


def function_behind(value: object) -> FunctionType | None:
    """The Python function that a method or a decorator's wrapper stands for."""
    function = None
    for _ in range(_MOST_CANDIDATES):
        if type(value) is Member:
            value = value.function
        if isinstance(value, MethodType):
            value = value.__func__
        if isinstance(value, FunctionType):
            function = value
        value = _instance_dict(value).get("__wrapped__")
        if value is None:
            break
    return function


def defaults_of(fn: FunctionType) -> dict[str, object]:
    names = fn.__code__.co_varnames[: fn.__code__.co_argcount]
    positional = zip(names[::-1], (fn.__defaults__ or ())[::-1], strict=False)
    return dict(positional) | (fn.__kwdefaults__ or {})


def code_behind(value: object) -> CodeType | None:
    function = function_behind(value)
    return None if function is None else function.__code__


def is_users_function(value: object) -> bool:
    code = code_behind(value)
    return code is not None and not libraries.is_library(code)


def is_private(value: object) -> bool:
    """Whether nobody else would see a change that is made through this value."""
    return value is Found.PRIVATE or isinstance(value, (_ShallowCopy, *_SCALARS))


def summary(value: Any) -> object:
    """All about a value that an analysis may depend on. It keeps no user's object alive."""
    cls = type(value)
    if cls in (Found, Instance, Constant, bool):
        return value
    if cls is Member:
        return value.cls, value.name
    if callable(value):
        return cls, code_behind(value) or conventions.name_of(value)
    return cls


def _instance_dict(value: object) -> Mapping[str, Any]:
    try:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def _variable(fn: FunctionType | None, root: Root) -> Any:
    if fn is None:
        return Found.UNKNOWN
    if root.scope is Scope.GLOBAL:
        return fn.__globals__.get(root.name, Found.UNKNOWN)
    try:
        return (fn.__closure__ or ())[fn.__code__.co_freevars.index(root.name)].cell_contents
    except ValueError:  # not assigned yet
        return Found.UNKNOWN


def _as_array(value: Any) -> Instance | None:
    """Only with `ndim` do enough integers select a scalar: a tensor gives a view of no axes."""
    cls = type(value)
    if cls is Instance:
        return value if _is_array_class(value.cls) else None
    if cls is np.ndarray or cls is np.memmap:
        if value.dtype.kind == "O":
            return None
        return Instance(cls, None if value.dtype.names else value.ndim)
    return Instance(cls) if _is_array_class(cls) else None


def _is_array_class(cls: type) -> bool:
    tensor = getattr(sys.modules.get("torch"), "Tensor", np.ndarray)
    return issubclass(cls, np.ndarray | tensor)


def _part_of_array(whole: Instance, step: Index | Step, keys: list[Any]) -> Instance | Found:
    if step is Step.COPY or Kind.MASK in keys:
        return Found.PRIVATE
    if step is Step.FLATTEN and issubclass(whole.cls, np.ndarray):
        return Found.PRIVATE
    numbers = sum(key is Kind.NUMBER or type(key) is int for key in keys)
    if whole.ndim is None or numbers + keys.count(Kind.SLICE) < len(keys):
        return Instance(whole.cls)
    return Instance(whole.cls, whole.ndim - numbers) if numbers < whole.ndim else Found.PRIVATE


def _kind_of_key(key: object) -> Kind:
    if isinstance(key, bool | list) or (isinstance(key, np.ndarray) and key.ndim > 0):
        return Kind.MASK
    if isinstance(key, int | np.integer) or key is Found.PRIVATE:
        return Kind.NUMBER
    if (described := _as_array(key)) is not None and getattr(key, "ndim", 0) > 0:
        return Kind.MASK if described.cls is not np.matrix else Kind.ANY
    return Kind.SLICE if isinstance(key, slice) else Kind.ANY


def _values_of(mapping: dict[Any, Any], keys: list[Any]) -> list[Any]:
    if len(keys) == 1 and type(keys[0]) in (int, str):
        return [dict.get(mapping, keys[0], Found.UNKNOWN)]
    return _one_of_each_kind(list(dict.values(mapping)))


def _items_of(sequence: Any, key: Any) -> list[Any]:
    if key is Kind.SLICE:
        return [_ShallowCopy(sequence)]
    if isinstance(sequence, bytearray | array.array):
        return [Found.PRIVATE]
    if type(key) is int and -len(sequence) <= key < len(sequence):
        return [sequence[key]]
    return _one_of_each_kind(list(sequence))


def _one_of_each_kind(items: list[Any]) -> list[Any]:
    by_type = dict(zip(map(type, items), items, strict=True))
    if any(map(_differs_within_its_type, by_type.values())):
        kinds: Iterable[object] = (_as_array(item) or summary(item) for item in items)
        by_type = dict(zip(kinds, items, strict=True))  # type: ignore[arg-type]
    return list(by_type.values()) if 0 < len(by_type) <= _MOST_CANDIDATES else [Found.UNKNOWN]


def _differs_within_its_type(item: object) -> bool:
    return callable(item) or isinstance(item, np.ndarray)


def _selected_from(value: Any, keys: list[Any]) -> Any:
    """What indexing gives, where that is neither an array nor a container."""
    cls = type(value)
    kind = libraries.package_of(cls), cls.__name__
    if isinstance(value, _SCALARS) or cls.__module__.startswith(_COPYING_MODULES):
        return Found.PRIVATE
    if kind in (("h5py", "Dataset"), ("zarr", "Array")):
        return Found.PRIVATE
    if kind in (("h5py", "File"), ("h5py", "Group"), ("zarr", "Group")):
        # A name gives a member, for which the group stands. Any other key reads such a member.
        return value if all(type(key) is str or key is Kind.ANY for key in keys) else Found.PRIVATE
    if _is_frame(value) and not any(block.is_object for block in value._mgr.blocks):
        copies_on_write = not hasattr(value, "_item_cache")
        return _ShallowCopy(value) if copies_on_write or Kind.MASK in keys else Found.UNKNOWN
    return Found.UNKNOWN


def _is_frame(value: object) -> bool:
    cls = type(value)
    return libraries.package_of(cls) == "pandas" and cls.__name__ in ("DataFrame", "Series")
