"""Zarr arrays, which workers read and write a chunk (or shard) at a time.

Writes are versions like any other until a `wait` stores them. But Dask recovers from the loss of a
worker by running old tasks again, loads among them, and those must find what they found before. So
a chunk that was loaded is set aside before it is overwritten, until no such task can run again.
"""

import pickle
import weakref
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from zarr.core.sync import sync

from tensormap._layout import LogicalTensor
from tensormap.distributed._arenas import Span
from tensormap.distributed._blocks import Block, block_of, split
from tensormap.distributed._cluster import Cluster, Key
from tensormap.distributed._fragments import Assembly, Fragments
from tensormap.distributed._transfer import URGENT, Inputs
from tensormap.distributed._versions import Piece, Source, Storage
from tensormap.distributed._zarr_handles import Handle, array_at, require_reachable

Chunk = tuple[int, ...]  # its place in the grid


class ZarrStorage(Storage):
    """A Zarr array, addressed as if it lay in memory in C order."""

    def __init__(self, cluster: Cluster, handle: Handle) -> None:
        self.tensor = LogicalTensor(handle.array.shape, handle.array.dtype)
        super().__init__(self.tensor.nbytes)
        self._cluster = cluster
        self._folder = f".tensormap-{cluster.token}"
        self._loads: weakref.WeakValueDictionary[Chunk, Key] = weakref.WeakValueDictionary()
        self._loaded: set[Chunk] = set()  # since each was last stored
        self._times_stored: Counter[Chunk] = Counter()
        self._has_set_aside = False
        self.use(handle)

    def use(self, handle: Handle) -> None:
        self.handle, self.array, self.read_only = handle, handle.array, handle.read_only
        # With the token, workers do not take it for an earlier runtime's, whose store may be gone.
        self._pickled = pickle.dumps((self.array, self._cluster.token))

    def sources(
        self, pieces: list[Piece], view: Any, rank: int
    ) -> tuple[list[Source], list[Block]]:
        found, in_store = super().sources(pieces, view, rank)
        for wanted in in_store:
            for chunk in self._chunks_meeting(wanted):
                whole = self._block(chunk)
                key = self._loads.get(chunk)
                if key is None:
                    call = _load, self._pickled, chunk, self._aside(chunk)
                    key = self._loads[chunk] = self._cluster.add(
                        "load", rank, call, (), whole.nbytes
                    )
                    key.cached = True
                    self._loaded.add(chunk)
                found += [Source(x, key, 0, x.within(whole)) for x in split(whole, wanted)[0]]
        return found, []

    def changes(self, blocks: list[Block]) -> dict[Chunk, list[Piece]]:
        """The chunks that tasks have written within the blocks, each with all its pieces."""
        written = (part for block in blocks for part, version in self.settled(block) if version)
        chunks = {chunk for part in written for chunk in self._chunks_meeting(part)}
        return {chunk: self.settled(self._block(chunk)) for chunk in sorted(chunks)}

    def has_versions(self) -> bool:
        """Whether tasks have written, or are to write, what the store lacks."""
        return any(version for _, version in self.pieces(self.whole, ("void",)))

    def receive(self, changes: dict[Chunk, list[Piece]]) -> None:
        """Have the workers store the chunks."""
        add, array = self._cluster.add, self._pickled
        sources = {
            chunk: self.sources(pieces, None, URGENT)[0] for chunk, pieces in changes.items()
        }
        if loaded := [chunk for chunk in changes if chunk in self._loaded]:
            self._has_set_aside = True
            calls = [(_set_aside, array, chunk, self._aside(chunk)) for chunk in loaded]
            self._cluster.fetch([add("setaside", URGENT, call) for call in calls])
        stores = []
        for chunk in changes:
            self._loads.pop(chunk, None)
            self._times_stored[chunk] += 1
            self._loaded.discard(chunk)
            inputs = Inputs(self._cluster, URGENT)
            inputs.add(self, self._span(chunk, _after(chunk)), sources[chunk], [])
            with self._cluster.one_batch:
                call = _store, array, chunk, inputs.assembly()
                stores.append(add("store", URGENT, call, inputs.keys))
        self._cluster.fetch(stores)

    def clean_up(self) -> None:
        """Delete what was set aside. No load from before may run again after this."""
        self._loads.clear()
        self._loaded.clear()
        if self._has_set_aside:
            sync((self.array.store_path / self._folder).delete_dir())
            self._has_set_aside = False

    def _aside(self, chunk: Chunk) -> str:
        return f"{self._folder}/{self._times_stored[chunk]}"

    def _span(self, first: Chunk, stop: Chunk) -> Span:
        strides, region = self.tensor.strides, _region(self.array, first, stop)
        offset = sum(axis.start * stride for axis, stride in zip(region, strides, strict=True))
        shape = tuple(axis.stop - axis.start for axis in region)
        return Span(offset, shape, strides, self.tensor.itemsize)

    def _block(self, chunk: Chunk) -> Block:
        return block_of(*self._span(chunk, _after(chunk)))[0]

    def _chunks_meeting(self, block: Block) -> Iterator[Chunk]:
        """Halve the grid, and keep the halves that meet the block."""
        sizes = zip(self.array.shape, _chunk_shape(self.array), strict=True)
        boxes = [((0,) * self.tensor.ndim, tuple(-(-size // step) for size, step in sizes))]
        while boxes:
            first, stop = boxes.pop()
            if not split(block, block_of(*self._span(first, stop))[0])[0]:
                continue
            axis = next((i for i in range(len(first)) if stop[i] - first[i] > 1), None)
            if axis is None:
                yield first
                continue
            middle = (first[axis] + stop[axis]) // 2
            boxes.append(((*first[:axis], middle, *first[axis + 1 :]), stop))
            boxes.append((first, (*stop[:axis], middle, *stop[axis + 1 :])))


def _chunk_shape(array: Any) -> tuple[int, ...]:
    return tuple(array.shards or array.chunks)


def _after(chunk: Chunk) -> Chunk:
    return tuple(index + 1 for index in chunk)


def _region(array: Any, first: Chunk, stop: Chunk) -> tuple[slice, ...]:
    axes = zip(first, stop, _chunk_shape(array), array.shape, strict=True)
    return tuple(slice(low * step, min(high * step, size)) for low, high, step, size in axes)


# On the workers


@lru_cache(16)
def _open(pickled: bytes) -> Any:
    array, _ = pickle.loads(pickled)
    require_reachable(array)
    return array


def _copy_in(array: Any, folder: str) -> Any:
    return array_at(array, array.store_path / folder, {"write_empty_chunks": True})


def _load(pickled: bytes, chunk: Chunk, aside: str) -> Fragments:
    array = _open(pickled)
    region, earlier = _region(array, chunk, _after(chunk)), _copy_in(array, aside)
    values = array[region]
    # Second, since a chunk is set aside before it is overwritten.
    if sync((earlier.store_path / array.metadata.encode_chunk_key(chunk)).exists()):
        values = earlier[region]
    return Fragments([np.ascontiguousarray(values, array.dtype).reshape(-1).view(np.uint8)])


def _set_aside(pickled: bytes, chunk: Chunk, aside: str) -> Fragments:
    array = _open(pickled)
    region = _region(array, chunk, _after(chunk))
    _copy_in(array, aside)[region] = array[region]
    return Fragments(())


def _store(pickled: bytes, chunk: Chunk, assembly: Assembly, *inputs: Fragments) -> Fragments:
    array = _open(pickled)
    (arena,), ((_, span),) = assembly.build(inputs), assembly.spans
    array[_region(array, chunk, _after(chunk))] = arena.view(span, array.dtype)
    return Fragments(())
