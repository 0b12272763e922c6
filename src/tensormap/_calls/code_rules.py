"""A function's rule in the form that the walker keeps: `CodeRule` in rules.h."""

import inspect
import sys
import types
from typing import Any, NamedTuple

from tensormap._calls import functions
from tensormap._calls.bytecode import names_in
from tensormap._calls.derived import Derived
from tensormap._calls.reductions import Reduction
from tensormap._calls.references import ANY_NAME
from tensormap._calls.rules import Awaited
from tensormap._calls.values import Found, function_behind
from tensormap._native.calls import In, InOut, Out, Reduce

# By bit, as CodeRule::Hint in rules.h: the names that say what else some code does.
_HINTS = (
    {"backward"},
    {"no_grad", "inference_mode", "detach", "numpy", "item", "ctx_factory"},  # the last: @no_grad()
    {"result"},
)


class Parameter(NamedTuple):
    name: str
    written: bool
    doubtful: bool
    methods: list[tuple[str, ...]]


class Attribute(NamedTuple):
    name: str | None  # None stands for any
    effect: int
    surely_written: bool
    perhaps_written: bool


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
    attributes: list[Attribute]
    guesses: bool  # `rule_in_call` may know better what it does to them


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
        [_attribute(name, rule) for name in rule.attributes],
        rule.varies or bool(rule.doubtful),
    )


def _attribute(name: str, rule: functions.FunctionRule) -> Attribute:
    known = None if name == ANY_NAME else sys.intern(name)
    return Attribute(
        known, rule.attributes[name], name in rule.surely_written, name in rule.perhaps_written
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
