"""`tm.parallel`: NumPy functions, fused and run on all cores. docs/parallel.md has the method."""

from tensormap._native import fused
from tensormap._parallel import conditions, forms, rules, tiles
from tensormap._parallel.decorator import parallel
from tensormap._parallel.tiles import recording_tiles

__all__ = ["parallel", "recording_tiles"]

fused.configure(
    rules.rule_for,
    forms.describe,
    conditions.current,
    conditions.warn,
    tiles.record,
    forms.DESCRIBED,
    forms.PURE,
)
