"""Rewrites a function so that its operators, subscripts and calls go through native `Operation`s.

    a[i] = b * c + f(d)
    _3.set_item(_2.operate(_0.operate(b, c), _1.call(f, d)), a, i)

Python still evaluates the leaves, in its own order. An operation on large arrays gives a *node*,
which stands for its result, and an assignment may leave its write *pending*. Two rules keep both
out of sight:

1. A node goes only to another operation. Any other use gets `value(node)`, a real array.
2. Whatever might run other code, or look at an array, comes after `settled(...)`, which finishes
   all that is pending. Operations see to that themselves. Any syntax that this file does not know
   has each of its operands settled, or runs as written after settling.

Each loop also keeps its original body, and a `Backoff` chooses between the two.
"""

import ast
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

from tensormap._parallel.source import Definition, Source

PLACEHOLDER = "\0tensormap "  # and an index: a constant that an Operation or Backoff will replace

_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.BitOr: "or",
    ast.BitAnd: "and", ast.BitXor: "xor", ast.MatMult: "matmul", ast.USub: "neg", ast.UAdd: "pos",
    ast.Invert: "invert", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq",
    ast.NotEq: "ne",
}  # fmt: skip
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_HELD = ".value"  # a variable that no source can name

N = TypeVar("N", bound=ast.AST)


class OperationSite(NamedTuple):
    node: ast.expr | ast.stmt
    statement: ast.stmt
    loop: int | None  # the index of the innermost LoopSite around it
    in_generator: bool  # in a generator expression
    operator: str = ""
    name: str = ""
    selects: bool = False

    def functions(self) -> tuple[Callable[..., Any] | None, Callable[..., Any] | None]:
        """The operator, and its form in place."""
        name = self.operator
        return getattr(operator, f"__{name}__", None), getattr(operator, f"__i{name}__", None)


class LoopSite:
    """The place of a loop's `Backoff`."""


@dataclass
class Rewriter:
    source: Source
    sites: list[OperationSite | LoopSite] = field(default_factory=list)

    def rewrite(self) -> Definition:
        node = self.source.node
        code = self.source.code
        self._private = set(code.co_varnames) - set(code.co_cellvars)
        self._loop: int | None = None
        self._mask: str | None = None  # the subscript that the statement assigns to
        self._in_generator = False
        if isinstance(node, ast.Lambda):
            template: Any = ast.parse("def f(): pass").body[0]
            body: list[ast.stmt] = [_at(node.body, ast.Return(node.body))]
            node = _changed(ast.copy_location(template, node), name="<lambda>", args=node.args)
        else:
            body = node.body
        declarations = list(_take_declarations(body))
        self._begin(_at(node, ast.Pass()))
        return _changed(node, body=[*declarations, self._settled_after(node, body)])

    # Sites.

    def _begin(self, statement: ast.stmt) -> None:
        self._statement = statement
        self._statement_site = self._site(statement)

    def _site(self, node: ast.expr | ast.stmt, **details: Any) -> int:
        self.sites.append(
            OperationSite(node, self._statement, self._loop, self._in_generator, **details)
        )
        return len(self.sites) - 1

    def _call(self, site: int, method: str, where: ast.AST, *arguments: ast.expr) -> ast.Call:
        # A call's line is that of its method's name, so that name must end where the call begins.
        line, column = where.lineno, where.col_offset  # type: ignore[attr-defined]
        constant = ast.Constant(
            f"{PLACEHOLDER}{site}",
            lineno=line,
            col_offset=column,
            end_lineno=line,
            end_col_offset=column,
        )
        function = _at(constant, ast.Attribute(constant, method, ast.Load()))
        return _at(where, ast.Call(function, list(arguments), []))

    def _wrap(self, method: str, expression: ast.expr) -> ast.expr:
        return self._call(self._statement_site, method, expression, expression)

    def _settle(self, where: ast.AST) -> ast.stmt:
        return _at(where, ast.Expr(self._settled(_at(where, ast.Constant(None)))))

    def _mangled(self, name: str) -> str:
        prefix = (self.source.class_name or "").lstrip("_")
        private = prefix and name.startswith("__") and not name.endswith("__")
        return f"_{prefix}{name}" if private else name

    # Expressions.

    def _value(self, node: ast.expr) -> ast.expr:
        """Never a node, but its contents may be pending."""
        if isinstance(node, ast.Starred):
            return _changed(node, value=self._wrap("unpacked", self._lazy(node.value)))
        lazy = self._lazy(node)
        plain = lazy is node or isinstance(node, (ast.Tuple, ast.List, ast.Slice, ast.Attribute))
        return lazy if plain else self._wrap("value", lazy)

    def _settled(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Starred):
            return _changed(node, value=self._settled(node.value))
        return self._wrap("settled", self._lazy(node))

    def _test(self, node: ast.expr) -> ast.expr:
        """Fit to be taken as true or false, as often as Python would."""
        if isinstance(node, ast.BoolOp):
            return _changed(node, values=[self._test(value) for value in node.values])
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return _changed(node, operand=self._test(node.operand))
        if isinstance(node, ast.IfExp):
            parts = {name: self._test(getattr(node, name)) for name in node._fields}
            return _changed(node, **parts)
        if isinstance(node, ast.Compare) and len(node.ops) > 1:
            return self._lazy(node)
        return self._wrap("tested", self._lazy(node))

    def _lazy(self, node: ast.expr) -> ast.expr:
        """May be a node."""
        match node:
            case ast.Name() | ast.Constant():
                return node
            case ast.UnaryOp(operand=ast.Constant()) | ast.BinOp(ast.Constant(), _, ast.Constant()):
                return node
            case ast.UnaryOp(op=ast.Not()):
                return self._test(node)
            case ast.UnaryOp(op, operand):
                return self._operate(node, op, operand)
            case ast.BinOp(left, op, right):
                return self._operate(node, op, left, right)
            case ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return self._operate(node, op, left, right)
            case ast.Compare(left, [ast.Is() | ast.IsNot()], [right]):
                return _changed(node, left=self._value(left), comparators=[self._value(right)])
            case ast.BoolOp(values=[*tested, last]):
                return _changed(node, values=[*map(self._tested_value, tested), self._value(last)])
            case ast.IfExp(test, body, orelse):
                test = self._test(test)
                return _changed(node, test=test, body=self._lazy(body), orelse=self._lazy(orelse))
            case ast.Tuple(elements) | ast.List(elements):
                return _changed(node, elts=[self._value(element) for element in elements])
            case ast.Slice():
                parts = {name: part and self._value(part) for name, part in ast.iter_fields(node)}
                return _changed(node, **parts)
            case ast.Subscript(container, key):
                selects = self._mask is not None and _mask_text(key) == self._mask
                arguments = self._lazy(container), self._lazy(key)
                return self._call(self._site(node, selects=selects), "get_item", node, *arguments)
            case ast.Attribute():
                return self._attribute(node, "get_attribute")
            case ast.Call():
                return self._function_call(node)
            case ast.Lambda():
                return self._after_settling(node) if _has_defaults(node) else node
            case ast.JoinedStr():
                return self._after_settling(node)
            case ast.NamedExpr():
                return _changed(node, value=self._settled(node.value))
            case ast.Yield(None):
                return _changed(node, value=self._settled(_at(node, ast.Constant(None))))
            case (
                ast.Yield() | ast.YieldFrom() | ast.Await() | ast.Compare() | ast.Dict() | ast.Set()
            ):
                return _changed(node, **self._settled_fields(node))
        if isinstance(node, _COMPREHENSIONS):
            return self._comprehension(node)
        return self._after_settling(node)

    def _tested_value(self, node: ast.expr) -> ast.expr:
        """An operand of `and` or `or`, which is both tested and kept."""
        if isinstance(node, ast.BoolOp):
            return _changed(node, values=[self._tested_value(value) for value in node.values])
        return self._wrap("tested", self._lazy(node))

    def _settled_fields(self, node: ast.AST) -> dict[str, Any]:
        def settled(part: Any) -> Any:
            if isinstance(part, list):
                return [settled(item) for item in part]
            return self._settled(part) if isinstance(part, ast.expr) else part

        return {name: settled(part) for name, part in ast.iter_fields(node)}

    def _after_settling(self, node: ast.expr) -> ast.expr:
        """As written."""
        settle = self._settled(_at(node, ast.Constant(None)))
        return _at(node, ast.BoolOp(ast.Or(), [settle, node]))

    def _operate(self, node: ast.expr, op: ast.AST, *operands: ast.expr) -> ast.expr:
        arguments = [self._lazy(operand) for operand in operands]
        site = self._site(node, operator=_OPERATORS[type(op)])
        return self._call(site, "operate", node, *arguments)

    def _attribute(self, node: ast.Attribute, method: str) -> ast.Call:
        value = self._lazy(node.value)
        return self._call(self._site(node, name=self._mangled(node.attr)), method, node, value)

    def _function_call(self, node: ast.Call) -> ast.expr:
        function: ast.expr
        if isinstance(node.func, ast.Attribute):
            function = self._attribute(node.func, "get_method")
        else:
            function = self._value(node.func)
        # Unpacking may run any code, and its arguments meanwhile lie in a list.
        unpacks = any(isinstance(argument, ast.Starred) for argument in node.args) or any(
            keyword.arg is None for keyword in node.keywords
        )
        convert = self._settled if unpacks else self._lazy
        arguments = [convert(argument) for argument in node.args]
        keywords = [_changed(keyword, value=convert(keyword.value)) for keyword in node.keywords]
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        call = self._call(self._site(node, name=name), "call", node, function, *arguments)
        call.keywords = keywords
        return call

    def _comprehension(self, node: Any) -> ast.expr:
        """Nothing is pending from one element to the next."""
        first, *others = node.generators
        first = _changed(first, iter=self._settled(first.iter))
        name = "value" if isinstance(node, ast.DictComp) else "elt"
        element = getattr(node, name)
        with self._inside_loop(isinstance(node, ast.GeneratorExp)) as site:
            chosen = ast.IfExp(self._ask(site, ast.USub(), node), self._settled(element), element)
        first.iter = self._call(site, "restarted", node, first.iter)
        parts = {"generators": [first, *others], name: _at(element, chosen)}
        return _changed(cast(ast.expr, node), **parts)

    # Loops.

    @contextmanager
    def _inside_loop(self, is_generator: bool = False) -> Iterator[int]:
        """Gives the index of a new LoopSite."""
        outer = self._loop, self._in_generator
        self._loop = len(self.sites)
        self._in_generator |= is_generator
        self.sites.append(LoopSite())
        yield self._loop
        self._loop, self._in_generator = outer

    def _ask(self, site: int, sign: ast.unaryop, where: ast.AST) -> ast.expr:
        """`-backoff` starts an iteration and `+backoff` repeats its answer: no test is cheaper."""
        return _at(where, ast.UnaryOp(sign, _at(where, ast.Constant(f"{PLACEHOLDER}{site}"))))

    def _either_body(
        self, site: int, sign: ast.unaryop, node: ast.For | ast.While
    ) -> list[ast.stmt]:
        choice = ast.If(self._ask(site, sign, node.body[0]), self._block(node.body), node.body)
        return [_at(node.body[0], choice)]

    def _for(self, node: ast.For) -> list[ast.stmt]:
        names = self._private_names([node.target])
        # Stepping through a list runs no other code, unless it unpacks or replaces something.
        quiet = (
            names is not None
            and isinstance(node.target, ast.Name)
            and not any(_assigns(statement, node.target.id) for statement in node.body)
        )
        iterable = self._value(node.iter)
        drops = self._drops(names or [], node)
        with self._inside_loop() as site:
            body = self._either_body(site, ast.USub(), node)
        steps = self._call(site, "iterate", node.iter, iterable, _at(node, ast.Constant(quiet)))
        return [*drops, _changed(node, iter=steps, body=body, orelse=self._block(node.orelse))]

    def _while(self, node: ast.While) -> list[ast.stmt]:
        with self._inside_loop() as site:
            ask = self._ask(site, ast.USub(), node.test)
            test = _at(node.test, ast.IfExp(ask, self._test(node.test), node.test))
            body = self._either_body(site, ast.UAdd(), node)
        restart = self._call(site, "restarted", node.test, _at(node, ast.Constant(None)))
        loop = _changed(node, test=test, body=body, orelse=self._block(node.orelse))
        return [_at(node, ast.Expr(restart)), loop]

    # Statements.

    def _block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        return [new for statement in statements for new in self._rewrite_statement(statement)]

    def _settled_after(self, where: ast.AST, body: Sequence[ast.stmt]) -> ast.stmt:
        settle = self._settle(where)
        return _at(where, ast.Try(self._block(body), [], [], [settle]))

    def _rewrite_statement(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case (
                ast.Pass()
                | ast.Break()
                | ast.Continue()
                | ast.Return(None)
                | ast.Expr(ast.Constant())
            ):
                return [node]
        self._begin(node)
        match node:
            case ast.Expr(value) | ast.Return(value) if value:
                return [_changed(node, value=self._wrap("value", self._lazy(value)))]
            case ast.Assign(targets, value):
                return self._assign(node, targets, value)
            case ast.AnnAssign(ast.Name() as target, _, value) if value:
                return self._assign(node, [target], value)
            case ast.AugAssign():
                return self._update(node)
            case ast.Delete(targets) if (names := self._private_names(targets)) is not None:
                return [*self._drops(names, node), node]
            case ast.If(test, body, orelse):
                test = self._test(test)
                return [
                    _changed(node, test=test, body=self._block(body), orelse=self._block(orelse))
                ]
            case ast.For():
                return self._for(node)
            case ast.While():
                return self._while(node)
            case ast.With() | ast.AsyncWith() | ast.AsyncFor():
                start = self._settle(node)
                parts = {"body": [self._settled_after(node, node.body)]}
                return [start, _changed(node, **parts)]
            case ast.Try() | ast.TryStar():
                return [self._try(node)]
            case ast.Match(cases=cases):
                start = self._settle(node)
                cases = [_changed(case, body=self._block(case.body)) for case in cases]
                return [start, _changed(node, cases=cases)]
        return [self._settle(node), node]

    def _try(self, node: ast.Try | ast.TryStar) -> ast.stmt:
        # Matching an exception, and dropping it, may run any code. A warning that has become an
        # error must also be raised inside the block.
        return _changed(
            node,
            body=[self._settled_after(node, node.body)],
            handlers=[
                _changed(handler, body=[self._settled_after(handler, handler.body)])
                for handler in node.handlers
            ],
            orelse=self._block(node.orelse),
            finalbody=self._block(node.finalbody),
        )

    def _private_names(self, targets: Sequence[ast.expr]) -> list[str] | None:
        """The targets' names, if they are all variables that no other code can read."""
        flat = [part for target in targets for part in getattr(target, "elts", [target])]
        names = [getattr(part, "id", "") for part in flat]
        return names if self._private.issuperset(map(self._mangled, names)) else None

    def _drops(self, names: Sequence[str], where: ast.AST) -> list[ast.stmt]:
        """Settles if replacing these variables could run a finalizer."""
        drops: list[ast.stmt] = []
        for name in names:
            old = _at(where, ast.Name(name, ast.Load()))
            check = _at(where, ast.Expr(self._wrap("dropping", old)))
            unbound = self._call(self._statement_site, "unbound_error", where)
            handler = _at(where, ast.ExceptHandler(unbound, None, [_at(where, ast.Pass())]))
            drops.append(_at(where, ast.Try([check], [handler], [], [])))
        pending = self._call(self._statement_site, "pending", where)
        return [_at(where, ast.If(pending, drops, []))] if drops else []

    def _bind(self, node: ast.stmt, targets: list[ast.expr], lazy: ast.expr) -> list[ast.stmt]:
        names = self._private_names(targets)
        if names is None:
            return [_at(node, ast.Assign(targets, self._wrap("settled", lazy)))]
        unpacks = any(not isinstance(target, ast.Name) for target in targets)
        value = self._wrap("unpacked" if unpacks else "value", lazy)
        load, store, delete = (
            _at(node, ast.Name(_HELD, context)) for context in (ast.Load(), ast.Store(), ast.Del())
        )
        return [
            _at(node, ast.Assign([store], value)),
            *self._drops(names, node),
            _at(node, ast.Assign(targets, load)),
            _at(node, ast.Delete([delete])),
        ]

    def _assign(self, node: ast.stmt, targets: list[ast.expr], value: ast.expr) -> list[ast.stmt]:
        match targets:
            case [ast.Subscript(container, key) as target]:
                self._mask = _mask_text(key)
                lazy = self._lazy(value)
                self._mask = None
                arguments = lazy, self._value(container), self._lazy(key)
                call = self._call(self._site(target), "set_item", target, *arguments)
                return [_at(node, ast.Expr(call))]
        return self._bind(node, targets, self._lazy(value))

    def _update(self, node: ast.AugAssign) -> list[ast.stmt]:
        target, name = node.target, _OPERATORS[type(node.op)]
        if isinstance(target, ast.Name):
            operands = _changed(target, ctx=ast.Load()), self._lazy(node.value)
            call = self._call(self._site(node, operator=name), "operate_in_place", node, *operands)
            return self._bind(node, [target], call)
        if isinstance(target, ast.Subscript):
            kind, attribute = "item", ""
            parts = self._value(target.value), self._lazy(target.slice)
            opened = self._call(self._site(target, selects=True), "open_item", target, *parts)
            self._mask = _mask_text(target.slice)
        else:
            kind, attribute = "attribute", self._mangled(target.attr)
            opened = self._attribute(target, "open_attribute")
        value = self._lazy(node.value)
        self._mask = None
        site = self._site(node, operator=name, name=attribute)
        return [_at(node, ast.Expr(self._call(site, f"update_{kind}", node, opened, value)))]


def _at(where: Any, node: N) -> N:
    """`node`, placed where `where` is. It is ast.copy_location, in a third of the time."""
    new: Any = node
    new.lineno, new.col_offset = where.lineno, where.col_offset
    new.end_lineno, new.end_col_offset = where.end_lineno, where.end_col_offset
    return node


def _changed(node: N, **fields: Any) -> N:
    """A shallow copy, since the original is still needed."""
    new = type(node).__new__(type(node))
    vars(new).update(vars(node), **fields)
    return new


def _mask_text(key: ast.expr) -> str | None:
    return None if isinstance(key, (ast.Slice, ast.Tuple, ast.Constant)) else ast.dump(key)


def _has_defaults(node: ast.Lambda) -> bool:
    return bool(node.args.defaults or node.args.kw_defaults)


def _blocks(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    """The lists of statements directly inside it, and in the same scope."""
    if not isinstance(statement, _SCOPES):
        clauses = [*getattr(statement, "handlers", []), *getattr(statement, "cases", [])]
        for holder in (statement, *clauses):
            for name in ("body", "orelse", "finalbody"):
                if block := getattr(holder, name, None):
                    yield block


def _assigns(statement: ast.stmt, name: str) -> bool:
    targets = [*getattr(statement, "targets", []), getattr(statement, "target", None)]
    parts = [part for target in targets for part in getattr(target, "elts", [target])]
    return any(getattr(part, "id", None) == name for part in parts) or any(
        _assigns(inner, name) for block in _blocks(statement) for inner in block
    )


def _take_declarations(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Removes `global` and `nonlocal`, which may not come after a copy of their loop's body."""
    for index, statement in enumerate(block):
        if isinstance(statement, (ast.Global, ast.Nonlocal)):
            block[index] = _at(statement, ast.Pass())
            yield statement
        for inner in _blocks(statement):
            yield from _take_declarations(inner)
