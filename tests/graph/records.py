"""Recordings written out by hand, so that a test chooses every time and address."""

import numpy as np

import tensormap as tm
from tensormap._recording import Argument, Failure, Recording, TaskRecord

HOSTILE_NAMES = [
    "</script><img src=x onerror=alert(1)>",
    "say \"hi\" and 'bye' \\N \\",
    "two\nlines",
    "求解 $title &lt; <!--",
]


def argument(mode, view, name="x", marked=True, allocation=0, reached="argument"):
    view = tm.LogicalTensor.of(view) if isinstance(view, np.ndarray) else view
    return Argument(name, mode, marked, view, allocation, reached)


def reads(view, name="src", **options):
    return argument("In", view, name, **options)


def writes(view, name="dst", **options):
    return argument("Out", view, name, **options)


def updates(view, name="x", **options):
    return argument("InOut", view, name, **options)


def reduces(view, name="total", **options):
    return argument("Reduce", view, name, **options)


def task(*arguments, name="f", line=1, on=None, **fields):
    """`on` is (worker, start, end) for a task that ran."""
    if on is not None:
        fields = {"status": "done", "worker": on[0], "start": on[1], "end": on[2]} | fields
    return TaskRecord(name, "program.py", line, arguments, **fields)


def graph(*tasks, **settings):
    return tm.Graph(Recording(list(tasks), **settings))


def stencil(tiles, sweeps, width=8):
    """The tasks of a 1-D stencil that goes back and forth between two arrays."""
    a, b = (tm.LogicalTensor((tiles * width + 2,)) for _ in range(2))
    tasks = []
    for _ in range(sweeps):
        for i in range(1, tiles * width, width):
            tasks.append(task(reads(a[i - 1 : i + width + 1]), writes(b[i : i + width])))
        a, b = b, a
    return tasks


def failed_run(message="negative pivot", skipped=164, file="program.py"):
    """Task 2 fails, and a chain is skipped for it. The two before it look bound by the GIL."""
    a = tm.LogicalTensor((8,))
    failure = Failure(
        "ValueError", message, file, 3, "factor", f"Traceback:\nValueError: {message}"
    )
    return graph(
        *(task(name="load", on=(worker, 0, 1), cpu=0.5) for worker in (0, 1)),
        task(updates(a), name="factor", on=(0, 1, 1.000001), status="failed", failure=failure),
        *[task(updates(a), name="solve", status="skipped", cause=2)] * skipped,
        workers=2,
    )
