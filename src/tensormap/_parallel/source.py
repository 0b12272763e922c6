"""Finds a function's syntax tree, and proves that it is the one that the function was made from."""

import __future__

import ast
import inspect
import linecache
import symtable
import tokenize
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CodeType, ModuleType
from typing import Any

Definition = ast.FunctionDef | ast.AsyncFunctionDef


class NoSource(Exception):
    """The message says why, as a clause about the function."""


@dataclass(frozen=True)
class Source:
    node: Definition | ast.Lambda
    code: CodeType
    imported: frozenset[str]  # Python compiles `name.method()` differently for these names

    @property
    def class_name(self) -> str | None:
        """Of the innermost class around it, which its private names are mangled with."""
        return next((name for name, is_class in self._scopes() if is_class), None)

    def compile(self, node: Definition | ast.Lambda) -> Iterator[CodeType]:
        """Compile `node` in the function's place: inside scopes with the same names and cells."""
        body: list[ast.stmt] = [_statement(node)]
        cells = [name for name in self.code.co_freevars if name != "__class__"]
        in_class = self.class_name is not None
        if not in_class and "__class__" in self.code.co_freevars:
            cells.append("__class__")
        for name, is_class in self._scopes():
            scope: Any = ast.parse("class C: pass" if is_class else "def f(): pass").body[0]
            if cells and not is_class:
                body += ast.parse(" = ".join([*cells, "None"])).body
                cells = []
            scope.name, scope.body = name, body
            body = [scope]
        imports = ast.parse("\n".join(f"import {name}" for name in self.imported)).body
        flags = self.code.co_flags & __future__.annotations.compiler_flag
        module = compile(
            ast.Module([*imports, *body], []), self.code.co_filename, "exec", flags, True
        )
        return (code for code in _nested(module) if code.co_name == self.code.co_name)

    def _scopes(self) -> Iterator[tuple[str, bool]]:
        """Each scope around the function, from the inside: its name, and whether it is a class."""
        is_class = True
        for name in reversed(self.code.co_qualname.split(".")[:-1]):
            if name != "<locals>":
                yield name, is_class and not name.startswith("<")
            is_class = name != "<locals>"


def find_source(code: CodeType, namespace: dict[str, Any]) -> Source:
    """`namespace` is the function's globals."""
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, namespace)
    if not lines:
        raise NoSource("its source cannot be found")
    try:
        for node in _candidates(code, lines):
            for imported in _imported_names(code, namespace, lines):
                source = Source(node, code, imported)
                if any(_same(code, compiled) for compiled in source.compile(node)):
                    return source
    except (SyntaxError, ValueError, tokenize.TokenError):
        pass
    raise NoSource("its source no longer compiles to the code that is running")


def _candidates(code: CodeType, lines: list[str]) -> Iterable[Definition | ast.Lambda]:
    first = code.co_firstlineno
    if code.co_name == "<lambda>":
        nodes = ast.walk(ast.parse("".join(lines)))
        return [node for node in nodes if isinstance(node, ast.Lambda) and node.lineno == first]
    # Only its own lines are parsed, at their own numbers and columns: the file may be long.
    text = "".join(inspect.getblock(lines[first - 1 :]))
    if text[:1].isspace():
        block: Any = ast.parse("\n" * (first - 2) + "if True:\n" + text).body[0]
    else:
        block = ast.parse("\n" * (first - 1) + text)
    return [node for node in block.body[:1] if isinstance(node, Definition)]


def _imported_names(
    code: CodeType, namespace: dict[str, Any], lines: list[str]
) -> Iterator[frozenset[str]]:
    """Guesses at the names that were imported where the function was compiled, cheapest first."""
    names = {name for nested in _nested(code) for name in nested.co_names + nested.co_varnames}
    yield frozenset(name for name in names if type(namespace.get(name)) is ModuleType)
    yield frozenset()  # a notebook compiles each statement alone
    symbols = symtable.symtable("".join(lines), code.co_filename, "exec").get_symbols()
    yield frozenset(symbol.get_name() for symbol in symbols if symbol.is_imported())


def _statement(node: Definition | ast.Lambda) -> ast.stmt:
    return ast.copy_location(ast.Expr(node), node) if isinstance(node, ast.Lambda) else node


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _same(running: CodeType, compiled: CodeType) -> bool:
    # `types.coroutine` and a `global` declaration change flags, and not what the code does.
    ignored = inspect.CO_NESTED | inspect.CO_ITERABLE_COROUTINE
    flags = compiled.co_flags & ~ignored | running.co_flags & ignored
    return compiled.replace(co_flags=flags) == running
