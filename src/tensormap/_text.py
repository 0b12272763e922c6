"""Names and numbers, as people read them."""

from __future__ import annotations

import linecache
import re
import textwrap
import tokenize
from contextlib import suppress

# What a terminal would obey, XML refuses or UTF-8 cannot encode. Tab and newline stay.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_LONGEST_LABEL = 22
_LONGEST_LINE, _MOST_LINES = 300, 30  # of quoted code


def printable(text: str) -> str:
    """A user's text, with control characters spelt out as in Python."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def shorten(name: str) -> str:
    """A task's name as the label of a node."""
    return clipped(printable(name), _LONGEST_LABEL)


def source_text(file: str, line: int) -> str:
    """The code on a line and on those that continue it, or "" if its file cannot be read."""
    lines = linecache.getlines(file)[line - 1 : line + _MOST_LINES] if line > 0 else []
    shown = [clipped(text.rstrip(), _LONGEST_LINE) for text in lines[: _statement_length(lines)]]
    text = textwrap.dedent("\n".join(shown[:_MOST_LINES])).strip()
    return text + "\n…" * (len(shown) > _MOST_LINES)


def _statement_length(lines: list[str]) -> int:
    """How many of these lines it takes to close the brackets that the first one opens."""
    depth = 0
    # The lines may begin inside a bracket, and the file may have changed since it ran.
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(iter(lines).__next__):
            if token.type == tokenize.OP:
                depth = max(depth + (token.string in "([{") - (token.string in ")]}"), 0)
            elif token.type in (tokenize.NEWLINE, tokenize.NL) and not depth:
                return token.start[0]
    return len(lines) if depth else 1


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds >= 999.5:
        return f"{seconds:,.0f} s"
    units = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6))
    unit, scale = next((pair for pair in units if seconds >= 0.9995 * pair[1]), ("ns", 1e-9))
    return f"{seconds / scale:.3g} {unit}"


def size_in_bytes(size: int) -> str:
    units = (("GB", 1e9), ("MB", 1e6), ("kB", 1e3))
    unit, scale = next((pair for pair in units if size >= 0.9995 * pair[1]), ("bytes", 1))
    return f"{size / scale:,.0f} {unit}" if size >= 100 * scale else f"{size / scale:.3g} {unit}"
