"""Per-thread state of other libraries, which a task takes over from the thread that submits it.

Context variables, torch's plain grad mode and the floating-point environment are copied natively.
The rest is captured here, as context managers. Those that `@contextmanager` makes start afresh
each time they are used as decorators, which is how a replayed task can enter them again.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ContextDecorator, ExitStack, contextmanager
from typing import Any, TypeVar

from tensormap._native.runtime import captures_changed

Manager = AbstractContextManager[Any]
Capture = Callable[[], Manager | None]
_CaptureT = TypeVar("_CaptureT", bound=Capture)

_AUTOCAST_DEVICES = ("cpu", "cuda", "mps", "xpu")
_registered: dict[Capture, Capture] = {}  # each of the user's, and the same with its result checked


def inherit(capture: _CaptureT) -> _CaptureT:
    """Have every later task inherit one more piece of its submitter's state.

    `capture()` runs at each `submit`. It returns a context manager for the task to run in, or None
    if there is nothing to set. A replayed task enters its manager once in each replay.

    >>> import contextlib, threading
    >>> local = threading.local()
    >>> @contextlib.contextmanager
    ... def using(unit):
    ...     before, local.unit = getattr(local, "unit", None), unit
    ...     try:
    ...         yield
    ...     finally:
    ...         local.unit = before
    >>> @tm.inherit
    ... def current_unit():
    ...     unit = getattr(local, "unit", None)
    ...     return unit and using(unit)
    >>> with tm.Runtime() as rt, using("km"):
    ...     unit = rt.submit(lambda: local.unit)
    >>> unit.result()
    'km'
    """
    if not callable(capture) or isinstance(capture, AbstractContextManager):
        raise TypeError(
            "inherit: expected a function that returns a context manager, "
            f"not {type(capture).__name__}"
        )

    def checked() -> Manager | None:
        manager: object = capture()
        if manager is None or isinstance(manager, AbstractContextManager):
            return manager
        raise TypeError(
            f"inherit: {getattr(capture, '__qualname__', capture)} must return a context manager "
            f"or None, not {type(manager).__name__}"
        )

    _registered.setdefault(capture, checked)
    captures_changed()
    return capture


def captures() -> tuple[Capture, ...]:
    """What `submit` calls for each task. The answer holds until an import or an `inherit`."""
    sklearn = sys.modules.get("sklearn._config")
    built_in = [_sklearn_capture(sklearn)] if hasattr(sklearn, "config_context") else []
    return (*built_in, *_registered.copy().values())


def run_inside(managers: Sequence[Manager], call: Callable[[], Any]) -> Any:
    """Run `call()` in all of `managers`, the first outermost."""
    if not managers:
        return call()
    first, rest = managers[0], managers[1:]
    if isinstance(first, ContextDecorator):
        return first(lambda: run_inside(rest, call))()
    with first:
        return run_inside(rest, call)


def capture_torch() -> Manager:
    """The calling thread's modes. The default device is one of the function modes."""
    torch = sys.modules["torch"]
    core = torch._C
    inference, grad = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
    cache = torch.is_autocast_cache_enabled()
    autocasts = [
        (device, torch.get_autocast_dtype(device))
        for device in _AUTOCAST_DEVICES
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    ]
    function_modes = list(map(core._get_function_stack_at, range(core._len_torch_function_stack())))
    dispatch_modes = list(map(core._get_dispatch_stack_at, range(core._len_torch_dispatch_stack())))

    def enter(stack: ExitStack) -> None:
        stack.enter_context(torch.inference_mode(inference))
        stack.enter_context(torch.set_grad_enabled(grad))  # second: inference mode sets it too
        for device, dtype in autocasts:
            stack.enter_context(torch.autocast(device, dtype, cache_enabled=cache))
        # Pushed, not entered: a mode's `__enter__` keeps its state in the mode, for one thread.
        for mode in function_modes:
            core._push_on_torch_function_stack(mode)
            stack.callback(core._pop_torch_function_stack)
        for mode in dispatch_modes:
            core._push_on_torch_dispatch_stack(mode)
            stack.callback(core._pop_torch_dispatch_stack, getattr(mode, "_mode_key", None))

    return _reusable(enter)


def _sklearn_capture(module: Any) -> Capture:
    # `get_config` copies, which would double the cost to a submit that has nothing to inherit.
    current = getattr(module, "_get_threadlocal_config", module.get_config)
    defaults = getattr(module, "_global_config", None)

    def capture() -> Manager | None:
        if current() == defaults:
            return None
        config = module.get_config()
        return _reusable(lambda stack: stack.enter_context(module.config_context(**config)))

    return capture


@contextmanager
def _reusable(enter: Callable[[ExitStack], object]) -> Iterator[None]:
    with ExitStack() as stack:
        enter(stack)
        yield
