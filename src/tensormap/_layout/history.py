"""The steps that led from a storage to a view, which the "hbb" method compares."""

from typing import Literal, NamedTuple

from tensormap._layout.geometry import Bounds, Ints

MAX_STEPS = 8


class Step(NamedTuple):
    """One step of a history. Only the field that belongs to its kind is set."""

    kind: Literal["view", "reshape", "transpose"]
    bounds: Bounds | None = None
    shape: Ints | None = None
    permutation: Ints | None = None

    def __repr__(self) -> str:
        return f"{self.kind}{_values(self)}"


History = tuple[Step, ...]


def extended(history: History, step: Step, bounds: Bounds | None) -> History:
    """`history` and then `step`, which gives a view with `bounds`."""
    if len(history) < MAX_STEPS:
        return (*history, step)
    # Bounds are in the storage's bytes, so one view step can stand for any number of steps.
    return (*history[:-1], Step("view", bounds))


def to_native(history: History) -> tuple[tuple[int, Ints], ...]:
    kinds = ("view", "reshape", "transpose")  # as in native/layout/history.h
    return tuple([(kinds.index(step.kind), _values(step)) for step in history])


def _values(step: Step) -> Ints:
    return step.bounds or step.shape or step.permutation or ()
