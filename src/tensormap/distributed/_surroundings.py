"""What a task inherits from its submitter, as context managers that a worker can enter."""

import pickle
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from tensormap._runtime.inherited import capture_torch, captures, run_inside
from tensormap.distributed._pickling import Pickler

Surroundings = tuple[dict[str, Any], bytes | None, bytes | None]  # NumPy's, torch's, the others


def surroundings() -> Surroundings:
    """The calling thread's. Torch's are apart, since a worker may have no torch."""
    others = [manager for capture in captures() if (manager := capture()) is not None]
    try:
        return (
            {**np.geterr(), "call": np.geterrcall()},
            _Managers().pickled([capture_torch()]) if _torch_has_modes() else None,
            _Managers().pickled(others) if others else None,
        )
    except Exception as error:
        raise TypeError(
            f"submit: what the task inherits cannot be pickled for a worker: {error}"
        ) from error


def run_in(inherited: Surroundings, call: Callable[[], Any]) -> Any:
    errors, torch, others = inherited
    pickles = torch if torch and find_spec("torch") else None, others
    managers = [each for data in pickles if data for each in pickle.loads(data)]
    with np.errstate(**errors):
        return run_inside(managers, call)


def _torch_has_modes() -> bool:
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    stacks = torch._C._len_torch_function_stack() or torch._C._len_torch_dispatch_stack()
    unusual = torch.is_inference_mode_enabled() or torch._C._is_any_autocast_enabled() or stacks
    return bool(unusual) or not torch.is_grad_enabled()


class _Managers(Pickler):
    """What `@contextmanager` makes holds a generator, so it travels as the call that made it."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, AbstractContextManager) or not hasattr(value, "gen"):
            return super().reducer_override(value)
        made: Any = value
        module = sys.modules.get(made.func.__module__)
        maker: Any = getattr(module, made.func.__qualname__, None)
        if getattr(maker, "__wrapped__", None) is not made.func:
            return partial(made.__class__, made.func, made.args, made.kwds), ()
        return partial(maker, *made.args, **made.kwds), ()
