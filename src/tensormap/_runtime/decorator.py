"""`@tm.task`: a function whose calls are tasks."""

import functools
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any, Literal, overload

from tensormap._calls.annotations import Marks, marks_of, signature_of
from tensormap._calls.libraries import claim
from tensormap._calls.record import name_of, unmarked
from tensormap._native.calls import TASK_ATTRIBUTE, TaskFunction, forget_rules
from tensormap._native.runtime import MOST_WORKERS, call_task
from tensormap._runtime.options import integer

Function = Callable[..., Any]
Threads = int | Literal["all"] | None
_LAZY = (
    0x20 | 0x80 | 0x200
)  # the flags of a generator's, a coroutine's and an async generator's code

# `rt.submit(tm.task(f, priority=p), ...)` decorates one function again and again.
_known_marks: weakref.WeakKeyDictionary[Function, Marks] = weakref.WeakKeyDictionary()


@overload
def task(
    fn: Function, *, touches: Function | None = None, priority: int = 0, threads: Threads = None
) -> Function: ...
@overload
def task(
    fn: None = None, *, touches: Function | None = None, priority: int = 0, threads: Threads = None
) -> Callable[[Function], Function]: ...
def task(
    fn: Function | None = None,
    *,
    touches: Function | None = None,
    priority: int = 0,
    threads: Threads = None,
) -> Function:
    """Make calls to `fn` tasks, with arguments marked by its annotations.

    Inside a `with` block of a runtime or a capture, a call is submitted and returns a future.
    Outside one, and inside another task, it runs at once and returns its result. A mark given in
    the call wins over the annotation.

    `touches` takes the call's arguments and returns a list of marked views, which stand in for all
    that the task reaches through objects, closures and globals. Among ready tasks, those of higher
    `priority` start first. With `threads=n` or `"all"` the task takes that many workers' cores, for
    BLAS and OpenMP.

    >>> @tm.task
    ... def double(src: tm.In, dst: tm.Out):
    ...     dst[...] = 2 * src
    >>> a = np.arange(4)
    >>> with tm.Runtime():
    ...     _ = double(a[:2], a[2:])
    >>> a
    array([0, 1, 0, 2])
    """
    priority = integer("task", "priority", priority, -(2**31), 2**31 - 1)
    if isinstance(threads, str) and threads != "all":
        raise ValueError(f'task: threads must be a number or "all", not {threads!r}')
    if threads is not None and not isinstance(threads, str):
        threads = integer("task", "threads", threads, 1, MOST_WORKERS)
    if touches is not None and not callable(touches):
        raise TypeError(f"task: touches must be a function, not {type(touches).__name__}")
    if fn is None:
        return functools.partial(task, touches=touches, priority=priority, threads=threads)
    if not callable(fn):
        raise TypeError(f"task: expected a function, but got {type(fn).__name__}")

    @functools.wraps(fn)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return call_task(described, args, kwargs)

    stated = touches and _stated(fn, touches)
    described = TaskFunction(wrapper, fn, *_marks(fn), None, stated, threads, priority)
    setattr(wrapper, TASK_ATTRIBUTE, described)
    return wrapper


def _marks(fn: Function) -> Marks:
    if isinstance(fn, FunctionType) and (known := _known_marks.get(fn)):
        return known
    if getattr(getattr(fn, "__code__", None), "co_flags", 0) & _LAZY:
        raise TypeError(
            f"task: {name_of(fn)} is a generator or async function, whose body would run after the "
            "task had finished; call it from an ordinary function"
        )
    marks = marks_of(fn)
    if isinstance(fn, FunctionType):
        if claim(fn):
            forget_rules()
        _known_marks[fn] = marks
    return marks


def _stated(fn: Function, touches: Function) -> Function:
    """From a call's arguments to a function that gives what the call touches."""
    signature = signature_of(fn)
    has_defaults = any(each.default is not each.empty for each in signature.parameters.values())

    def ask(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        try:
            found = touches(*args, **kwargs)
        except Exception as error:
            error.add_note(f"in the `touches` of {name_of(fn)}, which takes the task's arguments")
            raise
        if isinstance(found, list | tuple) or hasattr(found, "__next__"):
            return list(found)
        if found is None or isinstance(found, int | float | str):
            kind = type(found).__name__
            raise TypeError(f"touches: that of {name_of(fn)} must give a list of views, not {kind}")
        return [found]

    def bound(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], list[Any]]:
        if kwargs or has_defaults:  # so that `touches` may name its parameters as it likes
            arguments = signature.bind(*args, **kwargs) if signature.parameters else None
            if arguments is not None:
                arguments.apply_defaults()
                args, kwargs = arguments.args, arguments.kwargs
            kwargs = {name: unmarked(value) for name, value in kwargs.items()}
        return functools.partial(ask, tuple(map(unmarked, args)), kwargs)

    return bound
