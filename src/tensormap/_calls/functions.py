"""The rules of functions: the variables that they name, and what they write.

The walker asks once for each code object, and keeps the answer. `bytecode` reads the code, and
`effects` follows the aliases in it.
"""

import functools
import inspect
from collections.abc import Iterable, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from tensormap._calls import conventions
from tensormap._calls.annotations import is_marked_written
from tensormap._calls.bytecode import names_in, parameters_of
from tensormap._calls.effects import effects_of
from tensormap._calls.findings import Effect, Findings
from tensormap._calls.libraries import is_library
from tensormap._calls.references import ANY_NAME, Reference, Root, Scope
from tensormap._calls.values import Values, code_behind, defaults_of, summary

GLOBAL, MODULE, ANY_GLOBAL = -1, -2, -3  # as in rules.h
_MOST_RULES = 16  # kept for one code object


class Variable(NamedTuple):
    """A closure variable, a global or an imported module, and the attributes that follow it."""

    cell: int  # its index in `__closure__`, or one of the three constants above
    name: str
    path: tuple[str, ...]
    effect: Effect


class FunctionRule(NamedTuple):
    variables: tuple[Variable, ...]
    written: frozenset[str]  # parameters
    # The rule holds while these variables, by index, are functions with this code.
    callees: tuple[tuple[int, CodeType | None], ...]
    library: bool
    # All the attributes that it takes, for the walker to look up in the classes that it meets.
    attributes: Mapping[str, Effect] = {}
    surely_written: frozenset[str] = frozenset()  # as in `Findings`
    perhaps_written: frozenset[str] = frozenset()
    # `call_rule` knows better: the variables' effects, and whether these parameters are written.
    varies: bool = False
    doubtful: frozenset[str] = frozenset()
    # What may be a method or a property of a parameter, such as ("self", "solver", "step").
    methods: tuple[tuple[str, ...], ...] = ()

    def effect_on(self, attribute: str) -> Effect:
        return max(self.attributes.get(name, Effect.READ) for name in (attribute, ANY_NAME))


class _KnownRule(NamedTuple):
    facts: tuple[tuple[Reference, list[object]], ...]
    rule: FunctionRule
    helpers: frozenset[CodeType]  # those whose every call was followed
    changed_variables: frozenset[str]  # those that it or they may write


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
    guesses = {*(variable.effect for variable in rule.variables), *rule.attributes.values()}
    if fn is None or is_library(fn.__code__) or guesses <= {Effect.READ, Effect.REBIND}:
        return rule
    call = _rule(fn, Values(fn, _bind(fn, args, kwargs)), of_call=True)
    if helper.__code__ not in call.helpers:
        return rule
    variables = [
        v
        if v.effect is Effect.REBIND or v.name in call.changed_variables
        else v._replace(effect=Effect.READ)
        for v in rule.variables
    ]
    return rule._replace(variables=tuple(variables), attributes=call.rule.attributes)


def writes_own_object(fn: FunctionType, instance: object) -> bool:
    """Whether a method of the user's changes its object."""
    own = fn.__code__.co_varnames[0]
    rule = _rule(fn, Values(fn, {own: instance}), of_call=True).rule
    return own in rule.written or is_marked_written(fn, own)


@functools.lru_cache(maxsize=4096)
def _known_rules(code: CodeType, of_call: bool, code_id: int) -> list[_KnownRule]:
    """The id is in the key since code objects of different modules may be equal."""
    return []


def _rule(fn: FunctionType, values: Values, of_call: bool) -> _KnownRule:
    known = _known_rules(fn.__code__, of_call, id(fn.__code__))
    for each in known:
        if all(list(map(summary, values.at(where))) == seen for where, seen in each.facts):
            return each
    found = effects_of(fn, values, of_call)
    new = _KnownRule(
        tuple(found.facts.items()),
        _rule_from(found, fn, values),
        frozenset(code for code, always in found.followed.items() if always),
        frozenset(found.changed_variables),
    )
    known[:] = [new, *known[: _MOST_RULES - 1]]
    return new


def _rule_from(found: Findings, fn: FunctionType, values: Values) -> FunctionRule:
    def place(reference: Reference) -> tuple[int, str, tuple[str, ...]]:
        scope, name, _ = reference.root
        if scope is Scope.CELL:
            return fn.__code__.co_freevars.index(name), name, reference.path
        if name == ANY_NAME:
            return ANY_GLOBAL, name, ()
        return MODULE if scope is Scope.IMPORT else GLOBAL, name, reference.path

    called = [reference for reference in found.called if _is_variable(reference.root)]
    places = dict.fromkeys(map(place, called), Effect.READ)
    for reference, effect in found.effects.items():
        if _is_variable(reference.root):
            places[place(reference)] = max(effect, places.get(place(reference), effect))
    variables = [Variable(*key, effect) for key, effect in sorted(places.items())]
    index = {variable[:3]: i for i, variable in enumerate(variables)}
    rebound = (reference for reference in found.rebound if _is_variable(reference.root))
    variables += sorted(Variable(*place(reference), Effect.REBIND) for reference in rebound)
    callees = {index[place(r)]: code_behind(values.at(r)[0]) for r in called if r.path == r.steps}
    return FunctionRule(
        tuple(variables),
        _parameters_among(r for r, effect in found.effects.items() if effect is Effect.WRITE),
        tuple(sorted(callees.items())),
        library=False,
        attributes=found.attributes,
        surely_written=frozenset(found.surely_written),
        perhaps_written=frozenset(found.perhaps_written),
        varies=any(_is_variable(r.root) and _may_be_written(r, values) for r in found.doubts),
        doubtful=_parameters_among(found.doubts),
        methods=tuple(sorted((r.root.name, *r.path) for r in found.members if _is_method(r))),
    )


def _library_rule(fn: FunctionType) -> FunctionRule:
    code = fn.__code__
    cells = [Variable(i, name, (), Effect.READ) for i, name in enumerate(code.co_freevars)]
    arrays = [name for name in names_in(code) if isinstance(fn.__globals__.get(name), np.ndarray)]
    variables = [v for v in cells if v.name != "__class__"]
    variables += [Variable(GLOBAL, name, (), Effect.READ) for name in sorted(arrays)]
    writes_first = code.co_argcount and conventions.writes_first_parameter(fn)
    written = frozenset(code.co_varnames[:1] if writes_first else ())
    return FunctionRule(tuple(variables), written, (), library=True)


def _is_variable(root: Root) -> bool:
    own = root.scope in (Scope.GLOBAL, Scope.CELL, Scope.IMPORT) and root.helper is None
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


def _parameters_among(references: Iterable[Reference]) -> frozenset[str]:
    return frozenset(r.root.name for r in references if r.root.scope is Scope.PARAMETER)


def _bind(fn: FunctionType, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, object]:
    code = fn.__code__
    names = code.co_varnames[: code.co_argcount]
    bound = {**defaults_of(fn), **kwargs, **dict(zip(names, args, strict=False))}
    if code.co_flags & inspect.CO_VARARGS:
        bound[code.co_varnames[len(names) + code.co_kwonlyargcount]] = tuple(args[len(names) :])
    if code.co_flags & inspect.CO_VARKEYWORDS:
        bound[parameters_of(code)[-1]] = dict(kwargs)
    return bound
