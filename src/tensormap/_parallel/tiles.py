"""Records the tiles of fused statements as tasks, for `tensormap run`."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from tensormap._layout import LogicalTensor
from tensormap._native.runtime import usable_cpus
from tensormap._parallel.twins import Place
from tensormap._recording import Argument, Mode, Recording, TaskRecord

_MOST_TASKS = 100_000

_View = tuple[int, tuple[int, ...], tuple[int, ...], int]  # address, shape, strides, item size
# Place, worker, start and end in nanoseconds, what it reads and what it writes.
_Tile = tuple[Place, int, int, int, list[_View], list[_View]]

_open: list[tuple[Recording, list[_Tile]]] = []


@contextmanager
def recording_tiles() -> Iterator[Recording]:
    """Gives a recording that holds, once the block has ended, the tiles that ran meanwhile."""
    recording = Recording(cpus=usable_cpus())
    tiles: list[_Tile] = []
    entry = recording, tiles
    _open.append(entry)
    try:
        yield recording
    finally:
        _open[:] = [other for other in _open if other is not entry]
        recording.tasks = _tasks(tiles)


def is_recording() -> bool:
    return bool(_open)


def record(tiles: list[_Tile], workers: int) -> None:
    """One batch, in the order of submission."""
    for recording, kept in _open:
        room = max(_MOST_TASKS - len(kept), 0)
        kept += tiles[:room]
        recording.dropped += len(tiles[room:])
        recording.workers = max(recording.workers, workers)


def _tasks(tiles: list[_Tile]) -> list[TaskRecord]:
    origin = min((tile[2] for tile in tiles), default=0) - 1

    @functools.cache
    def argument(name: str, mode: Mode, view: _View) -> Argument:
        address, shape, strides, itemsize = view
        interface = {"data": (address, True), "shape": shape, "strides": strides, "version": 3}
        holder = SimpleNamespace(__array_interface__={**interface, "typestr": f"|V{itemsize}"})
        return Argument(
            name, mode, True, LogicalTensor.of(np.asarray(holder))
        )  # which reads nothing

    tasks = []
    for place, worker, start, end, reads, writes in tiles:
        arguments = [argument(f"source {i + 1}", "In", view) for i, view in enumerate(reads)]
        arguments += [argument("target", "Out", view) for view in writes]
        began = (start - origin) / 1e9
        tasks.append(
            TaskRecord(
                place.function,
                place.file,
                place.statement_line,
                tuple(arguments),
                native=True,
                status="done",
                worker=worker,
                submitted=began,
                start=began,
                end=(end - origin) / 1e9,
            )
        )
    return tasks
