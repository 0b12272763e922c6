"""The members of classes: which change their object, and which run without being named."""

import functools
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

from tensormap._calls import conventions
from tensormap._calls.bytecode import Op, flow_of, with_nested
from tensormap._calls.functions import writes_own_object
from tensormap._calls.libraries import defining_class, is_library
from tensormap._calls.values import Instance, code_behind, function_behind

# They make, print or pickle an object. A task that is merely given one does none of that.
_NOT_IN_USE = frozenset(
    f"__{name}__"
    for name in (
        "init", "post_init", "new", "del", "init_subclass", "class_getitem", "set_name", "annotate",
        "annotate_func", "repr", "str", "getstate", "setstate", "reduce", "reduce_ex",
    )
)  # fmt: skip
_CALLED_BY_PIPELINES = frozenset(["fit", "transform", "predict"])


def member_rule(cls: type, name: str) -> tuple[bool, FunctionType | None]:
    """Whether using this member changes the instance, and the Python function behind it."""
    owner = defining_class(cls, name)
    member = None if owner is None else vars(owner)[name]
    unbound = isinstance(member, staticmethod | classmethod)
    fn = function_behind(_function_of(member))
    if fn is None or is_library(fn.__code__):
        return not unbound and conventions.changes_instance(cls, name), fn
    if unbound or not fn.__code__.co_argcount or isinstance(member, functools.cached_property):
        return False, fn
    return writes_own_object(fn, Instance(cls)), fn


def implicit_members(namespace: type | ModuleType) -> tuple[str, ...] | None:
    """The methods that operators or a library's base class call. None if it is not the user's."""
    if is_library(namespace):
        return None
    if isinstance(namespace, ModuleType):
        return ()
    overridable = {name for base in namespace.__mro__ if is_library(base) for name in vars(base)}
    if any(base.__module__.startswith("sklearn.") for base in namespace.__mro__):
        overridable |= _CALLED_BY_PIPELINES
    names = {
        name
        for name, code in methods_of(namespace)
        if (name in overridable or name.endswith("__")) and not is_library(code)
    }
    return tuple(sorted(names - _NOT_IN_USE))


def methods_of(cls: type) -> Iterator[tuple[str, CodeType]]:
    """Getters and setters too, but not the methods of `dataclass`, which name every field."""
    for base in cls.__mro__:
        for name, member in list(vars(base).items()):
            setter = member.fset if isinstance(member, property) else None
            for code in map(code_behind, (_function_of(member), setter)):
                is_generated = code and code.co_qualname.startswith("__create_fn__")
                if code is not None and not is_generated and name != "__replace__":
                    yield name, code


@functools.lru_cache(maxsize=1024)
def assigned_keys(code: CodeType) -> frozenset[str]:
    """The attributes and the constant string keys that the code assigns."""
    keys = set()
    for node in (node for inner in with_nested(code) for node in flow_of(inner).nodes):
        if node.op is Op.SET_ATTRIBUTE:
            keys.add(node.detail)
        elif node.op is Op.SET_ITEM:
            constants = (key.detail for key in node.inputs[1] if key.op is Op.CONSTANT)
            keys.update(key for key in constants if isinstance(key, str))
    return frozenset(keys)


def assigned_by_methods(cls: type) -> frozenset[str]:
    """What the methods of a class assign, once an instance has been made."""
    keys: set[str] = set()
    for name, code in methods_of(cls):
        if isinstance(inspect.getattr_static(cls, name), functools.cached_property):
            keys.add(name)
        if name not in ("__init__", "__post_init__"):
            keys |= assigned_keys(code)
    return frozenset(keys)


def _function_of(member: object) -> object:
    if isinstance(member, property):
        return member.fget
    if isinstance(member, functools.cached_property | functools.partialmethod):
        return member.func
    return member.__func__ if isinstance(member, staticmethod | classmethod) else member
