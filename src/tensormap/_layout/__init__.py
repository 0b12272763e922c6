"""Views of memory, real or not, and whether two of them share a byte."""

from tensormap._layout.explanation import explain
from tensormap._layout.logical import LogicalTensor
from tensormap._layout.region import Region
from tensormap._native.layout import overlaps

__all__ = ["LogicalTensor", "Region", "explain", "overlaps"]
