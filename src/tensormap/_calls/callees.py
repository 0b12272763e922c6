"""What a call inside a function runs. The user's code is entered, and a library's is judged."""

import inspect
from collections.abc import Iterable
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from tensormap._calls import conventions, libraries
from tensormap._calls.aliases import (
    Box,
    Closure,
    Frame,
    Heap,
    Method,
    Site,
    Things,
    inside,
    outermost,
    reachable,
    supers,
    tracked,
    union,
)
from tensormap._calls.annotations import is_marked_written
from tensormap._calls.bytecode import parameters_of
from tensormap._calls.findings import Findings, Guess
from tensormap._calls.library_calls import LibraryCalls
from tensormap._calls.references import (
    DEFAULT_OF,
    Constant,
    Index,
    Kind,
    Reference,
    Root,
    Scope,
    Step,
)
from tensormap._calls.values import (
    Found,
    Member,
    Values,
    attribute,
    defaults_of,
    function_behind,
    is_users_function,
)

_MOST_FRAMES = 64  # beyond this, all calls of a helper share one evaluation
# Called on an object of unknown type, these are taken for an array's or a container's.
_FAMILIAR_METHODS = (
    conventions.READING_METHODS
    | conventions.VIEW_METHODS
    | conventions.SPLITTING
    | {"get", "items"}
)


class Callees:
    def __init__(self, top: Frame, heap: Heap, findings: Findings, depth: int) -> None:
        self.top = top
        self.heap = heap
        self.findings = findings
        self.depth = depth  # to which helpers are followed
        self.frames: dict[object, Frame] = {None: top}
        self.active: set[object] = set()  # the calls being evaluated
        self.library = LibraryCalls(heap, findings, self.call)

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
            elif callee is Kind.FOREIGN or (callee is Kind.ANY and site.node.discarded):
                result |= self.library.call_foreign("", site)
            else:
                result |= self.library.call_function(None, "", site)
            self.active.remove(key)
        return result

    def call_partial(self, box: Box, site: Site) -> Things:
        own = Site.spread(site.frame, site.node, {box})
        callees = {t for t in own.arg(0) if not (isinstance(t, Box) and t.kind == "partial")}
        args, keywords = own.args[1:] + site.args, own.keywords | site.keywords
        return self.call(callees, site._replace(args=args, keywords=keywords))

    def call_member(self, method: Method, site: Site) -> Things:
        receiver, name, function = method
        for found in self.findings.look(function, inside({receiver})) if function else ():
            if function is not None and is_users_function(found):
                bound = site.with_first({receiver}) if type(found) is Member else site
                return self.call_helper(function, found, bound)
        if receiver is Kind.FOREIGN:
            return self.library.call_foreign(name, site)
        return self.library.call_method(receiver, name, None, site)

    def call_reference(self, callee: Reference, site: Site) -> Things:
        last = callee.steps[-1] if callee.steps else None
        name = last if isinstance(last, str) else ""
        receiver = Reference(callee.root, callee.steps[:-1])
        if name == "__class__":  # `type(self)(...)`
            self.findings.use_attribute("__init__")
        if callee.is_plain:
            self.findings.called.add(callee)
        # The walker asks about a call when it has seen the object's class.
        is_asked = self.findings.of_call and callee.is_plain
        if name in _FAMILIAR_METHODS and not callee.is_fixed and not is_asked:
            return self.library.call_method(receiver, name, None, site)
        passed = list(inside(site.everything()))
        result: Things = set()
        for found in self.findings.look(callee, [callee, *passed]):
            if found is Found.UNKNOWN:
                result |= self.call_unknown(callee, name, site)
            else:
                result |= self.call_value(callee, found, site)
            if callee.root.scope is Scope.CELL and not _is_told_by_code(found):
                self.findings.doubts.update(() if self.findings.of_call else passed)
        return result

    def call_unknown(self, callee: Reference, name: str, site: Site) -> Things:
        """Only running some code would tell what this is."""
        root = outermost(callee).root
        if root.scope is Scope.LIBRARY:  # a part of it that has not been imported yet
            if conventions.covers_package(root.name.partition(".")[0]):
                return self.library.call_function(None, name, site)
            return self.library.call_foreign(name, site)
        self.findings.escape(site.everything())
        receiver = Reference(callee.root, callee.steps[:-1])
        ways = (Reference(callee.root, callee.steps[:count]) for count in range(len(callee.steps)))
        is_foreign = any(
            _is_foreign_object(found) for way in ways for found in self.findings.look(way)
        )
        if is_foreign or (site.node.discarded and conventions.is_unfamiliar(name)):
            self.findings.expose(site.frame, site.everything())
        if name:
            return self.library.call_method(receiver, name, None, site)
        if callee.steps[-1:] == (Step.PART,):  # `getattr(sim, name)()` may be any of its methods
            self.findings.write(site.frame, {callee}, guess=Guess.DISCARDED)
        return self.library.call_function(None, name, site)

    def call_value(self, callee: Reference, found: Any, site: Site) -> Things:
        if found is Found.PRIVATE:  # a method of a copy
            return self.library.call_method(Kind.ANY, str(callee.steps[-1]), None, site)
        if found is super:
            return self.call_super(site)
        if isinstance(found, partial):
            args = [_item(callee, "args", i) for i in range(len(found.args))]
            keywords = {key: _item(callee, "keywords", key) for key in found.keywords}
            whole = site._replace(args=args + site.args, keywords=keywords | site.keywords)
            return self.call({callee.then("func")}, whole)
        if isinstance(found, FunctionType) and vars(found).keys() >= {"dispatch", "registry"}:
            return self.call({callee.then("registry").then(Step.PART)}, site)  # `singledispatch`
        if conventions.is_ufunc(found):  # Numba's wrap a function of scalars
            return self.library.call_function(found, conventions.name_of(found), site)
        if isinstance(found, type) and not libraries.is_library(found):
            return self.construct(callee, site)
        if type(found) is Member and found.bound:
            receiver = Reference(callee.root, callee.steps[:-1])
            if is_users_function(found) or _is_worth_reading(
                found.function, site.with_first({receiver})
            ):
                return self.call_helper(callee, found, site.with_first({receiver}))
            return self.library.call_method(receiver, found.name, found, site)
        if is_users_function(found) or _is_worth_reading(found, site):
            if isinstance(found, MethodType):
                is_classmethod = isinstance(found.__self__, type) and callee.steps
                owner = Reference(callee.root, callee.steps[:-1])
                site = site.with_first({owner if is_classmethod else callee.then("__self__")})
            return self.call_helper(callee, found, site)
        if type(found) is Member and site.args:  # np.ndarray.fill(a, 0)
            rest = site._replace(args=site.args[1:])
            return union(self.library.call_method(r, found.name, found, rest) for r in site.args[0])
        for name in ("forward", "__call__"):
            if not isinstance(found, type) and is_users_function(attribute(found, name)):
                return self.call({callee.then(name)}, site)
        name = conventions.name_of(found)
        bound_to = getattr(found, "__self__", None) if inspect.isroutine(found) else None
        if bound_to is not None and not isinstance(bound_to, ModuleType | type):
            member = Member(type(bound_to), name, found, True)  # `push = out.append`
            return self.library.call_method(callee.then("__self__"), name, member, site)
        if not conventions.covers(found) or self.library.works_in_place(callee, type(found)):
            return self.library.call_foreign(name, site)
        return self.library.call_function(found, name, site)

    def call_super(self, site: Site) -> Things:
        if site.args:
            return supers(site.arg(0), site.arg(1))
        code = site.frame.code
        receiver = site.frame.variables[code.co_varnames[0]] if code.co_argcount else set()
        return supers(site.frame.cell("__class__"), receiver)

    def construct(self, cls: Reference, site: Site) -> Things:
        instance = self.heap.box((site.frame, site.node, cls), "object", set(), cls)
        self.findings.called.update([cls.then("__init__")] if cls.is_plain else ())
        if any(map(is_users_function, self.findings.look(cls.then("__init__")))):
            self.call(self.heap.attribute(instance, "__init__"), site)
        else:  # a named tuple, say
            self.heap.add(instance, None, site.everything())
        return instance

    def call_helper(self, helper: Reference, found: object, site: Site) -> Things:
        fn = function_behind(found)
        assert fn is not None
        passed = site.everything()
        depth = len({frame.helper for frame in site.frame.callers()})
        self.findings.followed.setdefault(fn.__code__, True)
        if depth > (self.depth if tracked(passed) or _holds_code(passed) else min(self.depth, 2)):
            self.findings.followed[fn.__code__] = False
            self.findings.escape(passed)
            # A call that is made for its effect has one.
            self.findings.write(site.frame, set(inside(passed if site.node.discarded else ())))
            return {Kind.ANY}
        given = fn.__code__.co_varnames[: len(site.args)]
        defaults: dict[str, Things] = {
            name: {helper.then(DEFAULT_OF + name)}
            for name, value in defaults_of(fn).items()
            if callable(value) and name not in given
        }
        frame = self.enter(
            fn.__code__, fn, helper, site._replace(keywords=defaults | site.keywords)
        )
        frame.helper = frame.helper or (None if frame is self.top else helper)
        for name, things in list(frame.variables.items()):
            if is_marked_written(fn, name):
                self.findings.write(
                    site.frame, things | {*inside(t for t in things if type(t) is Box)}
                )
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
                things = site.keywords.get(name, site.rest or {Kind.OMITTED})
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


def _item(owner: Reference, container: str, key: int | str) -> Things:
    return {owner.then(container).then(Index((Constant(key),)))}


def _holds_code(things: Things) -> bool:
    return any(isinstance(thing, Closure | Box) for thing in things)


def _is_worth_reading(callee: object, site: Site) -> bool:
    """An installed package's function, whose conventions are unknown, may write an argument."""
    is_unknown = isinstance(callee, FunctionType) and not conventions.covers(callee)
    return is_unknown and bool(inside(site.everything()))


def _is_foreign_object(value: object) -> bool:
    """Such as a library that ctypes or cffi has loaded."""
    if isinstance(value, ModuleType) or type(value) is Found:
        return False
    return libraries.is_library(type(value)) and not conventions.covers(type(value))


def _is_told_by_code(callee: object) -> bool:
    """Whether any other callee with the same code would write the same arguments."""
    if type(callee) is Member:  # the walker does not compare the types of objects
        return not is_users_function(callee)
    fn = function_behind(callee)
    if fn is None or not isinstance(callee, FunctionType):
        return False
    own = Values(fn, {})
    cells = (own.at(Reference(Root(Scope.CELL, name)))[0] for name in fn.__code__.co_freevars)
    return not any(map(callable, cells))
