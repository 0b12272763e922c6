"""The decorator itself."""

import functools
import inspect
import operator
import sys
import warnings
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, ParamSpec, Protocol, Self, TypeVar, cast, overload

from tensormap._native.runtime import MOST_WORKERS, current_scope
from tensormap._parallel.explain import explain
from tensormap._parallel.twins import Twins
from tensormap._runtime.capture import BaseCapture
from tensormap._runtime.runtime import wait_for_call
from tensormap._warnings import PerformanceWarning

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class ParallelFunction(Protocol[P, R]):
    @property
    def __wrapped__(self) -> Callable[P, R]: ...
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type, /) -> "ParallelFunction[..., R]": ...
    def explain(self) -> str: ...


@overload
def parallel(fn: Callable[P, R], *, workers: int | None = None) -> ParallelFunction[P, R]: ...
@overload
def parallel(
    fn: None = None, *, workers: int | None = None
) -> Callable[[Callable[P, R]], ParallelFunction[P, R]]: ...
def parallel(fn: Any = None, *, workers: int | None = None) -> Any:
    """Run a NumPy function on all cores, with the same bits as NumPy.

    Its array expressions are fused, cut into tiles and run as native tasks. All else runs as
    written, in its turn. Functions of the same module that it calls are treated alike.
    `workers` counts the calling thread, and defaults to the CPUs that the process may use.
    `fn.explain()` says which lines were fused, and why the others were not.

    >>> @tm.parallel
    ... def smooth(u):
    ...     u[1:-1] = 0.5 * (u[:-2] + u[2:])
    >>> u = np.arange(1e6) ** 2
    >>> smooth(u)
    >>> u[:3].tolist()
    [0.0, 2.0, 5.0]
    """
    if workers is not None:
        if isinstance(workers, bool) or not hasattr(workers, "__index__"):
            raise TypeError(f"workers must be an integer or None, not {workers!r}")
        workers = operator.index(workers)
        if not 1 <= workers <= MOST_WORKERS:
            raise ValueError(f"workers must be from 1 to {MOST_WORKERS}, not {workers}")
    if fn is None:
        return functools.partial(parallel, workers=workers)
    if isinstance(fn, (staticmethod, classmethod)):
        return type(fn)(parallel(fn.__func__, workers=workers))
    if not callable(fn) or isinstance(fn, type):
        raise TypeError(f"tm.parallel takes a function, not {fn!r}")
    if isinstance(entry := getattr(getattr(fn, "explain", None), "__self__", None), _Entry):
        fn = entry.fn if getattr(fn, "__wrapped__", None) is entry.fn else fn
    entry = _Entry(fn, workers or 0)
    choose = entry.choose

    @functools.wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        return choose(call, args, kwargs)(*args, **kwargs)

    cast(Any, call).explain = entry.explain
    if sys.version_info >= (3, 12) and inspect.iscoroutinefunction(fn):
        inspect.markcoroutinefunction(call)
    return call


class _Entry:
    """Chooses what one call of a decorated function runs."""

    def __init__(self, fn: Callable[..., Any], workers: int) -> None:
        self.fn = fn
        self._function = fn.__func__ if isinstance(fn, MethodType) else fn
        self._twins = Twins(getattr(fn, "__module__", None), workers)
        self._warned = False

    def choose(
        self, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Callable[..., Any]:
        fn, function = self.fn, self._function
        scope = current_scope()
        if scope is not None:
            if isinstance(scope, BaseCapture):
                return functools.partial(scope.submit, call)
            wait_for_call(scope, fn, args, kwargs)
        if not isinstance(function, FunctionType):
            return self._plain("it is not a Python function")
        twin = self._twins.twin(function)
        if twin.code is None:
            return self._plain(twin.problem)
        if not twin.backoff.wants_call((*args, *kwargs.values()) if kwargs else args):
            return fn
        rewritten = twin.function(function)
        return MethodType(rewritten, fn.__self__) if isinstance(fn, MethodType) else rewritten

    def explain(self) -> str:
        """For each line that has run: whether it was fused, and if not, why."""
        if not isinstance(self._function, FunctionType):
            return f"{self._name()} runs as written: it is not a Python function"
        twins = list(self._twins.by_code.values())
        return "\n\n".join(map(explain, twins)) or f"{self._name()} has not been called"

    def _name(self) -> str:
        return getattr(self.fn, "__qualname__", None) or repr(self.fn)

    def _plain(self, problem: str) -> Callable[..., Any]:
        if not self._warned:
            warnings.warn(
                f"tm.parallel runs {self._name()} as written, because {problem}. Decorate a "
                "function that is defined in a file or a notebook, and has not been edited since.",
                PerformanceWarning,
                stacklevel=4,
            )
            self._warned = True
        return self.fn
