"""The driver's own memory: one storage, by address, so that arrays meet whatever owns them."""

import weakref
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from tensormap._native.layout import parts_of
from tensormap._native.runtime import owner_of
from tensormap.distributed._blocks import Block, block_of, copy_bytes, pack
from tensormap.distributed._cluster import Cluster, Key
from tensormap.distributed._edits import Edits, digest_at, digest_of
from tensormap.distributed._fragments import Fragments
from tensormap.distributed._transfer import download
from tensormap.distributed._versions import Piece, Source, Storage, Version
from tensormap.distributed._views import StorageName, memory_at


class _Upload(Version):
    """A copy of the driver's bytes, good for as long as the program leaves them alone."""

    digest: bytes | None  # None once the program has changed them
    sample: bytes
    checked_in: int


class FileUse(NamedTuple):
    """Bytes `start` to `end` of a file, reached through the mapping that `shift` tells apart."""

    file: StorageName
    shift: int
    start: int
    end: int
    written: bool

    def clashes(self, other: "FileUse") -> bool:
        meet = self.file == other.file and self.start < other.end and other.start < self.end
        return meet and self.shift != other.shift and (self.written or other.written)


class Host(Storage):
    """A version's `owner` gives what keeps its memory alive, or None once that has been freed."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(2**62)
        self._cluster = cluster
        self._owners: dict[int, weakref.ref[Any]] = {}
        self._freed: deque[tuple[int, Block]] = deque()  # finalizers may run anywhere
        self._files: dict[tuple[StorageName, int], FileUse] = {}
        self._epoch = 0
        self.edits = Edits(self.whole)

    def observed(self) -> None:
        """The program may have learnt that a task is done, and change the arrays that it read."""
        self._epoch += 1

    def sweep(self) -> None:
        """Drop the versions of freed arrays. Call it before any use: addresses are reused."""
        while self._freed:
            identity, block = self._freed.popleft()
            del self._owners[identity]
            self.forget(block)

    def sources(
        self, pieces: list[Piece], view: Any, rank: int
    ) -> tuple[list[Source], list[Block]]:
        stale = {*filter(self._is_stale, {version for _, version in pieces})}
        pieces = [(part, None if version in stale else version) for part, version in pieces]
        found, missing = super().sources(pieces, view, rank)
        if missing:
            packed = [pack(part.shifted(-part.start), memory_at(part)) for part in missing]
            key, owner = self._cluster.upload(rank, Fragments(packed)), self._owner(view)
            for fragment, part in enumerate(missing):
                upload = _Upload(part, key, fragment, part)
                upload.digest, upload.checked_in = digest_of(packed[fragment]), self._epoch
                upload.sample = digest_at(part, sampled=True)
                upload.state, upload.owner = "kept", owner
                self.table.assign(part, upload)
                found += upload.sources(part)
        return found, []

    def write(self, block: Block, key: Key, fragment: int, view: Any) -> Version:
        version = super().write(block, key, fragment, view)
        version.owner = self._owner(view)
        for part, old in version.predecessors():
            if _is_on_driver(old):
                self.edits.watch(part, version.owner)
        return version

    def changes(self, blocks: list[Block]) -> list[tuple[Source, Any]]:
        """What tasks have written here, each with what keeps its memory alive meanwhile."""
        pieces = [piece for block in blocks for piece in self.settled(block)]
        written = [(part, v, v.owner()) for part, v in pieces if v and not _is_on_driver(v)]
        return [
            (source, owner)
            for part, version, owner in written
            if owner is not None
            for source in version.sources(part)
        ]

    def receive(self, changes: list[tuple[Source, Any]]) -> None:
        for part, data in download(self._cluster, [source for source, _ in changes]):
            self.edits.check(part)
            copy_bytes(data, part.shifted(-part.start).of(memory_at(part)))

    def forget(self, block: Block) -> None:
        super().forget(block)
        self.edits.release(block)
        if block == self.whole:
            self._files.clear()

    def is_current(self, block: Block) -> bool:
        """Whether no task has written here, or is to."""
        return all(_is_on_driver(version) for _, version in self.pieces(block, ("void",)))

    def clashes(self, uses: Iterable[FileUse]) -> bool:
        """Whether versions by address would miss that two mappings show the same bytes."""
        return any(use.clashes(earlier) for use in uses for earlier in self._files.values())

    def note(self, use: FileUse) -> None:
        old = self._files.get((use.file, use.shift), use)
        hull = min(old.start, use.start), max(old.end, use.end), old.written or use.written
        self._files[use.file, use.shift] = FileUse(use.file, use.shift, *hull)

    def _is_stale(self, version: Version | None) -> bool:
        if not isinstance(version, _Upload):
            return False
        if version.owner() is None:
            return True
        # Until the program hears of a task's end it should change nothing, so a sample will do.
        sampled, version.checked_in = version.checked_in == self._epoch, self._epoch
        before = version.sample if sampled else version.digest
        if version.digest is not None and digest_at(version.block, sampled) != before:
            version.digest = None
        return version.digest is None

    def _owner(self, view: Any) -> Any:
        owner = owner_of(view)
        if owner is None:  # we cannot learn of its freeing, so we prevent it
            parts = parts_of(view)  # which does not stop a tensor or a bytearray from resizing
            return lambda: view if parts_of(view) == parts else None
        if id(owner) not in self._owners:
            whole = block_of(owner.ctypes.data, owner.shape, owner.strides, owner.itemsize)[0]
            notice, freed = (id(owner), whole), self._freed
            self._owners[id(owner)] = weakref.ref(owner, lambda _: freed.append(notice))
        return self._owners[id(owner)]


def _is_on_driver(version: Version | None) -> bool:
    """Whether the driver's own bytes are the newest."""
    return version is None or isinstance(version, _Upload)
