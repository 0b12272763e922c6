"""A task as a worker sees it: rebuild the arguments, call the function, return what it wrote."""

import pickle
import sys
from collections.abc import Hashable, Sequence
from contextvars import Context
from functools import partial
from types import FunctionType
from typing import Any

import distributed
import numpy as np
from distributed.utils import sync

from tensormap._calls.record import bind
from tensormap._native.calls import is_inert
from tensormap.distributed._blocks import Bytes, block_of
from tensormap.distributed._changes import (
    Given,
    HolderChanges,
    Parts,
    pickled_results,
    pickled_state,
)
from tensormap.distributed._classes import use_own_classes
from tensormap.distributed._errors import carrying
from tensormap.distributed._fragments import Fragments
from tensormap.distributed._modules import (
    Assignments,
    Imported,
    drivers_values,
    this_process,
    users_namespaces,
)
from tensormap.distributed._namespaces import data_in, imported_module, path_of
from tensormap.distributed._outputs import Has, Written, contents, copy_of_result, output
from tensormap.distributed._pickling import Unpickler, loads
from tensormap.distributed._recipe import Contents, Global, Holder, Recipe, Result
from tensormap.distributed._state import Entries, Namespace, Variable, key_of, put_entries
from tensormap.distributed._surroundings import run_in
from tensormap.distributed._views import Form
from tensormap.distributed._watches import (
    NAMESPACE,
    READ,
    RESHAPED,
    UNSEEN,
    UNSTATED,
    Undeclared,
    Watches,
    fingerprint,
)


def run(recipe: bytes, forms: bytes, call: bytes, *inputs: Fragments) -> Fragments:
    """The Dask task. Its arguments are bytes, so that the scheduler needs no code of the user's.

    `call` is reversed, since Dask pickles everything a second time if it finds "__main__" in it.
    """
    try:
        steps: Recipe = pickle.loads(recipe)
        if steps.only_once:
            _require_first_run(steps.only_once)
        return Context().run(lambda: _Run(steps, inputs).output(forms, call[::-1]))
    except BaseException as error:
        failure = carrying(error)
    raise failure  # out here it has no context, which Dask would try to pickle


class _Run:
    """One run of a task."""

    def __init__(self, recipe: Recipe, inputs: Sequence[Fragments]) -> None:
        self._recipe, self._inputs = recipe, inputs
        self._arenas = recipe.assembly.build(inputs)
        self._given, self._watches = Given(), Watches()
        self._undeclared = UNSTATED if recipe.stated else UNSEEN
        self._fragments: dict[int, Written] = {}  # by id, the views that are written
        self._written: list[HolderChanges] = []
        self._imported: list[Imported] = []
        # What the task has a copy of: the parts of results, and of what earlier tasks stored.
        self._of_results, self._of_states, self._rewrites = Parts(), Parts(), Watches()

    def output(self, forms: bytes, call: bytes) -> Fragments:
        use_own_classes()
        recipe, given = self._recipe, self._given
        self._make_views(pickle.loads(forms))
        results = {each.label: self._result(each) for each in recipe.results}

        unpickler = Unpickler(call, (given.things | results).__getitem__)
        (fn, args, kwargs, surroundings, gradients), _ = unpickler.load(), unpickler.load()
        sent = Contents(*unpickler.load())
        fn = pickle.loads(fn) if isinstance(fn, bytes) else fn
        for tensor, gradient in gradients:
            tensor.grad = gradient
        for label, stand_in in sent.absent:
            given.add(label, stand_in)
        self._restore(sent.holders)

        unlike_any_copy = self._fragments | {id(each.holder): 0 for each in self._written}
        differently = partial(fingerprint, labels=unlike_any_copy)
        with drivers_values(self._imported, differently, recipe.driver):
            # In this order, since the first watch to notice a change says what it means.
            assignments = self._watch_namespaces(sent.classes, [fn, *sent.functions])
            if recipe.stated:
                reached = bind(fn, args, kwargs, copies=False).touches
                self._watches.add_touches(given.others_among(reached), UNSTATED)
            for name, marked, array in sent.copies:
                self._watches.add_view(name, array, self._why(marked))
            result = run_in(surroundings, partial(fn, *args, **kwargs))
            warning = self._warning(assignments)
        packed = self._pack(result, warning)
        self._require_frames_unused()
        return packed

    def _why(self, marked: bool) -> Undeclared:
        return READ if marked else self._undeclared

    def _make_views(self, forms: list[Form]) -> None:
        recipe, assembly, views = self._recipe, self._recipe.assembly, []
        for at, about in enumerate(recipe.views):
            arena, span, is_frame = self._arenas[at], assembly.spans[at][1], at in assembly.frames
            views.append(forms[at].around(arena.view(span, forms[at].dtype)))
            self._given.add_view(about, views[-1], arena, span, is_frame)
            if about.watched and not is_frame:
                differs = partial(self._differs, at)
                self._watches.add(about.name, differs, self._why(about.marked))
            if about.on_host and hasattr(views[-1], "shape"):
                reshaped = partial(_is_reshaped, views[-1], views[-1].shape)
                self._watches.add(f"the shape of {about.name}", reshaped, RESHAPED)
        for fragment, write in enumerate(recipe.writes):
            for at in write.views:
                self._fragments[id(views[at])] = Written(fragment, assembly.spans[at][1], forms[at])

    def _differs(self, view: int) -> bool:
        assembly, arena = self._recipe.assembly, self._arenas[view]
        beside = [x.views[0] for x in self._recipe.writes if self._arenas[x.views[0]] is arena]
        written = [block_of(*assembly.spans[at][1])[0] for at in beside]
        return assembly.differs(view, arena, self._inputs, written)

    def _result(self, about: Result) -> Any:
        source = self._inputs[about.source]
        if contents(type(source)) & Has.ALIASES and not about.copy_will_do:
            result = loads(source.items[-1], self._given.supply)
        else:
            result = copy_of_result(source)
        if not is_inert(result):
            touches = self._given.others_in(result, about.name)
            self._watches.add_touches(touches, self._why(about.marked))
            self._of_results.add(touches)
        return result

    def _restore(self, sent: list[Any]) -> None:
        """Bring the copies of the driver's holders up to date."""
        abouts, given = self._recipe.holders, self._given
        holders = [*map(self._holder, abouts, sent)]
        states: dict[int | None, Any] = {
            at: loads(self._inputs[at].items[0], given.supply)
            for at in {about.source for about in abouts}
            if at is not None and self._inputs[at].items
        }
        earlier: list[Entries] = [states.get(x.source, {}).get(x.key, {}) for x in abouts]
        for holder, entries in zip(holders, earlier, strict=True):
            put_entries(holder, entries)
        imported = {id(each.copy) for each in self._imported}
        for about, holder, entries in zip(abouts, holders, earlier, strict=True):
            stored = given.others_in(entries, about.name) if entries else []
            self._of_states.add(stored)
            if about.written:
                self._written.append(HolderChanges(given, about.key, holder, entries))
                self._rewrites.add_touches(stored, READ)
            elif about.watched and id(holder) not in imported:
                self._watches.add_holder(about.name, holder, self._why(about.marked))
                # The names in a state have the form `x['_cache']`.
                public = (each for each in stored if each.is_view or "['_" not in each.name)
                self._watches.add_touches(public, self._why(about.marked))

    def _holder(self, about: Holder, sent: Any) -> Any:
        if not isinstance(sent, Global):
            self._given.add(about.key, sent)
            return sent
        cls = sent.owner if isinstance(sent.owner, type) else None
        if cls is None:
            copy = Variable(getattr(sent.owner, "__globals__", {}), sent.name)
        else:
            copy = Variable({} if sent.module else cls, sent.name)
        copy.set(sent.value)
        if sent.module in sys.modules:
            own = Variable(cls or vars(sys.modules[sent.module]), sent.name)
            self._imported.append(Imported(about.name, own, copy, about.written))
        return copy

    def _watch_namespaces(self, classes: list[type], functions: list[Any]) -> Assignments:
        """Once the imported ones have the driver's values."""
        watches, given, assigned = self._watches, self._given, self._assigned()
        for name, own, copy, is_assigned in self._imported:
            why = NAMESPACE if isinstance(own.namespace, type) else self._undeclared
            if not is_assigned:
                watches.add_holder(name, own, why)
                watches.add_touches(given.others_in(own.get(), name), why)
            if own.get() is not copy.get():
                given.add_twin(own.get(), copy.get())
        for cls in classes:
            for name, value in data_in(cls).items():
                if not is_inert(value) and (id(cls), name) not in assigned:
                    watches.add_touches(given.others_in(value, path_of(cls, name)), NAMESPACE)
        namespaces: list[Namespace] = [*classes]
        namespaces += [fn.__globals__ for fn in functions if isinstance(fn, FunctionType)]
        private = [each for each in namespaces if not imported_module(each)]
        # In the driver's own process, the program itself may change an imported module.
        is_apart = self._recipe.driver != this_process()
        return Assignments([*private, *(users_namespaces() if is_apart else ())])

    def _assigned(self) -> set[Hashable]:
        own = [each.own for each in self._imported if each.assigned]
        return {*map(key_of, own), *(key_of(each.holder) for each in self._written)}

    def _warning(self, assignments: Assignments) -> str:
        """About a change that nothing declared, if there is one. Raises if that is fatal."""
        changes = [*self._watches.changes()]
        changes += [(name, NAMESPACE) for name in assignments.undeclared(self._assigned())]
        for name, why in changes:
            if why.fatal:
                raise RuntimeError(f"the task changed {name}, {why.advice}")
        return next((f"changed {name}, {why.advice}" for name, why in changes), "")

    def _pack(self, result: Any, warning: str) -> Fragments:
        given, has = self._given, Has(0)
        items = [self._arenas[each.views[0]].packed(each.stored) for each in self._recipe.writes]
        if state := {each.key: entries for each in self._written if (entries := each.entries())}:
            has, pickled = pickled_state(state, given)
            items.append(_as_bytes(pickled))
        if warning:
            has |= Has.WARNING
            items.append(_as_bytes(warning.encode(errors="replace")))
        if result is not None:
            pickles = pickled_results(result, given, self._fragments)
            has |= Has.RESULT | (Has.ALIASES if len(pickles) > 1 else 0)
            items += map(_as_bytes, pickles)
        sharing, parts = self._sharing(result, state)
        return output(has | sharing, items, parts)

    def _sharing(self, result: Any, state: dict[Hashable, Entries]) -> tuple[Has, int]:
        """What the output has in common with other values, and a mask of those parts of results."""
        has, parts = Has.REWRITES if any(self._rewrites.changes()) else Has(0), 0
        is_mutable = not is_inert(result)
        if state and (is_mutable or self._of_results):
            self._of_states.add(stored := self._given.others_in(state))
            has |= Has.SHARED_STATE if self._of_results.meet(stored) else 0
        if is_mutable and (self._of_results or self._of_states):
            parts = self._of_results.meet(returned := self._given.others_in(result))
            has |= Has.SHARED_RESULT if parts else 0
            has |= Has.SHARED_RESULT | Has.SHARED_STATE if self._of_states.meet(returned) else 0
        return has | (Has.MUTABLE if is_mutable else 0), parts

    def _require_frames_unused(self) -> None:
        """Last, since it ruins the arrays."""
        assembly = self._recipe.assembly
        for arena, view in {self._arenas[view]: view for view in assembly.frames}.items():
            if arena.was_used_around(assembly.named_in(arena, self._arenas)):
                shape = assembly.spans[view][1].shape
                raise RuntimeError(
                    f"the task used a part of an array of shape {shape} that its touches= does "
                    "not name; a worker has only the parts that are named"
                )


def _require_first_run(note: list[str]) -> None:
    """Dask runs a task again if its output is lost, but a store would keep both runs' writes."""
    worker = distributed.get_worker()
    if sync(worker.loop, worker.scheduler.get_metadata, keys=note, default=False):
        raise RuntimeError(
            "a worker was lost, and this task cannot run again, since it wrote to a Zarr store "
            "itself; tasks on rt.open_zarr(array) can"
        )
    sync(worker.loop, worker.scheduler.set_metadata, keys=note, value=True)


def _is_reshaped(view: Any, shape: Any) -> bool:
    return bool(view.shape != shape)


def _as_bytes(data: bytes) -> Bytes:
    return np.frombuffer(data, np.uint8)
