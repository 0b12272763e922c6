"""The text of `fn.explain()`."""

import ast
from collections import defaultdict

from tensormap._native.fused import SMALL, Backoff, Operation
from tensormap._parallel.rewrite import OperationSite
from tensormap._parallel.twins import Twin
from tensormap._text import clipped, printable

_Line = list[tuple[OperationSite, Operation]]


def explain(twin: Twin) -> str:
    code = twin.original
    heading = f"{code.co_qualname} ({code.co_filename}, line {code.co_firstlineno})"
    if twin.code is None:
        return printable(f"{heading} runs as written: {twin.problem}")
    statements: dict[ast.stmt, _Line] = defaultdict(list)
    for site, operation in zip(twin.sites[1:], twin.constants[1:], strict=True):
        if isinstance(site, OperationSite) and isinstance(operation, Operation):
            statements[site.statement].append((site, operation))
    rows = [heading]
    for statement, line in statements.items():
        if any(operation.ran for _, operation in line):
            verdict, reasons = _verdict(line)
        elif _may_have_run(twin, line[0][0]):
            verdict, reasons = "not fused", ["if it ran, then in quick passes that ran as written"]
        else:
            continue
        text = ast.unparse(statement).partition("\n")[0]
        rows.append(f"  line {statement.lineno}: {verdict}: {clipped(text, 70)}")
        rows += [f"      {reason}" for reason in reasons]
    return printable("\n".join(rows))


def _verdict(line: _Line) -> tuple[str, list[str]]:
    fused = any(operation.fused for _, operation in line)
    helpers = [site.name for site, operation in line if operation.helper]
    reasons = [
        f"{clipped(ast.unparse(site.node), 40)}: {operation.refusal}"
        for site, operation in line
        if operation.refusal not in (None, SMALL) and not operation.fused
    ]
    if fused:
        return "partly fused" if reasons else "fused", reasons
    if helpers and not reasons:
        return "calls " + ", ".join(dict.fromkeys(helpers)), []
    small = any(operation.refusal == SMALL for _, operation in line)
    return "not fused", reasons or [SMALL if small else "it computes no array"]


def _may_have_run(twin: Twin, site: OperationSite) -> bool:
    backoff = twin.backoff if site.loop is None else twin.constants[site.loop]
    return isinstance(backoff, Backoff) and backoff.skipped
