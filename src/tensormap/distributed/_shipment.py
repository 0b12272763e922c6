"""From a call to a Dask task: what it reads, from which keys, and the versions that it makes."""

import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CellType
from typing import Any

from tensormap._calls.record import Call, Touch, name_of, touches_of
from tensormap._calls.reductions import Reduction
from tensormap._map import TensorMap
from tensormap._native.calls import is_inert
from tensormap._native.layout import Described
from tensormap.distributed import _recipe
from tensormap.distributed._arguments import Arguments
from tensormap.distributed._blocks import Block, block_of
from tensormap.distributed._cluster import Cluster, Key, Verdict
from tensormap.distributed._fragments import cut
from tensormap.distributed._holders import HolderUse, holder_uses, require_sent
from tensormap.distributed._host import FileUse
from tensormap.distributed._memory import Memory
from tensormap.distributed._modules import this_process
from tensormap.distributed._order import Task
from tensormap.distributed._outputs import state_part
from tensormap.distributed._packing import CallPickler
from tensormap.distributed._pickling import Pickler, importable_name, pickled_once
from tensormap.distributed._state import Variable, entries_of
from tensormap.distributed._stores import sort_out_stores
from tensormap.distributed._surroundings import surroundings
from tensormap.distributed._transfer import Inputs
from tensormap.distributed._versions import Storage
from tensormap.distributed._views import Located, host_blocks, is_tensor, locate
from tensormap.distributed._worker import run

_SMALL = 1 << 16  # bytes of an array that is better off inside the pickle than as a key


class _Cover(Described):
    """A block that holds a view whose axes interleave. A task is taken to use all of it."""

    def __init__(self, view: Any, located: Located, block: Block) -> None:
        strides, counts = zip(*block.axes, (1, block.run), strict=True)
        super().__init__(((located.storage, block.start, 1, counts, strides),), ())
        self._view = view  # so that its addresses stay its own


@dataclass
class _ViewUse:
    touch: Touch  # the first
    located: Located
    storage: Storage
    block: Block | None  # None if it is empty
    exact: bool
    given: dict[int, Any] = field(default_factory=dict)  # by label, what the call has in its place
    read: bool = False
    written: bool = False
    watched: bool = False
    is_private: bool = False  # to a task that reduces


def with_covers(touches: list[Touch]) -> list[Touch]:
    """What a task or a wait conflicts by."""
    covered = list(touches)
    for touch in touches:
        located = locate(touch.value) if touch.is_view else None
        if located and not located.span.is_empty:
            block, exact = block_of(*located.span)
            if not exact:
                covered.append(touch._replace(value=_Cover(touch.value, located, block)))
    return covered


class Shipment:
    """Making one checks and pickles a call, and changes nothing; `send` then cannot be refused."""

    def __init__(
        self, call: Call, arguments: Arguments, privates: list[Any], memory: Memory
    ) -> None:
        """`privates` are the cluster arrays of the call's reductions."""
        self._call, self._arguments, self._memory = call, arguments, memory
        self._views: dict[int, _ViewUse] = {}
        self._labels = {id(x): id(x) for x in (each.argument.future for each in arguments.remote)}
        self._by_value: list[Block] = []  # the driver's memory that is copied into the pickle
        self._unlocated: set[int] = set()  # the ids of the touched arrays among that
        self._names: dict[int, str] = {}  # by id, of those that the task must not change
        touches = [each for each in call.touches if each.mode != "Reduce"] + arguments.touches
        behind_results = [touch for each in arguments.remote for touch in each.views]
        self._behind_results = {id(touch.value) for touch in behind_results}
        self._stores = sort_out_stores(touches + behind_results, memory)
        self.touches = [*self._stores.places]
        for touch, given in self._stores.rest:
            self.touches.append(self._add_view(touch, given) if touch.is_view else touch)
        for reduction, private in zip(call.reductions, privates, strict=True):
            self._add_private(reduction, private)
        tensors = [(view.touch, view.written) for view in self._views.values()]
        self._holders = holder_uses([t for t in self.touches if not t.is_view], tensors, memory)
        self._tracked = self._index(lambda _: True)
        self.has_places = bool(self._stores.places)
        self.out_of_date: list[Any] = []  # holders whose state the driver needs first

    def pickle(self) -> None:
        """This may add to `touches` and `out_of_date`."""
        cells = [
            each.holder
            for each in self._holders
            if type(each.holder) is CellType and each.has_state
        ]
        pickler = CallPickler(self._labels, cells, self._arguments.fetched, self._adopt)
        call, inherited = self._call, surroundings()
        rebinds = any(
            isinstance(each.holder, Variable) and each.has_state for each in self._holders
        )
        fn = (None if rebinds else pickled_once(call.fn)) or call.fn
        try:
            pickler.dump((fn, call.args, call.kwargs, inherited))
            values = self._globals_to_send(pickler)
            tensors = [each.holder for each in self._holders if is_tensor(each.holder)]
            pickler.dump(([(tensor, tensor.grad) for tensor in tensors], [*values.values()]))
        except Exception as error:
            raise TypeError(
                f"submit: {self._culprit()} cannot be pickled for a worker: {error}"
            ) from error
        copied = pickler.copied()
        self._drop_unsent(pickler, copied, values)
        self._absent = [thing for thing, _ in pickler.absent]
        arrays = [*{id(array): array for array in pickler.arrays}.values()]
        self._pickled = pickler.pickled(
            (
                [self._as_sent(each, values, pickler) for each in self._holders],
                [(self._names[id(array)], array) for array in arrays if id(array) in self._names],
                [(id(thing), stand_in) for thing, stand_in in pickler.absent],
            )
        )
        self._forms = Pickler().pickled([view.located.form for view in self._views.values()])
        known = set() if pickler.has_derived else {id(each.holder) for each in self._holders}
        unknown = [each.holder for each in self._holders] if pickler.has_derived else []
        objects = self._memory.objects
        self.out_of_date += unknown + [
            x for at, x in copied.items() if at in objects and at not in known
        ]
        self._finish_views()

    def needs_download(self) -> bool:
        """Whether the task reaches bytes in a way that would miss their versions."""
        host = self._memory.host
        stale = host.clashes(self._file_uses) or not all(map(host.is_current, self._by_value))
        return stale or self._stores.needs_download

    def send(
        self,
        cluster: Cluster,
        task: Task,
        results: list[Key],
        report: Callable[[Verdict], None],
    ) -> None:
        """Add the Dask task, given the keys of the remote futures, and enter its versions."""
        inputs, views = Inputs(cluster, task.rank), [*self._views.values()]
        # Views of the same bytes, as in np.negative(a[1:], out=a[1:]), share a fragment.
        writers: dict[tuple[Storage, Block], list[int]] = {}
        for index, view in enumerate(views):
            storage, block, value = view.storage, view.block, view.touch.value
            found = storage.read(block, value, task.rank) if block and view.read else ([], [])
            inputs.add(storage, view.located.span, *found, storage.element)
            if block and view.written:
                writers.setdefault((storage, block), []).append(index)
        # What it does to a place has no version, so only running in order gives the right result.
        for earlier in task.predecessors if self.has_places else ():
            assert earlier.key is not None
            inputs.position(cluster.extract(earlier.key, task.rank, (cut, [])))
        writes = [_recipe.Write(at, block.as_stored()) for (_, block), at in writers.items()]
        once = cluster.note_for(task.id) if self._stores.writes else None
        recipe = self._recipe(inputs, writes, results, once)
        call = run, pickle.dumps(recipe), self._forms, self._pickled
        nbytes, stay = sum(write.stored.nbytes for write in writes), inputs.follow_largest()
        key = task.key = cluster.add(task.name, task.rank, call, inputs.keys, nbytes, report, stay)
        task.inputs = inputs.held
        task.things = {id(x): x for x in [*(h.holder for h in self._holders), *self._absent]}
        for view in views:
            task.things |= view.given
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
        for use in self._file_uses:
            self._memory.host.note(use)

    def _recipe(
        self, inputs: Inputs, writes: list[_recipe.Write], results: list[Key], once: Any
    ) -> _recipe.Recipe:
        views = [
            _recipe.View(
                [*view.given],
                on_host := view.storage is self._memory.host,
                on_host or (view.written and not view.is_private),
                view.touch.name * view.watched,
            )
            for view in self._views.values()
        ]
        holders = [
            _recipe.Holder(
                each.key,
                each.touch.name,
                inputs.position(key) if (key := self._memory.state_key(each.holder)) else None,
                each.written,
                each.watched,
            )
            for each in self._holders
        ]
        futures = [
            _recipe.Result(id(x.future), x.name, inputs.position(key), x.mode is None, will_do)
            for (x, _, will_do, _), key in zip(self._arguments.remote, results, strict=True)
        ]
        return _recipe.Recipe(
            inputs.assembly(), views, writes, holders, futures, this_process(), once
        )

    # Views

    def _add_view(self, touch: Touch, given: Any) -> Touch:
        _require_no_history(touch, self._call)
        located = locate(touch.value)
        if located is None:
            return self._add_by_value(touch)
        storage = self._memory.storage_of(touch.value, located, f"submit: {touch.name}")
        if storage.read_only:
            if touch.marked and touch.mode != "In" and touch.reached == "argument":
                raise ValueError(f"{touch.mode}: {touch.name} is read-only: {storage.read_only}")
            touch = touch._replace(mode="In")
            located = located._replace(form=located.form._replace(writable=False))
        view = self._use_of(touch, located, storage, given)
        view.read |= touch.mode != "Out" or not view.exact
        view.written |= touch.mode != "In"
        return touch

    def _add_private(self, reduction: Reduction, private: Any) -> None:
        self.touches.append(self._add_view(Touch(private, "InOut", True, "Reduce"), reduction))
        view, target = self._views[id(private)], locate(reduction.target)
        if target is not None and is_tensor(reduction.target):
            view.located = view.located._replace(form=target.form)
        view.is_private = True

    def _use_of(self, touch: Touch, located: Located, storage: Storage, given: Any) -> _ViewUse:
        view = self._views.get(id(touch.value))
        if view is None:
            block, exact = (None, True) if located.span.is_empty else block_of(*located.span)
            view = self._views[id(touch.value)] = _ViewUse(touch, located, storage, block, exact)
        view.given[id(given)], self._labels[id(given)] = given, id(given)
        return view

    def _add_by_value(self, touch: Touch) -> Touch:
        """An array that is more than strided bytes."""
        if touch.mode != "In" and id(touch.value) in map(
            id, (*self._call.args, *self._call.kwargs.values())
        ):
            raise TypeError(
                f"submit: the task may write to {touch.name}, but a cluster can only read an "
                "array that is masked, sparse, lazily conjugated or of objects; mark it tm.In"
            )
        self._by_value += host_blocks(touch.value)
        self._unlocated.add(id(touch.value))
        if touch.mode != "In" or not touch.marked:
            self._names[id(touch.value)] = f"{touch.name}, which a cluster can only read"
        return touch

    def _adopt(self, array: Any) -> Any:
        """The pickle holds an array that the walker did not give. Its label, or a stand-in."""
        if id(array) in self._unlocated:
            return None
        name = f"an array of shape {tuple(array.shape)}"
        touch = next((each for each in touches_of(array, "In", name) if each.is_view), None)
        located = touch and locate(array)
        blocks = host_blocks(array) if touch else []
        if not touch or not located or not blocks or (is_tensor(array) and array.grad_fn):
            self._by_value += blocks
            return None
        meets, host = bool(self._tracked.lookup_all(array)), self._memory.host
        is_current = host.is_current(blocks[0])
        if self._call.stated and meets:  # only the parts that touches= names are filled in
            self._use_of(touch, located, host, array)
        elif self._call.stated and not is_current:
            problem = f"the task used {name} that touches= does not name, and that tasks write"
            described = {key: getattr(array, key) for key in ("shape", "dtype", "ndim")}
            return _recipe.Absent(problem, **described)
        elif meets or not is_current or blocks[0].nbytes >= _SMALL:
            self.touches.append(touch := touch._replace(marked=False))
            self._use_of(touch, located, host, array).read = True
        else:
            self._names[id(array)] = name
            return None
        return id(array)

    def _index(self, wanted: Callable[[_ViewUse], bool]) -> TensorMap:
        index = TensorMap()
        for view in filter(wanted, self._views.values()):
            index.insert(view.touch.value, 0)
        return index

    def _finish_views(self) -> None:
        views = [*self._views.values()]
        # A wrapper that is written has parts that are taken to be only read, such as its indexes.
        wrappers = tuple(
            each.touch.name + step for each in self._holders if each.written for step in ".["
        )
        suspects = [
            view
            for view in views
            if view.read and not view.written and view.located.form.writable and view.block
            if not view.touch.marked or view.touch.name.startswith(wrappers)
        ]
        written = self._index(lambda view: view.written) if suspects else TensorMap()
        for view in suspects:
            view.watched = not written.lookup_all(view.touch.value)
        if not all(view.exact for view in views):
            self.touches = with_covers(self.touches)
        self._file_uses = [use for view in views if (use := _file_use(view))]
        if any(one.clashes(other) for one in self._file_uses for other in self._file_uses):
            raise ValueError(
                f"submit: {name_of(self._call.fn)} gets the same bytes of a file through two "
                "mappings, which would not overlap on a worker; cut both views from one mapping"
            )

    # What the pickle holds, and what it does not

    def _globals_to_send(self, pickler: CallPickler) -> dict[Any, Any]:
        """By key, those that tasks assign, and those that imported code may use."""
        values = {}
        for each in self._holders:
            if isinstance(variable := each.holder, Variable):
                (value,) = entries_of(variable).values()
                imported = pickler.names_users_code and importable_name(variable.namespace)
                if each.has_state or (imported and _is_data(value)):
                    values[each.key] = value
        return values

    def _as_sent(self, use: HolderUse, values: dict[Any, Any], pickler: CallPickler) -> Any:
        if not isinstance(use.holder, Variable):
            return use.holder
        namespace = use.holder.namespace
        function = next((fn for fn in pickler.functions if fn.__globals__ is namespace), None)
        module = importable_name(namespace) if pickler.names_users_code else None
        return _recipe.Global(use.holder.name, values[use.key], function, module)

    def _drop_unsent(
        self, pickler: CallPickler, copied: dict[int, Any], values: dict[Any, Any]
    ) -> None:
        """Forget what is touched but not in the pickle, or raise if a write to it would be lost."""
        sent = {*copied, *values, *pickler.labelled, *self._behind_results}
        unsent = [each for each in self._holders if each.key not in sent]
        self._holders = [each for each in self._holders if each.key in sent]
        for each in unsent:
            if each.touch.name.startswith("touches[") and not each.has_versions:
                self.has_places = True  # it only stands for something, such as a file
            elif not isinstance(each.holder, Variable):
                require_sent(each.touch, each.has_state)
                self.out_of_date.append(each.holder)
        for region in self._stores.places:
            if id(region.value) in copied:
                raise TypeError(
                    f"submit: {region.name} is a Region, which has no contents to send to a worker"
                )
        missing = {at: view for at, view in self._views.items() if sent.isdisjoint(view.given)}
        reached = self._index(lambda view: id(view.touch.value) not in missing) if missing else None
        for at, view in missing.items():
            if reached is not None and not reached.lookup_all(view.touch.value):
                on_host = view.storage is self._memory.host
                changed = view.block and not (on_host and self._memory.host.is_current(view.block))
                require_sent(view.touch, bool(view.block) and (view.written or bool(changed)))
                self._by_value += [view.block] if view.block and on_host else []
                del self._views[at]

    def _culprit(self) -> str:
        call, name = self._call, name_of(self._call.fn)
        numbered = {f"{position + 1}": value for position, value in enumerate(call.args)}
        for place, value in (numbered | call.kwargs).items():
            try:
                CallPickler(self._labels, (), self._arguments.fetched, id).dump(value)
            except Exception:
                return f"argument {place} of {name}"
        return f"the function {name}"


def _is_data(value: Any) -> bool:
    """If not, as with a lock, a logger or a sentinel, a worker's own will do."""
    if is_inert(value):
        return True
    try:
        return bool(touches_of(value, None, "")) and bool(
            CallPickler({}, (), {}, id).pickled(value)
        )
    except Exception:
        return False


def _require_no_history(touch: Touch, call: Call) -> None:
    """A model's parameters go with their gradients. Any other use of autograd would be lost."""
    tensor = touch.value
    if is_tensor(tensor) and tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        gains_gradient = any(
            t.value is tensor and not t.is_view and t.mode != "In" for t in call.touches
        )
        if not tensor.is_leaf or (touch.reached == "argument" and not gains_gradient):
            raise ValueError(
                f"submit: {touch.name} requires grad, and autograd cannot follow it to a worker; "
                "detach it, or submit under torch.no_grad()"
            )


def _file_use(view: _ViewUse) -> FileUse | None:
    if view.located.file is None or view.block is None:
        return None
    file, shift = view.located.file
    return FileUse(file, shift, view.block.start + shift, view.block.end + shift, view.written)
