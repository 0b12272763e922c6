"""Versions of regions, and the storages that they belong to.

A task's writes enter the table when it is submitted, so that its readers can be sent to Dask at
once. Until the task has succeeded each remembers what it displaced, and if it fails, that shows
through again. Nothing else holds an old version, so its key dies when nothing can read it any more.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from tensormap.distributed._blocks import Block, split
from tensormap.distributed._cluster import Cluster, Key
from tensormap.distributed._fragments import cut
from tensormap.distributed._table import VersionTable

_SMALL = 1 << 16  # bytes of a key that is not worth a task to shrink
_MOST_FRAGMENTS = 64


class Version:
    """The bytes of `block` as one task wrote them: at first, packed, one fragment of its key."""

    def __init__(self, block: Block, key: Key, fragment: int, stored: Block) -> None:
        self.block = block
        self.owner: Any = None
        self.state: Literal["pending", "kept", "void"] = "pending"
        self.displaced: list[Piece] = []
        self.key: Key | None = key
        self._fragments = {fragment: stored}
        self._overwritten: list[Block] = []  # by tasks that have succeeded
        self._bytes_left, self._has_shrunk = block.nbytes, False

    def keep(self, cluster: Cluster) -> None:
        """Its task has succeeded, so nothing can read what it displaced any more."""
        for part, old in self.predecessors():
            if old is not None:
                old._shrink(part, cluster)
        self.state, self.displaced = "kept", []

    def predecessors(self) -> Iterator[Piece]:
        """What would be the newest here without it, as long as it is pending."""
        return _see_through(self.displaced, ("void",))

    def void(self) -> None:
        self.state, self.key = "void", None

    def sources(self, part: Block) -> list[Source]:
        assert self.key is not None
        return [
            Source(piece, self.key, fragment, piece.within(held))
            for fragment, held in self._fragments.items()
            for piece in ([part] if not self._has_shrunk else split(held, part)[0])
        ]

    def _shrink(self, part: Block, cluster: Cluster) -> None:
        """Move to a smaller key once little is left, or a grid's border would hold all of it."""
        assert self.key is not None
        self._overwritten.append(part)
        self._bytes_left -= part.nbytes
        if self.key.nbytes < _SMALL or not 0 < 4 * self._bytes_left <= self.key.nbytes:
            return
        table = VersionTable(self.block, True)
        for gone in self._overwritten:
            table.assign(gone, False)
        rest = [source for piece, left in table if left for source in self.sources(piece)]
        if len(rest) <= _MOST_FRAGMENTS:
            call = cut, [(source.fragment, source.place) for source in rest]
            self.key = cluster.extract(self.key, self.key.rank, call, self._bytes_left)
            self._fragments = dict(enumerate(source.part for source in rest))
            self._has_shrunk = True
        else:
            self._bytes_left = 0  # which ends the trying


Piece = tuple[Block, Version | None]  # None: the storage's backing has the newest bytes


class Source(NamedTuple):
    """A part of a storage, and its place in a fragment of a key; with no place, the whole."""

    part: Block
    key: Key
    fragment: int
    place: Block | None


class Storage:
    """Bytes with a backing (the driver, a constant or a Zarr store), and their newer versions."""

    element = b"\0"  # what the bytes that have no source are filled with
    read_only = ""  # why tasks cannot write to it, if they cannot

    def __init__(self, size: int) -> None:
        self.whole = Block(0, max(1, size))
        self.table: VersionTable[Version | None] = VersionTable(self.whole, None)

    def read(self, block: Block, view: Any, rank: int) -> tuple[list[Source], list[Block]]:
        """The sources of a task that is submitted now, and the parts that have none."""
        return self.sources(list(self.pieces(block, ("void",))), view, rank)

    def sources(
        self, pieces: list[Piece], view: Any, rank: int
    ) -> tuple[list[Source], list[Block]]:
        found = [source for part, version in pieces if version for source in version.sources(part)]
        return found, [part for part, version in pieces if version is None]

    def write(self, block: Block, key: Key, fragment: int, view: Any) -> Version:
        version = Version(block, key, fragment, block.as_stored())
        version.displaced = self.table.assign(block, version)
        return version

    def settled(self, block: Block) -> list[Piece]:
        """The pieces as the tasks that have succeeded left them."""
        return list(self.pieces(block, ("void", "pending")))

    def is_settled(self, block: Block) -> bool:
        return not any(v and v.state == "pending" for _, v in self.pieces(block, ("void",)))

    def forget(self, block: Block) -> None:
        """The backing is up to date here."""
        if block == self.whole:
            self.table = VersionTable(self.whole, None)
        else:
            self.table.assign(block, None)

    def pieces(self, block: Block, transparent: tuple[str, ...]) -> Iterator[Piece]:
        newest = self.table if block == self.whole else self.table.lookup(block)
        return _see_through(newest, transparent)


class Filled(Storage):
    """A cluster array. Its backing is one element."""

    def __init__(self, size: int, element: bytes) -> None:
        super().__init__(size)
        self.element = element if any(element) else b"\0"


def _see_through(pieces: Iterable[Piece], transparent: tuple[str, ...]) -> Iterator[Piece]:
    """Replace each version that is in one of these states with what it displaced."""
    ahead = list(pieces)
    while ahead:
        part, version = ahead.pop()
        if version is None or version.state not in transparent:
            yield part, version
        else:
            ahead += [(x, old) for was, old in version.displaced for x in split(was, part)[0]]
