"""The rewritten forms of one decorated function and of the helpers that it calls."""

import functools
import inspect
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from tensormap._native.fused import CallBackoff, LoopBackoff, Operation
from tensormap._parallel.rewrite import PLACEHOLDER, LoopSite, OperationSite, Rewriter
from tensormap._parallel.source import NoSource, find_source
from tensormap._recording import collector_paused


class Place(NamedTuple):
    """Where an operation is in the user's program."""

    function: str
    file: str
    line: int
    statement_line: int


class Template(NamedTuple):
    code: CodeType  # with placeholders
    sites: list[OperationSite | LoopSite]


@dataclass
class Twin:
    """A function's rewritten code, or why it has none."""

    original: CodeType
    code: CodeType | None
    problem: str
    sites: list[OperationSite | LoopSite]
    constants: list[Operation | LoopBackoff]  # one for each site
    backoff: CallBackoff

    def function(self, fn: FunctionType) -> FunctionType:
        """The rewritten code, with the globals, cells and defaults that `fn` has now."""
        assert self.code is not None
        twin = FunctionType(self.code, fn.__globals__, fn.__name__, fn.__defaults__, fn.__closure__)
        twin.__kwdefaults__, twin.__qualname__ = fn.__kwdefaults__, fn.__qualname__
        return twin


class Twins:
    def __init__(self, module: str | None, workers: int) -> None:
        self.module = module
        self.workers = workers
        self.by_code: dict[int, Twin] = {}  # by id, since a code object is slow to hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Twins, (self.module, self.workers)

    def twin(self, fn: FunctionType) -> Twin:
        code = fn.__code__
        return self.by_code.get(id(code)) or self.by_code.setdefault(id(code), self._make(fn))

    @collector_paused()
    def _make(self, fn: FunctionType) -> Twin:
        code = fn.__code__
        template = _template(fn)
        if isinstance(template, str):
            return Twin(code, None, template, [], [], CallBackoff(0))
        # The collector does not look into code objects, so a cycle through one would never go.
        twin_of = functools.partial(_helper, weakref.ref(self))
        constants: list[Operation | LoopBackoff] = []
        for site in template.sites:
            if isinstance(site, LoopSite):
                constants.append(LoopBackoff())
                continue
            place = Place(
                fn.__qualname__, code.co_filename, site.node.lineno, site.statement.lineno
            )
            details = *site.functions(), site.name, site.selects, site.in_generator
            constants.append(Operation(*details, place, twin_of, self.workers))
        flags = template.code.co_flags | code.co_flags & inspect.CO_ITERABLE_COROUTINE
        filled = _fill(template.code, constants).replace(co_flags=flags)
        return Twin(code, filled, "", template.sites, constants, CallBackoff(len(constants)))


def _helper(owner: Callable[[], Twins | None], fn: FunctionType, large: bool) -> object:
    """What a rewritten call of `fn` should call. None if it is not one of the module's own."""
    twins = owner()
    if twins is None or fn.__module__ != twins.module or _is_ours(fn):
        return None
    twin = twins.twin(fn)
    return twin.function(fn) if twin.code and twin.backoff.wants_call(large) else fn


def _is_ours(fn: FunctionType) -> bool:
    """Whether it is a wrapper made by `parallel` or `task`, which bears another's module."""
    return fn.__globals__.get("__name__") != fn.__module__ and str(
        fn.__globals__.get("__name__")
    ).startswith("tensormap.")


_templates: weakref.WeakKeyDictionary[CodeType, dict[str, Template | str]] = (
    weakref.WeakKeyDictionary()
)


def _template(fn: FunctionType) -> Template | str:
    """Shared by all closures of one definition. Equal code objects may be of different files."""
    code = fn.__code__
    known = _templates.setdefault(code, {})
    key = f"{code.co_filename}:{code.co_qualname}"
    if key not in known:
        known[key] = _rewrite(code, fn.__globals__)
    return known[key]


def _rewrite(code: CodeType, namespace: dict[str, Any]) -> Template | str:
    try:
        source = find_source(code, namespace)
        rewriter = Rewriter(source)
        compiled = source.compile(rewriter.rewrite())
        rewritten = next(c for c in compiled if f"{PLACEHOLDER}0" in c.co_consts)
    except NoSource as error:
        return str(error)
    except (RecursionError, SyntaxError):  # Python limits how deep blocks and expressions nest
        return "it is nested too deeply to rewrite"
    return Template(rewritten, rewriter.sites)


def _fill(code: CodeType, constants: list[Operation | LoopBackoff]) -> CodeType:
    def filled(constant: object) -> object:
        if isinstance(constant, CodeType):
            return _fill(constant, constants)
        if isinstance(constant, str) and constant.startswith(PLACEHOLDER):
            return constants[int(constant.removeprefix(PLACEHOLDER))]
        return constant

    return code.replace(co_consts=tuple(map(filled, code.co_consts)))
