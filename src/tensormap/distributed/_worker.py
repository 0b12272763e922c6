"""A task as a worker sees it: rebuild the arguments, call the function, return what it wrote."""

import pickle
import zlib
from collections.abc import Callable, Sequence
from contextvars import Context
from functools import partial
from typing import Any

import distributed
import numpy as np
from distributed.utils import sync

from tensormap._calls.record import touches_of
from tensormap.distributed._blocks import Bytes
from tensormap.distributed._changes import Given, HolderChanges, pickled_results, pickled_state
from tensormap.distributed._errors import carrying, unseen_change
from tensormap.distributed._fragments import Fragments
from tensormap.distributed._modules import Imported, drivers_globals
from tensormap.distributed._outputs import Has, Written, contents, copy_of_result, output
from tensormap.distributed._pickling import Unpickler, dumps, loads
from tensormap.distributed._recipe import Global, Recipe, Result
from tensormap.distributed._state import Snapshot, Variable, put_entries, stateful_parts
from tensormap.distributed._views import Array, Form

# What the task must leave as it is, by name: a function whose answer changes if it does not.
Watch = tuple[str, Callable[[], object]]


def run(recipe: bytes, forms: bytes, call: bytes, *inputs: Fragments) -> Fragments:
    """The Dask task. Its arguments are bytes, so that the scheduler needs no code of the user's."""
    try:
        steps: Recipe = pickle.loads(recipe)
        if steps.only_once:
            _require_first_run(steps.only_once)
        return Context().run(_run, steps, pickle.loads(forms), call, inputs)
    except BaseException as error:
        failure = carrying(error)
    raise failure  # out here it has no context, which Dask would try to pickle


def _run(recipe: Recipe, forms: list[Form], call: bytes, inputs: Sequence[Fragments]) -> Fragments:
    arenas, spans = recipe.assembly.build(inputs), [span for _, span in recipe.assembly.spans]
    given, watches, views = Given(), list[Watch](), []
    for view, arena, span, form in zip(recipe.views, arenas, spans, forms, strict=True):
        views.append(form.around(raw := arena.view(span, form.dtype)))
        given.add_view(view, views[-1], arena, span)
        if view.watched:
            watches.append((view.watched, partial(_checksum, raw)))
    results = {
        each.label: _result(each, inputs[each.source], given, watches) for each in recipe.results
    }

    unpickler = Unpickler(call, (given.things | results).__getitem__)
    (fn, args, kwargs, surroundings), gradients = unpickler.load(), unpickler.load()
    holders, copies, absent = unpickler.load()
    fn = pickle.loads(fn) if isinstance(fn, bytes) else fn
    for tensor, gradient in gradients[0]:
        tensor.grad = gradient
    for label, stand_in in absent:
        given.add(label, stand_in)
    watches += [(name, partial(_fingerprint, array)) for name, array in copies]
    changes, imported = _restore(recipe, holders, given, inputs)

    written = {id(views[at]): at for write in recipe.writes for at in write.views}
    unlike_any_copy = written | {id(each.holder): 0 for each in changes if each.about.written}
    before = [answer() for _, answer in watches]
    with drivers_globals(imported, partial(_fingerprint, labels=unlike_any_copy), recipe.driver):
        result = surroundings.run(partial(fn, *args, **kwargs))
    for (name, answer), old in zip(watches, before, strict=True):
        if answer() != old:
            raise unseen_change(name)

    items = [arenas[write.views[0]].packed(write.stored) for write in recipe.writes]
    has, state = pickled_state(changes, given)
    items += map(_as_bytes, state)
    if result is not None:
        fragments = {
            id(views[at]): Written(fragment, spans[at], forms[at])
            for fragment, write in enumerate(recipe.writes)
            for at in write.views
        }
        pickles = pickled_results(result, given, fragments)
        has |= Has.RESULT | (Has.ALIASES if len(pickles) > 1 else 0)
        items += map(_as_bytes, pickles)
    return output(has, items)


def _result(about: Result, source: Fragments, given: Given, watches: list[Watch]) -> Any:
    if contents(type(source)) & Has.ALIASES and not about.copy_will_do:
        return loads(source.items[-1], given.supply)
    result = copy_of_result(source)
    for touch in touches_of(result, None, about.name) if about.watched else ():
        name = f"{touch.name}, the result of a future"
        if not touch.is_view:
            watches += [(name, Snapshot(each).changed) for each in stateful_parts(touch.value)]
        elif touch.mode != "In":
            watches.append((name, partial(_fingerprint, touch.value)))
    return result


def _restore(
    recipe: Recipe, holders: list[Any], given: Given, inputs: Sequence[Fragments]
) -> tuple[list[HolderChanges], list[Imported]]:
    """Bring the copies of the driver's holders up to date."""
    imported = []
    for at, (about, holder) in enumerate(zip(recipe.holders, holders, strict=True)):
        if not isinstance(holder, Global):
            given.add(about.key, holder)
            continue
        holders[at] = Variable(getattr(holder.function, "__globals__", {}), holder.name)
        put_entries(holders[at], {holder.name: holder.value})
        if holder.module is not None:
            imported.append(Imported(holder.module, holders[at], about.written))
    sources = {about.source for about in recipe.holders if about.source is not None}
    states: dict[int | None, Any] = {
        at: loads(inputs[at].items[0], given.supply) for at in sources if inputs[at].items
    }
    earlier = [states.get(about.source, {}).get(about.key, {}) for about in recipe.holders]
    for holder, entries in zip(holders, earlier, strict=True):
        put_entries(holder, entries)
    return [*map(partial(HolderChanges, given), recipe.holders, holders, earlier)], imported


def _require_first_run(note: list[str]) -> None:
    """Dask runs a task again if its output is lost, but a store would keep both runs' writes."""
    worker = distributed.get_worker()
    if sync(worker.loop, worker.scheduler.get_metadata, keys=note, default=False):
        raise RuntimeError(
            "a worker was lost, and this task cannot run again, since it wrote to a Zarr store "
            "itself; tasks on rt.open_zarr(array) can"
        )
    sync(worker.loop, worker.scheduler.set_metadata, keys=note, value=True)


def _checksum(array: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _fingerprint(value: Any, labels: dict[int, int] | None = None) -> object:
    try:
        return hash(dumps(value, labels))
    except Exception:
        return id(value)


def _as_bytes(data: bytes) -> Bytes:
    return np.frombuffer(data, np.uint8)
