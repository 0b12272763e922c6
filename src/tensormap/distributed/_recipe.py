"""What the driver tells a worker about a task, besides the pickled call.

A *label* is the id of one of the driver's objects: a view, a holder or a future. The pickled call
has labels in place of views and of futures' results, which the worker builds from its inputs.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

from tensormap.distributed._blocks import Block
from tensormap.distributed._fragments import Assembly


class View(NamedTuple):
    """Its place is that of the span with the same index in the assembly."""

    name: str
    labels: list[int]
    on_host: bool  # it is the driver's memory, so that the driver can have a view of it too
    returnable: bool  # as a result it is the driver's own object, and not a copy
    watched: bool  # the task must not write to it
    marked: bool


class Write(NamedTuple):
    """A fragment of the output: the views that have these bytes, and the block that is returned."""

    views: list[int]
    stored: Block


class Holder(NamedTuple):
    """An object, a container or a variable."""

    key: Hashable  # its label, unless it is a global
    name: str
    source: int | None  # the input that holds its state, unless the driver's is the newest
    written: bool
    watched: bool
    marked: bool


class Result(NamedTuple):
    """A future among the arguments, whose result is on the cluster."""

    label: int
    name: str
    source: int
    marked: bool
    copy_will_do: bool  # if not, and it is a view, it must be made one of this task's views


class Recipe(NamedTuple):
    assembly: Assembly
    views: list[View]
    writes: list[Write]
    holders: list[Holder]
    results: list[Result]
    stated: bool  # `touches=` speaks for the call's objects and variables
    driver: tuple[str, int]
    only_once: list[str] | None  # for a task that writes to a store itself: where that is noted


class Contents(NamedTuple):
    """Things that the pickled call holds. This follows it in the same pickle."""

    holders: list[Any]  # one for each of the recipe's; a `Global` for a variable
    copies: list[tuple[str, bool, Any]]  # arrays that have no view: name, is marked, array
    absent: list[tuple[int, "Absent"]]  # by label
    classes: list[type]  # the user's
    functions: list[Any]  # those that travel by value


class Global(NamedTuple):
    """How a variable travels, as a holder."""

    name: str
    value: Any
    owner: Any  # its class, or a function that travels by value and has this global, or None
    module: str | None  # that has it or its class, if the worker imports that itself


class Absent:
    """Stands for what is reachable from a call, but was not sent since the task does not use it."""

    def __init__(self, problem: str, **description: Any) -> None:
        self.__dict__.update(description, _problem=problem)

    @classmethod
    def array(cls, problem: str, like: Any) -> "Absent":
        return cls(problem, shape=like.shape, dtype=like.dtype, ndim=like.ndim)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise RuntimeError(self._problem)

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(self._problem)

    __array__ = __array_ufunc__ = __array_function__ = __getitem__ = __setitem__ = _refuse
    __iter__ = __bool__ = _refuse

    def __len__(self) -> int:
        return int(self.shape[0])
