"""The steps that turn a call into one whose arguments are all in plain sight."""

from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

from tensormap._calls.record import walk
from tensormap._native.calls import is_inert

Opened = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]


def open_partial(fn: "partial[Any]", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Opened:
    return fn.func, fn.args + args, fn.keywords | kwargs


def with_defaults(fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Opened:
    """Pass the defaults that hold something to track, as in `lambda tile=tile: ...`.

    Any other default is left alone: on a cluster, a copy of a sentinel would be another.
    """
    function = fn.__func__ if isinstance(fn, MethodType) else fn
    code, defaults = function.__code__, function.__defaults__ or ()
    given, first = len(args) + (function is not fn), code.co_argcount - len(defaults)
    by_position = defaults[given - first : code.co_posonlyargcount - first]
    if first <= given < code.co_posonlyargcount and any(map(_is_tracked, by_position)):
        args += by_position
    names = code.co_varnames[max(given, code.co_posonlyargcount) : code.co_argcount]
    by_name = dict(zip(reversed(names), reversed(defaults), strict=False))
    by_name.update(function.__kwdefaults__ or {})
    tracked = {
        key: value for key, value in by_name.items() if key not in kwargs and _is_tracked(value)
    }
    return fn, args, tracked | kwargs


def _is_tracked(value: Any) -> bool:
    if is_inert(value):
        return False
    found = walk(value, None, "")
    return bool(found.touches or found.futures)
