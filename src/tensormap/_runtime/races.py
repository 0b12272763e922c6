"""What cannot be ordered is loud. The native runtime notices; this judges, and finds the words."""

import functools
import re
from collections import defaultdict
from types import CodeType, FunctionType
from typing import Any

from tensormap._calls.bytecode import names_in
from tensormap._calls.libraries import is_library
from tensormap._calls.members import methods_of
from tensormap._calls.record import Call, Touch
from tensormap._calls.values import code_behind
from tensormap._layout import overlaps
from tensormap._native.calls import DEEPEST, MOST_HOLDERS, Watch
from tensormap._native.runtime import Task, record_of, runtime_number, site_of
from tensormap._text import printable
from tensormap._warnings import PerformanceWarning, RaceWarning, warn_once

# Code that names one of these may use any attribute of an object.
_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "asdict", "astuple", "copy", "deepcopy", "dumps"}
_FIRST_ATTRIBUTE = re.compile(r"[^.]*\.(\w+)")
_last_import: dict[str, int] = {}  # by module, the runtime in which a task ran alone to load it


def warn(task: Task, category: type[Warning], message: str) -> None:
    """At the line that submitted the task."""
    warn_once(category, printable(message), site_of(task), runtime_number(task))


def changed(task: Task, watch: Watch, has_run: bool | None) -> bool:
    """A watch has been tripped. `has_run` is None in a capture. True if it warned."""
    call = Call.of(record_of(task))
    if watch.kind == "copy":
        if isinstance(watch.holder, defaultdict):  # which merely reading changes
            return False
        problem = (
            f"task {call.name} changed {watch.name}, which is marked In. It had a copy, so the "
            "change is lost; mark it InOut"
        )
    elif (name := changed_name(call, watch, bool(has_run))) is None:
        return False
    elif has_run is None:
        problem = (
            f"{name} changed during the capture, so the tasks captured before {call.name} will "
            "see its last value; pass the value as an argument"
        )
    else:
        when = "while it ran" if has_run else "between its submit and its start"
        problem = (
            f"task {call.name} uses {name}, which changed {when}, and no earlier task declared "
            "that. Pass the value as an argument, wait for the task before changing it, or mark it "
            "InOut in the task that changes it"
        )
    warn(task, RaceWarning, problem)
    return True


def changed_name(call: Call, watch: Watch, has_run: bool) -> str | None:
    """The name of what a tripped watch is for, or None if the change cannot matter to the task."""
    owners = watch.owner, (id(watch.holder), id(watch.key))  # a module, and that global of it
    if has_run and any(t.identity in owners and t.mode != "In" for t in call.touches):
        return None
    if isinstance(watch.holder, defaultdict) and watch.kind == "items":
        return None
    names = [watch.name]
    if watch.kind == "attributes":
        added = [str(key) for key in list(watch.holder)[watch.digest :]]
        cls = type(watch.old)
        names = [
            f"{watch.name}.{key}"
            for key in added
            if not key.startswith("_")
            and not isinstance(getattr(cls, key, None), functools.cached_property)
        ]
    return next((name for name in names if may_use(call, name)), None)


def may_use(call: Call, name: str) -> bool:
    """False for an attribute that none of the task's code names, such as a list of its futures."""
    attribute = _FIRST_ATTRIBUTE.match(name)
    code = code_behind(call.fn)
    if attribute is None or code is None or is_library(code):
        return True
    holders = {type(touch.value) for touch in call.touches if not touch.is_view}
    if any(is_library(cls) and cls.__module__ not in ("builtins", "types") for cls in holders):
        return True
    values = [*call.args, *call.kwargs.values(), *(watch.old for watch in call.watched)]
    helpers = {code_behind(value) for value in values if isinstance(value, FunctionType)}
    used = _names_used(frozenset(filter(None, {code, *helpers})), frozenset(holders))
    return attribute[1] in used or not used.isdisjoint(_ANY_ATTRIBUTE)


@functools.lru_cache(maxsize=64)
def _names_used(codes: frozenset[CodeType], classes: frozenset[type]) -> set[str]:
    """All that this code names, and the methods of these classes that it may call."""
    methods = [pair for cls in classes for pair in methods_of(cls)]
    names = set[str]().union(*map(names_in, codes))
    names |= {name for name, _ in methods if name[:2] == "__" and "init" not in name}
    while called := [pair for pair in methods if pair[0] in names]:
        methods = [pair for pair in methods if pair not in called]
        names.update(*(names_in(code) for _, code in called))
    return names


def unordered(
    task: Task, gained: list[Any], known: list[Any], producer: Task, through_store: bool
) -> None:
    """A task has gained accesses that tasks submitted after it were not held back for."""
    source = Call.of(record_of(producer))
    had = {id(touch[0]) for touch in (*known, *Call.of(record_of(task)).touches)}
    views = [other for other in source.touches if other.is_view]
    read = {other.identity: other for other in reversed(source.touches) if other.mode == "In"}
    for touch in map(Touch._make, gained):
        if touch.is_view != through_store or id(touch.value) in had:
            continue
        if through_store:
            reached = [other for other in views if overlaps(touch.view, other.view)]
        else:  # by identity, so that many objects on both sides take linear time
            is_unordered = touch.mode != "In" and touch.identity in read
            reached = [read[touch.identity]] if is_unordered else []
        if reached:
            name = Call.of(record_of(task)).name
            remedy = (
                f"wait for {source.name} before you submit {name}"
                if through_store
                else f"mark {reached[0].name} InOut in {source.name}"
            )
            problem = f"task {name} reaches {reached[0].name} of task {source.name} as {touch.name}"
            warn(task, RaceWarning, f"{problem}, which later tasks could not wait for; {remedy}")
            return


def limit_met(task: Task, limit: tuple[str, str], late: bool) -> None:
    """The walk has given up. At `submit` the task then runs alone; later, that is too late."""
    kind, name = limit
    owner = f"task {Call.of(record_of(task)).name}"
    passed = "marks or futures past that limit are passed as they are"
    deep_remedy = f", and {passed}. Say what it touches with touches= or tm.register"
    problem, remedy = {
        "depth": (f"{name} of {owner} is nested more than {DEEPEST} deep", deep_remedy),
        "size": (
            f"{name} of {owner} holds more than {MOST_HOLDERS:,} objects and containers",
            deep_remedy,
        ),
        "name": (
            f"{owner} may use any global, since {name} finds one by a computed name or with eval",
            ". Pass the value as an argument, or say what it touches with touches=",
        ),
        "module": (f"{owner} may import {name}, which is not loaded yet", ". Import it first"),
    }[kind]
    if late:
        message = (
            f"{problem}, so the arrays in it cannot all be ordered; pass tm.result(...) instead"
        )
        if kind == "depth":
            raise ValueError(printable(message))
        warn(task, RaceWarning, message)
    # A task that does load its module is the only one to run alone, which is not worth a warning.
    elif kind != "module" or _last_import.get(name) == runtime_number(task):
        warn(task, PerformanceWarning, f"{problem}, so the task runs alone{remedy}")
    else:
        _last_import[name] = runtime_number(task)
