from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

SMALL: str  # the refusal of operands that are too small to gain

class Node:
    """An array that is not computed yet."""

    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...

class Operation:
    """One place in rewritten code. Only that code calls the methods, which may give a Node."""

    def __init__(
        self,
        function: Callable[..., Any] | None,
        in_place: Callable[..., Any] | None,
        name: str,
        selects: bool,
        immediate: bool,
        place: object,
        twin_of: Callable[[Any, bool], object],
        workers: int,  # 0: one for each usable CPU
        /,
    ) -> None: ...
    @property
    def ran(self) -> bool: ...
    @property
    def fused(self) -> bool: ...
    @property
    def helper(self) -> bool: ...
    @property
    def refusal(self) -> str | None: ...

class Backoff:
    """Chooses between the rewritten and the original form of a loop's body, or of a function."""

    @property
    def skipped(self) -> bool: ...

class LoopBackoff(Backoff):
    """Only rewritten code calls its methods."""

class CallBackoff(Backoff):
    def __init__(self, operations: int, /) -> None: ...
    def wants_call(self, arguments_or_large: tuple[object, ...] | bool, /) -> bool: ...

def configure(
    rule_for: Callable[..., object],
    describe: Callable[..., object],
    conditions: Callable[[bool], tuple[int, bool, bool, bool, bool]],
    warn: Callable[..., None],
    record: Callable[..., None],
    described: Iterable[object],
    pure: Iterable[object],
    /,
) -> None: ...
def exchange_thresholds(thresholds: tuple[int, ...], /) -> tuple[int, ...]:
    """For tests: set the fields of `Thresholds`, while nothing runs, and give the old ones."""
