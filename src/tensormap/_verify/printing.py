"""Notes what a script prints: a value that is read too early may go nowhere else."""

from __future__ import annotations

import re
import sys
import threading
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, TextIO

from tensormap._calls.libraries import is_library

_NUMBER = r"\d[\d,]*\.?\d*(?:e[-+]?\d+)?"
_DURATION = re.compile(rf"{_NUMBER}(?= ?(?:[mnuµ]?s|secs?|(?:milli|micro)?seconds?)\b)")
_ABOUT_TIME = re.compile(r"\b(?:elapsed|took|speed-?up)\b", re.IGNORECASE)


class NotedOutput:
    """Stands in for `sys.stdout`, and calls `note(line, file, line number)` for each line."""

    def __init__(self, stream: TextIO, note: Callable[[str, str, int], None]) -> None:
        self._stream, self._note = stream, note
        self._partial = threading.local()

    def write(self, text: str) -> int:
        written = self._stream.write(text)
        *lines, self._partial.text = (getattr(self._partial, "text", "") + text).split("\n")
        for line in lines:
            self._note(_without_durations(line), *_caller(sys._getframe(1)))
        return written

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def end_line(self) -> None:
        """Note what the calling thread has printed since its last newline."""
        if text := getattr(self._partial, "text", ""):
            self._partial.text = ""
            self._note(_without_durations(text), "", 0)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _without_durations(line: str) -> str:
    """They differ between the two orders by design, even where rounding makes them repeatable."""
    return re.sub(_NUMBER, "…", line) if _ABOUT_TIME.search(line) else _DURATION.sub("…", line)


def _caller(frame: FrameType) -> tuple[str, int]:
    while frame.f_back is not None and is_library(frame.f_code):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno
