"""Which variables and parameters a function writes, directly or through aliases and helpers.

Each node of the function's data-flow graph gets the set of things that it may be: a `Reference`
into a variable or parameter, a container that the code itself made (writing that writes none of
its items), a local function, or a value that is nobody's. A user's helper is evaluated anew for
each place that calls it. The sets only grow, and all nodes are visited until none does.

Some answers depend on the values of one call, such as a parameter's type. When those are not
given, the evaluation guesses, and lists the references concerned as doubts.
"""

import contextlib
import inspect
import itertools
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from tensormap._calls import libraries
from tensormap._calls.bytecode import Node, Op, flow_of, parameters_of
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
    function_behind,
    is_private,
    summary,
)

_MOST_FRAMES = 64  # beyond this, all calls of a helper share one evaluation
_DEPTHS = (12, 3, 1)  # of helpers: if following them takes too long, fewer are followed
_MOST_WORK = 150_000  # things looked at, in one attempt
_MOST_THINGS = 24  # in one set; beyond this they are blurred
_BUILTINS = Reference(Root(Scope.MODULE, "builtins"))


class Effects(NamedTuple):
    named: set[Reference]
    written: set[Reference]
    rebound: set[Root]
    called: set[Reference]
    doubts: set[Reference]
    facts: dict[Reference, list[object]]  # the summaries of the values that were looked at


def effects_of(fn: FunctionType, values: Values, of_call: bool) -> Effects:
    """With `of_call`, the result holds only for calls whose values give the same facts."""
    for depth in _DEPTHS:
        with contextlib.suppress(_TooMuchWork):
            return _Evaluation(fn, values, of_call, depth).run()
    return _Evaluation(fn, values, of_call, 0).run()


class _TooMuchWork(Exception):
    pass


class _Box:
    """A container, iterator or object that the evaluated code made."""

    def __init__(self, kind: str, cls: Reference | None = None) -> None:
        self.kind = kind
        self.cls = cls
        self.slots: dict[object, _Things] = defaultdict(set)  # by key; None for any key

    def get(self, key: object = None) -> "_Things":
        if key is None or (type(key) is int and key < 0):
            return _union(self.slots.values())
        return self.slots.get(key, set()) | self.slots.get(None, set())


class _Method(NamedTuple):
    """A member of a box, or a function that `super()` found."""

    receiver: "_Thing"
    name: str
    function: Reference | None


class _Super(NamedTuple):
    cls: Reference
    receiver: "_Thing"


class _Closure(NamedTuple):
    frame: "_Frame"
    node: Node


_Thing = Reference | Kind | Constant | _Box | _Method | _Super | _Closure
_Things = set[_Thing]


class _Frame:
    """One evaluation of a code object."""

    def __init__(self, code: CodeType, fn: FunctionType, caller: "_Frame | None") -> None:
        self.code = code
        self.flow = flow_of(code)
        self.fn = fn  # whose globals it has
        self.caller = caller
        self.helper: Reference | None = None  # how the task reaches `fn`, if that is not the task
        self.closure: _Closure | None = None  # where it was defined, if it is nested code
        self.values: dict[Node, _Things] = defaultdict(set)
        self.variables: dict[str, _Things] = defaultdict(set)  # parameters
        self.cells: dict[str, _Things] = defaultdict(set)  # what `nonlocal` assigned
        self.result: _Things = set()

    def inputs(self, node: Node) -> list[_Things]:
        return [_union(self.values[source] for source in sources) for sources in node.inputs]

    def callers(self) -> Iterator["_Frame"]:
        frame: _Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.caller


class _Site(NamedTuple):
    """A call being evaluated."""

    frame: _Frame
    node: Node
    args: list[_Things]
    keywords: dict[str, _Things]
    rest: _Things  # from `*` and `**`, at unknown places

    def arg(self, position: int) -> _Things:
        return self.args[position] if position < len(self.args) else self.rest

    def everything(self) -> _Things:
        return _union([*self.args, *self.keywords.values(), self.rest])

    def with_first(self, first: _Things) -> "_Site":
        return self._replace(args=[first, *self.args])


class _Evaluation:
    def __init__(self, fn: FunctionType, values: Values, of_call: bool, depth: int) -> None:
        self.depth = depth
        self.work = 0
        self.values = values
        self.of_call = of_call
        self.effects = Effects(set(), set(), set(), set(), set(), {})
        self.certain: set[Reference] = set()
        self.found: dict[Reference, list[Any]] = {}
        self.top = _Frame(fn.__code__, fn, None)
        self.frames: dict[object, _Frame] = {None: self.top}
        self.boxes: dict[object, _Box] = {}
        self.assigned: dict[Reference, _Things] = defaultdict(set)  # `sim.now = a` makes an alias
        self.changes = 0
        self.active: set[object] = set()  # the calls being evaluated

    def run(self) -> Effects:
        code = self.top.code
        for position, name in enumerate(parameters_of(code)):
            things: _Things = {Reference(Root(Scope.PARAMETER, name))}
            if position >= code.co_argcount + code.co_kwonlyargcount:
                things = self.box(name, "dict", _then(things, Step.PART))
            self.top.variables[name] = things
        before = -1
        while before != self.changes:
            before = self.changes
            for frame in list(self.frames.values()):
                for node in frame.flow.nodes:
                    self.grow(frame.values[node], self.evaluate(frame, node))
        for frame in self.frames.values():
            self.note_names(frame)
        settled = {_place(reference) for reference in self.certain}
        self.effects.doubts.difference_update(
            [doubt for doubt in self.effects.doubts if _place(doubt) in settled]
        )
        return self.effects

    def note_names(self, frame: _Frame) -> None:
        for node, path in frame.flow.uses if frame.helper is None else ():
            for reference in _references(frame.values[node]):
                if reference.is_plain:
                    self.effects.named.add(Reference(reference.root, reference.steps + path))
        if not frame.flow.complete:
            self.effects.written.update(_inside(_union(frame.variables.values())))
        if not frame.flow.complete and frame is self.top:
            roots = [Root(Scope.CELL, name) for name in frame.code.co_freevars]
            roots += [
                Root(Scope.GLOBAL, n) for n in frame.code.co_names if n in frame.fn.__globals__
            ]
            self.effects.written.update(map(Reference, roots))

    def spend(self, work: int) -> None:
        self.work += work
        if self.work > _MOST_WORK and self.depth:
            raise _TooMuchWork

    def grow(self, known: _Things, things: Iterable[_Thing]) -> None:
        news = set(things) - known
        self.spend(1 + len(known))
        if len(known) + len(news) > _MOST_THINGS:
            news = set(map(_blurred, news)) - known
        known |= news
        self.changes += len(news)

    def box(self, key: object, kind: str, items: _Things, cls: Reference | None = None) -> _Things:
        """The box that `key` names, which gains these items at unknown places."""
        if (key, kind) not in self.boxes:
            self.boxes[key, kind] = _Box(kind, cls)
        box = self.boxes[key, kind]
        self.grow(box.slots[None], items)
        return {box}

    def record(self, key: object, kind: str, slots: Iterable[tuple[object, _Things]]) -> _Things:
        things = self.box(key, kind, set())
        for slot, items in slots:
            self.grow(self.boxes[key, kind].slots[slot], items)
        return things

    # Values at hand

    def look(self, reference: Reference, concerned: Iterable[Reference]) -> list[Any]:
        """What is there now. If a call is needed to tell, those concerned become doubts."""
        if not self.of_call and not _is_fixed(reference):
            self.effects.doubts.update(concerned)
            return [Found.UNKNOWN]
        if reference not in self.found:
            self.found[reference] = self.values.at(reference)
            if _owner(reference).root.scope is not Scope.MODULE:
                self.effects.facts[reference] = list(map(summary, self.found[reference]))
        return self.found[reference]

    def write(
        self, frame: _Frame, things: _Things, augmented: bool = False, guessed: bool = False
    ) -> None:
        for reference in _references(things):
            helper = reference.root.helper
            if helper is not None and any(f.helper == helper for f in frame.callers()):
                continue  # a helper's own variable, which its own rule tells of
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
            self.effects.written.add(reference if helper is None else _owner(reference))

    # Nodes

    def evaluate(self, frame: _Frame, node: Node) -> _Things:
        detail, inputs, here = node.detail, frame.inputs(node), (frame, node)
        match node.op:
            case Op.PARAMETER:
                return frame.variables[detail]
            case Op.GLOBAL:
                return self.with_aliases(self.global_variable(frame, detail))
            case Op.CELL:
                return self.cell(frame, detail)
            case Op.CONSTANT:
                return self.constant(here, detail)
            case Op.IMPORT:
                return {Reference(Root(Scope.MODULE, detail))}
            case Op.SLICE:
                return {Kind.SLICE}
            case Op.ATTRIBUTE:
                return self.attribute(inputs[0], detail) | self.computed(frame, node, inputs[0])
            case Op.ITEM:
                return self.item(here, *inputs)
            case Op.EACH:
                return self.each(inputs[0], detail)
            case Op.OPERATOR:
                return self.operator(here, detail, inputs)
            case Op.AUGMENTED:
                self.write(frame, inputs[0], augmented=True)
                self.add(inputs[0], None, self.each(inputs[1]))
                kept = {thing for thing in inputs[0] if isinstance(thing, Reference | _Box)}
                return kept | self.operator(here, detail[:-1], [inputs[0] - kept, inputs[1]])
            case Op.DISPLAY if detail == "dict":
                keys = map(_constant_in, inputs[::2])
                return self.record(here, detail, zip(keys, inputs[1::2], strict=True))
            case Op.DISPLAY:
                return self.record(here, detail, enumerate(inputs))
            case Op.FUNCTION:
                closure = _Closure(frame, node)  # someone else may call it, with what we cannot see
                self.call_closure(closure, _Site(frame, node, [], {}, set()))
                return {closure}
            case Op.CALL:
                count = len(inputs) - len(detail)
                keywords = dict(zip(detail, inputs[count:], strict=True))
                return self.call(inputs[0], _Site(frame, node, inputs[1:count], keywords, set()))
            case Op.STAR_CALL:
                return self.call(inputs[0], self.spread(frame, node, *inputs[1:]))
            case Op.SUPER:
                return _supers(*inputs)
            case Op.FRESH:
                return {Kind.ANY}
        self.execute(frame, node, inputs)
        return set()

    def execute(self, frame: _Frame, node: Node, inputs: list[_Things]) -> None:
        name = node.detail
        match node.op:
            case Op.ADD:
                self.add(inputs[0], _constant_in(inputs[1]), inputs[2])
            case Op.MERGE:
                self.merge(*inputs)
            case Op.SET_ITEM:
                self.write(frame, inputs[0])
                self.add(inputs[0], _constant_in(inputs[1]), inputs[2])
            case Op.SET_ATTRIBUTE:
                self.write(frame, inputs[0])
                self.add(inputs[0], name, inputs[1])
                for target in _references(inputs[0]):
                    self.grow(self.assigned[target.then(name)], inputs[1])
            case Op.SET_GLOBAL:
                root = self.global_root(frame, name)
                self.grow(self.assigned[Reference(root)], inputs[0])
                if frame.helper is None:
                    self.effects.rebound.add(root)
            case Op.SET_CELL:
                while frame.closure is not None and name in frame.code.co_freevars:
                    frame = frame.closure.frame
                self.grow(frame.cells[name], inputs[0])
                if frame is self.top and name in frame.code.co_freevars:
                    self.effects.rebound.add(Root(Scope.CELL, name))
            case Op.RETURN:
                self.grow(frame.result, inputs[0])
            case Op.YIELD:
                self.grow(frame.result, self.box(frame, "iterator", inputs[0]))

    def global_root(self, frame: _Frame, name: str) -> Root:
        shared = frame.fn.__globals__ is self.top.fn.__globals__
        return Root(Scope.GLOBAL, name, None if shared else frame.helper)

    def global_variable(self, frame: _Frame, name: str) -> Reference:
        namespace = frame.fn.__globals__
        if name not in namespace and name in vars(sys.modules["builtins"]):
            return _BUILTINS.then(name)
        value = namespace.get(name)
        if isinstance(value, ModuleType) and libraries.is_library(value):
            return Reference(Root(Scope.MODULE, value.__name__))
        return Reference(self.global_root(frame, name))

    def with_aliases(self, reference: Reference) -> _Things:
        return {reference, *self.assigned.get(reference, ())}

    def cell(self, frame: _Frame, name: str) -> _Things:
        if name not in frame.code.co_freevars:
            return frame.cells[name]
        if frame.closure is None:
            return frame.cells[name] | {Reference(Root(Scope.CELL, name, frame.helper))}
        outer, node = frame.closure
        captured = node.inputs[2 + frame.code.co_freevars.index(name)]
        return _union(outer.values[source] for source in captured) | self.cell(outer, name)

    def constant(self, key: object, value: object) -> _Things:
        if isinstance(value, tuple) and len(value) <= _MOST_THINGS:
            items = ((i, self.constant((key, i), item)) for i, item in enumerate(value))
            return self.record(key, "tuple", items)
        if value is None or isinstance(value, str | int):
            return {Constant(value)}
        if isinstance(value, slice):
            return {Kind.SLICE}
        return {Kind.NUMBER if isinstance(value, float | complex) else Kind.ANY}

    def attribute(self, things: _Things, name: str) -> _Things:
        found: _Things = set()
        for thing in things:
            if isinstance(thing, Reference):
                found |= self.with_aliases(thing.then(name))
            elif isinstance(thing, _Box):
                found |= thing.get(name) if thing.kind == "object" else set()
                found.add(_Method(thing, name, thing.cls and thing.cls.then(name)))
            elif isinstance(thing, _Super):
                found.add(_Method(thing.receiver, name, thing.cls.then(Step.BASES).then(name)))
            else:
                found.add(_Method(Kind.ANY, name, None))
        return found

    def computed(self, frame: _Frame, node: Node, things: _Things) -> _Things:
        """What the getter returns, for an object that the code made."""
        found: _Things = set()
        for box in things:
            if isinstance(box, _Box) and box.cls is not None:
                getter = box.cls.then(node.detail).then("fget")
                if _users_function(self.look(getter, ())[0]):
                    found |= self.call({getter}, _Site(frame, node, [{box}], {}, set()))
        return found

    def item(self, key: object, things: _Things, keys: _Things) -> _Things:
        found: _Things = set()
        for thing in things:
            if isinstance(thing, Reference):
                found.update(thing.then(index) for k in keys for index in _indexes(k))
            elif isinstance(thing, _Box) and Kind.SLICE in keys:
                found |= self.box(key, "list", thing.get())
            elif isinstance(thing, _Box):
                found.update(*(thing.get(_constant_in({k})) for k in keys))
            else:
                found.add(_part_of(thing))
        return found

    def each(self, things: _Things, position: int | None = None) -> _Things:
        found: _Things = set()
        for thing in things:
            if isinstance(thing, Reference):
                found.add(thing.then(Step.EACH))
            elif isinstance(thing, _Box) and thing.kind != "dict":
                found |= thing.get(position)
            else:
                found.add(_part_of(thing))
        return found

    def operator(self, key: object, symbol: str, operands: list[_Things]) -> _Things:
        if symbol in ("COMPARE_OP", "UNARY_INVERT", "&", "^"):
            return {Kind.MASK}
        found: _Things = set()
        for things in itertools.product(*map(_kinds, operands)):
            if symbol in ("+", "*", "|") and _Box in things:  # containers are joined or repeated
                boxes = [b for operand in operands for b in operand if isinstance(b, _Box)]
                items = _union(box.get() for box in boxes)
                if symbol == "+":
                    items |= self.each(_union(operands) - set(boxes))
                found |= self.box(key, boxes[0].kind, items)
            else:  # an unknown plus an unknown may be a tuple of slices
                found.add(Kind.ANY if symbol == "+" and Kind.NUMBER not in things else Kind.NUMBER)
        return found

    def add(self, containers: _Things, key: object, items: _Things) -> None:
        for box in containers:
            if isinstance(box, _Box):
                self.grow(box.slots[None if type(key) is int and key < 0 else key], items)

    def merge(self, containers: _Things, added: _Things) -> None:
        for thing in added:
            if isinstance(thing, _Box) and thing.kind == "dict":
                for key, items in list(thing.slots.items()):
                    self.add(containers, key, items)
            else:
                self.add(containers, None, _parts({thing}))

    # Calls

    def spread(self, frame: _Frame, node: Node, sequence: _Things, mapping: _Things) -> _Site:
        args: dict[object, _Things] = defaultdict(set)
        for thing in sequence | mapping:
            if isinstance(thing, _Box):
                for key, items in thing.slots.items():
                    args[key] |= items
            else:
                args[None] |= _parts({thing})
        count = max((key + 1 for key in args if isinstance(key, int)), default=0)
        keywords = {key: items for key, items in args.items() if isinstance(key, str)}
        return _Site(frame, node, [args[i] for i in range(count)], keywords, args[None])

    def call(self, callees: _Things, site: _Site) -> _Things:
        result: _Things = set()
        self.spend(len(callees) * len(_reachable(site.everything())))
        for callee in list(callees):
            key = callee, site.frame, site.node
            if key in self.active:  # as in `map(*things)`, if `map` is among them
                continue
            self.active.add(key)
            if isinstance(callee, _Closure):
                result |= self.call_closure(callee, site)
            elif isinstance(callee, Reference):
                result |= self.call_reference(callee, site)
            elif isinstance(callee, _Method):
                result |= self.call_member(callee, site)
            elif isinstance(callee, _Box) and callee.kind == "partial":
                result |= self.call_partial(callee, site)
            elif isinstance(callee, _Box) and callee.cls is not None:
                result |= self.call(self.attribute({callee}, "__call__"), site)
            else:
                result |= self.call_library(None, "", site)
            self.active.remove(key)
        return result

    def call_partial(self, box: _Box, site: _Site) -> _Things:
        own = self.spread(site.frame, site.node, {box}, set())
        callees = {t for t in own.arg(0) if not (isinstance(t, _Box) and t.kind == "partial")}
        args, keywords = own.args[1:] + site.args, own.keywords | site.keywords
        return self.call(callees, site._replace(args=args, keywords=keywords))

    def call_member(self, method: _Method, site: _Site) -> _Things:
        receiver, name, function = method
        for found in self.look(function, _inside({receiver})) if function else ():
            if function is not None and _users_function(found):
                bound = site.with_first({receiver}) if type(found) is Member else site
                return self.call_helper(function, found, bound)
        return self.call_method(receiver, name, None, site)

    def call_reference(self, callee: Reference, site: _Site) -> _Things:
        last = callee.steps[-1] if callee.steps else None
        name = last if isinstance(last, str) else ""
        receiver = Reference(callee.root, callee.steps[:-1])
        if name in _FAMILIAR_METHODS and not _is_fixed(callee):
            return self.call_method(receiver, name, None, site)
        passed = list(_inside(site.everything()))
        result: _Things = set()
        for found in self.look(callee, [callee, *passed]):
            if found is not Found.UNKNOWN:
                result |= self.call_value(callee, found, site)
            elif name and _owner(callee).root.scope is not Scope.MODULE:
                result |= self.call_method(receiver, name, None, site)
            else:
                result |= self.call_library(None, name, site)
            if callee.root.scope is Scope.CELL and not _is_told_by_code(found):
                self.effects.doubts.update(() if self.of_call else passed)
        if _is_fixed(callee):
            self.effects.called.add(callee)
        return result

    def call_value(self, callee: Reference, found: Any, site: _Site) -> _Things:
        if found is Found.PRIVATE:  # a method of a copy
            return self.call_method(Kind.ANY, str(callee.steps[-1]), None, site)
        if isinstance(found, partial):
            own: list[_Things] = [
                {callee.then("args").then(Index((Constant(i),)))} for i in range(len(found.args))
            ]
            return self.call({callee.then("func")}, site._replace(args=own + site.args))
        if isinstance(found, type) and not libraries.is_library(found):
            return self.construct(callee, site)
        if type(found) is Member and found.bound:
            receiver = Reference(callee.root, callee.steps[:-1])
            if _users_function(found):
                return self.call_helper(callee, found, site.with_first({receiver}))
            return self.call_method(receiver, found.name, found, site)
        if _users_function(found):
            bound = isinstance(found, MethodType)
            site = site.with_first({callee.then("__self__")}) if bound else site
            return self.call_helper(callee, found, site)
        if type(found) is Member and site.args:  # np.ndarray.fill(a, 0)
            rest = site._replace(args=site.args[1:])
            return _union(self.call_method(r, found.name, found, rest) for r in site.args[0])
        for name in ("forward", "__call__"):
            if not isinstance(found, type) and _users_function(attribute(found, name)):
                return self.call({callee.then(name)}, site)
        name = libraries.name_of(found)
        owner = getattr(found, "__self__", None) if inspect.isroutine(found) else None
        if owner is not None and not isinstance(owner, ModuleType | type):  # `push = out.append`
            member = Member(type(owner), name, found, True)
            return self.call_method(callee.then("__self__"), name, member, site)
        return self.call_library(found, name, site)

    def construct(self, cls: Reference, site: _Site) -> _Things:
        instance = self.box((site.frame, site.node, cls), "object", set(), cls)
        if any(map(_users_function, self.look(cls.then("__init__"), ()))):
            self.call(self.attribute(instance, "__init__"), site)
        else:  # a named tuple, say
            self.add(instance, None, site.everything())
        return instance

    def call_helper(self, helper: Reference, found: object, site: _Site) -> _Things:
        fn = function_behind(found)
        assert fn is not None
        passed = site.everything()
        depth = len({frame.helper for frame in site.frame.callers()})
        if depth > self.depth:  # a call made for its effect has one
            self.write(site.frame, set(_inside(passed if site.node.discarded else ())))
            return {Kind.ANY}
        if (
            not _references(passed)
            and not _holds_code(passed)
            and (site.node.discarded or depth > 2)
        ):
            return {Kind.ANY}  # nothing of ours goes in, and little comes out
        frame = self.enter(fn.__code__, fn, helper, site)
        frame.helper = frame.helper or (None if frame is self.top else helper)
        for name, things in list(frame.variables.items()):
            if libraries.is_marked_written(fn, name):
                self.write(site.frame, things | {*_inside(t for t in things if type(t) is _Box)})
        return frame.result

    def call_closure(self, closure: _Closure, site: _Site) -> _Things:
        outer, node = closure
        frame = self.enter(node.detail, outer.fn, closure, site)
        frame.closure, frame.helper = frame.closure or closure, outer.helper
        defaults, keyword_defaults = outer.inputs(node)[:2]
        names = frame.code.co_varnames[: frame.code.co_argcount]
        for box in defaults | keyword_defaults:
            slots = box.slots if isinstance(box, _Box) else {}
            count = sum(isinstance(key, int) for key in slots)
            for key, items in slots.items():
                name = names[key - count] if isinstance(key, int) else str(key)
                if name not in site.keywords and name not in names[: len(site.args)]:
                    self.grow(frame.variables[name], items)
        return frame.result

    def enter(self, code: CodeType, fn: FunctionType, callee: object, site: _Site) -> _Frame:
        """The evaluation of `code` for this call, with the arguments passed to it."""
        key: object = site.frame, site.node, callee, code
        recursive = any(caller.code is code for caller in site.frame.callers())
        if key not in self.frames and (recursive or len(self.frames) > _MOST_FRAMES):
            key = code
        if key not in self.frames:
            self.frames[key] = _Frame(code, fn, site.frame)
            self.changes += 1
        frame = self.frames[key]
        names, fixed = parameters_of(code), code.co_argcount + code.co_kwonlyargcount
        for position, name in enumerate(names[:fixed]):
            if position < min(len(site.args), code.co_argcount):
                things = site.args[position]
            else:
                things = site.keywords.get(name, site.rest or {Kind.ANY})
            self.grow(frame.variables[name], things)
        for name in names[fixed:]:
            extra: Iterable[tuple[object, _Things]] = site.keywords.items()
            is_sequence = name == names[fixed] and code.co_flags & inspect.CO_VARARGS
            if is_sequence:
                extra = enumerate(site.args[code.co_argcount :])
            kind = "tuple" if is_sequence else "dict"
            self.grow(frame.variables[name], self.record(frame, kind, [*extra, (None, site.rest)]))
        return frame

    def call_method(
        self, receiver: _Thing, name: str, known: Member | None, site: _Site
    ) -> _Things:
        """A library's method, or one of an object of unknown type."""
        if isinstance(receiver, _Box):
            return self.call_container(receiver, name, site)
        own: _Things = {receiver}
        self.write_outputs(name, site.with_first(own), skipped=1)
        if (position := libraries.OUT_POSITIONS.get(name)) is not None:
            self.write(site.frame, _union(site.args[position - 1 : position]))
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
            return self.item(here, own, site.args[0]) | site.arg(1)
        if name in ("pop", "popleft", "__next__"):
            return self.each(own)
        if name in ("copy", "flatten"):
            return _then(own, Step.COPY if name == "copy" else Step.FLATTEN)
        if name in libraries.SPLITTING:
            return self.box(here, "iterator", _then(own, Step.PART))
        if name in libraries.KEYED_PARTS:
            return self.pairs(here, {Kind.ANY}, _then(own, Step.PART))
        if name in libraries.VIEW_METHODS or changes or _avoids_copying(site):
            return _then(own, Step.VIEW)
        return {Kind.NUMBER if name in libraries.NUMERIC else Kind.ANY}

    def call_container(self, box: _Box, name: str, site: _Site) -> _Things:
        here, own = (site.frame, site.node), _union([{box}])
        if name in ("extend", "extendleft", "update"):
            self.merge(own, site.arg(0))
            self.add(own, None, _union(site.keywords.values()))
        elif name in ("append", "appendleft", "add", "insert", "setdefault", "put"):
            self.add(own, None, site.everything())
        if box.kind != "dict" and libraries.may_change_instance(name, site.node.discarded):
            self.add(own, None, box.get())  # the items may have moved
        if name in ("copy", "values", "_replace"):
            return self.box(here, "list" if name == "values" else box.kind, box.get())
        if name == "items":
            return self.pairs(here, {Kind.ANY}, box.get())
        return box.get() | site.arg(1) | {Kind.ANY}

    def pairs(self, key: object, *columns: _Things) -> _Things:
        return self.box(key, "iterator", self.record(key, "tuple", enumerate(columns)))

    def call_library(self, function: object, name: str, site: _Site) -> _Things:
        first, here = site.arg(0), (site.frame, site.node)
        if function is not None and any(_references(_union(site.args[1:]))):
            for position in libraries.output_positions(function, name):
                self.write(site.frame, _union(site.args[position : position + 1]))
        if libraries.is_foreign_function(function):
            self.write(site.frame, set(_inside(site.everything())))
        self.write_outputs(name, site, skipped=0)
        if outputs := _union(site.keywords.get(k, set()) for k in libraries.OUTPUT_KEYWORDS):
            return outputs
        match name:
            case "range":
                return self.box(here, "list", {Kind.NUMBER})
            case "slice":
                return {Kind.SLICE}
            case "enumerate" | "ndenumerate":
                return self.pairs(here, {Kind.NUMBER}, self.each(first))
            case "zip" | "zip_longest" | "product":
                columns = [*map(self.each, site.args)]
                if site.rest or "repeat" in site.keywords:
                    anywhere = self.each(site.everything())
                    return self.box(here, "iterator", self.box(here, "tuple", anywhere))
                return self.pairs(here, *columns)
            case "pairwise" | "combinations" | "permutations" | "batched":
                return self.box(here, "iterator", self.box(here, "tuple", self.each(first)))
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
                return self.box(here, "list", self.each(first))
            case "filter" | "takewhile" | "dropwhile":
                return self.box(here, "list", self.each(site.arg(1)))
            case "chain" | "broadcast_arrays":
                given = site.everything()
                return self.box(here, "list", self.each(given) if name == "chain" else given)
            case "from_iterable":
                return self.box(here, "list", self.each(self.each(first)))
            case "dict" | "OrderedDict" | "defaultdict" | "SimpleNamespace":
                kind = "object" if name == "SimpleNamespace" else "dict"
                made = self.record(here, kind, site.keywords.items())
                sources = {t for t in first if type(t) is not _Box or t.kind == "dict"}
                self.merge(made, sources | self.each(first - sources))
                return made
            case "map":
                items = site._replace(args=[self.each(arg) for arg in site.args[1:]], keywords={})
                return self.box(here, "iterator", self.call(first, items))
            case "partial" | "submit" if site.args:  # it will be called, sooner or later
                self.call(first, site._replace(args=site.args[1:]))
                if name == "partial":
                    return self.record(here, name, [*enumerate(site.args), *site.keywords.items()])
            case "next":
                return self.each(first) | site.arg(1)
            case "getattr":
                names = {k.value if isinstance(k, Constant) else None for k in site.arg(1)}
                named = (
                    self.attribute(first, n) if type(n) is str else _parts(first) for n in names
                )
                return _union(named) | site.arg(2)
            case "vars":
                return self.attribute(first, "__dict__")
            case "super" if site.args:
                return _supers(first, site.arg(1))
            case "super":
                code = site.frame.code
                receiver = site.frame.variables[code.co_varnames[0]] if code.co_argcount else set()
                return _supers(self.cell(site.frame, "__class__"), receiver)
            case "min" | "max" | "choice":
                return site.everything() if len(site.args) > 1 else self.each(first)
            case "copy" if libraries.package_of(function) == "copy":
                return _then(first, Step.COPY) | {t for t in first if isinstance(t, _Box)}
            case "cast":
                return site.everything()
            case _ if name in libraries.SPLITTING:
                boxed = _parts({t for t in first if isinstance(t, _Box)})
                return self.box(here, "list", _then(first, Step.PART) | boxed)
            case _ if name in libraries.VIEW_FUNCTIONS or _avoids_copying(site):
                return _then(first, Step.VIEW) | {Kind.ANY}
            case _ if name in ("Out", "InOut", "Reduce"):
                return first
        return {Kind.NUMBER if name in libraries.NUMERIC else Kind.ANY}

    def write_outputs(self, name: str, site: _Site, skipped: int) -> None:
        """Apply the conventions that need only names. A method's object is argument 0."""
        written = _union(site.keywords.get(key, set()) for key in libraries.OUTPUT_KEYWORDS)
        if name in libraries.WRITES_FIRST and not (skipped and name in _ALSO_METHODS):
            written |= site.arg(skipped)
        if name in libraries.WRITES_SECOND:
            written |= site.arg(skipped + 1)
        if not skipped and libraries.is_in_place_name(name) and name not in _NOT_IN_PLACE:
            written |= site.arg(0) | site.keywords.get("tensor", set())
        if name == "nan_to_num" and _avoids_copying(site):
            written |= site.arg(0)
        for keyword, things in site.keywords.items():
            if things - {Constant(False), Constant(None)} and keyword in _OVERWRITES:
                written |= site.arg(_OVERWRITES[keyword])
        if name not in ("next", "shuffle", "setattr") and not name.startswith(("heap", "insort")):
            written |= set(_inside(thing for thing in written if isinstance(thing, _Box)))
        self.write(site.frame, written)


# Called on an object of unknown type, these are taken for an array's or a container's.
_FAMILIAR_METHODS = (
    libraries.READING_METHODS | libraries.VIEW_METHODS | libraries.SPLITTING | {"get", "items"}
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
}


def _union(sets: Iterable[Iterable[_Thing]]) -> _Things:
    return set().union(*sets)


def _references(things: Iterable[_Thing]) -> list[Reference]:
    """Those that lead into a variable or a parameter."""
    return [
        thing
        for thing in things
        if isinstance(thing, Reference) and _owner(thing).root.scope is not Scope.MODULE
    ]


def _reachable(things: Iterable[_Thing]) -> _Things:
    seen, pending = _union([]), list(things)
    while pending:
        thing = pending.pop()
        if thing not in seen:
            seen.add(thing)
            pending += thing.get() if isinstance(thing, _Box) else ()
    return seen


def _inside(things: Iterable[_Thing]) -> list[Reference]:
    """The references among these, and in their boxes."""
    return _references(_reachable(things))


def _holds_code(things: _Things) -> bool:
    return any(isinstance(thing, _Closure | _Box) for thing in things)


def _blurred(thing: _Thing) -> _Thing:
    """Something less exact, of which there are fewer."""
    if isinstance(thing, Reference) and thing.steps:
        return Reference(thing.root, (*thing.path[:1], Step.PART))
    return Kind.ANY if isinstance(thing, Constant) else thing


def _then(things: _Things, step: Step) -> _Things:
    return {reference.then(step) for reference in _references(things)}


def _parts(things: _Things) -> _Things:
    return _then(things, Step.PART) | _union(t.get() for t in things if isinstance(t, _Box))


def _part_of(thing: _Thing) -> Kind:
    return Kind.NUMBER if thing in (Kind.NUMBER, Kind.MASK) else Kind.ANY


def _kinds(things: _Things) -> set[object]:
    numbers = (Kind.NUMBER, Kind.MASK)
    return {
        _Box
        if isinstance(thing, _Box)
        else Kind.NUMBER
        if thing in numbers or (isinstance(thing, Constant) and isinstance(thing.value, int))
        else Kind.ANY
        for thing in things
    } or {Kind.ANY}


def _supers(classes: _Things, receivers: _Things) -> _Things:
    return {_Super(c, r) for c in classes if isinstance(c, Reference) for r in receivers}


def _constant_in(keys: _Things) -> object:
    """The key, if it is one known constant."""
    only = next(iter(keys)) if len(keys) == 1 else None
    return only.value if isinstance(only, Constant) else None


def _indexes(key: _Thing) -> list[Index]:
    if not isinstance(key, _Box):
        return [Index((_as_key(key),))]
    if key.kind != "tuple" or key.slots[None]:
        return [Index((Kind.MASK if key.kind == "list" else Kind.ANY,))]
    axes = [{_as_key(thing) for thing in key.slots[i]} for i in range(len(key.slots) - 1)]
    if sum(len(axis) > 1 for axis in axes) > 2:
        return [Index((Kind.ANY,))]
    return [Index(keys) for keys in itertools.product(*axes)]


def _as_key(thing: _Thing) -> Kind | Constant | Reference:
    if isinstance(thing, Reference):
        if libraries.DESCRIPTIONS.intersection(thing.steps):
            return Kind.NUMBER
        indexes = [step for step in thing.steps if isinstance(step, Index)]
        nested = any(isinstance(key, Reference) and key.steps for i in indexes for key in i.keys)
        return Kind.ANY if nested or len(thing.steps) > 3 else thing
    if isinstance(thing, _Box) and thing.kind == "list":
        return Kind.MASK
    return thing if isinstance(thing, Kind | Constant) else Kind.ANY


def _owner(reference: Reference) -> Reference:
    """The reference of the task's own through which a helper's variable is reached."""
    while reference.root.helper is not None:
        reference = reference.root.helper
    return reference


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


def _avoids_copying(site: _Site) -> bool:
    return bool(site.keywords.get("copy", set()) - {Constant(True)})
