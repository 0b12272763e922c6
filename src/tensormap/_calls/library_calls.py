"""What a call into a library writes, and what its result may share with its arguments."""

import functools
import itertools
import re
from collections.abc import Callable

from tensormap._calls import conventions, libraries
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
from tensormap._calls.findings import Findings, Guess
from tensormap._calls.references import ANY_NAME, Constant, Kind, Reference, Step, module_named
from tensormap._calls.values import Member

_ALSO_METHODS = frozenset({"put", "next"})  # as methods they write their object instead
_NOT_IN_PLACE = frozenset({"and_", "or_", "not_", "is_", "ix_", "bool_", "int_", "str_", "bytes_"})
# Which argument such a flag gives up, where there is no signature. For any other, the first.
_OVERWRITTEN = {"overwrite_b": 1, "overwrite_y": 1, "overwrite_c": 4}
_BLAS_IN_PLACE = re.compile("[sdcz](axpy|scal|copy|swap)")


class LibraryCalls:
    def __init__(
        self, heap: Heap, findings: Findings, call: Callable[[Things, Site], Things]
    ) -> None:
        self.heap = heap
        self.findings = findings
        self.call = call  # for the functions that `map` and `partial` are given
        self.parameters: dict[int, list[str]] = {}  # by a function's id: a signature is slow to get

    def call_method(self, receiver: Thing, name: str, known: Member | None, site: Site) -> Things:
        """A library's method, or one of an object of unknown type."""
        if isinstance(receiver, Box):
            return self.call_container(receiver, name, site)
        if name in ("map", "submit"):  # an executor's
            self.other_result(None, name, site)
        own: Things = {receiver}
        if known is not None:
            owner = libraries.defining_class(known.cls, name)
            owner = known.cls if owner is None else owner
            if not conventions.covers(owner):
                self.findings.expose(site.frame, site.everything() | own)
            elif isinstance(receiver, Reference) and self.works_in_place(receiver, owner):
                self.findings.expose(site.frame, site.everything())
        named = self.by_name_and_position(known and known.function, "", site.with_first(own))
        self.write_outputs(name, named, skipped=1)
        if (position := conventions.OUT_POSITIONS.get(name)) is not None:
            self.findings.write(site.frame, union(site.args[position - 1 : position]))
        if known is not None:
            changes = conventions.changes_instance(known.cls, name, site.node.discarded)
        else:
            changes = conventions.may_change_instance(name, site.node.discarded)
        if changes:
            guess = Guess.DISCARDED if conventions.is_unfamiliar(name) else Guess.NAME
            self.findings.write(site.frame, own, guess=guess if known is None else Guess.NONE)
        if not isinstance(receiver, Reference):
            return {Kind.NUMBER if name in conventions.NUMERIC else Kind.ANY}
        here = site.frame, site.node
        if name in ("get", "pop", "setdefault", "__getitem__") and site.args:
            return self.heap.item(here, own, site.args[0]) | site.arg(1)
        if name in ("pop", "popleft", "__next__"):
            return self.heap.each(own)
        if name in ("copy", "flatten"):
            return followed_by(own, Step.COPY if name == "copy" else Step.FLATTEN)
        if name in conventions.SPLITTING:
            return self.heap.box(here, "iterator", followed_by(own, Step.PART))
        if name in conventions.KEYED_PARTS:
            return self.heap.pairs(here, {Kind.ANY}, followed_by(own, Step.PART))
        if name in conventions.VIEW_METHODS or changes or _avoids_copying(site):
            return followed_by(own, Step.VIEW)
        return {Kind.NUMBER if name in conventions.NUMERIC else Kind.ANY}

    def call_container(self, box: Box, name: str, site: Site) -> Things:
        here, own = (site.frame, site.node), union([{box}])
        if name in ("extend", "extendleft", "update"):
            self.heap.merge(own, site.arg(0))
            self.heap.add(own, None, union(site.keywords.values()))
        elif name in ("append", "appendleft", "add", "insert", "setdefault", "put"):
            self.heap.add(own, None, site.everything())
        if box.kind != "dict" and conventions.may_change_instance(name, site.node.discarded):
            self.heap.add(own, None, box.get())  # the items may have moved
        if name in ("copy", "values", "_replace"):
            return self.heap.box(here, "list" if name == "values" else box.kind, box.get())
        if name == "items":
            return self.heap.pairs(here, {Kind.ANY}, box.get())
        return box.get() | site.arg(1) | {Kind.ANY}

    def call_function(self, function: object, name: str, site: Site) -> Things:
        """One that follows the conventions. `function` is None if only its name is known."""
        named = self.by_name_and_position(function, name, site)
        self.write_outputs(name, named, skipped=0)
        self.call_back(named)
        if outputs := union(named.keywords.get(k, set()) for k in conventions.OUTPUT_KEYWORDS):
            return outputs
        if name in ("eval", "exec") and libraries.package_of(function) == "builtins":
            if len(site.args) < 2 and "globals" not in site.keywords:
                self.any_global(site.frame)
            return self.call_foreign(name, site)
        if isinstance(function, type) and _asks_for_in_place(named):
            return {Kind.FOREIGN} | followed_by(site.arg(0), Step.VIEW)
        made = self.container(name, site) or self.reflection(function, name, site)
        return self.other_result(function, name, site) if made is None else made

    def call_foreign(self, name: str, site: Site) -> Things:
        """Compiled code, or a package whose conventions are unknown."""
        self.findings.expose(site.frame, site.everything())
        self.write_outputs(name, site, skipped=0)
        return {Kind.FOREIGN}

    def by_name_and_position(self, function: object, name: str, site: Site) -> Site:
        """So that a convention finds its argument, however the call passes it."""
        if function is None or not (isinstance(function, type) or inside(site.everything())):
            return site
        if id(function) not in self.parameters:
            self.parameters[id(function)] = conventions.parameter_names(function, name)
        names, keywords = self.parameters[id(function)], dict(site.keywords)
        for key, things in zip(names, site.args, strict=False):
            keywords[key] = things | keywords.get(key, set())
        following = itertools.takewhile(site.keywords.__contains__, names[len(site.args) :])
        return site._replace(args=site.args + [keywords[n] for n in following], keywords=keywords)

    def works_in_place(self, instance: Reference, cls: type) -> bool:
        """Whether it is like `StandardScaler(copy=False)` or `ReLU(inplace=True)`."""
        return libraries.package_of(cls) in ("sklearn", "torch") and any(
            self.findings.look(instance.then(setting))[0] is value
            for setting, value in conventions.IN_PLACE_SETTINGS.items()
        )

    def call_back(self, site: Site) -> None:
        """`Thread(target=f, args=...)` calls f. So do SciPy's solvers, with theirs first."""
        if (extra := site.keywords.get("args")) is None:
            return
        given = Site.spread(site.frame, site.node, extra | site.keywords.get("kwargs", set()))
        if "target" in site.keywords:
            self.call(site.keywords["target"], given)
            return
        for leading in (1, 2):
            own: list[Things] = [{Kind.ANY}] * leading
            self.call(site.arg(0), given._replace(args=own + given.args))

    def reflection(self, function: object, name: str, site: Site) -> Things | None:
        """The result, if this function finds a variable, an attribute or a module by a string."""
        first = site.arg(0)
        match name:
            case "globals":
                return {site.frame.global_named(ANY_NAME)}
            case "import_module" | "__import__":
                return self.modules(site.frame, first)
            case "type" if function is type:
                self.findings.use_attribute("__class__")
                classes = (box.cls for box in first if isinstance(box, Box) and box.cls)
                return {*classes, *(each.then("__class__") for each in tracked(first)), Kind.ANY}
            case "vars":
                if inside(first):
                    self.findings.use_attribute("__dict__")
                return self.heap.attribute(first, "__dict__")
            case "getattr":
                found = set(site.arg(2))
                for key in site.arg(1):
                    text = key.value if isinstance(key, Constant) else None
                    is_known = isinstance(text, str)
                    found |= self.heap.attribute(first, str(text)) if is_known else parts_of(first)
                    if inside(first):
                        self.findings.use_attribute(str(text) if is_known else ANY_NAME)
                return found
        return None

    def modules(self, frame: Frame, names: Things) -> Things:
        texts = self.findings.texts(names, [frame.global_named(ANY_NAME)])
        if ANY_NAME in texts:
            self.any_global(frame)
        found: Things = {module_named(text) for text in texts - {ANY_NAME}}
        self.findings.read(tracked(found))
        return found | {Kind.ANY}

    def any_global(self, frame: Frame) -> None:
        if frame.helper is None:  # a helper's own rule says so
            self.findings.read([frame.global_named(ANY_NAME)])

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
            case "reduce" if len(site.args) > 1 and function is functools.reduce:
                each = self.heap.each(site.arg(1))
                start = site.arg(2) or each
                return start | self.call(first, site._replace(args=[start, each], keywords={}))
            case "min" | "max" | "choice":
                return site.everything() if len(site.args) > 1 else self.heap.each(first)
            case "copy" if libraries.package_of(function) == "copy":
                return followed_by(first, Step.COPY) | {t for t in first if isinstance(t, Box)}
            case "cast":
                return site.everything()
            case _ if name in conventions.SPLITTING:
                boxed = parts_of({t for t in first if isinstance(t, Box)})
                return self.heap.box(here, "list", followed_by(first, Step.PART) | boxed)
            case _ if name in conventions.VIEW_FUNCTIONS or _avoids_copying(site):
                return followed_by(first, Step.VIEW) | {Kind.ANY}
            case _ if name in ("Out", "InOut", "Reduce", "delayed"):
                return first
        return {Kind.NUMBER if name in conventions.NUMERIC else Kind.ANY}

    def write_outputs(self, name: str, site: Site, skipped: int) -> None:
        """Apply the conventions that need only names. A method's object is argument 0."""
        written = union(site.keywords.get(key, set()) for key in conventions.OUTPUT_KEYWORDS)
        if name in conventions.WRITES_FIRST and not (skipped and name in _ALSO_METHODS):
            written |= site.arg(skipped)
        generators = union(site.keywords.get(key, set()) for key in conventions.GENERATOR_KEYWORDS)
        self.findings.write(site.frame, generators, augmented=True)  # which spares a number
        if name in conventions.WRITES_SECOND or _BLAS_IN_PLACE.fullmatch(name):
            written |= site.arg(skipped + 1)
        if not skipped and conventions.is_in_place_name(name) and name not in _NOT_IN_PLACE:
            written |= site.arg(0) | site.keywords.get("tensor", set())
        if name in conventions.WRITES_UNLESS_COPYING and _avoids_copying(site):
            written |= site.arg(1 if name == "masked_where" else 0)
        for keyword, things in site.keywords.items():
            is_flag = keyword == "inplace" or keyword.startswith("overwrite_")
            if is_flag and things - {Constant(False), Constant(None)}:
                named = site.keywords.get(keyword.partition("_")[2])
                written |= site.arg(_OVERWRITTEN.get(keyword, 0)) if named is None else named
                written |= site.arg(1) if keyword.startswith("overwrite_qr") else set()
        if name not in ("next", "shuffle", "setattr") and not name.startswith(("heap", "insort")):
            written |= set(inside(thing for thing in written if isinstance(thing, Box)))
        self.findings.write(site.frame, written)


def _avoids_copying(site: Site) -> bool:
    return bool(site.keywords.get("copy", set()) - {Constant(True)})


def _asks_for_in_place(site: Site) -> bool:
    settings = conventions.IN_PLACE_SETTINGS.items()
    return any(Constant(value) in site.keywords.get(name, ()) for name, value in settings)
