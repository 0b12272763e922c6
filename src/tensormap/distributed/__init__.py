"""The same program on a Dask cluster.

Analysis stays on the driver (`_order`). Each write makes a new immutable version of a region
(`_versions`), so a Dask task (`_shipment`, `_worker`) depends only on the producers of what it
reads, and running it twice is harmless. Dask schedules, transfers and recovers (`_cluster`).
"""

try:
    import distributed as _distributed  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"tensormap.distributed needs Dask ({error}); "
        "install it with: pip install 'tensormap-runtime[dask]'"
    ) from error

from tensormap.distributed._runtime import DaskRuntime

__all__ = ["DaskRuntime"]
