"""What a task does with the arrays that it touches, and with those that its pickle holds too."""

import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tensormap._calls.record import Call, Touch, touches_of
from tensormap._calls.reductions import Reduction
from tensormap._layout import LogicalTensor
from tensormap._map import TensorMap
from tensormap._native.layout import Described
from tensormap.distributed._blocks import Block, block_of
from tensormap.distributed._holder_uses import require_sent
from tensormap.distributed._host import FileUse
from tensormap.distributed._memory import Memory
from tensormap.distributed._recipe import Absent
from tensormap.distributed._versions import Storage
from tensormap.distributed._views import Located, host_blocks, is_tensor, locate

_SMALL = 1 << 16  # bytes of an array that is better off inside the pickle than as a key


@dataclass
class ViewUse:
    """A view that the worker rebuilds. If it is neither read nor written, it only frames others."""

    touch: Touch  # the first
    located: Located
    storage: Storage
    block: Block | None  # None if it is empty
    exact: bool
    given: dict[int, Any] = field(default_factory=dict)  # by label, what the call has in its place
    read: bool = False
    written: bool = False
    is_private: bool = False  # to a task that reduces

    @property
    def watched(self) -> bool:
        """Whether a write to it is possible, and must be reported."""
        return not self.written and self.located.form.writable and self.block is not None


class ViewUses:
    """Add the call's touches, pickle it with `labels` and `adopt`, and `finish`."""

    def __init__(self, call: Call, memory: Memory) -> None:
        self._call, self._memory = call, memory
        self.touches: list[Touch] = []
        self.labels: dict[int, int] = {}
        self.watched_copies: dict[int, tuple[str, bool]] = {}  # in the pickle: id, name, is marked
        self.file_uses: list[FileUse] = []
        self._uses: dict[int, ViewUse] = {}
        self._touched: TensorMap | None = None
        self._copied: list[Block] = []  # the driver's memory that goes inside the pickle
        self._unlocated: set[int] = set()  # the ids of the touched arrays among that

    def __iter__(self) -> Iterator[ViewUse]:
        return iter(self._uses.values())

    def add(self, touch: Touch, given: Any) -> None:
        _require_no_history(touch, self._call)
        located = locate(touch.value)
        if located is None:
            self._add_unlocated(touch)
            return
        storage = self._memory.storage_of(touch.value, located, f"submit: {touch.name}")
        if storage.read_only:
            if touch.marked and touch.mode != "In" and touch.reached == "argument":
                raise ValueError(f"{touch.mode}: {touch.name} is read-only: {storage.read_only}")
            touch = touch._replace(mode="In")
            located = located._replace(form=located.form._replace(writable=False))
        use = self._use_of(touch, located, storage, given)
        use.read |= touch.mode != "Out" or not use.exact
        use.written |= touch.mode != "In"
        self.touches.append(touch)

    def add_private(self, reduction: Reduction, private: LogicalTensor) -> None:
        self.add(Touch(private, "InOut", True, "Reduce"), reduction)
        use, target = self._uses[id(private)], locate(reduction.target)
        if target is not None and is_tensor(reduction.target):
            use.located = use.located._replace(form=target.form)
        use.is_private = True

    def adopt(self, array: Any) -> int | Absent | None:
        """The pickle holds an array that the walker did not give. None to have it copied."""
        if id(array) in self._unlocated:
            return None
        name = f"an array of shape {tuple(array.shape)}"
        touch = next((each for each in touches_of(array, "In", name) if each.is_view), None)
        located = locate(array) if touch and not getattr(array, "grad_fn", None) else None
        storage = located and self._memory.find_storage(array, located)
        if not touch or not located or not storage or located.span.is_empty:
            self._copied += host_blocks(array) if touch else []
            return None
        if self._touched is None:
            self._touched = _index(self)
        meets, block = bool(self._touched.lookup_all(array)), block_of(*located.span)[0]
        on_host = storage is self._memory.host
        is_current = on_host and self._memory.host.is_current(block)
        if meets and self._call.stated:  # only the parts that touches= names are filled in
            self._use_of(touch, located, storage, array)
        elif not (meets or is_current) and (self._call.stated or not on_host):
            problem = f"the task used {name} that touches= does not name, or that its code hides"
            return Absent.array(problem, array)
        elif meets or not is_current or block.nbytes >= _SMALL:
            self.add(touch._replace(marked=False), array)
        else:
            self.watched_copies[id(array)] = name, False
            return None
        return id(array)

    def finish(self, sent: Collection[object]) -> None:
        """`sent` are the ids in the pickle."""
        self._drop([use for use in self if not any(label in sent for label in use.given)])
        if not all(use.exact for use in self):
            self.touches = with_covers(self.touches)
        self.file_uses = [*filter(None, map(_file_use, self))]
        require_one_mapping(self._call, self.file_uses, self.file_uses)

    def needs_download(self) -> bool:
        """Whether the task reaches bytes in a way that would miss their versions."""
        host = self._memory.host
        return host.clashes(self.file_uses) or not all(map(host.is_current, self._copied))

    def _use_of(self, touch: Touch, located: Located, storage: Storage, given: Any) -> ViewUse:
        use = self._uses.get(id(touch.value))
        if use is None:
            block, exact = (None, True) if located.span.is_empty else block_of(*located.span)
            use = self._uses[id(touch.value)] = ViewUse(touch, located, storage, block, exact)
        use.given[id(given)], self.labels[id(given)] = given, id(given)
        return use

    def _add_unlocated(self, touch: Touch) -> None:
        """An array that is more than strided bytes."""
        arguments = *self._call.args, *self._call.kwargs.values()
        if touch.mode != "In" and any(touch.value is each for each in arguments):
            raise TypeError(
                f"submit: the task may write to {touch.name}, but a cluster can only read an "
                "array that is masked, sparse, lazily conjugated or of objects; mark it tm.In"
            )
        self._copied += host_blocks(touch.value)
        self._unlocated.add(id(touch.value))
        is_read = touch.mode == "In" and touch.marked
        self.watched_copies[id(touch.value)] = f"{touch.name} (a cluster can only read it)", is_read
        self.touches.append(touch)

    def _drop(self, unsent: list[ViewUse]) -> None:
        """Forget the views that the task cannot reach, or raise if a write to one would be lost."""
        if not unsent:
            return
        host, ids = self._memory.host, {*map(id, unsent)}
        sent = _index(use for use in self if id(use) not in ids)
        for use in unsent:
            if sent.lookup_all(use.touch.value):
                continue
            if use.block is not None:
                is_current = use.storage is host and host.is_current(use.block)
                require_sent(use.touch, use.written or not is_current)
                self._copied += [use.block] if use.storage is host else []
            del self._uses[id(use.touch.value)]


def require_one_mapping(call: Call, first: list[FileUse], second: list[FileUse]) -> None:
    if any(one.clashes(other) for one in first for other in second):
        raise ValueError(
            f"submit: {call.name} gets the same bytes of a file through two mappings, "
            "which would not overlap on a worker; cut both views from one mapping"
        )


def _index(uses: Iterable[ViewUse]) -> TensorMap:
    index = TensorMap()
    for use in uses:
        index.insert(use.touch.value, 0)
    return index


class _Cover(Described):
    """A block that holds a view whose axes interleave. A task is taken to use all of it."""

    def __init__(self, view: Any, located: Located, block: Block) -> None:
        strides, counts = zip(*block.axes, (1, block.run), strict=True)
        super().__init__(((located.storage, block.start, 1, counts, strides),), ())
        self._view = view  # so that its addresses stay its own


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


def _require_no_history(touch: Touch, call: Call) -> None:
    """A model's parameters go with their gradients. Any other use of autograd would be lost."""
    tensor = touch.value
    if is_tensor(tensor) and tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        gains_gradient = any(
            t.value is tensor and t.reached == "object" and t.mode != "In" for t in call.touches
        )
        is_bare = touch.reached == "argument" and "." not in touch.name
        if not tensor.is_leaf or (is_bare and not gains_gradient):
            raise ValueError(
                f"submit: {touch.name} requires grad, and autograd cannot follow it to a worker; "
                "detach it, or submit under torch.no_grad()"
            )


def _file_use(view: ViewUse) -> FileUse | None:
    if view.located.file is None or view.block is None:
        return None
    file, shift = view.located.file
    return FileUse(file, shift, view.block.start + shift, view.block.end + shift, view.written)
