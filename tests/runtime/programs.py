"""Random programs over overlapping views, and their oracle: the same calls in order, with the
bytes of each call as a set."""

import ctypes
import functools
import random
import time
import zlib
from dataclasses import dataclass

import numpy as np

import tensormap as tm

SIZE = 384  # bytes; a program's memory is two arrays of this size
MARKS = {"In": tm.In, "Out": tm.Out, "InOut": tm.InOut}
STYLES = ("marks", "marks", "unmarked", "list", "partial", "annotated", "native")
memset = tm.native(ctypes.memset)


class Planted(Exception):
    """The failure of the step whose index it holds."""


@dataclass
class View:
    array: int
    offset: int
    shape: tuple
    strides: tuple
    itemsize: int

    def of(self, memory):
        dtype = f"u{self.itemsize}"
        return np.ndarray(self.shape, dtype, memory[self.array], self.offset, self.strides)

    @functools.cached_property
    def bytes(self):
        starts = [self.array * SIZE + self.offset]
        for size, stride in zip(self.shape, self.strides, strict=True):
            starts = [start + i * stride for start in starts for i in range(size)]
        return frozenset(start + byte for start in starts for byte in range(self.itemsize))


@dataclass
class Step:
    index: int
    style: str
    views: list
    modes: list
    source: int | None  # an earlier step, whose future this one takes
    returns_view: bool  # its last argument, which it writes; otherwise a number
    pause: float
    fails: bool
    cancel: bool


def random_view(rng, dense=False):
    itemsize = rng.choice((1, 2, 4, 8))
    if dense:
        count = rng.randint(1, 6)
        offset = rng.randint(0, SIZE - count * itemsize)
        return View(rng.randrange(2), offset, (count,), (itemsize,), itemsize)
    root = np.empty(SIZE, np.uint8)
    view = root.view(f"u{itemsize}").reshape(rng.choice([(-1,), (6, -1), (-1, 8), (2, 3, -1)]))
    for axis, size in enumerate(view.shape):
        start, step = rng.randrange(size), rng.choice((1, 1, 2, 3, -1, -2))
        stop = start + step * rng.choice((0, 1, 1, 2, 2, 3, 5, 9, size))
        view = view[(slice(None),) * axis + (slice(start, stop if stop >= 0 else None, step),)]
    view = view.transpose(rng.sample(range(view.ndim), view.ndim))
    return View(
        rng.randrange(2), view.ctypes.data - root.ctypes.data, view.shape, view.strides, itemsize
    )


def random_program(seed, length, faults=0.0):
    """`faults` is the chance that a step fails, and the chance that it is cancelled."""
    rng = random.Random(seed)
    known = [random_view(rng) for _ in range(12)]  # loops come back to the same views
    steps = []
    for index in range(length):
        style = rng.choice(STYLES)
        views = [
            rng.choice((rng.choice(known), random_view(rng))) for _ in range(rng.randint(1, 3))
        ]
        modes = [rng.choice(("In", "In", "Out", "InOut")) for _ in views]
        if style == "unmarked":
            modes = [mode.replace("Out", "InOut") if mode == "Out" else mode for mode in modes]
        elif style == "annotated":
            modes = ["In"] * (len(views) - 1) + ["InOut"]
        elif style == "native":
            views, modes = [random_view(rng, dense=True)], ["Out"]
        sources = [step.index for step in steps[-8:] if step.style != "native"]
        python = style != "native"
        source = rng.choice(sources) if python and sources and rng.random() < 0.2 else None
        returns_view = modes[-1] != "In" and rng.random() < 0.5
        pause = rng.choice((0, 0, 0, 0, 1e-5, 2e-4))
        faulty = python and rng.random() < faults, rng.random() < faults
        steps.append(Step(index, style, views, modes, source, returns_view, pause, *faulty))
    return steps


def mix(options, taken, *arrays):
    """Whatever it writes depends on all that it reads, so any change of order shows."""
    index, pause, fails, returns_view, *modes = options
    if fails:
        raise Planted(index)
    pairs = list(zip(arrays, modes, strict=True))
    if isinstance(taken, np.ndarray):
        pairs, taken = [(taken, "InOut"), *pairs], 0
    if pause:
        time.sleep(pause)
    digest = index + taken
    for array, mode in pairs:
        if mode != "Out":
            digest = zlib.crc32(array.tobytes(), digest % 2**32)
    for array, mode in pairs:
        if mode != "In":
            array[...] = (np.arange(array.size).reshape(array.shape) + digest) * 2654435761
    return arrays[-1] if returns_view else digest


def mix_list(options, taken, arrays):
    return mix(options, taken, *arrays)


@tm.task
def mix_annotated(options, taken, last: tm.InOut, *others: tm.In):
    return mix(options, taken, *others, last)


def options_of(step):
    return step.index, step.pause, step.fails, step.returns_view, *step.modes


def submit_step(scope, step, memory, futures):
    arrays = [view.of(memory) for view in step.views]
    marked = [MARKS[mode](array) for mode, array in zip(step.modes, arrays, strict=True)]
    head = options_of(step), 0 if step.source is None else futures[step.source]
    match step.style:
        case "marks":
            return scope.submit(mix, *head, *marked)
        case "unmarked":
            for array, mode in zip(arrays, step.modes, strict=True):
                array.flags.writeable = mode != "In"
            return scope.submit(mix, *head, *arrays)
        case "list":
            return scope.submit(mix_list, *head, arrays=marked)
        case "partial":
            return scope.submit(functools.partial(mix, *head, marked[0]), *marked[1:])
        case "annotated":
            return scope.submit(mix_annotated, *head, arrays[-1], *arrays[:-1])
    return scope.submit(memset, marked[0], step.index % 256, arrays[0].nbytes)


def new_memory():
    return [(np.arange(SIZE) * factor).astype(np.uint8) for factor in (1, 7)]


def run_in_order(steps, memory, cancelled=()):
    """Returns each step's fate."""
    fates, results, spoiled_reads, spoiled_writes = [], {}, set(), set()
    for step in steps:
        accesses = list(zip(step.views, step.modes, strict=True))
        orphan = step.source is not None and fates[step.source] != "done"
        if step.source is not None and not orphan and steps[step.source].returns_view:
            accesses.append((steps[step.source].views[-1], "InOut"))
        reads = set().union(*(view.bytes for view, mode in accesses if mode == "In"))
        writes = set().union(*(view.bytes for view, mode in accesses if mode != "In"))
        if step.index in cancelled:
            fates.append("cancelled")
        elif orphan or (reads | writes) & spoiled_writes or writes & spoiled_reads:
            fates.append("skipped")
        else:
            fates.append("failed" if step.fails else "done")
        arrays = [view.of(memory) for view in step.views]
        if fates[-1] != "done":
            spoiled_reads |= reads
            spoiled_writes |= writes
        elif step.style == "native":
            arrays[0].view(np.uint8)[...] = step.index % 256
        else:
            options = (step.index, 0, *options_of(step)[2:])
            results[step.index] = mix(options, results.get(step.source, 0), *arrays)
    return fates


def fate_of(future):
    if future.cancelled():
        return "cancelled"
    error = future.exception(timeout=0)
    return {type(None): "done", Planted: "failed", tm.TaskSkipped: "skipped"}.get(
        type(error), error
    )


def check_program(steps, rt):
    """Run the program on `rt`, and compare its memory, fates and error with the oracle's."""
    memory, futures, raised = new_memory(), [], None
    for step in steps:
        futures.append(submit_step(rt, step, memory, futures))
        if step.cancel:
            futures[max(0, step.index - step.index % 3)].cancel()
    try:
        rt.wait()
    except Planted as error:
        (raised,) = error.args
    cancelled = {index for index, future in enumerate(futures) if future.cancelled()}
    expected = new_memory()
    fates = run_in_order(steps, expected, cancelled)
    assert [fate_of(future) for future in futures] == fates
    assert raised == (fates.index("failed") if "failed" in fates else None)
    assert np.array_equal(memory, expected)
    return fates
