"""Tasks whose order shows, with no sleeping.

A runtime has two workers. The first task holds one of them at the gate, and the last task opens it.
So the other worker runs every task in between that is free to start, too soon.
"""

import contextlib
import threading
import warnings

import tensormap as tm

_gate = threading.Event()
_pair = threading.Barrier(2)


def hold():
    assert _gate.wait(30)


def meet():
    """Returns only if two tasks run at once."""
    _pair.wait(10)


@contextlib.contextmanager
def gated(**options):
    _gate.clear()
    _pair.reset()
    with tm.Runtime(2, **options) as rt:
        try:
            yield rt
        finally:
            open_gate(rt)


def open_gate(rt):
    rt.submit(_gate.set)


@contextlib.contextmanager
def warnings_of(category):
    """Each one is caught, so that only tensormap can keep them to one for each line."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", category)
        yield caught


@tm.task
def fill(x: tm.Out, value):
    hold()
    x[...] = value


@tm.task
def total(x: tm.In):
    return float(x.sum())
