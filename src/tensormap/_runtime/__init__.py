"""Tasks: marking their arguments, running them in parallel, capturing and replaying them."""

import os

from tensormap._native import runtime as _native
from tensormap._native.runtime import In, InOut, Out
from tensormap._runtime.capture import capture
from tensormap._runtime.decorator import task
from tensormap._runtime.foreign import native
from tensormap._runtime.future import Future, TaskSkipped
from tensormap._runtime.kernels import div_grad
from tensormap._runtime.runtime import Runtime

__all__ = [
    "Future",
    "In",
    "InOut",
    "Out",
    "Runtime",
    "TaskSkipped",
    "capture",
    "div_grad",
    "native",
    "task",
]

_package = os.path.dirname(os.path.dirname(task.__code__.co_filename))
_native.hide_frames_under(
    tuple(os.path.join(_package, folder, "") for folder in ("_runtime", "distributed"))
)
