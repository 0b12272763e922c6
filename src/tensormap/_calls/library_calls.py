"""What a call into a library writes, and what its result may share with its arguments."""

import re
from collections.abc import Callable
from typing import Protocol

from tensormap._calls import libraries
from tensormap._calls.aliases import (
    Box,
    Frame,
    Heap,
    Site,
    Thing,
    Things,
    followed_by,
    inside,
    parts_of,
    tracked,
    union,
)
from tensormap._calls.references import (
    Constant,
    Kind,
    Member,
    Reference,
    Step,
)

_ALSO_METHODS = frozenset({"put", "next"})  # as methods they write their object instead
_NOT_IN_PLACE = frozenset({"and_", "or_", "not_", "is_", "ix_", "bool_", "int_", "str_", "bytes_"})
_OVERWRITES = {
    "inplace": 0,
    "overwrite_a": 0,
    "overwrite_ab": 0,
    "overwrite_x": 0,
    "overwrite_data": 0,
    "overwrite_input": 0,
    "overwrite_b": 1,
    "overwrite_y": 1,
    "overwrite_c": 4,
}
_BLAS_IN_PLACE = re.compile("[sdcz](axpy|scal|copy|swap)")


class Write(Protocol):
    def __call__(
        self, frame: Frame, things: Things, *, augmented: bool = False, guessed: bool = False
    ) -> None: ...


class LibraryCalls:
    def __init__(self, heap: Heap, write: Write, call: Callable[[Things, Site], Things]) -> None:
        self.heap = heap
        self.write = write
        self.call = call  # for the functions that `map` and `partial` are given

    def call_method(self, receiver: Thing, name: str, known: Member | None, site: Site) -> Things:
        """A library's method, or one of an object of unknown type."""
        if isinstance(receiver, Box):
            return self.call_container(receiver, name, site)
        if name in ("map", "submit"):  # an executor's
            self.other_result(None, name, site)
        own: Things = {receiver}
        self.write_outputs(name, site.with_first(own), skipped=1)
        if (position := libraries.OUT_POSITIONS.get(name)) is not None:
            self.write(site.frame, union(site.args[position - 1 : position]))
        if known is not None:
            changes = libraries.changes_instance(known.cls, name)
        else:
            changes = libraries.may_change_instance(name, site.node.discarded)
        if changes:
            self.write(site.frame, own, guessed=known is None)
        if not isinstance(receiver, Reference):
            return {Kind.NUMBER if name in libraries.NUMERIC else Kind.ANY}
        here = site.frame, site.node
        if name in ("get", "pop", "setdefault", "__getitem__") and site.args:
            return self.heap.item(here, own, site.args[0]) | site.arg(1)
        if name in ("pop", "popleft", "__next__"):
            return self.heap.each(own)
        if name in ("copy", "flatten"):
            return followed_by(own, Step.COPY if name == "copy" else Step.FLATTEN)
        if name in libraries.SPLITTING:
            return self.heap.box(here, "iterator", followed_by(own, Step.PART))
        if name in libraries.KEYED_PARTS:
            return self.heap.pairs(here, {Kind.ANY}, followed_by(own, Step.PART))
        if name in libraries.VIEW_METHODS or changes or _avoids_copying(site):
            return followed_by(own, Step.VIEW)
        return {Kind.NUMBER if name in libraries.NUMERIC else Kind.ANY}

    def call_container(self, box: Box, name: str, site: Site) -> Things:
        here, own = (site.frame, site.node), union([{box}])
        if name in ("extend", "extendleft", "update"):
            self.heap.merge(own, site.arg(0))
            self.heap.add(own, None, union(site.keywords.values()))
        elif name in ("append", "appendleft", "add", "insert", "setdefault", "put"):
            self.heap.add(own, None, site.everything())
        if box.kind != "dict" and libraries.may_change_instance(name, site.node.discarded):
            self.heap.add(own, None, box.get())  # the items may have moved
        if name in ("copy", "values", "_replace"):
            return self.heap.box(here, "list" if name == "values" else box.kind, box.get())
        if name == "items":
            return self.heap.pairs(here, {Kind.ANY}, box.get())
        return box.get() | site.arg(1) | {Kind.ANY}

    def call_library(self, function: object, name: str, site: Site) -> Things:
        if function is not None and any(tracked(union(site.args[1:]))):
            for position in libraries.output_positions(function, name):
                self.write(site.frame, union(site.args[position : position + 1]))
        if libraries.is_foreign_function(function):
            self.write(site.frame, set(inside(site.everything())))
        self.write_outputs(name, site, skipped=0)
        if outputs := union(site.keywords.get(k, set()) for k in libraries.OUTPUT_KEYWORDS):
            return outputs
        made = self.container(name, site)
        return self.other_result(function, name, site) if made is None else made

    def container(self, name: str, site: Site) -> Things | None:
        """The result, if this function makes a container or an iterator of what it is given."""
        first, here = site.arg(0), (site.frame, site.node)
        match name:
            case "range":
                return self.heap.box(here, "list", {Kind.NUMBER})
            case "slice":
                return {Kind.SLICE}
            case "enumerate" | "ndenumerate":
                return self.heap.pairs(here, {Kind.NUMBER}, self.heap.each(first))
            case "zip" | "zip_longest" | "product":
                columns = [*map(self.heap.each, site.args)]
                if site.rest or "repeat" in site.keywords:
                    anywhere = self.heap.each(site.everything())
                    return self.heap.box(here, "iterator", self.heap.box(here, "tuple", anywhere))
                return self.heap.pairs(here, *columns)
            case "pairwise" | "combinations" | "permutations" | "batched":
                return self.heap.box(
                    here, "iterator", self.heap.box(here, "tuple", self.heap.each(first))
                )
            case (
                "list"
                | "tuple"
                | "set"
                | "deque"
                | "sorted"
                | "reversed"
                | "iter"
                | "islice"
                | "cycle"
                | "tqdm"
            ):
                return self.heap.box(
                    here, "tuple" if name == "tuple" else "list", self.heap.each(first)
                )
            case "filter" | "takewhile" | "dropwhile":
                return self.heap.box(here, "list", self.heap.each(site.arg(1)))
            case "chain" | "broadcast_arrays":
                given = site.everything()
                return self.heap.box(
                    here, "list", self.heap.each(given) if name == "chain" else given
                )
            case "from_iterable":
                return self.heap.box(here, "list", self.heap.each(self.heap.each(first)))
            case "dict" | "OrderedDict" | "defaultdict" | "SimpleNamespace":
                kind = "object" if name == "SimpleNamespace" else "dict"
                made = self.heap.record(here, kind, site.keywords.items())
                sources = {t for t in first if type(t) is not Box or t.kind == "dict"}
                self.heap.merge(made, sources | self.heap.each(first - sources))
                return made
        return None

    def other_result(self, function: object, name: str, site: Site) -> Things:
        first, here = site.arg(0), (site.frame, site.node)
        match name:
            case "map":
                items = site._replace(
                    args=[self.heap.each(arg) for arg in site.args[1:]], keywords={}
                )
                return self.heap.box(here, "iterator", self.call(first, items))
            case "partial" | "submit" if site.args:  # it will be called, sooner or later
                self.call(first, site._replace(args=site.args[1:]))
                if name == "partial":
                    return self.heap.record(
                        here, name, [*enumerate(site.args), *site.keywords.items()]
                    )
            case "apply_along_axis":
                rows = followed_by(site.arg(2), Step.PART)
                self.call(first, site._replace(args=[rows, *site.args[3:]]))
            case "next":
                return self.heap.each(first) | site.arg(1)
            case "getattr":
                names = {k.value if isinstance(k, Constant) else None for k in site.arg(1)}
                named = (
                    self.heap.attribute(first, n) if type(n) is str else parts_of(first)
                    for n in names
                )
                return union(named) | site.arg(2)
            case "vars":
                return self.heap.attribute(first, "__dict__")
            case "min" | "max" | "choice":
                return site.everything() if len(site.args) > 1 else self.heap.each(first)
            case "copy" if libraries.package_of(function) == "copy":
                return followed_by(first, Step.COPY) | {t for t in first if isinstance(t, Box)}
            case "cast":
                return site.everything()
            case _ if name in libraries.SPLITTING:
                boxed = parts_of({t for t in first if isinstance(t, Box)})
                return self.heap.box(here, "list", followed_by(first, Step.PART) | boxed)
            case _ if name in libraries.VIEW_FUNCTIONS or _avoids_copying(site):
                return followed_by(first, Step.VIEW) | {Kind.ANY}
            case _ if name in ("Out", "InOut", "Reduce"):
                return first
        return {Kind.NUMBER if name in libraries.NUMERIC else Kind.ANY}

    def write_outputs(self, name: str, site: Site, skipped: int) -> None:
        """Apply the conventions that need only names. A method's object is argument 0."""
        written = union(site.keywords.get(key, set()) for key in libraries.OUTPUT_KEYWORDS)
        if name in libraries.WRITES_FIRST and not (skipped and name in _ALSO_METHODS):
            written |= site.arg(skipped)
        generators = union(site.keywords.get(key, set()) for key in libraries.GENERATOR_KEYWORDS)
        self.write(site.frame, generators, augmented=True)  # which spares a number
        if name in libraries.WRITES_SECOND or _BLAS_IN_PLACE.fullmatch(name):
            written |= site.arg(skipped + 1)
        if not skipped and libraries.is_in_place_name(name) and name not in _NOT_IN_PLACE:
            written |= site.arg(0) | site.keywords.get("tensor", set())
        if name == "nan_to_num" and _avoids_copying(site):
            written |= site.arg(0)
        for keyword, things in site.keywords.items():
            if things - {Constant(False), Constant(None)} and keyword in _OVERWRITES:
                named = site.keywords.get(keyword.partition("_")[2])
                written |= site.arg(_OVERWRITES[keyword]) if named is None else named
        if name not in ("next", "shuffle", "setattr") and not name.startswith(("heap", "insort")):
            written |= set(inside(thing for thing in written if isinstance(thing, Box)))
        self.write(site.frame, written)


def _avoids_copying(site: Site) -> bool:
    return bool(site.keywords.get("copy", set()) - {Constant(True)})
