"""How the walker takes each type. It asks once, and keeps the answer."""

import abc
import builtins
import enum
import sys
import types
import typing
import weakref
from collections.abc import Callable, Iterator
from functools import cached_property, partial, partialmethod, singledispatchmethod
from typing import Any, NamedTuple

import numpy as np

from tensormap._calls import frames, stores, wrappers
from tensormap._calls.containers import CONTAINERS
from tensormap._calls.derived import Derived
from tensormap._calls.libraries import is_library, package_of
from tensormap._calls.wrappers import Parts
from tensormap._native.calls import forget_rules


class Kind(enum.IntEnum):
    """As in rules.h."""

    ATOM = 0  # holds nothing; tracked by identity if it has a mark of its own
    OPAQUE = 1  # never looked into; tracked by identity if it is marked or stateful
    VIEW = 2
    RESIZABLE = 3  # a view whose bytes may move, so tracked by identity too
    TENSOR = 4
    CONTAINER = 5
    OBJECT = 6  # its attributes
    PARTS = 7  # what a function says it stands for
    PARTIAL = 8
    WRAPPER = 9  # stands for a function, and has no identity
    FUTURE = 10


class TypeRule(NamedTuple):
    kind: Kind
    stateful: bool = False  # merely using it changes it: a random generator or an iterator
    frozen: bool = False
    library: bool = False
    has_dict: bool = False
    slots: tuple[str, ...] = ()
    parts: Parts | None = None
    users: bool = False  # its class is the user's; or it is a class or a module, which may be
    plain: bool = False  # an object whose methods are all the user's


class Awaited:
    """The base of the futures that the walker replaces by their results."""

    __slots__ = ()


_ATOMS = (
    type,
    types.ModuleType,
    enum.Enum,
    np.ufunc,
    np.dtype,
    type(np.sum),
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
)
_RANDOM_STATES = (
    ("numpy.random", "BitGenerator"),
    ("numpy.random", "Generator"),
    ("numpy.random", "RandomState"),
    ("random", "Random"),
    ("torch", "Generator"),
)
# Like most of the standard library, these hold no data of the program's. They are services that any
# thread may use, or compilers with vast tables.
_OPAQUE_PACKAGES = frozenset(
    [
        "tensormap",
        "_cffi_backend",
        "cffi",
        "_pytest",
        "distributed",
        "jax",
        "jaxlib",
        "loguru",
        "numba",
        "rich",
        "structlog",
        "sympy",
        "tqdm",
    ]
)
_NAMESPACES = frozenset(
    [("types", "SimpleNamespace"), ("argparse", "Namespace")]
    + [("collections", name) for name in ("ChainMap", "UserDict", "UserList")]
)

_registered: dict[type, Callable[[Any], object]] = {}


def register(cls: type, parts: Callable[[Any], object]) -> None:
    """Say what the instances of a class, and of its subclasses, stand for.

    `parts(obj)` returns an array, or a list, tuple or dict of anything that is tracked. Each takes
    the object's mark, unless it is wrapped in `tm.In`. It runs at every `submit` that reaches such
    an object, so it should be quick, and copy nothing.

    >>> class Row:
    ...     def __init__(self, table, index):
    ...         self.table, self.index = table, index
    >>> tm.register(Row, lambda row: row.table[row.index])
    >>> table = np.zeros((2, 4))
    >>> with tm.capture() as g:
    ...     _ = [g.submit(print, Row(table, index)) for index in (0, 1, 0)]
    >>> g.edges
    [(0, 2)]
    """
    if not isinstance(cls, type):
        raise TypeError(f"register: expected a class, but got {type(cls).__name__}")
    if not callable(parts):
        raise TypeError(f"register: parts must be a function, not {type(parts).__name__}")
    if cls is np.ndarray or cls is getattr(builtins, cls.__name__, None):
        raise ValueError(
            f"register: the rule for {cls.__name__} is built in, and cannot be changed"
        )
    _registered[cls] = parts
    forget_rules()


def type_rule(cls: type, has_memory: bool) -> TypeRule:
    """`has_memory`: its instances have a buffer, or are logical tensors or regions."""
    is_namespace = issubclass(cls, type | types.ModuleType)
    return _rule_by_kind(cls, has_memory)._replace(users=is_namespace or not is_library(cls))


def _rule_by_kind(cls: type, has_memory: bool) -> TypeRule:
    stateful = hasattr(cls, "__next__") or _is_one_of(cls, _RANDOM_STATES)
    if issubclass(cls, Awaited):
        return TypeRule(Kind.FUTURE)
    if cls is Derived:
        return TypeRule(Kind.WRAPPER, parts=lambda derived, _: derived)
    if cls is frames.PartMemory:
        return TypeRule(Kind.WRAPPER, parts=frames.memory_parts)
    for base in cls.__mro__:
        if base in _registered:
            return TypeRule(
                Kind.PARTS, stateful, parts=partial(_registered_parts, _registered[base])
            )
    if issubclass(cls, _ATOMS) or _is_one_of(cls, [("_ctypes", "CFuncPtr")]):
        return TypeRule(Kind.ATOM)
    parts = stores.parts_for(cls) or wrappers.parts_for(cls)
    if parts is not None and not (has_memory and hasattr(cls, "__array_interface__")):
        lasting = parts in wrappers.OF_ATTRIBUTES
        return TypeRule(Kind.PARTS, stateful, False, is_library(cls), lasting, parts=parts)
    if _is_one_of(cls, [("torch", "Tensor")]):
        return TypeRule(Kind.TENSOR)
    if issubclass(cls, bytearray) or _is_one_of(cls, [("array", "array")]):
        return TypeRule(Kind.RESIZABLE)
    if has_memory or hasattr(cls, "__dlpack__"):
        return TypeRule(Kind.VIEW)
    if issubclass(cls, partial):
        return TypeRule(Kind.PARTIAL, frozen=True, parts=lambda f, _: (f.func, f.args, f.keywords))
    if issubclass(cls, staticmethod | classmethod):
        return TypeRule(Kind.WRAPPER, parts=lambda method, _: [method.__func__])
    if issubclass(cls, cached_property | partialmethod | singledispatchmethod):
        return TypeRule(Kind.WRAPPER, parts=lambda method, _: [method.func])
    if issubclass(cls, weakref.ref):
        return TypeRule(Kind.WRAPPER, parts=wrappers.weak_target)
    if issubclass(cls, types.MethodWrapperType):
        return TypeRule(Kind.WRAPPER, parts=lambda method, _: [method.__self__])
    return _rule_by_attributes(cls, stateful)


def _rule_by_attributes(cls: type, stateful: bool) -> TypeRule:
    package = package_of(cls)
    library = is_library(cls) and (package, cls.__name__) not in _NAMESPACES
    has_dict = any("__dict__" in vars(base) for base in cls.__mro__)
    if issubclass(cls, CONTAINERS):
        frozen = issubclass(cls, tuple | frozenset)
        return TypeRule(Kind.CONTAINER, stateful, frozen, library, has_dict and not library)
    if library and (package in sys.stdlib_module_names or package in _OPAQUE_PACKAGES):
        is_function = any("__call__" in vars(base) for base in cls.__mro__)
        if is_function and package in ("functools", "jaxlib", "numba"):
            return TypeRule(Kind.WRAPPER, parts=lambda fn, _: [getattr(fn, "__wrapped__", None)])
        return TypeRule(Kind.OPAQUE, stateful, library=True)
    if _is_one_of(cls, _RANDOM_STATES):
        return TypeRule(Kind.OPAQUE, stateful, library=library)
    slots = tuple(
        sys.intern(name)
        for base in cls.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    )
    if not has_dict and not slots:
        return TypeRule(Kind.OPAQUE, stateful, library=library)
    frozen = getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
    bases = (base for base in cls.__mro__ if base not in (object, abc.ABC, typing.Generic))
    plain = not any(map(is_library, bases))
    return TypeRule(Kind.OBJECT, stateful, bool(frozen), library, has_dict, slots, plain=plain)


def _registered_parts(parts: Callable[[Any], object], obj: Any, writes: bool) -> object:
    found = parts(obj)
    if type(found) is dict:
        return {f"[{key!r}]": value for key, value in found.items()}
    return list(found) if isinstance(found, Iterator) else found


def _is_one_of(cls: type, names: Any) -> bool:
    """A class whose module nobody has imported has no instances."""
    return any(
        issubclass(cls, getattr(sys.modules.get(module), name, ())) for module, name in names
    )
