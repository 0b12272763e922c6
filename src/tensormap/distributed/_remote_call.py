"""From a call to a Dask task: what it reads, from which keys, and the versions that it makes."""

import pickle
import sys
from collections.abc import Callable
from types import CellType
from typing import Any

from tensormap._calls.record import Call, Touch, touches_of
from tensormap._native.calls import is_inert
from tensormap.distributed import _recipe
from tensormap.distributed._arguments import Arguments
from tensormap.distributed._blocks import Block
from tensormap.distributed._call_pickler import CallPickler
from tensormap.distributed._cluster import Cluster, Key, Outcome
from tensormap.distributed._fragments import cut
from tensormap.distributed._holder_uses import (
    HolderUse,
    holder_uses,
    is_stated,
    require_sent,
    with_members_written,
)
from tensormap.distributed._memory import Memory
from tensormap.distributed._modules import this_process
from tensormap.distributed._namespaces import (
    attribute_touches,
    classes_of,
    data_in,
    imported_module,
)
from tensormap.distributed._order import Task
from tensormap.distributed._outputs import state_part
from tensormap.distributed._pickling import dumps, pickled_once
from tensormap.distributed._state import Variable
from tensormap.distributed._store_uses import store_uses
from tensormap.distributed._surroundings import surroundings
from tensormap.distributed._transfer import Inputs
from tensormap.distributed._versions import Storage
from tensormap.distributed._view_uses import ViewUses, require_one_mapping
from tensormap.distributed._views import Form, is_tensor
from tensormap.distributed._worker import run


class RemoteCall:
    """Making one and pickling it check a call and change nothing; `send` cannot be refused."""

    def __init__(
        self,
        call: Call,
        arguments: Arguments,
        privates: list[Any],
        classes: list[type],
        memory: Memory,
    ) -> None:
        """`privates` are the cluster arrays of the call's reductions."""
        self._call, self._arguments, self._memory = call, arguments, memory
        touches = [each for each in call.touches if each.mode != "Reduce"] + arguments.touches
        touches += attribute_touches(call, classes, memory.assigned)
        self.classes = classes  # the user's, whose attributes the task may use
        self._behind_results = [touch for each in arguments.remote for touch in each.views]
        self._stores = store_uses(with_members_written(touches) + self._behind_results, memory)
        views = self._views = ViewUses(call, memory)
        for touch, given in self._stores.rest:
            if touch.is_view:
                views.add(touch, given)
        for reduction, private in zip(call.reductions, privates, strict=True):
            views.add_private(reduction, private)
        views.labels |= {id(x): id(x) for x in (each.argument.future for each in arguments.remote)}
        self._identities = [touch for touch, _ in self._stores.rest if not touch.is_view]
        self._holders = holder_uses(self._identities, [(v.touch, v.written) for v in views], memory)
        self._runs_in_order = bool(self._stores.places)
        self.out_of_date: list[Any] = []  # holders whose state, if any, the driver needs first

    @property
    def touches(self) -> list[Touch]:
        return [*self._stores.places, *self._identities, *self._views.touches]

    def pickle(self) -> bool:
        """This may add to `touches` and `out_of_date`. False if it has added to `classes`."""
        call, views, inherited = self._call, self._views, surroundings()
        stateful = [each.holder for each in self._holders if each.has_state]
        cells = [holder for holder in stateful if type(holder) is CellType]
        assigned = [each.namespace for each in stateful if isinstance(each, Variable)]
        pickler = CallPickler(views.labels, cells, self._arguments.fetched, views.adopt)
        fn = (None if assigned else pickled_once(call.fn)) or call.fn
        gradients = [(x.holder, x.holder.grad) for x in self._holders if is_tensor(x.holder)]
        try:
            pickler.dump((fn, call.args, call.kwargs, inherited, gradients))
            values = self._globals_to_send(pickler)
            pickler.dump([*values.values(), *(x for x in assigned if isinstance(x, type))])
        except Exception as error:
            raise TypeError(
                f"submit: {self._culprit()} cannot be pickled for a worker: {error}"
            ) from error
        classes = classes_of(pickler.classes)
        if more := [cls for cls in classes if cls not in self.classes and data_in(cls)]:
            self.classes = self.classes + more
            return False

        copied = pickler.copied()
        sent = {*copied, *values, *pickler.labelled, *(id(t.value) for t in self._behind_results)}
        self._drop_holders(sent)
        views.finish(sent)
        # A Derived was taken from a holder here and now, and an untouched one gets no state.
        current = set() if pickler.has_derived else {each.key for each in self._holders}
        self.out_of_date += [each.holder for each in self._holders if each.key not in current]
        self.out_of_date += [
            copied[at] for at in copied.keys() - current if at in self._memory.objects
        ]

        self._absent = [thing for thing, _ in pickler.absent]
        imported = filter(imported_module, self.classes if pickler.names_users_code else ())
        contents = _recipe.Contents(
            [self._as_sent(each, values, pickler) for each in self._holders],
            [(*about, copied[at]) for at, about in views.watched_copies.items() if at in copied],
            [(id(thing), stand_in) for thing, stand_in in pickler.absent],
            [*dict.fromkeys([*pickler.classes, *imported])],
            [*pickler.functions],
        )
        self._pickled = pickler.pickled(tuple(contents))
        self._forms = _pickled_forms([view.located.form for view in views])
        return True

    def needs_download(self) -> bool:
        """Whether the task reaches data in a way that would miss its versions."""
        return self._views.needs_download() or self._stores.needs_download

    def require_seen_by(self, fold: "RemoteCall") -> None:
        """Nothing can be downloaded between a function and its fold. Both are pickled."""
        written = [use for use in self._views.file_uses if use.written]
        require_one_mapping(self._call, written, fold._views.file_uses)

    def send(
        self,
        cluster: Cluster,
        task: Task,
        results: list[Key],
        report: Callable[[Outcome], None],
    ) -> None:
        """Add the Dask task, given the keys of the remote futures, and enter its versions."""
        inputs, views = Inputs(cluster, task.rank), [*self._views]
        # Views of the same bytes, as in np.negative(a[1:], out=a[1:]), share a fragment.
        writers: dict[tuple[Storage, Block], list[int]] = {}
        for index, view in enumerate(views):
            storage, block, span = view.storage, view.block, view.located.span
            if block and view.read:
                inputs.add(storage, span, *storage.read(block, view.touch.value, task.rank))
            else:
                inputs.add_unread(storage, span, is_frame=bool(block) and not view.written)
            if block and view.written:
                writers.setdefault((storage, block), []).append(index)
        # What it does to a place has no version, so only running in order gives the right result.
        for earlier in task.predecessors_of_function() if self._runs_in_order else ():
            inputs.position(cluster.extract(earlier.keys[-1], task.rank, (cut, [])))
        writes = [_recipe.Write(at, block.as_stored()) for (_, block), at in writers.items()]
        once = cluster.note_for(task.id) if self._stores.writes else None
        recipe = self._recipe_of(inputs, writes, results, once)
        call = run, pickle.dumps(recipe), self._forms, self._pickled[::-1]
        nbytes, stay = sum(write.stored.nbytes for write in writes), inputs.follow_largest()
        key = cluster.add(self._call.name, task.rank, call, inputs.keys, nbytes, report, stay)
        task.keys.append(key)
        task.reports.append(None)
        task.inputs += inputs.held
        for fragment, ((storage, block), (first, *_)) in enumerate(writers.items()):
            value = views[first].touch.value
            task.versions.append((storage, storage.write(block, key, fragment, value)))
            if is_tensor(value):  # so that autograd refuses a backward() that saved the old values
                sys.modules["torch"].autograd.graph.increment_version(value)
        if written := [each for each in self._holders if each.written]:
            # A key of its own, so that a state does not keep the arrays' versions alive.
            state = cluster.extract(key, task.rank, (state_part, len(writes)))
            task.versions += [
                self._memory.write_state(each.holder, state, task) for each in written
            ]
        for use in self._views.file_uses:
            self._memory.host.note(use)

    def note_given(self, task: Task) -> None:
        """Once it is sent, tell the task what its function's output may refer to."""
        task.things = {id(x): x for x in [*(h.holder for h in self._holders), *self._absent]}
        for view in self._views:
            task.things |= view.given
        known = (self._memory.objects.get(each.key) for each in self._holders)
        task.holders = [*filter(None, known)]

    def _recipe_of(
        self, inputs: Inputs, writes: list[_recipe.Write], results: list[Key], once: Any
    ) -> _recipe.Recipe:
        views = [
            _recipe.View(
                view.touch.name,
                [*view.given],
                on_host := view.storage is self._memory.host,
                on_host or (view.written and not view.is_private),
                view.watched,
                view.touch.marked,
            )
            for view in self._views
        ]
        holders = [
            _recipe.Holder(
                each.key,
                each.touch.name,
                inputs.position(key) if (key := self._memory.state_key(each.holder)) else None,
                each.written,
                each.watched,
                each.touch.marked,
            )
            for each in self._holders
        ]
        futures = [
            _recipe.Result(id(x.future), x.name, inputs.position(key), bool(x.mode), will_do)
            for (x, _, will_do, _), key in zip(self._arguments.remote, results, strict=True)
        ]
        return _recipe.Recipe(
            inputs.assembly(),
            views,
            writes,
            holders,
            futures,
            self._call.stated,
            this_process(),
            once,
        )

    def _globals_to_send(self, pickler: CallPickler) -> dict[Any, Any]:
        """By key, the variables that tasks assign, and those that imported code may use."""
        values = {}
        for each in self._holders:
            if isinstance(variable := each.holder, Variable):
                imported = pickler.names_users_code and imported_module(variable.namespace)
                if each.has_state or (imported and _is_data(variable.get())):
                    values[each.key] = variable.get()
        return values

    def _as_sent(self, use: HolderUse, values: dict[Any, Any], pickler: CallPickler) -> Any:
        if not isinstance(use.holder, Variable):
            return use.holder
        namespace = use.holder.namespace
        functions = (fn for fn in pickler.functions if fn.__globals__ is namespace)
        owner = namespace if isinstance(namespace, type) else next(functions, None)
        module = imported_module(namespace) if pickler.names_users_code else None
        return _recipe.Global(use.holder.name, values[use.key], owner, module)

    def _drop_holders(self, sent: set[Any]) -> None:
        """Forget those that the pickle lacks, or raise if a write to one would be lost."""
        for each in self._holders:
            if each.key in sent or isinstance(each.holder, Variable):
                continue
            if is_stated(each.touch) and not each.has_versions:
                self._runs_in_order = True  # it only stands for something, such as a file
            else:
                require_sent(each.touch, each.has_state)
                self.out_of_date.append(each.holder)
        self._holders = [each for each in self._holders if each.key in sent]
        for region in self._stores.places:
            if id(region.value) in sent:
                raise TypeError(
                    f"submit: {region.name} is a Region, which has no contents to send to a worker"
                )

    def _culprit(self) -> str:
        call, name = self._call, self._call.name
        numbered = {f"{position + 1}": value for position, value in enumerate(call.args)}
        for place, value in (numbered | call.kwargs).items():
            try:
                CallPickler(self._views.labels, (), self._arguments.fetched, id).dump(value)
            except Exception:
                return f"argument {place} of {name}"
        return f"the function {name}"


def _pickled_forms(forms: list[Form]) -> bytes:
    """Only a subclass, or a dtype's metadata, can need the slower pickler."""
    is_plain = all(form.wrap is None and form.dtype.isbuiltin == 1 for form in forms)
    return pickle.dumps(forms) if is_plain else dumps(forms)


def _is_data(value: Any) -> bool:
    """If not, as with a lock, a logger or a sentinel, a worker's own will do."""
    if is_inert(value):
        return True
    try:
        CallPickler({}, (), {}, id).dump(value)
    except Exception:
        return False
    return bool(touches_of(value, None, ""))
