"""Noticing that the program has changed an array whose newest values are still on the cluster.

On one machine that is fine once the array's tasks are done. Here later tasks would miss the change
and a wait would overwrite it. Nobody knows which bytes were assigned, so it can only be reported.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from tensormap.distributed._blocks import Block
from tensormap.distributed._table import VersionTable

Owner = Callable[[], Any]  # gives what keeps the memory alive, or None once it has been freed


class _Watch(NamedTuple):
    block: Block
    owner: Owner
    digest: bytes | None  # None until the program may have learnt that a task is done


class Edits:
    """Bytes are hashed only if the program hears of a task's end before they have come home."""

    def __init__(self, whole: Block, digest: Callable[[Block], bytes]) -> None:
        self._table: VersionTable[_Watch | None] = VersionTable(whole, None)
        self._digest = digest
        self.unhashed: list[_Watch] = []
        self.found = False

    def watch(self, block: Block, owner: Owner) -> None:
        """From now on the driver's bytes are out of date here."""
        self._assign(block, watch := _Watch(block, owner, None))
        self.unhashed.append(watch)

    def start(self) -> None:
        """The program is about to learn that some task is done."""
        unhashed, self.unhashed = self.unhashed, []
        for watch in unhashed:
            if (_alive := watch.owner()) is not None:
                for part in self._left_of(watch):
                    self._table.assign(part, _Watch(part, watch.owner, self._digest(part)))

    def check(self, block: Block) -> None:
        """These bytes are about to be overwritten. Sets `found` if the program has changed them."""
        for watch in self._assign(block, None):
            if (_alive := watch.owner()) is not None:
                self.found |= self._digest(watch.block) != watch.digest

    def release(self, block: Block) -> None:
        """The driver's bytes are up to date here, or have been freed."""
        self._assign(block, None)

    def _assign(self, block: Block, new: _Watch | None) -> list[_Watch]:
        """Returns the hashed watches that it cut into. What is left of them is hashed anew."""
        displaced = self._table.assign(block, new)
        hashed = [*{id(old): old for _, old in displaced if old and old.digest}.values()]
        for watch in hashed:
            self.unhashed.append(rest := watch._replace(digest=None))
            for part in self._left_of(watch):
                self._table.assign(part, rest)
        return hashed

    def _left_of(self, watch: _Watch) -> list[Block]:
        return [part for part, now in self._table.lookup(watch.block) if now is watch]
