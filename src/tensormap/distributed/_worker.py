"""A task as a worker sees it: rebuild the arguments, call the function, return what it wrote."""

import pickle
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from contextvars import Context
from typing import Any, NamedTuple

import numpy as np
from tblib import pickling_support  # type: ignore[import-untyped]

from tensormap._runtime.tracking import track
from tensormap.distributed._blocks import Block, Bytes, block_of, copy_bytes
from tensormap.distributed._fragments import Assembly, Fragments
from tensormap.distributed._pickling import dumps, loads, loads_call
from tensormap.distributed._private import Arena, Span
from tensormap.distributed._state import restore, state_of
from tensormap.distributed._untracked import Unchanging, hidden_array, left_alone
from tensormap.distributed._views import Array, Form


# Dask tells the driver the type of each finished key, which saves asking for every result.
class Returned(Fragments):
    """The output of a task whose result is not None. That is the last fragment, pickled."""


class Aliased(Returned):
    """The result holds arguments that the task wrote, as `np.add(..., out=...)` does."""


class Alias(NamedTuple):
    """Stands for such an argument in the pickle."""

    view: int
    fragment: int
    span: Span
    form: Form


class Write(NamedTuple):
    """A fragment of the output: the views that have these bytes, and the block that is returned."""

    views: list[int]
    stored: Block


class Stateful(NamedTuple):
    """An object that is tracked by identity."""

    source: int | None  # the input that holds its state, unless the driver's is the newest
    written: bool


class Taken(NamedTuple):
    """A future among the arguments, whose result is on the cluster."""

    name: str
    source: int
    marked: bool


class Recipe(NamedTuple):
    """In the pickled call, the labels count through the views and then the futures."""

    assembly: Assembly
    writes: list[Write]
    objects: list[Stateful]
    futures: list[Taken]


class TaskError(Exception):
    """Carries a task's exception through Dask, which would act on some kinds and mangle others."""

    def __init__(self, summary: str, pickled: bytes) -> None:
        super().__init__(summary)
        self.pickled = pickled

    def __reduce__(self) -> tuple[Any, ...]:
        return TaskError, (str(self), self.pickled)

    def original(self) -> BaseException:
        try:
            error: BaseException = pickle.loads(self.pickled)
        except Exception as problem:
            return RuntimeError(f"{self} (it could not be unpickled: {problem!r})")
        return error


def ambient() -> tuple[Any, ...]:
    """The submitter's modes, which the task runs with."""
    torch = sys.modules.get("torch")
    modes = torch and (torch.is_grad_enabled(), torch.is_inference_mode_enabled())
    return {**np.geterr(), "call": np.geterrcall()}, modes


def run(recipe: bytes, forms: bytes, call: bytes, *inputs: Fragments) -> Fragments:
    """The Dask task. Its arguments are bytes, so that the scheduler needs no code of the user's."""
    try:
        return Context().run(_run, pickle.loads(recipe), pickle.loads(forms), call, inputs)
    except BaseException as error:
        summary = f"{type(error).__name__}: {error}"
        failure = TaskError(summary, _pickled_error(error, summary))
    raise failure  # out here it has no context, which Dask would try to pickle


def result_part(output: Fragments) -> Fragments:
    """What `result_in` needs of an output."""
    if isinstance(output, Aliased):
        return output
    return pickled_result(output) if isinstance(output, Returned) else Fragments(())


def pickled_result(output: Fragments) -> Fragments:
    """An output's result without the arrays that it may refer to."""
    return Returned(output.items[-1:])


def result_in(output: Fragments) -> Any:
    def rebuild(alias: Alias) -> Any:
        arena, block = Arena([alias.span]), block_of(*alias.span)[0].as_stored()
        copy_bytes(output.at(alias.fragment, block.within(block)), arena.bytes(block))
        return alias.form.around(arena.view(alias.span, alias.form.dtype))

    return loads(output.items[-1], rebuild) if isinstance(output, Returned) else None


def _run(recipe: Recipe, forms: list[Form], call: bytes, inputs: Sequence[Fragments]) -> Fragments:
    arenas, spans = recipe.assembly.build(inputs), [span for _, span in recipe.assembly.spans]
    views = [
        form.around(arena.view(span, form.dtype))
        for arena, span, form in zip(arenas, spans, forms, strict=True)
    ]
    results = [result_in(inputs[taken.source]) for taken in recipe.futures]
    (objects, _), bound, hidden = loads_call(call, [*views, *results].__getitem__)
    fn, args, kwargs, modes, watched = bound
    fn = pickle.loads(fn) if isinstance(fn, bytes) else fn
    for known, (value, members) in zip(recipe.objects, objects, strict=True):
        if known.source is not None:
            restore(value, members, inputs[known.source].items[0])

    with left_alone([*watched, *map(hidden_array, hidden), *_taken_arrays(recipe, results)]):
        result = _call(fn, args, kwargs, *modes)

    items = [arenas[write.views[0]].packed(write.stored) for write in recipe.writes]
    for known, (value, members) in zip(recipe.objects, objects, strict=True):
        if known.written:
            items.append(_as_bytes(state_of(value, members)))
    aliases = {
        id(views[view]): Alias(view, fragment, spans[view], forms[view])
        for fragment, write in enumerate(recipe.writes)
        for view in write.views
    }
    if result is None:
        return Fragments(items)
    return _with_result(items, result, aliases, arenas)


def _call(
    fn: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    errors: dict[str, Any],
    torch_modes: tuple[bool, bool] | None,
) -> Any:
    with ExitStack() as stack:
        stack.enter_context(np.errstate(**errors))
        if torch_modes and (torch := sys.modules.get("torch")):
            stack.enter_context(torch.inference_mode(torch_modes[1]))
            stack.enter_context(torch.set_grad_enabled(torch_modes[0]))
        return fn(*args, **kwargs)


def _taken_arrays(recipe: Recipe, results: list[Any]) -> list[Unchanging]:
    problem = "the result of a future; on a cluster, that needs the mark tm.InOut"
    return [
        Unchanging(item.value, f"the task changed {item.name}, {problem}")
        for taken, result in zip(recipe.futures, results, strict=True)
        if not taken.marked
        for item in track(result, None, taken.name)
    ]


class _Used(dict[int, Alias]):
    """Labels that remember whether one was asked for."""

    used = False

    def get(self, key: int, default: Any = None, /) -> Any:
        self.used |= key in self
        return super().get(key, default)


def _with_result(
    items: list[Bytes], result: Any, aliases: dict[int, Alias], arenas: list[Arena]
) -> Returned:
    def detached(array: Array) -> Any:
        """Any other view of an argument becomes a copy, so a write to it would be lost."""
        if any(arena.holds(array) for arena in arenas):
            return _read_only, (array.copy("K"),)
        return None

    labels = _Used(aliases)
    try:
        pickled = dumps(result, labels, detached)
    except Exception as error:
        raise TypeError(f"the task's result cannot be pickled for the driver: {error}") from error
    return (Aliased if labels.used else Returned)([*items, _as_bytes(pickled)])


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


def _pickled_error(error: BaseException, summary: str) -> bytes:
    try:
        pickling_support.install(error)  # keeps the tracebacks, of its causes too
        pickle.loads(pickled := dumps(error))
    except Exception as problem:
        stand_in = RuntimeError(f"{summary} (it could not be pickled: {problem!r})")
        stand_in.add_note("".join(traceback.format_exception(error)))
        pickled = dumps(stand_in)
    return pickled


def _as_bytes(data: bytes) -> Bytes:
    return np.frombuffer(data, np.uint8)
