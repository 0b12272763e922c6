"""How the checker and `--verify` name a task and what it touches."""

from typing import Any

from tensormap._calls.record import Call, Touch
from tensormap._native.runtime import site_of
from tensormap._text import printable


def task_label(future: Any, call: Call) -> str:
    file, line = site_of(future)
    return printable(f"{call.name!r} ({file}:{line})")


def label_of(touch: Touch) -> str:
    name = touch.name
    if touch.reached in ("closure", "global"):
        return f"{touch.reached} variable {name!r}"
    if name.startswith("argument "):
        return printable(name)
    return repr(name) if name.startswith("touches[") else f"argument {name!r}"
