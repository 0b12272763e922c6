"""The record of a call, as Python sees it: what to run, and all that it touches."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tensormap._calls.reductions import Reduction
from tensormap._layout import Region
from tensormap._native import calls as _native
from tensormap._native.calls import In, InOut, Out, Reduce, Watch
from tensormap._recording import IDENTITY_TILE, Mode, Reached

MODES: dict[type, Mode] = {In: "In", Out: "Out", InOut: "InOut", Reduce: "Reduce"}
MARKS: dict[Mode, type] = {mode: mark for mark, mode in MODES.items()}


class Touch(NamedTuple):
    """An array, or something that is tracked by identity: an object, a container or a variable."""

    value: Any  # for a variable, its cell or its module's dict
    mode: Mode
    marked: bool
    name: str = ""
    reached: Reached = "argument"
    identity: tuple[int, int] | None = None  # None for a view
    implied: bool = False  # a container that counts as written only because its arrays do
    assigned: bool = False  # the task's code is seen to assign into it, or into what holds it

    @property
    def is_view(self) -> bool:
        return self.identity is None

    @property
    def view(self) -> Any:
        """What stands for it in a map."""
        return self.value if self.identity is None else Region(*self.identity, 1, IDENTITY_TILE)


class FutureArgument(NamedTuple):
    """A future that a call reaches. Its result is touched too, once it is known."""

    future: Any
    mode: Mode | None
    name: str
    replaced: bool  # by its result; if not, it lies in an object or a variable
    assigned: bool


class Call(NamedTuple):
    """A call without its marks. Futures, `Derived`s and `Reduction`s still hold their places."""

    fn: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    touches: list[Touch]
    futures: list[FutureArgument]
    watched: list[Watch]
    reductions: list[Reduction]
    priority: int
    threads: int | str | None
    limit: tuple[str, str] | None  # why the walk is incomplete, as in call.h, and where
    on_device: Touch | None  # the first argument that is in a GPU's memory, say
    stated: bool  # `touches=` speaks for its objects and variables

    @staticmethod
    def of(fields: tuple[Any, ...]) -> "Call":
        """From the walker's tuple."""
        call = Call._make(fields)
        return call._replace(
            touches=list(map(Touch._make, fields[3])),
            futures=list(map(FutureArgument._make, fields[4])),
            on_device=fields[10] and Touch._make(fields[10]),
        )

    @property
    def name(self) -> str:
        return name_of(self.fn)

    def require_host(self, operation: str) -> None:
        if (touch := self.on_device) is not None:
            raise ValueError(
                f"{operation}: {touch.name} of {self.name} is on device "
                f"{getattr(touch.value, 'device', 'memory')}; tasks run on the CPU's memory alone "
                "(tm.capture and tm.TensorMap can analyse such tensors)"
            )


def bind(
    fn: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    only_marks: bool = False,
    copies: bool = True,
) -> Call:
    """Walk a call. With `only_marks`, for one that runs at once, look into containers alone.

    Without `copies`, a container that is marked In is passed itself, and not as it is now.
    """
    return Call.of(_native.bind(fn, tuple(args), dict(kwargs), only_marks, copies))


def walk(value: Any, mode: Mode | None, name: str) -> Call:
    """Walk a value that is not about to be passed, so nothing is copied, replaced or refused."""
    return Call.of(_native.walk(value, mode and MARKS[mode], name))


def touches_of(value: Any, mode: Mode | None, name: str) -> list[Touch]:
    return walk(value, mode, name).touches


def reads_and_writes(touches: Iterable[Touch]) -> tuple[list[Any], list[Any]]:
    """The views, as `TensorMap.add_task` takes them."""
    reads: list[Any] = []
    writes: list[Any] = []
    for touch in touches:
        (reads if touch.mode == "In" else writes).append(touch.view)
    return reads, writes


def name_of(fn: Any) -> str:
    return str(getattr(fn, "__name__", type(fn).__name__))


def unmarked(value: Any) -> Any:
    return value.value if type(value) in MODES else value
