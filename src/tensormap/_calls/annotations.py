"""Marks that are written once, as a function's annotations."""

import inspect
import re
import sys
import types
import typing
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from tensormap._calls.record import MARKS, MODES
from tensormap._recording import Mode

_LEADING_MARK = re.compile(r"""['"]?(?:\w+\.)*(InOut|In|Out|Reduce)\b""")
_WRITING_MARK = re.compile(r"\b(InOut|Out|Reduce)\b")


class Marks(NamedTuple):
    """Each parameter's mark or None, as `TaskFunction` takes them."""

    positional: tuple[type | None, ...]
    keywords: dict[str, type | None]
    rest: type | None
    more: type | None


def marks_of(fn: Callable[..., Any]) -> Marks:
    namespace = getattr(inspect.unwrap(fn), "__globals__", {})
    marked = [(p, _mark_in(p.annotation, namespace)) for p in signature_of(fn).parameters.values()]
    return Marks(
        tuple(mark for p, mark in marked if p.kind <= p.POSITIONAL_OR_KEYWORD),
        {p.name: mark for p, mark in marked if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)},
        next((mark for p, mark in marked if p.kind == p.VAR_POSITIONAL), None),
        next((mark for p, mark in marked if p.kind == p.VAR_KEYWORD), None),
    )


def is_marked_written(fn: types.FunctionType, parameter: str) -> bool:
    """Whether its annotation names `Out`, `InOut` or `Reduce`."""
    if sys.version_info >= (3, 14):
        import annotationlib

        annotations = annotationlib.get_annotations(fn, format=annotationlib.Format.FORWARDREF)
    else:
        annotations = fn.__annotations__
    return bool(_WRITING_MARK.search(str(annotations.get(parameter, ""))))


def signature_of(fn: Callable[..., Any]) -> inspect.Signature:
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
            return MARKS[cast("Mode", found[1])] if found else None
    origin = typing.get_origin(annotation) or annotation
    if origin in (typing.Annotated, typing.Union, types.UnionType):
        parts = (part for part in typing.get_args(annotation) if not isinstance(part, str))
        marks = {_mark_in(part, namespace) for part in parts} - {None}
        return marks.pop() if len(marks) == 1 else None
    return next((mark for mark in MODES if origin is mark), None)
