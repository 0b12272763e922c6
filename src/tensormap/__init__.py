"""Run sequential code on slices of ordinary arrays in parallel, with the sequential result."""

from tensormap._checker import CheckError
from tensormap._graph_api import Graph
from tensormap._layout import LogicalTensor, Region, explain, overlaps
from tensormap._map import MapFullError, TensorMap
from tensormap._native import __version__ as __version__
from tensormap._parallel import parallel
from tensormap._runtime import (
    Future,
    In,
    InOut,
    Out,
    Runtime,
    TaskSkipped,
    capture,
    div_grad,
    native,
    task,
)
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
    "Region",
    "Runtime",
    "TaskSkipped",
    "TensorMap",
    "capture",
    "div_grad",
    "explain",
    "native",
    "overlaps",
    "parallel",
    "task",
]
