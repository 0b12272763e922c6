"""Run sequential code on slices of ordinary arrays in parallel, with the sequential result."""

from tensormap._api import Runtime, capture
from tensormap._calls.rules import register
from tensormap._checker import CheckError
from tensormap._graph_api import Graph
from tensormap._layout import LogicalTensor, Region, explain, overlaps
from tensormap._layout.tiles import tiles
from tensormap._map import MapFullError, TensorMap
from tensormap._native import __version__ as __version__
from tensormap._native.calls import In, InOut, Out, Reduce
from tensormap._parallel import parallel
from tensormap._runtime.decorator import task
from tensormap._runtime.foreign import native
from tensormap._runtime.future import Future, TaskSkipped, result
from tensormap._runtime.inherited import inherit
from tensormap._runtime.kernels import div_grad
from tensormap._warnings import PerformanceWarning, RaceWarning

__all__ = [
    "CheckError",
    "Future",
    "Graph",
    "In",
    "InOut",
    "LogicalTensor",
    "MapFullError",
    "Out",
    "PerformanceWarning",
    "RaceWarning",
    "Reduce",
    "Region",
    "Runtime",
    "TaskSkipped",
    "TensorMap",
    "capture",
    "div_grad",
    "explain",
    "inherit",
    "native",
    "overlaps",
    "parallel",
    "register",
    "result",
    "task",
    "tiles",
]
