"""`tm.div_grad` as a task: the kernel, with the marks that it knows its arguments to have."""

import functools
from typing import Any

from tensormap import _kernels
from tensormap._native.kernels import div_grad as _run_now
from tensormap._native.runtime import TASK_ATTRIBUTE, Engine, In, InOut, Out, set_div_grad
from tensormap._runtime.calls import Arguments, Wrapped, bind
from tensormap._runtime.scope import current
from tensormap._runtime.tracking import MODES

_kernel = _kernels.div_grad


@functools.wraps(_kernel)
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
    scope = current.get()
    if scope is None:
        try:
            return _run_now(dy, x1, x2, out, accumulate, core_mask, needs)
        except TypeError:  # marks and futures are rare here, so they are looked for only now
            call = bind(_kernel, (dy, x1, x2), {"out": out})
            if not call.promised and not any(item.marked for item in call.tracked):
                raise
        call.kwargs.update(accumulate=accumulate, core_mask=core_mask, needs=needs)
        return call()
    args, kwargs = _marked(
        dy, x1, x2, out=out, accumulate=accumulate, core_mask=core_mask, needs=needs
    )
    wait = getattr(scope, "wait", None)
    if wait is None:  # a capture
        return scope.submit(_kernel, *args, **kwargs)
    # A direct call returns arrays, so it takes its turn among the tasks and waits.
    if isinstance(scope, Engine):
        wait((*args, kwargs["out"]))
        return bind(_kernel, args, kwargs)()
    gradients = scope.submit(_kernel, *args, **kwargs).result()
    for array in () if out is None else out:
        if array is not None:
            wait(array)
    return gradients if out is None else tuple(out)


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
    out = _unmarked(out)
    if isinstance(out, tuple | list):
        out = tuple(written(_unmarked(array)) if array is not None else None for array in out)
    args = In(_unmarked(dy)), In(_unmarked(x1)), In(_unmarked(x2))
    return args, {"out": out, "accumulate": accumulate, "core_mask": core_mask, "needs": needs}


def _unmarked(value: Any) -> Any:
    return value.value if type(value) in MODES else value


def _mark(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    return _marked(*args, **kwargs)


_marked.__qualname__ = "div_grad"  # for the message about a missing argument
div_grad.__module__ = "tensormap"
setattr(div_grad, TASK_ATTRIBUTE, Wrapped(div_grad, _kernel, _mark))
set_div_grad(_kernel)
