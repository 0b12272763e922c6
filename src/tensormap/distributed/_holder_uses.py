"""What a task does with the objects, containers and variables that it touches by identity."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tensormap._calls.record import Touch
from tensormap.distributed._memory import Memory
from tensormap.distributed._state import (
    has_state,
    holders_of,
    is_a_librarys,
    is_namespace,
    key_of,
    restoring_order,
)
from tensormap.distributed._views import is_tensor


@dataclass
class HolderUse:
    holder: Any
    key: Hashable
    touch: Touch  # the first
    has_versions: bool  # an earlier task wrote it, and that has not come back
    written: bool = False
    watched: bool = False  # a change to it must be reported

    @property
    def has_state(self) -> bool:
        return self.written or self.has_versions


def _inside(holders: Iterable[Touch]) -> tuple[str, ...]:
    """How the names of what lies in these begin."""
    names = sorted({touch.name for touch in holders}, key=len)
    outermost: tuple[str, ...] = ()
    for name in names:
        if not name.startswith(outermost):
            outermost += f"{name}.", f"{name}["
    return outermost


def with_members_written(touches: list[Touch]) -> list[Touch]:
    """A library's code is not read, so it may change anything in an object that it may write."""
    written = (t for t in touches if not t.is_view and t.mode != "In" and not t.implied)
    prefixes = _inside(touch for touch in written if is_a_librarys(touch.value))
    return [
        touch._replace(mode="InOut", implied=False)
        if not (touch.is_view or touch.marked) and touch.name.startswith(prefixes)
        else touch
        for touch in touches
    ]


def holder_uses(
    touches: list[Touch], views: list[tuple[Touch, bool]], memory: Memory
) -> list[HolderUse]:
    """`views` are the call's, each with whether it is written."""
    uses: dict[Hashable, HolderUse] = {}
    # A tensor's state is its gradient. Other views that have an identity can only be resized.
    viewed = {id(touch.value) for touch, _ in views}
    leaves = [(t, written) for t, written in views if _has_gradient(t.value)]
    wanted = [(touch.value, touch, written) for touch, written in leaves]
    for touch in touches:
        if _has_gradient(touch.value) or not (id(touch.value) in viewed or is_tensor(touch.value)):
            wanted += [(holder, touch, _is_written(touch)) for holder in holders_of(touch)]
    prefixes = _inside(touch for _, touch, written in wanted if written)
    for holder, touch, written in wanted:
        if is_namespace(holder) or (is_tensor(holder) and id(holder) not in viewed):
            continue
        key = key_of(holder)
        use = uses.setdefault(key, HolderUse(holder, key, touch, bool(memory.state_key(holder))))
        use.written |= written
        use.watched |= "._" not in touch.name or touch.name.startswith(prefixes)  # or a cache
    return sorted(uses.values(), key=lambda use: restoring_order(use.holder))


def is_stated(touch: Touch) -> bool:
    """Whether `touches=` gave it."""
    return touch.name.startswith("touches[")


def require_sent(touch: Touch, changes: bool) -> None:
    """The pickle lacks this. That is fine inside an object that pickles it in a form of its own."""
    if changes and (touch.reached in ("global", "closure") or is_stated(touch)):
        raise TypeError(
            f"submit: tasks write to {touch.name}, but a worker would use its own, since it "
            "imports the module or the class that holds it; pass it as an argument"
        )


def _has_gradient(value: Any) -> bool:
    return is_tensor(value) and value.requires_grad and value.is_leaf


def _only_groups_arrays(touch: Touch) -> bool:
    return touch.implied or (
        touch.mode == "Out" and type(touch.value) in (list, dict) and _all_views(touch.value)
    )


def _all_views(container: Any) -> bool:
    items = container.values() if isinstance(container, dict) else container
    return bool(container) and all(hasattr(item, "shape") for item in items)


def _is_written(touch: Touch) -> bool:
    if touch.mode == "In" or _only_groups_arrays(touch):
        return False
    value = touch.value
    if has_state(value) or is_stated(touch):
        return True
    if touch.marked or isinstance(value, Iterator):
        raise TypeError(
            f"submit: the task may change {touch.name} ({type(value).__name__}), and a worker's "
            "changes to such an object cannot be brought back; pass a list, or mark it tm.In"
        )
    return False
