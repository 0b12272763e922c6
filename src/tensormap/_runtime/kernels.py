"""`tm.div_grad` as a task: the kernel, with the marks that it knows its arguments to have."""

import functools
from collections.abc import Callable
from typing import Any

from tensormap import _kernels
from tensormap._calls.record import bind, unmarked
from tensormap._native.calls import TASK_ATTRIBUTE, In, InOut, Out, Reduce, TaskFunction
from tensormap._native.kernels import div_grad as _run_now
from tensormap._native.runtime import Submitter, current_scope
from tensormap._runtime.inline import run

KERNEL = _kernels.div_grad
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@functools.wraps(KERNEL)
def div_grad(
    dy: Any,
    x1: Any,
    x2: Any,
    *,
    out: Any = None,
    accumulate: bool = False,
    core_mask: int | None = None,
    needs: Any = (True, True),
) -> Any:
    scope = current_scope()
    if scope is None:
        try:
            return _run_now(dy, x1, x2, out, accumulate, core_mask, needs)
        except TypeError:  # marks and futures are rare here, so they are looked for only now
            call = bind(KERNEL, (dy, x1, x2), {"out": out}, only_marks=True)
            if not call.futures and not any(touch.marked for touch in call.touches):
                raise
        call.kwargs.update(accumulate=accumulate, core_mask=core_mask, needs=needs)
        return run(call)
    args, kwargs = _marked(
        dy, x1, x2, out=out, accumulate=accumulate, core_mask=core_mask, needs=needs
    )
    wait = getattr(scope, "wait", None)
    if wait is None:  # a capture
        return scope.submit(KERNEL, *args, **kwargs)
    # A direct call returns arrays, so it takes its turn among the tasks and waits.
    if isinstance(out := unmarked(out), tuple | list):
        out = tuple(map(unmarked, out))
    if isinstance(scope, Submitter):
        wait((*args, out))
        return run(bind(KERNEL, args, kwargs, only_marks=True))
    gradients = scope.submit(KERNEL, *args, **kwargs).result()
    for array in () if out is None else out:
        if array is not None:
            wait(array)
    return gradients if out is None else out


def _marked(
    dy: Any,
    x1: Any,
    x2: Any,
    *,
    out: Any = None,
    accumulate: Any = False,
    core_mask: Any = None,
    needs: Any = (True, True),
) -> Arguments:
    """All seven arguments, in the order in which the native task reads them."""
    written = InOut if accumulate else Out
    out = _remarked(out, lambda pair: pair)
    if isinstance(out, tuple | list):
        out = tuple(_remarked(array, written) if array is not None else None for array in out)
    args = tuple(_remarked(array, In) for array in (dy, x1, x2))
    return args, {"out": out, "accumulate": accumulate, "core_mask": core_mask, "needs": needs}


def _remarked(value: Any, mark: Callable[[Any], Any]) -> Any:
    """The kernel knows better than any mark but `Reduce`, which changes what it gets."""
    return value if type(value) is Reduce else mark(unmarked(value))


def _mark(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    return _marked(*args, **kwargs)


_marked.__qualname__ = "div_grad"  # for the message about a missing argument
div_grad.__module__ = "tensormap"
setattr(div_grad, TASK_ATTRIBUTE, TaskFunction(div_grad, KERNEL, adapt=_mark))
