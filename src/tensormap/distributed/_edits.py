"""Noticing that the program has changed an array whose newest values are still on the cluster.

On one machine that is fine once the array's tasks are done. Here later tasks would miss the change
and a wait would overwrite it. Nobody knows which bytes were assigned, so it can only be reported.
"""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensormap.distributed._blocks import Block, Bytes, pack
from tensormap.distributed._table import VersionTable
from tensormap.distributed._views import memory_at

Owner = Callable[[], Any]  # gives what keeps the memory alive, or None once it has been freed
_WHOLE = 1 << 16  # bytes that are their own sample
_SAMPLES, _SAMPLE_BYTES = 256, 16


class _Watch(NamedTuple):
    block: Block
    owner: Owner
    digest: bytes | None
    sampled: bool = False


class Edits:
    """All bytes are hashed only if the program hears of a task's end before they are downloaded."""

    def __init__(self, whole: Block) -> None:
        self._table: VersionTable[_Watch | None] = VersionTable(whole, None)
        self.unhashed: list[_Watch] = []
        self.found = False

    def watch(self, block: Block, owner: Owner) -> None:
        """From now on the driver's bytes are out of date here."""
        self._assign(block, watch := _Watch(block, owner, digest_at(block, True), sampled=True))
        self.unhashed.append(watch)

    def start(self) -> None:
        """The program is about to learn that some task is done."""
        unhashed, self.unhashed = self.unhashed, []
        for watch in unhashed:
            if (_alive := watch.owner()) is not None:
                for part in self._left_of(watch):
                    if not (watch.sampled and _differs(watch)):  # or else `check` is to find that
                        self._table.assign(part, _Watch(part, watch.owner, digest_at(part)))

    def check(self, block: Block) -> None:
        """These bytes are about to be overwritten. Sets `found` if the program has changed them."""
        for watch in self._assign(block, None):
            if (_alive := watch.owner()) is not None:
                self.found |= _differs(watch)

    def release(self, block: Block) -> None:
        """The driver's bytes are up to date here, or have been freed."""
        self._assign(block, None)

    def _assign(self, block: Block, new: _Watch | None) -> list[_Watch]:
        """Returns the hashed watches that it cut into. What is left of them is hashed anew."""
        displaced = self._table.assign(block, new)
        hashed = [*{id(old): old for _, old in displaced if old and old.digest}.values()]
        for watch in hashed:
            self.unhashed.append(rest := _Watch(watch.block, watch.owner, None))
            for part in self._left_of(watch):
                self._table.assign(part, rest)
        return hashed

    def _left_of(self, watch: _Watch) -> list[Block]:
        return [part for part, now in self._table.lookup(watch.block) if now is watch]


def _differs(watch: _Watch) -> bool:
    return digest_at(watch.block, watch.sampled) != watch.digest


def digest_at(block: Block, sampled: bool = False) -> bytes:
    """Of the driver's bytes, or of a few that are spread over them."""
    memory, relative = memory_at(block), block.shifted(-block.start)
    if not sampled or block.nbytes <= _WHOLE:
        return digest_of(pack(relative, memory) if block.axes else memory)
    runs, length = relative.of(memory), min(block.run, _SAMPLE_BYTES)
    starts = np.arange(_SAMPLES) * ((block.nbytes - 1) // (_SAMPLES - 1))
    *rows, columns = np.unravel_index(starts[:, None], runs.shape)
    return digest_of(runs[(*rows, np.minimum(columns, block.run - length) + np.arange(length))])


def digest_of(data: Bytes) -> bytes:
    return hashlib.sha256(data.data).digest()
