"""`@tm.task`: marks written once, as annotations."""

import functools
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

from tensormap._native.runtime import (
    TASK_ATTRIBUTE,
    is_inert,
    mark_keywords,
    mark_positional,
    submit_marked,
)
from tensormap._runtime.calls import Arguments, Wrapped, call_now, require_eager
from tensormap._runtime.scope import current
from tensormap._runtime.tracking import MODES

_MARKS_BY_NAME: dict[str, type] = {name: mark for mark, name in MODES.items()}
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
    marks = _Marks(fn)

    @functools.wraps(fn)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        scope = current.get()
        if scope is None:
            return call_now(fn, args, kwargs)
        if not kwargs and not marks.tracks_a_default:  # the common case, made cheap
            return submit_marked(scope, fn, marks.positional, marks.rest, args)
        marked_args, marked_kwargs = marks.apply(args, kwargs)
        return scope.submit(fn, *marked_args, **marked_kwargs)

    setattr(wrapper, TASK_ATTRIBUTE, Wrapped(wrapper, fn, marks.apply))
    return wrapper


class _Marks:
    """A function's annotations, ready to be put on the arguments of a call."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        namespace = getattr(inspect.unwrap(fn), "__globals__", {})
        self.signature = _signature(fn)
        marked = [
            (p, _mark_in(p.annotation, namespace)) for p in self.signature.parameters.values()
        ]
        self.positional = tuple(mark for p, mark in marked if p.kind <= p.POSITIONAL_OR_KEYWORD)
        self.keywords = {
            p.name: mark
            for p, mark in marked
            if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        }
        self.rest = next((mark for p, mark in marked if p.kind == p.VAR_POSITIONAL), None)
        self.more = next((mark for p, mark in marked if p.kind == p.VAR_KEYWORD), None)
        self.tracks_a_default = any(mark and not is_inert(p.default) for p, mark in marked)

    def apply(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        if self.tracks_a_default:
            bound = self.signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        marked = mark_positional(self.positional, self.rest, args)
        return marked, mark_keywords(self.keywords, self.more, kwargs)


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
