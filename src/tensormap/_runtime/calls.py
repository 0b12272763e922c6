"""The general path of `submit`: from any function and arguments to a call that is ready to run."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from tensormap._checker.memory import memories
from tensormap._native.runtime import TASK_ATTRIBUTE, all_unmarked, is_inert, make_task
from tensormap._runtime.containers import CONTAINERS, map_items
from tensormap._runtime.future import Future, TaskSkipped
from tensormap._runtime.tracking import Promised, Scanner, Tracked

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_LAZY = inspect.CO_COROUTINE | inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


class Wrapped(NamedTuple):
    """What a function that tensormap has wrapped says about itself."""

    wrapper: Callable[..., Any]  # functools.wraps copies attributes, so this may be another's
    fn: Callable[..., Any]
    mark: Callable[[tuple[Any, ...], dict[str, Any]], Arguments]


class Call(NamedTuple):
    """A call with its marks taken off, and what they said."""

    fn: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    tracked: list[Tracked]
    promised: list[Promised]
    on_device: list[Tracked]
    logical: bool

    def __call__(self) -> Any:
        """Make the call here and now, with each future replaced by its result."""
        if not self.promised:
            return self.fn(*self.args, **self.kwargs)
        fn, args, kwargs = _with_results((self.fn, self.args, self.kwargs), {})
        watched = [item for promised in self.promised for item in promised.overtaken]
        contents = [_contents(item.value) for item in watched]
        result = fn(*args, **kwargs)
        for item, before in zip(watched, contents, strict=True):
            if _contents(item.value) != before:
                raise RuntimeError(
                    f"{name_of(fn)} wrote to {item.name}, a view that an earlier task returned of "
                    "an argument marked In, and a later task may have read it too soon; mark that "
                    "argument InOut, or pass the view itself instead of the future"
                )
        return result

    def as_task(self, native: bool = True, kept: bool = False) -> Future[Any]:
        """Raises if it is a native call with wrong arguments."""
        if self.promised:
            return make_task(self, (), {}, self.tracked, False, kept)
        native = native and not self.logical and not self.on_device
        return make_task(self.fn, self.args, self.kwargs, self.tracked, native, kept)

    def require_host(self, operation: str) -> None:
        for item in self.on_device:
            raise ValueError(
                f"{operation}: {item.name} of {name_of(self.fn)} is on device "
                f"{getattr(item.value, 'device', 'memory')}; tasks run on the CPU's memory alone "
                "(tm.capture and tm.TensorMap can analyse such tensors)"
            )


def bind(fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    """Apply the argument rules."""
    if not callable(fn):
        raise TypeError(f"submit: the task must be callable, but it is of type {type(fn).__name__}")
    fn, args, kwargs = _unwrap(fn, args, kwargs)
    require_eager(fn, "submit")
    scanner = Scanner()
    code = getattr(fn, "__code__", None)
    skipped = isinstance(fn, MethodType)
    kwargs = _defaults(fn, len(args) + skipped) | kwargs
    fn = scanner.scan(fn, None, "self")
    args = tuple(
        scanner.scan(value, None, parameter_name(code, position, skipped))
        for position, value in enumerate(args)
    )
    kwargs = {name: scanner.scan(value, None, name) for name, value in kwargs.items()}
    found = scanner.tracked, scanner.promised, scanner.on_device, scanner.logical
    return Call(fn, args, kwargs, *found)


def call_now(fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call `fn` as a task would, outside any runtime."""
    if all_unmarked(args) and (not kwargs or all_unmarked(kwargs.values())):
        return fn(*args, **kwargs)
    return bind(fn, tuple(args), dict(kwargs))()


def require_eager(fn: Any, operation: str) -> None:
    code = getattr(fn, "__code__", None)
    if isinstance(code, CodeType) and code.co_flags & _LAZY:
        raise TypeError(
            f"{operation}: {name_of(fn)} is a generator or async function, whose body would run "
            "after the task had finished; call it from an ordinary function"
        )


def name_of(fn: Any) -> str:
    if isinstance(fn, Call):
        return name_of(fn.fn)
    return str(getattr(fn, "__name__", type(fn).__name__))


def parameter_name(code: Any, position: int, skipped: int = 0) -> str:
    """What a positional argument is called, if the function's code says."""
    if isinstance(code, CodeType) and position + skipped < code.co_argcount:
        return code.co_varnames[position + skipped]
    return f"argument {position + 1}"


def _unwrap(fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, *Arguments]:
    """Open partials and our own wrappers, so that the marks of the function inside apply."""
    while type(fn) is partial:
        fn, args, kwargs = fn.func, fn.args + args, fn.keywords | kwargs
    wrapped = getattr(fn, TASK_ATTRIBUTE, None)
    if not isinstance(wrapped, Wrapped):
        return fn, args, kwargs
    if isinstance(fn, MethodType) and fn.__func__ is wrapped.wrapper:
        fn, args = fn.__func__, (fn.__self__, *args)
    if fn is not wrapped.wrapper:
        return fn, args, kwargs
    return _unwrap(wrapped.fn, *wrapped.mark(args, kwargs))


def _defaults(fn: Any, given: int) -> dict[str, Any]:
    """The defaults that may hold an array, as in `lambda tile=tile: ...`, after `given` others."""
    fn = fn.__func__ if isinstance(fn, MethodType) else fn
    if not isinstance(fn, FunctionType) or not (fn.__defaults__ or fn.__kwdefaults__):
        return {}
    code = fn.__code__
    names = code.co_varnames[max(given, code.co_posonlyargcount) : code.co_argcount]
    pairs = zip(reversed(names), reversed(fn.__defaults__ or ()), strict=False)
    defaults = dict(pairs) | (fn.__kwdefaults__ or {})
    return {name: value for name, value in defaults.items() if _is_tracked(value)}


def _is_tracked(value: Any) -> bool:
    """Any other default is not passed: on a cluster, a copy of a sentinel would be another."""
    if is_inert(value):
        return False
    scanner = Scanner(strict=False)
    scanner.scan(value, None, "")
    return bool(scanner.tracked or scanner.promised)


def _contents(view: Any) -> list[bytes]:
    return [memory.bytes().tobytes() for memory in memories(view)]


def _with_results(value: Any, seen: dict[int, tuple[Any, Any]]) -> Any:
    if isinstance(value, Promised):
        try:
            return value.future.result()
        except Exception as error:
            if not value.future.done():
                raise
            raise TaskSkipped(f"the future passed as {value.name} has no result") from error
    if not isinstance(value, CONTAINERS):
        return value
    if id(value) not in seen:
        seen[id(value)] = value, value  # for a container that holds itself
        seen[id(value)] = value, map_items(value, lambda _, item: _with_results(item, seen))
    return seen[id(value)][1]
