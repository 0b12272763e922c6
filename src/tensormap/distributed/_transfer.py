"""Moving no more than is read: halos between workers, and views back to the driver."""

from collections.abc import Iterator, Sequence

from tensormap.distributed._arenas import Span
from tensormap.distributed._blocks import Block, Bytes
from tensormap.distributed._cluster import Cluster, Key
from tensormap.distributed._fragments import Assembly, Copy, Fill, cut
from tensormap.distributed._versions import Source, Storage

_WASTE = 1 << 13  # bytes that are cheaper to send than a task to cut them off
_BATCH = 1 << 26  # bytes that the driver fetches at a time
URGENT = -(2**62)  # the rank of what the driver is waiting for


class Inputs:
    """Collects what one Dask task reads, into its input keys and an assembly."""

    def __init__(self, cluster: Cluster, rank: int) -> None:
        self._cluster, self._rank = cluster, rank
        self._positions: dict[Key, int] = {}
        self._spans: list[tuple[int, Span]] = []
        self._fills: list[Fill] = []
        self._blank: list[int] = []
        self._frames: list[int] = []
        self._views: list[int] = []
        self._sources: list[Source] = []

    @property
    def keys(self) -> list[Key]:
        return list(self._positions)

    @property
    def held(self) -> list[Key]:
        """What to keep while the task is live, so that later ones share its cuts and loads."""
        return [*self._positions, *(source.key for source in self._sources if source.key.cached)]

    def follow_largest(self) -> bool:
        """Whether the task should stay with an input: one that dwarfs the rest, as a tile does its
        halos. Only its first such reader does, so that Dask can spread the others."""
        largest = max(self._positions, key=lambda key: key.nbytes, default=None)
        total = sum(key.nbytes for key in self._positions)
        if largest is None or largest.followed or 4 * largest.nbytes <= 3 * total:
            return False
        largest.followed = True
        return True

    def position(self, key: Key) -> int:
        return self._positions.setdefault(key, len(self._positions))

    def add(self, storage: Storage, span: Span, sources: list[Source], blank: list[Block]) -> None:
        """A view that is read. `blank` are the parts that have no source."""
        view = len(self._spans)
        self._spans.append((id(storage), span))
        self._sources += sources
        self._views += [view] * len(sources)
        self._fills += [Fill(view, part, storage.element) for part in blank]

    def add_unread(self, storage: Storage, span: Span, is_frame: bool) -> None:
        (self._frames if is_frame else self._blank).append(len(self._spans))
        self._spans.append((id(storage), span))

    def assembly(self) -> Assembly:
        sources = narrowed(self._cluster, self._sources, self._rank)
        copies = [
            Copy(view, part, self.position(key), fragment, place)
            for view, (part, key, fragment, place) in zip(self._views, sources, strict=True)
        ]
        return Assembly(self._spans, copies, self._fills, self._blank, self._frames)


def narrowed(cluster: Cluster, sources: Sequence[Source], rank: int) -> list[Source]:
    """The same parts, from keys that hold little else. Add their reader in the same batch."""
    wanted: dict[Key, dict[tuple[int, Block], int]] = {}
    for source in sources:
        assert source.place is not None
        places = wanted.setdefault(source.key, {})
        places.setdefault((source.fragment, source.place), len(places))
    cuts = {key: _cut(cluster, key, tuple(places), rank) for key, places in wanted.items()}
    return [
        Source(part, cuts[key], wanted[key][fragment, place], part.within(part))
        if place is not None and cuts[key] is not key
        else Source(part, key, fragment, place)
        for part, key, fragment, place in sources
    ]


def _cut(cluster: Cluster, key: Key, places: tuple[tuple[int, Block], ...], rank: int) -> Key:
    needed = sum(place.nbytes for _, place in places)
    if key.nbytes - needed <= max(needed // 2, _WASTE):
        return key
    earlier = smaller = key.cuts.get(places)
    if smaller is None or (smaller.sent and not smaller.wanted):
        # Cut at once after the producer, so that no other worker waits, while that is cheap.
        key.bytes_cut += needed
        when = min(rank, key.rank) if key.bytes_cut <= key.nbytes else rank
        smaller = key.cuts[places] = cluster.extract(key, when, (cut, places), needed)
    smaller.wanted = earlier is not None or rank == URGENT
    return smaller


def download(cluster: Cluster, sources: Sequence[Source]) -> Iterator[tuple[Block, Bytes]]:
    """Each part with its bytes, a batch at a time. A part arrives whole or not at all."""
    by_key: dict[Key, list[Source]] = {}
    for source in sources:
        by_key.setdefault(source.key, []).append(source)
    batch: list[Source] = []
    size = 0
    for left, group in zip(reversed(range(len(by_key))), by_key.values(), strict=True):
        batch += group
        size += sum(source.part.nbytes for source in group)
        if size >= _BATCH or not left:
            with cluster.one_batch:
                batch = narrowed(cluster, batch, URGENT)
            keys = list(dict.fromkeys(source.key for source in batch))
            values = dict(zip(keys, cluster.fetch(keys), strict=True))
            yield from ((part, values[key].at(at, place)) for part, key, at, place in batch)
            batch, size, values = [], 0, {}
