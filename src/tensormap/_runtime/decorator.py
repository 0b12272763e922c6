"""`@tm.task`: marks written once, as annotations."""

import functools
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

from tensormap._native.runtime import TASK_ATTRIBUTE, is_inert, mark_keywords, mark_positional
from tensormap._runtime.calls import Arguments, Wrapped, call_now, require_eager
from tensormap._runtime.scope import current
from tensormap._runtime.tracking import MODES

_MARKS_BY_NAME = {name: mark for mark, name in MODES.items()}
_LEADING_MARK = re.compile(r"""['"]?(?:\w+\.)*(InOut|In|Out)\b""")


def task(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Make calls to `fn` tasks, with arguments marked by its annotations.

    Inside a `with` block of a runtime or a capture, a call is submitted and returns a future.
    Outside one, and inside another task, it runs at once and returns its result. A mark given in
    the call wins over the annotation.

    >>> @tm.task
    ... def double(src: tm.In, dst: tm.Out):
    ...     dst[...] = 2 * src
    >>> a = np.arange(4)
    >>> with tm.Runtime():
    ...     _ = double(a[:2], a[2:])
    >>> a
    array([0, 1, 0, 2])
    """
    if not callable(fn):
        raise TypeError(f"task: expected a function, but got {type(fn).__name__}")
    require_eager(fn, "task")
    mark = _marker(fn)

    @functools.wraps(fn)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        scope = current.get()
        if scope is None:
            return call_now(fn, args, kwargs)
        args, kwargs = mark(args, kwargs)
        return scope.submit(fn, *args, **kwargs)

    setattr(wrapper, TASK_ATTRIBUTE, Wrapped(wrapper, fn, mark))
    return wrapper


def _marker(fn: Callable[..., Any]) -> Callable[[tuple[Any, ...], dict[str, Any]], Arguments]:
    """The function that puts `fn`'s annotations on the arguments of a call."""
    namespace = getattr(inspect.unwrap(fn), "__globals__", {})
    signature = _signature(fn)
    parameters = signature.parameters.values()
    marks = {p.name: _mark_in(p.annotation, namespace) for p in parameters}
    positional = tuple(marks[p.name] for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD)
    keywords = {
        p.name: marks[p.name]
        for p in parameters
        if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
    }
    rest = next((marks[p.name] for p in parameters if p.kind == p.VAR_POSITIONAL), None)
    more = next((marks[p.name] for p in parameters if p.kind == p.VAR_KEYWORD), None)
    tracks_a_default = any(marks[p.name] and not is_inert(p.default) for p in parameters)

    def mark(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        if tracks_a_default:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        if kwargs:
            kwargs = mark_keywords(keywords, more, kwargs)
        return mark_positional(positional, rest, args), kwargs

    return mark


def _signature(fn: Callable[..., Any]) -> inspect.Signature:
    try:
        if sys.version_info >= (3, 14):  # annotations are evaluated now, and may name the unknown
            from annotationlib import Format

            return inspect.signature(fn, annotation_format=Format.FORWARDREF)
        return inspect.signature(fn)
    except ValueError:  # a built-in with no signature
        return inspect.Signature()


def _mark_in(annotation: Any, namespace: dict[str, Any]) -> type | None:
    """The mark in `tm.In`, `tm.In[T]`, `tm.In | None` or `Annotated[T, tm.In]`, or their text."""
    annotation = getattr(annotation, "__forward_arg__", annotation)
    if isinstance(annotation, str):
        try:
            return _mark_in(eval(annotation, namespace), namespace)
        except Exception:  # it names something local, or imported for type checkers alone
            found = _LEADING_MARK.match(annotation)
            return _MARKS_BY_NAME[found[1]] if found else None
    origin = typing.get_origin(annotation) or annotation
    if origin in (typing.Annotated, typing.Union, types.UnionType):
        parts = (part for part in typing.get_args(annotation) if not isinstance(part, str))
        marks = {_mark_in(part, namespace) for part in parts} - {None}
        return marks.pop() if len(marks) == 1 else None
    return next((mark for mark in MODES if origin is mark), None)
