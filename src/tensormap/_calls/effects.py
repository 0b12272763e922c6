"""Which variables and parameters a function writes, directly or through aliases and helpers.

Each node of the function's data-flow graph (`bytecode`) gets the set of things that it may be
(`aliases`). A user's helper is evaluated anew for each place that calls it. The sets only grow, and
all nodes are visited until none does.

Some answers depend on the values of one call, such as a parameter's type. When those are not
given, the evaluation guesses, and lists the references concerned as doubts.
"""

import contextlib
import inspect
import math
import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from tensormap._calls import libraries
from tensormap._calls.aliases import (
    Box,
    Closure,
    Frame,
    Heap,
    Method,
    Site,
    Things,
    TooMuchWork,
    constant_in,
    followed_by,
    inside,
    outermost,
    parts_of,
    reachable,
    supers,
    tracked,
    union,
)
from tensormap._calls.bytecode import Node, Op, parameters_of
from tensormap._calls.library_calls import LibraryCalls
from tensormap._calls.references import (
    Constant,
    Found,
    Index,
    Kind,
    Member,
    Reference,
    Root,
    Scope,
    Step,
    Values,
    attribute,
    code_behind,
    function_behind,
    is_private,
    summary,
)

_MOST_FRAMES = 64  # beyond this, all calls of a helper share one evaluation
_DEPTHS = (12, 3, 1)  # of helpers: if following them takes too long, fewer are followed
_MOST_WORK = 150_000  # things looked at, in one attempt
_BUILTINS = Reference(Root(Scope.MODULE, "builtins"))
# Called on an object of unknown type, these are taken for an array's or a container's.
_FAMILIAR_METHODS = (
    libraries.READING_METHODS | libraries.VIEW_METHODS | libraries.SPLITTING | {"get", "items"}
)


class Effects(NamedTuple):
    named: set[Reference]
    written: set[Reference]
    rebound: set[Root]
    called: set[Reference]
    members: set[Reference]  # all the attributes that are taken
    doubts: set[Reference]
    followed: dict[CodeType, bool]  # for each helper, whether all its calls were evaluated
    written_names: set[str]  # of the variables, the helpers' own among them
    facts: dict[Reference, list[object]]  # the summaries of the values that were looked at


def effects_of(fn: FunctionType, values: Values, of_call: bool) -> Effects:
    """With `of_call`, the result holds only for calls whose values give the same facts."""
    for depth in _DEPTHS:
        with contextlib.suppress(TooMuchWork):
            return _Evaluation(fn, values, of_call, depth).run()
    return _Evaluation(fn, values, of_call, 0).run()


class _Evaluation:
    def __init__(self, fn: FunctionType, values: Values, of_call: bool, depth: int) -> None:
        self.depth = depth
        self.values = values
        self.of_call = of_call
        self.effects = Effects(set(), set(), set(), set(), set(), set(), {}, set(), {})
        self.certain: set[Reference] = set()
        self.found: dict[Reference, list[Any]] = {}
        self.top = Frame(fn.__code__, fn, None)
        self.frames: dict[object, Frame] = {None: self.top}
        self.active: set[object] = set()  # the calls being evaluated
        self.heap = Heap(_MOST_WORK if depth else math.inf)
        self.library = LibraryCalls(self.heap, self.write, self.call)

    def run(self) -> Effects:
        try:
            return self.solve()
        finally:  # frames form cycles, which must not keep the user's arrays alive
            for frame in self.frames.values():
                del frame.fn
            del self.values, self.found

    def solve(self) -> Effects:
        code = self.top.code
        for position, name in enumerate(parameters_of(code)):
            things: Things = {Reference(Root(Scope.PARAMETER, name))}
            if position >= code.co_argcount + code.co_kwonlyargcount:
                things = self.heap.box(name, "dict", followed_by(things, Step.PART))
            self.top.variables[name] = things
        before = -1
        while before != self.heap.changes:
            before = self.heap.changes
            for frame in list(self.frames.values()):
                for node in frame.flow.nodes:
                    self.heap.grow(frame.values[node], self.evaluate(frame, node))
        for frame in self.frames.values():
            self.note_names(frame)
        settled = {_place(reference) for reference in self.certain}
        self.effects.doubts.difference_update(
            [doubt for doubt in self.effects.doubts if _place(doubt) in settled]
        )
        return self.effects

    def note_names(self, frame: Frame) -> None:
        for node, path in frame.flow.uses if frame.helper is None else ():
            for reference in tracked(frame.values[node]):
                if reference.is_plain:
                    self.effects.named.add(Reference(reference.root, reference.steps + path))
        if not frame.flow.complete:
            self.effects.written.update(inside(union(frame.variables.values())))
        if not frame.flow.complete and frame is self.top:
            roots = [Root(Scope.CELL, name) for name in frame.code.co_freevars]
            roots += [
                Root(Scope.GLOBAL, n) for n in frame.code.co_names if n in frame.fn.__globals__
            ]
            self.effects.written.update(map(Reference, roots))

    def look(self, reference: Reference, concerned: Iterable[Reference]) -> list[Any]:
        """What is there now. If a call is needed to tell, those concerned become doubts."""
        if not self.of_call and not _is_fixed(reference):
            self.effects.doubts.update(concerned)
            return [Found.UNKNOWN]
        if reference not in self.found:
            self.found[reference] = self.values.at(reference)
            if outermost(reference).root.scope is not Scope.MODULE:
                self.effects.facts[reference] = list(map(summary, self.found[reference]))
        return self.found[reference]

    def write(
        self, frame: Frame, things: Things, augmented: bool = False, guessed: bool = False
    ) -> None:
        for reference in tracked(things):
            if augmented and not libraries.DESCRIPTIONS.isdisjoint(reference.steps):
                continue
            through_parameter = reference.root.scope is Scope.PARAMETER and reference.steps
            if reference.is_plain and not (augmented and through_parameter):
                self.certain.update(() if guessed else [reference])
            else:
                found = self.look(reference, [reference])
                copied = Step.COPY in reference.steps and found[0] is Found.UNKNOWN
                if copied or all(map(is_private, found)):
                    continue
            self.effects.written_names.add(reference.root.name)
            helper = reference.root.helper
            # A helper's own rule tells of what it does to its own variables.
            if helper is None or all(caller.helper != helper for caller in frame.callers()):
                self.effects.written.add(outermost(reference))

    # Nodes

    def evaluate(self, frame: Frame, node: Node) -> Things:
        detail, inputs, here = node.detail, frame.inputs(node), (frame, node)
        match node.op:
            case Op.PARAMETER:
                return frame.variables[detail]
            case Op.GLOBAL:
                return self.heap.with_aliases(self.global_variable(frame, detail))
            case Op.CELL:
                return self.cell(frame, detail)
            case Op.CONSTANT:
                return self.heap.constant(here, detail)
            case Op.IMPORT:
                return {Reference(Root(Scope.MODULE, detail))}
            case Op.SLICE:
                return {Kind.SLICE}
            case Op.ATTRIBUTE:
                self.effects.members.update(r.then(detail) for r in tracked(inputs[0]))
                return self.heap.attribute(inputs[0], detail) | self.computed(
                    frame, node, inputs[0]
                )
            case Op.ITEM:
                return self.heap.item(here, *inputs)
            case Op.EACH:
                return self.heap.each(inputs[0], detail)
            case Op.OPERATOR:
                return self.heap.operator(here, detail, inputs)
            case Op.AUGMENTED:
                self.write(frame, inputs[0], augmented=True)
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
                self.call_closure(closure, Site(frame, node, [], {}, set()))
                return {closure}
            case Op.CALL:
                count = len(inputs) - len(detail)
                keywords = dict(zip(detail, inputs[count:], strict=True))
                return self.call(inputs[0], Site(frame, node, inputs[1:count], keywords, set()))
            case Op.STAR_CALL:
                return self.call(inputs[0], self.spread(frame, node, *inputs[1:]))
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
                self.write(frame, inputs[0])
                self.heap.add(inputs[0], constant_in(inputs[1]), inputs[2])
            case Op.SET_ATTRIBUTE:
                self.write(frame, inputs[0])
                self.heap.add(inputs[0], name, inputs[1])
                for target in tracked(inputs[0]):
                    self.heap.grow(self.heap.assigned[target.then(name)], inputs[1])
            case Op.SET_GLOBAL:
                root = self.global_root(frame, name)
                self.heap.grow(self.heap.assigned[Reference(root)], inputs[0])
                if frame.helper is None:
                    self.effects.rebound.add(root)
            case Op.SET_CELL:
                while frame.closure is not None and name in frame.code.co_freevars:
                    frame = frame.closure.frame
                self.heap.grow(frame.cells[name], inputs[0])
                if frame is self.top and name in frame.code.co_freevars:
                    self.effects.rebound.add(Root(Scope.CELL, name))
            case Op.RETURN:
                self.heap.grow(frame.result, inputs[0])
            case Op.YIELD:
                self.heap.grow(frame.result, self.heap.box(frame, "iterator", inputs[0]))

    def global_root(self, frame: Frame, name: str) -> Root:
        shared = frame.fn.__globals__ is self.top.fn.__globals__
        return Root(Scope.GLOBAL, name, None if shared else frame.helper)

    def global_variable(self, frame: Frame, name: str) -> Reference:
        namespace = frame.fn.__globals__
        if name not in namespace and name in vars(sys.modules["builtins"]):
            return _BUILTINS.then(name)
        value = namespace.get(name)
        if isinstance(value, ModuleType) and libraries.is_library(value):
            return Reference(Root(Scope.MODULE, value.__name__))
        return Reference(self.global_root(frame, name))

    def cell(self, frame: Frame, name: str) -> Things:
        if name not in frame.code.co_freevars:
            return frame.cells[name]
        if frame.closure is None:
            return frame.cells[name] | {Reference(Root(Scope.CELL, name, frame.helper))}
        outer, node = frame.closure
        captured = node.inputs[2 + frame.code.co_freevars.index(name)]
        return union(outer.values[source] for source in captured) | self.cell(outer, name)

    def computed(self, frame: Frame, node: Node, things: Things) -> Things:
        """What the getter returns, for an object that the code made."""
        found: Things = set()
        for box in things:
            if isinstance(box, Box) and box.cls is not None:
                getter = box.cls.then(node.detail).then("fget")
                if _users_function(self.look(getter, ())[0]):
                    found |= self.call({getter}, Site(frame, node, [{box}], {}, set()))
        return found

    # Calls

    def spread(self, frame: Frame, node: Node, sequence: Things, mapping: Things) -> Site:
        args: dict[object, Things] = defaultdict(set)
        for thing in sequence | mapping:
            if isinstance(thing, Box):
                for key, items in thing.slots.items():
                    args[key] |= items
            else:
                args[None] |= parts_of({thing})
        count = max((key + 1 for key in args if isinstance(key, int)), default=0)
        keywords = {key: items for key, items in args.items() if isinstance(key, str)}
        return Site(frame, node, [args[i] for i in range(count)], keywords, args[None])

    def call(self, callees: Things, site: Site) -> Things:
        result: Things = set()
        self.heap.spend(len(callees) * len(reachable(site.everything())))
        for callee in list(callees):
            key = callee, site.frame, site.node
            if key in self.active:  # as in `map(*things)`, if `map` is among them
                continue
            self.active.add(key)
            if isinstance(callee, Closure):
                result |= self.call_closure(callee, site)
            elif isinstance(callee, Reference):
                result |= self.call_reference(callee, site)
            elif isinstance(callee, Method):
                result |= self.call_member(callee, site)
            elif isinstance(callee, Box) and callee.kind == "partial":
                result |= self.call_partial(callee, site)
            elif isinstance(callee, Box) and callee.cls is not None:
                result |= self.call(self.heap.attribute({callee}, "__call__"), site)
            else:
                result |= self.library.call_library(None, "", site)
            self.active.remove(key)
        return result

    def call_partial(self, box: Box, site: Site) -> Things:
        own = self.spread(site.frame, site.node, {box}, set())
        callees = {t for t in own.arg(0) if not (isinstance(t, Box) and t.kind == "partial")}
        args, keywords = own.args[1:] + site.args, own.keywords | site.keywords
        return self.call(callees, site._replace(args=args, keywords=keywords))

    def call_member(self, method: Method, site: Site) -> Things:
        receiver, name, function = method
        for found in self.look(function, inside({receiver})) if function else ():
            if function is not None and _users_function(found):
                bound = site.with_first({receiver}) if type(found) is Member else site
                return self.call_helper(function, found, bound)
        return self.library.call_method(receiver, name, None, site)

    def call_reference(self, callee: Reference, site: Site) -> Things:
        last = callee.steps[-1] if callee.steps else None
        name = last if isinstance(last, str) else ""
        receiver = Reference(callee.root, callee.steps[:-1])
        if callee.is_plain:
            self.effects.called.add(callee)
        is_asked = self.of_call and callee.is_plain  # the walker has seen the object's class
        if name in _FAMILIAR_METHODS and not _is_fixed(callee) and not is_asked:
            return self.library.call_method(receiver, name, None, site)
        passed = list(inside(site.everything()))
        result: Things = set()
        for found in self.look(callee, [callee, *passed]):
            if found is not Found.UNKNOWN:
                result |= self.call_value(callee, found, site)
            elif name and outermost(callee).root.scope is not Scope.MODULE:
                result |= self.library.call_method(receiver, name, None, site)
            else:
                if last is Step.PART:  # `getattr(sim, name)()` may be any of its methods
                    self.write(site.frame, {callee}, guessed=True)
                result |= self.library.call_library(None, name, site)
            if callee.root.scope is Scope.CELL and not _is_told_by_code(found):
                self.effects.doubts.update(() if self.of_call else passed)
        return result

    def call_value(self, callee: Reference, found: Any, site: Site) -> Things:
        if found is Found.PRIVATE:  # a method of a copy
            return self.library.call_method(Kind.ANY, str(callee.steps[-1]), None, site)
        if found is super:
            return self.call_super(site)
        if isinstance(found, partial):
            own: list[Things] = [
                {callee.then("args").then(Index((Constant(i),)))} for i in range(len(found.args))
            ]
            return self.call({callee.then("func")}, site._replace(args=own + site.args))
        if isinstance(found, type) and not libraries.is_library(found):
            return self.construct(callee, site)
        if type(found) is Member and found.bound:
            receiver = Reference(callee.root, callee.steps[:-1])
            if _users_function(found):
                return self.call_helper(callee, found, site.with_first({receiver}))
            return self.library.call_method(receiver, found.name, found, site)
        if _users_function(found):
            if isinstance(found, MethodType):
                site = site.with_first({self.object_of(callee, found)})
            return self.call_helper(callee, found, site)
        if type(found) is Member and site.args:  # np.ndarray.fill(a, 0)
            rest = site._replace(args=site.args[1:])
            return union(self.library.call_method(r, found.name, found, rest) for r in site.args[0])
        for name in ("forward", "__call__"):
            if not isinstance(found, type) and _users_function(attribute(found, name)):
                return self.call({callee.then(name)}, site)
        name = libraries.name_of(found)
        owner = getattr(found, "__self__", None) if inspect.isroutine(found) else None
        if owner is not None and not isinstance(owner, ModuleType | type):  # `push = out.append`
            member = Member(type(owner), name, found, True)
            return self.library.call_method(callee.then("__self__"), name, member, site)
        return self.library.call_library(found, name, site)

    def object_of(self, callee: Reference, method: MethodType) -> Reference:
        if not isinstance(method.__self__, type) or not callee.steps:
            return callee.then("__self__")
        # The walker enters a class only by the names that it is given.
        cls = Reference(callee.root, callee.steps[:-1])
        names = getattr(code_behind(method), "co_names", ()) if cls.is_plain else ()
        self.effects.named.update(
            cls.then(name) for name in names if hasattr(method.__self__, name)
        )
        return cls

    def call_super(self, site: Site) -> Things:
        if site.args:
            return supers(site.arg(0), site.arg(1))
        code = site.frame.code
        receiver = site.frame.variables[code.co_varnames[0]] if code.co_argcount else set()
        return supers(self.cell(site.frame, "__class__"), receiver)

    def construct(self, cls: Reference, site: Site) -> Things:
        instance = self.heap.box((site.frame, site.node, cls), "object", set(), cls)
        if any(map(_users_function, self.look(cls.then("__init__"), ()))):
            self.effects.called.update([cls.then("__init__")] if cls.is_plain else ())
            self.call(self.heap.attribute(instance, "__init__"), site)
        else:  # a named tuple, say
            self.heap.add(instance, None, site.everything())
        return instance

    def call_helper(self, helper: Reference, found: object, site: Site) -> Things:
        fn = function_behind(found)
        assert fn is not None
        passed = site.everything()
        depth = len({frame.helper for frame in site.frame.callers()})
        self.effects.followed.setdefault(fn.__code__, True)
        if depth > (self.depth if tracked(passed) or _holds_code(passed) else min(self.depth, 2)):
            self.effects.followed[fn.__code__] = False
            # A call that is made for its effect has one.
            self.write(site.frame, set(inside(passed if site.node.discarded else ())))
            return {Kind.ANY}
        frame = self.enter(fn.__code__, fn, helper, site)
        frame.helper = frame.helper or (None if frame is self.top else helper)
        for name, things in list(frame.variables.items()):
            if libraries.is_marked_written(fn, name):
                self.write(site.frame, things | {*inside(t for t in things if type(t) is Box)})
        return frame.result

    def call_closure(self, closure: Closure, site: Site) -> Things:
        outer, node = closure
        frame = self.enter(node.detail, outer.fn, closure, site)
        frame.closure, frame.helper = frame.closure or closure, outer.helper
        defaults, keyword_defaults = outer.inputs(node)[:2]
        names = frame.code.co_varnames[: frame.code.co_argcount]
        for box in defaults | keyword_defaults:
            slots = box.slots if isinstance(box, Box) else {}
            count = sum(isinstance(key, int) for key in slots)
            for key, items in slots.items():
                name = names[key - count] if isinstance(key, int) else str(key)
                if name not in site.keywords and name not in names[: len(site.args)]:
                    self.heap.grow(frame.variables[name], items)
        return frame.result

    def enter(self, code: CodeType, fn: FunctionType, callee: object, site: Site) -> Frame:
        """The evaluation of `code` for this call, with the arguments passed to it."""
        key: object = site.frame, site.node, callee, code
        recursive = any(caller.code is code for caller in site.frame.callers())
        if key not in self.frames and (recursive or len(self.frames) > _MOST_FRAMES):
            key = code
        if key not in self.frames:
            self.frames[key] = Frame(code, fn, site.frame)
            self.heap.changes += 1
        frame = self.frames[key]
        names, fixed = parameters_of(code), code.co_argcount + code.co_kwonlyargcount
        for position, name in enumerate(names[:fixed]):
            if position < min(len(site.args), code.co_argcount):
                things = site.args[position]
            else:
                things = site.keywords.get(name, site.rest or {Kind.ANY})
            self.heap.grow(frame.variables[name], things)
        for name in names[fixed:]:
            extra: Iterable[tuple[object, Things]] = site.keywords.items()
            is_sequence = name == names[fixed] and code.co_flags & inspect.CO_VARARGS
            if is_sequence:
                extra = enumerate(site.args[code.co_argcount :])
            kind = "tuple" if is_sequence else "dict"
            self.heap.grow(
                frame.variables[name], self.heap.record(frame, kind, [*extra, (None, site.rest)])
            )
        return frame


def _holds_code(things: Things) -> bool:
    return any(isinstance(thing, Closure | Box) for thing in things)


def _place(reference: Reference) -> tuple[Root, tuple[str, ...]]:
    """What a rule can tell apart: a whole parameter, or an attribute of a variable."""
    return reference.root, () if reference.root.scope is Scope.PARAMETER else reference.path


def _is_fixed(reference: Reference) -> bool:
    """Whether it can be looked up with no call at hand."""
    root = reference.root
    plain = all(isinstance(step, str) or step is Step.BASES for step in reference.steps)
    return (
        plain and root.scope is not Scope.PARAMETER and (not root.helper or _is_fixed(root.helper))
    )


def _users_function(value: object) -> bool:
    fn = function_behind(value)
    return fn is not None and not libraries.is_library(fn.__code__)


def _is_told_by_code(callee: object) -> bool:
    """Whether any other callee with the same code would write the same arguments."""
    if type(callee) is Member:  # the walker does not compare the types of objects
        return not _users_function(callee)
    fn = function_behind(callee)
    if fn is None or not isinstance(callee, FunctionType):
        return False
    own = Values(fn, {})
    cells = (own.at(Reference(Root(Scope.CELL, name)))[0] for name in fn.__code__.co_freevars)
    return not any(map(callable, cells))
