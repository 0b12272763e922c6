"""What a call's handles on Zarr data stand for on a cluster.

An array that is marked, or that the runtime has opened, stands for its tensor: it has versions, and
the task gets a NumPy array. Any other handle goes to the task as it is, which then uses the store
itself. Such a *place*, like a `Region`, has no versions, so its tasks really run in order.
"""

from typing import Any, NamedTuple, cast

from tensormap._calls.record import Touch, unmarked
from tensormap._calls.stores import STORE_TILE, parts_for, route_of
from tensormap._layout import Region
from tensormap.distributed._memory import Memory
from tensormap.distributed._views import is_zarr


class StoreUses(NamedTuple):
    places: list[Touch]
    rest: list[tuple[Touch, Any]]  # each with what the call holds for it
    writes: bool  # to a store, itself
    needs_download: bool  # it reads a store that lacks what tasks have written


def store_uses(touches: list[Touch], memory: Memory) -> StoreUses:
    regions = [touch for touch in touches if isinstance(touch.value, Region)]
    places = [touch for touch in regions if touch.value.tile != STORE_TILE]
    written = {touch.value for touch in regions if touch.mode != "In"}
    rest, writes, needs_download = [], False, False
    for touch in touches:
        handle = touch.value
        if touch.is_view or not (parts := parts_for(type(handle))):
            rest += [] if isinstance(handle, Region) else [(touch, handle)]
        elif not hasattr(handle, "store_path"):  # HDF5's, which pickling refuses
            continue
        elif is_zarr(handle) and memory.stands_for_tensor(touch):
            rest.append(
                (memory.as_view(touch._replace(mode=_mode(parts, handle, written))), handle)
            )
        else:
            mode = _mode(parts, handle, written)
            if not memory.can_use_directly(handle, mode != "In", touch.name):
                continue
            own = [*map(unmarked, cast("list[Any]", parts(handle, True)))]
            places += [touch._replace(value=each, mode=mode, identity=None) for each in own]
            writes |= mode != "In"
            for storage in memory.opened_within(route_of(handle).place):
                if mode != "In":
                    raise ValueError(
                        f"submit: the task may write to {touch.name}, which holds an array that "
                        "rt.open_zarr has opened; pass that array, or mark this tm.In"
                    )
                places.append(touch._replace(value=storage.tensor, mode="In", identity=None))
                needs_download |= storage.has_versions()
    return StoreUses(places, rest, writes, needs_download)


def _mode(parts: Any, handle: Any, written: set[Region]) -> Any:
    """On one machine Out only orders the tasks on a handle, and each may write a part."""
    return (
        "InOut"
        if any(isinstance(p, Region) and p in written for p in parts(handle, True))
        else "In"
    )
