"""What a task returns to Dask: fragments for the views that it wrote, its state, and its result.

A state or a result may refer to what the task was given. In the pickle that is a label: the id of
the driver's own object, or a `Part` of the memory of one.
"""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import IntFlag, auto
from typing import Any, NamedTuple, cast

import numpy as np

from tensormap.distributed._arenas import Arena, Span
from tensormap.distributed._blocks import block_of, copy_bytes
from tensormap.distributed._fragments import Fragments
from tensormap.distributed._pickling import loads
from tensormap.distributed._views import Form, host_blocks, is_tensor, memory_at


class Has(IntFlag):
    """What an output holds. After the views' fragments come the state, warnings and the result."""

    RESULT = auto()  # one that is not None. The last fragment is its pickle, with labels
    MUTABLE = auto()  # it is more than a number or a string
    ALIASES = auto()  # there are labels in it. The fragment before is a copy, for other workers
    STATE = auto()  # some holder differs from the driver's
    LINKS = auto()  # and which arrays and holders it leads to may differ
    REWRITES = auto()  # the task changed something that an earlier one had stored
    SHARED_RESULT = auto()  # the result has a part in common with another result, or with a state
    SHARED_STATE = auto()  # a state has one with a result
    WARNING = auto()


def __getattr__(name: str) -> type[Fragments]:
    """Dask tells the driver the type of each finished key, which saves asking for every output."""
    if not (numbers := re.fullmatch(r"Output(\d+)_(\d+)", name)):
        raise AttributeError(name)
    has, shared = map(int, numbers.groups())
    made = type(name, (Fragments,), {"__module__": __name__, "has": Has(has), "shared": shared})
    return cast("type[Fragments]", globals().setdefault(name, made))


def output(has: Has, items: Sequence[Any], shared: int = 0) -> Fragments:
    """`shared` is a mask of the parts of other results that the result has too."""
    kind: type[Fragments] = getattr(sys.modules[__name__], f"Output{has.value}_{shared}")
    return kind(items)


def contents(kind: Any) -> Has:
    return cast("Has", kind.has)


def shared_parts(kind: Any) -> int:
    return cast("int", kind.shared)


class Part(NamedTuple):
    """A label: a view that lies in the same array as one that the task was given."""

    view: int
    start: int  # of that view's bytes
    span: Span
    form: Form


class Written(NamedTuple):
    """A label in the copy of a result: a view that is one of the output's own fragments."""

    fragment: int
    span: Span
    form: Form


def result_part(whole: Fragments) -> Fragments:
    """What `copy_of_result` needs of an output."""
    has = contents(type(whole))
    return whole if has & Has.ALIASES else output(has, whole.items[-1:] if has & Has.RESULT else ())


def state_part(fragment: int, whole: Fragments) -> Fragments:
    """An output's state, which has no fragment if every holder is as the driver has it."""
    return Fragments([whole.items[fragment]] if contents(type(whole)) & Has.STATE else [])


def warning_part(whole: Fragments) -> Fragments:
    has = contents(type(whole))
    return Fragments([whole.items[-1 - (has & (Has.RESULT | Has.ALIASES)).bit_count()]])


def pickled_result(whole: Fragments) -> Fragments:
    """An output's result, without the arrays that it may refer to."""
    return output(Has.RESULT, whole.items[-1:])


def copy_of_result(whole: Fragments) -> Any:
    def rebuild(label: Written) -> Any:
        arena, block = Arena([label.span]), block_of(*label.span)[0].as_stored()
        copy_bytes(whole.at(label.fragment, block.within(block)), arena.bytes(block))
        return label.form.around(arena.view(label.span, label.form.dtype))

    has = contents(type(whole))
    return (
        loads(whole.items[-2 if has & Has.ALIASES else -1], rebuild) if has & Has.RESULT else None
    )


def originals(things: Mapping[int, Any]) -> Callable[[Any], Any]:
    """On the driver: what each label stands for, given what the task was given."""

    def supply(label: int | Part) -> Any:
        return _view_in(things[label.view], label) if isinstance(label, Part) else things[label]

    return supply


def _view_in(view: Any, part: Part) -> Any:
    block = block_of(*part.span)[0]
    if not any(each.start == part.start for each in host_blocks(view)):
        raise RuntimeError("a task kept a view of a buffer or a tensor that was resized since")
    memory = memory_at(block, _pinned(view))
    _, shape, strides, _ = part.span
    offset = part.span.offset - block.start
    return part.form.around(np.ndarray(shape, part.form.dtype, memory, offset, strides))


def _pinned(view: Any) -> Any:
    """What keeps a view's memory alive, and where it is."""
    if is_tensor(view):
        torch = sys.modules["torch"]
        return torch.empty(0, dtype=torch.uint8).set_(view.untyped_storage()).numpy()
    if not isinstance(view, np.ndarray):
        with suppress(TypeError):
            return memoryview(view)
    return view
