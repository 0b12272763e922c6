"""The things that an expression may be, and how containers, indexing and operators pass them on.

A thing is a `Reference` into a variable or a parameter, a `Box` that the code itself made (writing
that writes none of its items), a function or method, or a value that is nobody's.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import NamedTuple

from tensormap._calls import conventions
from tensormap._calls.bytecode import Node, flow_of
from tensormap._calls.references import Constant, Index, Kind, Reference, Root, Scope, Step

_MOST_THINGS = 24  # in one set; beyond this they are blurred


class TooMuchWork(Exception):
    pass


class Box:
    """A container, iterator or object that the evaluated code made."""

    def __init__(self, kind: str, cls: Reference | None = None) -> None:
        self.kind = kind
        self.cls = cls
        self.slots: dict[object, Things] = defaultdict(set)  # by key; None for any key

    def get(self, key: object = None) -> "Things":
        if key is None or (type(key) is int and key < 0):
            return union(self.slots.values())
        return self.slots.get(key, set()) | self.slots.get(None, set())


class Method(NamedTuple):
    """A member of a box, or a function that `super()` found."""

    receiver: "Thing"
    name: str
    function: Reference | None


class Super(NamedTuple):
    cls: Reference
    receiver: "Thing"


class Closure(NamedTuple):
    frame: "Frame"
    node: Node


Thing = Reference | Kind | Constant | Box | Method | Super | Closure


Things = set[Thing]


class Frame:
    """One evaluation of a code object."""

    def __init__(self, code: CodeType, fn: FunctionType, caller: "Frame | None") -> None:
        self.code = code
        self.flow = flow_of(code)
        self.fn = fn  # whose globals it has
        self.caller = caller
        self.has_tasks_globals: bool = fn.__globals__ is [*self.callers()][-1].fn.__globals__
        self.helper: Reference | None = None  # how the task reaches `fn`, if that is not the task
        self.closure: Closure | None = None  # where it was defined, if it is nested code
        self.values: dict[Node, Things] = defaultdict(set)
        self.variables: dict[str, Things] = defaultdict(set)  # parameters
        self.cells: dict[str, Things] = defaultdict(set)  # what `nonlocal` assigned
        self.result: Things = set()

    def inputs(self, node: Node) -> list[Things]:
        return [union(self.values[source] for source in sources) for sources in node.inputs]

    def callers(self) -> Iterator["Frame"]:
        frame: Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.caller

    def global_named(self, name: str) -> Reference:
        return Reference(Root(Scope.GLOBAL, name, None if self.has_tasks_globals else self.helper))

    def cell(self, name: str) -> Things:
        if name not in self.code.co_freevars:
            return self.cells[name]
        if self.closure is None:
            return self.cells[name] | {Reference(Root(Scope.CELL, name, self.helper))}
        outer, node = self.closure
        captured = node.inputs[2 + self.code.co_freevars.index(name)]
        return union(outer.values[source] for source in captured) | outer.cell(name)


class Site(NamedTuple):
    """A call being evaluated."""

    frame: Frame
    node: Node
    args: list[Things]
    keywords: dict[str, Things]
    rest: Things  # from `*` and `**`, at unknown places

    @staticmethod
    def spread(frame: Frame, node: Node, starred: Things) -> "Site":
        """For `f(*sequence, **mapping)`."""
        args: dict[object, Things] = defaultdict(set)
        for thing in starred:
            if isinstance(thing, Box):
                for key, items in thing.slots.items():
                    args[key] |= items
            else:
                args[None] |= parts_of({thing})
        count = max((key + 1 for key in args if isinstance(key, int)), default=0)
        keywords = {key: items for key, items in args.items() if isinstance(key, str)}
        return Site(frame, node, [args[i] for i in range(count)], keywords, args[None])

    def arg(self, position: int) -> Things:
        return self.args[position] if position < len(self.args) else self.rest

    def everything(self) -> Things:
        return union([*self.args, *self.keywords.values(), self.rest])

    def with_first(self, first: Things) -> "Site":
        return self._replace(args=[first, *self.args])


class Heap:
    """The boxes of one evaluation. Sets of things only grow, so a count shows when all is found."""

    def __init__(self, most_work: float) -> None:
        self.changes = 0
        self.assigned: dict[Reference, Things] = defaultdict(set)  # `sim.now = a` makes an alias
        self._boxes: dict[object, Box] = {}
        self._work_left = most_work

    def spend(self, work: int) -> None:
        self._work_left -= work
        if self._work_left < 0:
            raise TooMuchWork

    def grow(self, known: Things, things: Iterable[Thing]) -> None:
        news = set(things) - known
        self.spend(1 + len(known))
        if len(known) + len(news) > _MOST_THINGS:
            news = set(map(_blurred, news)) - known
        known |= news
        self.changes += len(news)

    def box(self, key: object, kind: str, items: Things, cls: Reference | None = None) -> Things:
        """The box that `key` names, which gains these items at unknown places."""
        if (key, kind) not in self._boxes:
            self._boxes[key, kind] = Box(kind, cls)
        box = self._boxes[key, kind]
        self.grow(box.slots[None], items)
        return {box}

    def record(self, key: object, kind: str, slots: Iterable[tuple[object, Things]]) -> Things:
        things = self.box(key, kind, set())
        for slot, items in slots:
            self.grow(self._boxes[key, kind].slots[slot], items)
        return things

    def pairs(self, key: object, *columns: Things) -> Things:
        return self.box(key, "iterator", self.record(key, "tuple", enumerate(columns)))

    def with_aliases(self, reference: Reference) -> Things:
        return {reference, *self.assigned.get(reference, ())}

    def constant(self, key: object, value: object) -> Things:
        if isinstance(value, tuple) and len(value) <= _MOST_THINGS:
            items = ((i, self.constant((key, i), item)) for i, item in enumerate(value))
            return self.record(key, "tuple", items)
        if value is None or isinstance(value, str | int):
            return {Constant(value)}
        if isinstance(value, slice):
            return {Kind.SLICE}
        return {Kind.NUMBER if isinstance(value, float | complex) else Kind.ANY}

    def attribute(self, things: Things, name: str) -> Things:
        found: Things = set()
        for thing in things:
            if isinstance(thing, Reference):
                found |= self.with_aliases(thing.then(name))
            elif isinstance(thing, Box):
                found |= thing.get(name) if thing.kind == "object" else set()
                found.add(Method(thing, name, thing.cls and thing.cls.then(name)))
            elif isinstance(thing, Super):
                found.add(Method(thing.receiver, name, thing.cls.then(Step.BASES).then(name)))
            else:
                found.add(Method(Kind.FOREIGN if thing is Kind.FOREIGN else Kind.ANY, name, None))
        return found

    def item(self, key: object, things: Things, keys: Things) -> Things:
        found: Things = set()
        for thing in things:
            if isinstance(thing, Reference):
                found.update(thing.then(index) for k in keys for index in _indexes(k))
            elif isinstance(thing, Box) and Kind.SLICE in keys:
                found |= self.box(key, thing.kind, thing.get())
            elif isinstance(thing, Box):
                found.update(*(thing.get(constant_in({k})) for k in keys))
            else:
                found.add(_part_of(thing))
        return found

    def each(self, things: Things, position: int | None = None) -> Things:
        found: Things = set()
        for thing in things:
            if isinstance(thing, Reference):
                found.add(thing.then(Step.EACH))
            elif isinstance(thing, Box) and thing.kind != "dict":
                found |= thing.get(position)
            else:
                found.add(_part_of(thing))
        return found

    def operator(self, key: object, symbol: str, operands: list[Things]) -> Things:
        if symbol in ("COMPARE_OP", "UNARY_INVERT", "&", "^"):
            return {Kind.MASK}
        found: Things = set()
        for things in itertools.product(*map(_kinds, operands)):
            if symbol in ("+", "*", "|") and Box in things:  # containers are joined or repeated
                boxes = [b for operand in operands for b in operand if isinstance(b, Box)]
                items = union(box.get() for box in boxes)
                if symbol == "+":
                    items |= self.each(union(operands) - set(boxes))
                found |= self.box(key, boxes[0].kind, items)
            else:  # an unknown plus an unknown may be a tuple of slices
                found.add(Kind.ANY if symbol == "+" and Kind.NUMBER not in things else Kind.NUMBER)
        return found

    def add(self, containers: Things, key: object, items: Things) -> None:
        for box in containers:
            if isinstance(box, Box):
                self.grow(box.slots[None if type(key) is int and key < 0 else key], items)

    def merge(self, containers: Things, added: Things) -> None:
        for thing in added:
            if isinstance(thing, Box) and thing.kind == "dict":
                for key, items in list(thing.slots.items()):
                    self.add(containers, key, items)
            else:
                self.add(containers, None, parts_of({thing}))


def union(sets: Iterable[Iterable[Thing]]) -> Things:
    return set().union(*sets)


def tracked(things: Iterable[Thing]) -> list[Reference]:
    """Those that lead into a variable or a parameter."""
    return [
        thing
        for thing in things
        if isinstance(thing, Reference) and outermost(thing).root.scope is not Scope.LIBRARY
    ]


def reachable(things: Iterable[Thing]) -> Things:
    seen, pending = union([]), list(things)
    while pending:
        thing = pending.pop()
        if thing not in seen:
            seen.add(thing)
            pending += thing.get() if isinstance(thing, Box) else ()
    return seen


def inside(things: Iterable[Thing]) -> list[Reference]:
    """The references among these, and in their boxes."""
    return tracked(reachable(things))


def followed_by(things: Things, step: Step) -> Things:
    return {reference.then(step) for reference in tracked(things)}


def parts_of(things: Things) -> Things:
    return followed_by(things, Step.PART) | union(t.get() for t in things if isinstance(t, Box))


def supers(classes: Things, receivers: Things) -> Things:
    return {Super(c, r) for c in classes if isinstance(c, Reference) for r in receivers}


def constant_in(keys: Things) -> object:
    """The key, if it is one known constant."""
    only = next(iter(keys)) if len(keys) == 1 else None
    return only.value if isinstance(only, Constant) else None


def outermost(reference: Reference) -> Reference:
    """The reference of the task's own through which a helper's variable is reached."""
    while reference.root.helper is not None:
        reference = reference.root.helper
    return reference


def _blurred(thing: Thing) -> Thing:
    """Something less exact, of which there are fewer."""
    if isinstance(thing, Reference) and thing.steps:
        return Reference(thing.root, (*thing.path[:1], Step.PART))
    return Kind.ANY if isinstance(thing, Constant) else thing


def _part_of(thing: Thing) -> Kind:
    return Kind.NUMBER if thing in (Kind.NUMBER, Kind.MASK) else Kind.ANY


def _kinds(things: Things) -> set[object]:
    numbers = (Kind.NUMBER, Kind.MASK)
    return {
        Box
        if isinstance(thing, Box)
        else Kind.NUMBER
        if thing in numbers or (isinstance(thing, Constant) and isinstance(thing.value, int))
        else Kind.ANY
        for thing in things
    } or {Kind.ANY}


def _indexes(key: Thing) -> list[Index]:
    if not isinstance(key, Box):
        return [Index((_as_key(key),))]
    if key.kind != "tuple" or key.slots[None]:
        return [Index((Kind.MASK if key.kind == "list" else Kind.ANY,))]
    axes = [{_as_key(thing) for thing in key.slots[i]} for i in range(len(key.slots) - 1)]
    if sum(len(axis) > 1 for axis in axes) > 2:
        return [Index((Kind.ANY,))]
    return [Index(keys) for keys in itertools.product(*axes)]


def _as_key(thing: Thing) -> Kind | Constant | Reference:
    if isinstance(thing, Reference):
        if conventions.DESCRIPTIONS.intersection(thing.steps):
            return Kind.NUMBER
        indexes = [step for step in thing.steps if isinstance(step, Index)]
        nested = any(isinstance(key, Reference) and key.steps for i in indexes for key in i.keys)
        return Kind.ANY if nested or len(thing.steps) > 3 else thing
    if isinstance(thing, Box) and thing.kind == "list":
        return Kind.MASK
    return thing if isinstance(thing, Kind | Constant) else Kind.ANY
