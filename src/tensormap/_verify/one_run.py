"""One of the runs, in a process of its own."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tensormap._checker.memory import is_array
from tensormap._native.verify import zero_new_arrays
from tensormap._runtime.observers import Observer
from tensormap._verify.digests import of_text, of_view
from tensormap._verify.log import Item, LogWriter, Site
from tensormap._verify.printing import NotedOutput
from tensormap._verify.timing import Pace, Timing
from tensormap._verify.tracing import Tracer


class RunOptions(NamedTuple):
    log: str
    late_tasks: int = 0  # as in `Pace`: with none, the run is in order
    patience: float = 1.0

    def __str__(self) -> str:
        return json.dumps(self)

    @staticmethod
    def parse(text: str) -> RunOptions:
        return RunOptions(*json.loads(text))


@contextmanager
def logging_run(options: RunOptions) -> Iterator[list[Callable[[], Observer]]]:
    """Surround the script. Each of its runtimes must get an observer from each of these makers."""
    zero_new_arrays()
    with LogWriter(Path(options.log)) as log:
        sys.stdout = output = NotedOutput(sys.stdout, partial(_note_line, log))
        pace = Pace(log.note, options.late_tasks, options.patience)
        yield [partial(Tracer, log), partial(Timing, pace)]
        output.end_line()
        for name, value in list(vars(sys.modules["__main__"]).items()):
            if is_array(value):
                position = log.begin(Site("array", name, "", 0), ordered=True)
                log.add(position, [Item(name, of_view(value))])


def _note_line(log: LogWriter, text: str, file: str, line: int) -> None:
    position = log.begin(Site("print", "", file, line), ordered=False)  # tasks print in any order
    log.add(position, [Item("line", of_text(text), is_data=False)])
