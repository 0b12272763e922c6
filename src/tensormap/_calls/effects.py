"""Which variables and parameters a function writes, directly or through aliases and helpers.

Each node of the function's data-flow graph (`bytecode`) gets the set of things that it may be
(`aliases`). A user's helper is evaluated anew for each place that calls it (`callees`). The sets
only grow, and all nodes are visited until none does.

Some answers depend on the values of one call, such as a parameter's type. When those are not
given, the evaluation guesses, and lists the references concerned as doubts (`findings`).
"""

import contextlib
import importlib.util
import math
import sys
from types import FunctionType, ModuleType

from tensormap._calls import libraries
from tensormap._calls.aliases import (
    Box,
    Closure,
    Frame,
    Heap,
    Site,
    Super,
    Thing,
    Things,
    TooMuchWork,
    constant_in,
    followed_by,
    inside,
    supers,
    tracked,
    union,
)
from tensormap._calls.bytecode import Node, Op, parameters_of
from tensormap._calls.callees import Callees
from tensormap._calls.findings import Effect, Findings
from tensormap._calls.references import ANY_NAME, Kind, Reference, Root, Scope, Step, module_named
from tensormap._calls.values import Found, Values, is_users_function

_DEPTHS = (12, 3, 1)  # of helpers: if following them takes too long, fewer are followed
_MOST_WORK = 150_000  # things looked at, in one attempt
_BUILTINS = Reference(Root(Scope.LIBRARY, "builtins"))
_SYS_MODULES = Reference(Root(Scope.LIBRARY, "sys"), ("modules",))


def effects_of(fn: FunctionType, values: Values, of_call: bool) -> Findings:
    for depth in _DEPTHS:
        with contextlib.suppress(TooMuchWork):
            return _Evaluation(fn, Findings(values, of_call), depth).run()
    return _Evaluation(fn, Findings(values, of_call), 0).run()


class _Evaluation:
    def __init__(self, fn: FunctionType, findings: Findings, depth: int) -> None:
        self.findings = findings
        self.top = Frame(fn.__code__, fn, None)
        self.heap = Heap(_MOST_WORK if depth else math.inf)
        self.callees = Callees(self.top, self.heap, findings, depth)

    def run(self) -> Findings:
        try:
            self.solve()
        finally:  # frames form cycles, which must not keep the user's arrays alive
            for frame in self.callees.frames.values():
                del frame.fn
            self.findings.close()
        return self.findings

    def solve(self) -> None:
        code = self.top.code
        for position, name in enumerate(parameters_of(code)):
            things: Things = {Reference(Root(Scope.PARAMETER, name))}
            if position >= code.co_argcount + code.co_kwonlyargcount:
                things = self.heap.box(name, "dict", followed_by(things, Step.PART))
            self.top.variables[name] = things
        before = -1
        while before != self.heap.changes:
            before = self.heap.changes
            for frame in list(self.callees.frames.values()):
                for node in frame.flow.nodes:
                    self.heap.grow(frame.values[node], self.evaluate(frame, node))
        for frame in self.callees.frames.values():
            self.note_names(frame)

    def note_names(self, frame: Frame) -> None:
        for node, path in frame.flow.uses if frame.helper is None else ():
            plain = (each for each in tracked(frame.values[node]) if each.is_plain)
            self.findings.read(Reference(each.root, each.steps + path) for each in plain)
        if frame is self.top:
            self.findings.escape(frame.result)
        if frame.flow.complete:
            return
        unknown = inside(union(frame.variables.values()))
        if frame is self.top:
            unknown += [Reference(Root(Scope.CELL, name)) for name in frame.code.co_freevars]
            names = frame.fn.__globals__.keys() & frame.code.co_names
            unknown += [Reference(Root(Scope.GLOBAL, name)) for name in names]
        self.findings.use_attribute(ANY_NAME, Effect.WRITE)
        self.findings.surely_written.add(ANY_NAME)
        self.findings.effects.update(dict.fromkeys(unknown, Effect.WRITE))

    def evaluate(self, frame: Frame, node: Node) -> Things:
        detail, inputs, here = node.detail, frame.inputs(node), (frame, node)
        namespace = frame.global_named(ANY_NAME)
        uses = inputs[1:] if node.op in (Op.ITEM, Op.SET_ITEM) else inputs
        if frame.helper is None and any(namespace in things for things in uses):
            self.findings.read([namespace])  # `globals()` goes where it cannot be followed
        match node.op:
            case Op.PARAMETER:
                return frame.variables[detail]
            case Op.GLOBAL:
                return self.heap.with_aliases(self.global_variable(frame, detail))
            case Op.CELL:
                return frame.cell(detail)
            case Op.CONSTANT:
                return self.heap.constant(here, detail)
            case Op.IMPORT:
                return self.imported(frame, *detail)
            case Op.SLICE:
                return {Kind.SLICE}
            case Op.ATTRIBUTE:
                return self.attribute(frame, node, inputs[0])
            case Op.ITEM:
                return self.item(frame, node, *inputs)
            case Op.EACH:
                return self.heap.each(inputs[0], detail)
            case Op.OPERATOR:
                return self.heap.operator(here, detail, inputs)
            case Op.AUGMENTED:
                self.findings.write(frame, inputs[0], augmented=True)
                self.heap.add(inputs[0], None, self.heap.each(inputs[1]))
                kept = {thing for thing in inputs[0] if isinstance(thing, Reference | Box)}
                return kept | self.heap.operator(here, detail[:-1], [inputs[0] - kept, inputs[1]])
            case Op.DISPLAY if detail == "dict":
                keys = map(constant_in, inputs[::2])
                return self.heap.record(here, detail, zip(keys, inputs[1::2], strict=True))
            case Op.DISPLAY:
                return self.heap.record(here, detail, enumerate(inputs))
            case Op.FUNCTION:
                closure = Closure(frame, node)  # someone else may call it, with what we cannot see
                self.callees.call_closure(closure, Site(frame, node, [], {}, set()))
                return {closure}
            case Op.CALL:
                count = len(inputs) - len(detail)
                keywords = dict(zip(detail, inputs[count:], strict=True))
                site = Site(frame, node, inputs[1:count], keywords, set())
                return self.callees.call(inputs[0], site)
            case Op.STAR_CALL:
                return self.callees.call(inputs[0], Site.spread(frame, node, inputs[1] | inputs[2]))
            case Op.SUPER:
                return supers(*inputs)
            case Op.FRESH:
                return {Kind.ANY}
        self.execute(frame, node, inputs)
        return set()

    def execute(self, frame: Frame, node: Node, inputs: list[Things]) -> None:
        name = node.detail
        match node.op:
            case Op.ADD:
                self.heap.add(inputs[0], constant_in(inputs[1]), inputs[2])
            case Op.MERGE:
                self.heap.merge(*inputs)
            case Op.SET_ITEM:
                namespace = frame.global_named(ANY_NAME)
                self.findings.write(frame, inputs[0] - {namespace})
                self.heap.add(inputs[0], constant_in(inputs[1]), inputs[2])
                if namespace in inputs[0]:
                    for variable in self.findings.texts(inputs[1], [namespace]):
                        self.assign_global(frame, variable, inputs[2])
            case Op.SET_ATTRIBUTE:
                self.assign_attribute(frame, name, *inputs)
            case Op.SET_GLOBAL:
                self.assign_global(frame, name, inputs[0])
            case Op.SET_CELL:
                while frame.closure is not None and name in frame.code.co_freevars:
                    frame = frame.closure.frame
                self.heap.grow(frame.cells[name], inputs[0])
                if frame is self.top and name in frame.code.co_freevars:
                    self.findings.rebound.add(Reference(Root(Scope.CELL, name)))
            case Op.RETURN:
                self.heap.grow(frame.result, inputs[0])
            case Op.YIELD:
                self.heap.grow(frame.result, self.heap.box(frame, "iterator", inputs[0]))

    def global_variable(self, frame: Frame, name: str) -> Reference:
        namespace = frame.fn.__globals__
        if name not in namespace and name in vars(sys.modules["builtins"]):
            return _BUILTINS.then(name)
        value = namespace.get(name)
        if isinstance(value, ModuleType) and libraries.is_library(value):
            return Reference(Root(Scope.LIBRARY, value.__name__))
        return frame.global_named(name)

    def imported(self, frame: Frame, name: str, has_from: bool) -> Things:
        with contextlib.suppress(ImportError):  # which the task will raise
            name = importlib.util.resolve_name(name, frame.fn.__globals__.get("__package__"))
        if not libraries.is_installed(name):  # an optional one, whose import will fail
            return set()
        self.findings.read(tracked([module_named(name)]))
        return {module_named(name if has_from else name.partition(".")[0])}

    def attribute(self, frame: Frame, node: Node, owners: Things) -> Things:
        name = node.detail
        self.use_attribute(frame, name, owners)
        members = [owner.then(name) for owner in tracked(owners)]
        self.findings.members.update(members)
        self.findings.read(m for m in members if m.root.scope is Scope.IMPORT and m.is_plain)
        found = self.heap.attribute(owners, name)
        for box in owners:
            if isinstance(box, Box) and box.cls is not None:
                found |= self.from_class(Site(frame, node, [{box}], {}, set()), box.cls.then(name))
        return found

    def use_attribute(self, frame: Frame, name: str, owners: Things) -> None:
        # `super().__init__` is walked with the constructor that names it, not in every class.
        is_constructor = name == "__init__" and all(isinstance(each, Super) for each in owners)
        if any(map(_may_be_users, owners)) and not (
            is_constructor or libraries.is_library(frame.code)
        ):
            self.findings.use_attribute(name)

    def from_class(self, site: Site, member: Reference) -> Things:
        """What a property or a class attribute gives, for an object that the code made."""
        getter = member.then("fget")
        if is_users_function(self.findings.look(getter)[0]):
            return self.callees.call({getter}, site)
        value = self.findings.look(member)[0]
        return set() if value is Found.UNKNOWN or is_users_function(value) else {member}

    def item(self, frame: Frame, node: Node, containers: Things, keys: Things) -> Things:
        namespace = frame.global_named(ANY_NAME)
        found = self.heap.item((frame, node), containers - {namespace, _SYS_MODULES}, keys)
        for name in self.findings.texts(keys, [namespace]) if namespace in containers else ():
            variable = self.global_variable(frame, name)
            self.findings.read(tracked([variable]) if frame.helper is None else ())
            found |= {Kind.ANY} if name == ANY_NAME else self.heap.with_aliases(variable)
        if _SYS_MODULES in containers:
            found |= self.callees.library.modules(frame, keys)
        return found

    def assign_global(self, frame: Frame, name: str, value: Things) -> None:
        variable = frame.global_named(name)
        self.heap.grow(self.heap.assigned[variable], value)
        if frame.helper is None:
            self.findings.rebound.add(variable)

    def assign_attribute(self, frame: Frame, name: str, owners: Things, value: Things) -> None:
        self.findings.write(frame, owners)
        self.use_attribute(frame, name, owners)  # it may have a setter
        self.heap.add(owners, name, value)
        for owner in tracked(owners):
            self.heap.grow(self.heap.assigned[owner.then(name)], value)
            if owner.is_fixed and isinstance(self.findings.look(owner)[0], ModuleType):
                self.findings.rebound.add(owner.then(name))


def _may_be_users(thing: Thing) -> bool:
    """Whether the walker must look for this thing's attributes in the user's classes."""
    if isinstance(thing, Reference):
        return bool(tracked([thing]))
    return not isinstance(thing, Box) or thing.kind == "object"
