"""The same program on a Dask cluster.

Analysis stays on the driver (`_order`). Each write makes a new immutable version of a region
(`_versions`), so a Dask task (`_remote_call`, `_worker`) depends only on the producers of what it
reads, and running it twice is harmless. Dask schedules, transfers and recovers (`_cluster`).
"""

from tensormap.distributed._requirements import require as _require

_require("distributed", "tensormap.distributed")

from tensormap.distributed._runtime import DaskRuntime  # noqa: E402

__all__ = ["DaskRuntime"]
