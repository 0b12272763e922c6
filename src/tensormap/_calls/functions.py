"""The rules of functions and methods: the variables that they name, and what they write.

The walker asks once for each code object or member, and keeps the answer. `bytecode` reads the
code, and `effects` follows the aliases in it.
"""

import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from tensormap._calls import libraries
from tensormap._calls.bytecode import Op, flow_of, parameters_of
from tensormap._calls.effects import Effects, effects_of
from tensormap._calls.libraries import claim, is_library
from tensormap._calls.references import (
    Instance,
    Reference,
    Root,
    Scope,
    Values,
    code_behind,
    function_behind,
    summary,
)

__all__ = [
    "READ",
    "REBIND",
    "WRITE",
    "FunctionRule",
    "Variable",
    "assigned_by_methods",
    "assigned_keys",
    "call_rule",
    "claim",
    "function_rule",
    "helper_rule",
    "is_library",
    "member_rule",
]

READ, WRITE, REBIND = 0, 1, 2
_MOST_RULES = 16  # kept for one code object


class Variable(NamedTuple):
    """A closure variable or a global, and the attributes that follow it at one use."""

    cell: int  # its index in `__closure__`, or -1 for a global
    name: str
    path: tuple[str, ...]
    effect: int


class FunctionRule(NamedTuple):
    variables: tuple[Variable, ...]
    written: frozenset[str]  # parameters
    # The rule holds while these variables, by index, are functions with this code.
    callees: tuple[tuple[int, CodeType | None], ...]
    backward: bool
    library: bool
    # `call_rule` knows better: the variables' effects, and whether these parameters are written.
    varies: bool = False
    doubtful: frozenset[str] = frozenset()
    # What may be a method or a property of a parameter, such as ("self", "solver", "step").
    methods: tuple[tuple[str, ...], ...] = ()


class _KnownRule(NamedTuple):
    facts: tuple[tuple[Reference, list[object]], ...]
    rule: FunctionRule
    helpers: frozenset[CodeType]  # those whose every call was followed
    written_names: frozenset[str]  # the variables that it or they write


def function_rule(fn: FunctionType) -> FunctionRule:
    """What any call of `fn` does, with a safe guess where that depends on the call."""
    if is_library(fn.__code__):
        return _library_rule(fn)
    return _rule(fn, Values(fn, {}), of_call=False).rule


def call_rule(fn: FunctionType, args: Sequence[Any], kwargs: Mapping[str, Any]) -> FunctionRule:
    """What this call of `fn` does. The arguments have no marks."""
    return _rule(fn, Values(fn, _bind(fn, args, kwargs)), of_call=True).rule


def helper_rule(
    helper: FunctionType, fn: FunctionType | None, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> FunctionRule:
    """What `helper` does in this call of `fn`, whose code may show the helper's arguments."""
    rule = _rule(helper, Values(helper, {}), of_call=True).rule
    if (
        fn is None
        or is_library(fn.__code__)
        or all(variable.effect != WRITE for variable in rule.variables)
    ):
        return rule
    call = _rule(fn, Values(fn, _bind(fn, args, kwargs)), of_call=True)
    if helper.__code__ not in call.helpers:
        return rule
    variables = [
        v._replace(effect=READ) if v.effect == WRITE and v.name not in call.written_names else v
        for v in rule.variables
    ]
    return rule._replace(variables=tuple(variables))


def member_rule(cls: type, name: str) -> tuple[bool, FunctionType | None]:
    """Whether using this member changes the instance, and the Python function behind it."""
    member = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
    unbound = isinstance(member, staticmethod | classmethod)
    fn = function_behind(_function_of(member))
    if fn is None or is_library(fn.__code__):
        return not unbound and libraries.changes_instance(cls, name), fn
    if unbound or not fn.__code__.co_argcount or isinstance(member, functools.cached_property):
        return False, fn
    own = fn.__code__.co_varnames[0]
    rule = _rule(fn, Values(fn, {own: Instance(cls)}), of_call=True).rule
    return own in rule.written or libraries.is_marked_written(fn, own), fn


@functools.lru_cache(maxsize=1024)
def assigned_keys(code: CodeType) -> frozenset[str]:
    """The attributes and the constant string keys that the code assigns."""
    keys = set()
    for node in (node for inner in _with_nested(code) for node in flow_of(inner).nodes):
        if node.op is Op.SET_ATTRIBUTE:
            keys.add(node.detail)
        elif node.op is Op.SET_ITEM:
            constants = (key.detail for key in node.inputs[1] if key.op is Op.CONSTANT)
            keys.update(key for key in constants if isinstance(key, str))
    return frozenset(keys)


def assigned_by_methods(cls: type) -> frozenset[str]:
    """What the methods of a class assign, once an instance has been made."""
    keys: set[str] = set()
    for base in cls.__mro__[:-1]:
        for name, member in vars(base).items():
            if isinstance(member, functools.cached_property):
                keys.add(name)
            setter = member.fset if isinstance(member, property) else None
            for code in map(code_behind, (_function_of(member), setter)):
                if code is not None and name not in ("__init__", "__post_init__"):
                    keys |= assigned_keys(code)
    return frozenset(keys)


@functools.lru_cache(maxsize=4096)
def _known_rules(code: CodeType, of_call: bool, code_id: int) -> list[_KnownRule]:
    """The id is in the key since code objects of different modules may be equal."""
    return []


def _rule(fn: FunctionType, values: Values, of_call: bool) -> _KnownRule:
    known = _known_rules(fn.__code__, of_call, id(fn.__code__))
    for each in known:
        if all(list(map(summary, values.at(where))) == found for where, found in each.facts):
            return each
    effects = effects_of(fn, values, of_call)
    new = _KnownRule(
        tuple(effects.facts.items()),
        _rule_from(effects, fn, values),
        frozenset(code for code, always in effects.followed.items() if always),
        frozenset(effects.written_names),
    )
    known[:] = [new, *known[: _MOST_RULES - 1]]
    return new


def _rule_from(effects: Effects, fn: FunctionType, values: Values) -> FunctionRule:
    code = fn.__code__

    def place(reference: Reference) -> tuple[int, str, tuple[str, ...]]:
        scope, name, _ = reference.root
        return code.co_freevars.index(name) if scope is Scope.CELL else -1, name, reference.path

    called = [reference for reference in effects.called if _is_variable(reference.root)]
    named = [reference for reference in effects.named if _is_variable(reference.root)]
    places = dict.fromkeys(map(place, named + called), READ)
    places.update((place(r), WRITE) for r in effects.written if _is_variable(r.root))
    variables = [Variable(*key, effect) for key, effect in sorted(places.items())]
    index = {variable[:3]: i for i, variable in enumerate(variables)}
    variables += sorted(Variable(*place(Reference(root)), REBIND) for root in effects.rebound)
    callees = {index[place(r)]: code_behind(values.at(r)[0]) for r in called if r.path == r.steps}
    return FunctionRule(
        tuple(variables),
        _parameters_among(effects.written),
        tuple(sorted(callees.items())),
        backward=any("backward" in inner.co_names for inner in _with_nested(code)),
        library=False,
        varies=any(_is_variable(r.root) and _may_be_written(r, values) for r in effects.doubts),
        doubtful=_parameters_among(effects.doubts),
        methods=tuple(sorted((r.root.name, *r.path) for r in effects.members if _is_method(r))),
    )


def _library_rule(fn: FunctionType) -> FunctionRule:
    code = fn.__code__
    cells = [Variable(i, name, (), READ) for i, name in enumerate(code.co_freevars)]
    names = sorted({name for inner in _with_nested(code) for name in inner.co_names})
    arrays = [name for name in names if isinstance(fn.__globals__.get(name), np.ndarray)]
    variables = [v for v in cells if v.name != "__class__"]
    variables += [Variable(-1, name, (), READ) for name in arrays]
    writes_first = code.co_argcount and libraries.writes_first_parameter(fn)
    written = frozenset(code.co_varnames[:1] if writes_first else ())
    backward = "backward" in (code.co_name, *names)
    return FunctionRule(tuple(variables), written, (), backward, library=True)


def _is_variable(root: Root) -> bool:
    own = root.scope in (Scope.GLOBAL, Scope.CELL) and root.helper is None
    return own and root.name != "__class__"


def _is_method(callee: Reference) -> bool:
    return (
        callee.root.scope is Scope.PARAMETER and bool(callee.steps) and callee.path == callee.steps
    )


def _may_be_written(reference: Reference, values: Values) -> bool:
    """A global number, such as a size, is taken to stay one."""
    if reference.root.scope is Scope.CELL:
        return True
    return not isinstance(values.at(Reference(reference.root))[0], int | float | complex | str)


def _parameters_among(references: set[Reference]) -> frozenset[str]:
    return frozenset(r.root.name for r in references if r.root.scope is Scope.PARAMETER)


def _bind(fn: FunctionType, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, object]:
    code = fn.__code__
    names = code.co_varnames[: code.co_argcount]
    bound = dict(zip(names[::-1], (fn.__defaults__ or ())[::-1], strict=False))
    bound.update(fn.__kwdefaults__ or (), **kwargs)
    bound.update(zip(names, args, strict=False))
    if code.co_flags & inspect.CO_VARARGS:
        bound[code.co_varnames[len(names) + code.co_kwonlyargcount]] = tuple(args[len(names) :])
    if code.co_flags & inspect.CO_VARKEYWORDS:
        bound[parameters_of(code)[-1]] = dict(kwargs)
    return bound


def _function_of(member: object) -> object:
    if isinstance(member, property):
        return member.fget
    if isinstance(member, functools.cached_property | functools.partialmethod):
        return member.func
    return member.__func__ if isinstance(member, staticmethod | classmethod) else member


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)
