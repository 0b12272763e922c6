"""Names and numbers, as people read them."""

from __future__ import annotations

import linecache
import re

# What a terminal would obey, XML refuses or UTF-8 cannot encode. Tab and newline stay.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_LONGEST_LABEL, _LONGEST_SOURCE = 22, 200


def printable(text: str) -> str:
    """A user's text, with control characters spelt out as in Python."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def shorten(name: str) -> str:
    """A task's name as the label of a node."""
    name = printable(name)
    return name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…"


def source_text(file: str, line: int) -> str:
    """The code on a line, or "" if its file cannot be read."""
    return linecache.getline(file, line).strip()[:_LONGEST_SOURCE]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds >= 999.5:
        return f"{seconds:,.0f} s"
    units = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6))
    unit, scale = next((pair for pair in units if seconds >= 0.9995 * pair[1]), ("ns", 1e-9))
    return f"{seconds / scale:.3g} {unit}"
