"""The dependency map, for those who schedule tasks themselves."""

from tensormap._native import layout
from tensormap._native.layout import MapFullError

__all__ = ["MapFullError", "TensorMap"]


class TensorMap(layout.TensorMap):
    """The live accesses of a program's tasks: which earlier tasks must a new one follow?

    Task ids are 64-bit and never decrease. With a `capacity`, memory is fixed now, and a call that
    would exceed that many live entries raises `MapFullError`; with None the map grows. `method` is
    as in `overlaps`. The map keeps no view alive, and threads may share it.

    >>> a = tm.LogicalTensor((8, 8))
    >>> deps = tm.TensorMap()
    >>> deps.add_task(0, writes=[a[:, :4]]), deps.add_task(1, writes=[a[:, 4:]])
    ([], [])
    >>> deps.add_task(2, reads=[a[3]])
    [0, 1]
    >>> deps.finish(1)
    >>> deps.lookup_all(a), deps.users(a)
    ([0], [0, 2])
    """

    __slots__ = ()


MapFullError.__module__ = "tensormap"
MapFullError.__doc__ = """A `TensorMap` of fixed capacity has no room. The call changed nothing.

>>> deps = tm.TensorMap(capacity=1)
>>> deps.insert(tm.Region(1, 0, 8), task=0)
>>> try:
...     deps.insert(tm.Region(1, 8, 8), task=1)
... except tm.MapFullError:
...     deps.retire(1)
>>> len(deps)
0
"""
