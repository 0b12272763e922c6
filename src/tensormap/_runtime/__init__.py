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

_native.hide_frames_under(os.path.dirname(task.__code__.co_filename) + os.sep)
