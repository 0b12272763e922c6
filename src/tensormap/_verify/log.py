"""What one run of a script did, written as it happens so that a crash loses nothing."""

from __future__ import annotations

import json
import os
import threading
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from tensormap._verify.digests import Digest

Kind = Literal["task", "print", "array"]


class Site(NamedTuple):
    kind: Kind
    name: str  # of the task, or of the global variable that holds the array at the end
    file: str
    line: int


class Item(NamedTuple):
    label: str
    digest: Digest
    after: bool = False  # whether it was taken after the task had run, or before
    matters: bool = True  # False for what a task can reach, but may never have looked at
    is_data: bool = True  # False for the likes of a temporary file's name, which any run changes


@dataclass
class Event:
    site: Site
    position: int  # among all events, in the program's order
    ordered: bool  # whether the order of the events at this site is the program's to decide
    items: list[Item] = field(default_factory=list)


class LogWriter:
    def __init__(self, path: Path) -> None:
        self._file = path.open("w", encoding="utf-8", buffering=1)
        self._process, self._lock, self._positions = os.getpid(), threading.RLock(), count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._file.close()

    def begin(self, site: Site, ordered: bool) -> int:
        """Note an event, and return its position."""
        position = next(self._positions)
        self._write(position, "event", [site, ordered])
        return position

    def add(self, position: int, items: list[Item]) -> None:
        self._write(position, "items", items)

    def note(self, text: str) -> None:
        """Something that weakens the comparison."""
        self._write(-1, "note", text)

    def _write(self, *record: Any) -> None:
        if os.getpid() == self._process:  # not in a child that the script has forked
            with self._lock:
                if not self._file.closed:  # the script's `atexit` handlers come after the end
                    self._file.write(json.dumps(record) + "\n")


def read_log(path: Path) -> tuple[list[Event], list[str]]:
    """The events in the program's order, and the notes."""
    events: dict[int, Event] = {}
    notes: list[str] = []
    lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
    for position, what, data in map(json.loads, lines):
        if what == "event":
            events[position] = Event(Site(*data[0]), position, data[1])
        elif what == "items":
            items = (Item(label, Digest(*digest), *rest) for label, digest, *rest in data)
            events[position].items.extend(items)
        else:
            notes.append(data)
    return [events[position] for position in sorted(events)], list(dict.fromkeys(notes))
