"""Checks of the numbers that users give as options."""

import operator
from typing import Any


def integer(operation: str, name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{operation}: {name} must be an integer, not {type(value).__name__}")
    if not least <= value <= most:
        raise ValueError(f"{operation}: {name} must be from {least} to {most}, but it is {value}")
    return operator.index(value)
