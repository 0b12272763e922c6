"""Run sequential code on slices of ordinary arrays in parallel, with the sequential result."""

from importlib import import_module
from typing import Any

from tensormap._native import __version__ as __version__

_HOMES = {
    "_layout": ["LogicalTensor", "Region", "explain", "overlaps"],
    "_map": ["MapFullError", "TensorMap"],
    "_runtime": ["Future", "In", "InOut", "Out", "Runtime", "TaskSkipped", "capture", "div_grad", "native", "task"],
    "_graph": ["Graph"],
    "_checker": ["CheckError"],
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            value = globals()[name] = getattr(import_module(f"tensormap.{home}"), name)
            return value
    raise AttributeError(f"module 'tensormap' has no attribute {name!r}")
