"""How the walker takes each type and each function. It asks once, and keeps the answer."""

import builtins
import enum
import inspect
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensormap._calls import functions, stores, wrappers
from tensormap._calls.containers import CONTAINERS
from tensormap._calls.derived import Derived
from tensormap._calls.libraries import is_library, package_of
from tensormap._calls.reductions import Reduction
from tensormap._calls.references import Found, function_behind
from tensormap._native.calls import In, InOut, Out, Reduce, forget_rules

Parts = Callable[[Any, bool], object]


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


class Parameter(NamedTuple):
    name: str
    written: bool
    doubtful: bool
    methods: list[tuple[str, ...]]


class CodeRule(NamedTuple):
    variables: tuple[functions.Variable, ...]
    callees: list[int]
    parameters: list[Parameter]
    positional: int
    rest_written: bool
    more_written: bool
    library: bool
    hints: int
    varies: bool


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
# By bit, as CodeRule::Hint in rules.h: the names that say what else some code does.
_HINTS = (
    {"backward"},
    {"no_grad", "inference_mode", "detach", "numpy", "item", "ctx_factory"},  # the last: @no_grad()
    {"result"},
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
    stateful = hasattr(cls, "__next__") or _is_one_of(cls, _RANDOM_STATES)
    if issubclass(cls, Awaited):
        return TypeRule(Kind.FUTURE)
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
    return TypeRule(Kind.OBJECT, stateful, bool(frozen), library, has_dict, slots)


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


def code_rule(fn: types.FunctionType) -> CodeRule:
    rule, code = functions.function_rule(fn), fn.__code__
    named = code.co_argcount + code.co_kwonlyargcount
    starred = iter(code.co_varnames[named:])
    rest = bool(code.co_flags & inspect.CO_VARARGS) and next(starred) in rule.written
    more = bool(code.co_flags & inspect.CO_VARKEYWORDS) and next(starred) in rule.written
    names = names_in(code) | {code.co_name, *code.co_freevars}
    hints = sum(1 << bit for bit, hint in enumerate(_HINTS) if hint & names)
    if rule.library:  # whose `result` is anything, and which detaches for reasons of its own
        hints = (code.co_name == "backward") | ("ctx_factory" in names) << 1
    return CodeRule(
        rule.variables,
        [index for index, _ in rule.callees],
        [_parameter(name, rule) for name in code.co_varnames[:named]],
        code.co_argcount,
        rest,
        more,
        rule.library,
        hints,
        rule.varies,
    )


def _parameter(name: str, rule: functions.FunctionRule) -> Parameter:
    methods = [path[1:] for path in rule.methods if path[0] == name]
    return Parameter(name, name in rule.written, name in rule.doubtful, methods)


def rule_in_call(
    function: types.FunctionType, task: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> functions.FunctionRule:
    """For a function whose rule depends on values: the task's own, or one that it reaches."""
    if isinstance(task, types.MethodType):
        task, args = task.__func__, (task.__self__, *args)
    elif not isinstance(task, types.FunctionType) and callable(task):
        task, args = type(task).__call__, (task, *args)
    args, kwargs = tuple(map(_known, args)), {key: _known(value) for key, value in kwargs.items()}
    own = function_behind(task)
    if function is own or function is task:
        return functions.call_rule(function, args, kwargs)
    return functions.helper_rule(function, own, args, kwargs)


def _known(argument: Any) -> object:
    value = argument.value if type(argument) in (In, Out, InOut, Reduce) else argument
    return Found.UNKNOWN if issubclass(type(value), Awaited | Derived | Reduction) else value


def names_in(code: types.CodeType) -> set[str]:
    """The globals and attributes that some code names, the functions inside it included."""
    nested = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*map(names_in, nested))
