"""Random programs over overlapping views, and their oracle: the same calls in order, with the
bytes of each call as a set."""

import ctypes
import dataclasses
import functools
import random
import time
import zlib
from collections import ChainMap
from dataclasses import dataclass
from types import FunctionType
from typing import NamedTuple

import numpy as np

import tensormap as tm

SIZE = 384  # bytes; a program's memory is two arrays of this size
SLOTS = 2  # and so many objects, into which tasks store arrays for later tasks
MARKS = {"In": tm.In, "Out": tm.Out, "InOut": tm.InOut, "unmarked": lambda value: value}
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


class Options(NamedTuple):
    """What a task is told to do."""

    index: int
    reads: int  # how many of its arrays it only reads; they come first
    overwrites: tuple  # for each of the others, whether it is an `Out`
    taken_mode: str  # for an array that an earlier task returned or stored
    returns: str  # "number", "view" (its last array) or "nested" (that, in containers)
    stores: bool  # its last array, in the slot that it takes
    pause: float
    fails: bool


@dataclass
class Step:
    index: int
    style: str
    views: list
    modes: list
    source: int | None  # an earlier step, whose future this one takes
    slot: int | None  # or else a slot
    options: Options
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
        style = rng.choice((*STYLES, "marks", "marks", "native"))
        views = [
            rng.choice((rng.choice(known), random_view(rng))) for _ in range(rng.randint(1, 3))
        ]
        modes = [rng.choice(("In", "In", "Out", "InOut")) for _ in views]
        modes.sort(key=lambda mode: mode != "In")
        if style == "reduce" and faults:  # it may start before an earlier writer has failed
            style = "scheduled"
        if style in ("annotated", "reduce"):
            modes = ["In"] * (len(views) - 1) + ["InOut"]
        elif style == "native":
            views, modes = [random_view(rng, dense=True)], ["Out"]
        elif style not in CAN_SAY_OUT:
            modes = ["In" if mode == "In" else "InOut" for mode in modes]
        python = style != "native"
        sources = [step.index for step in steps[-8:] if step.style != "native"]
        source = rng.choice(sources) if python and sources and rng.random() < 0.25 else None
        # Whom a failure reaches through a slot depends on what the slot held at each submit.
        has_slot = python and source is None and not faults and style != "touches"
        slot = rng.randrange(SLOTS) if has_slot and rng.random() < 0.2 else None
        taken_modes = ("unmarked", "In", "InOut") + ("Out",) * (slot is None)
        taken_mode = rng.choice(taken_modes)
        may_leave = (modes[-1] != "In" or style not in READ_ONLY_FOR_IN) and style != "reduce"
        options = Options(
            index,
            modes.count("In"),
            tuple(mode == "Out" for mode in modes if mode != "In"),
            taken_mode,
            rng.choice(("number", "number", "view", "nested")) if may_leave else "number",
            may_leave and slot is not None and taken_mode != "In" and rng.random() < 0.5,
            rng.choice((0, 0, 0, 0, 1e-5, 2e-4)),
            python and rng.random() < faults,
        )
        steps.append(Step(index, style, views, modes, source, slot, options, rng.random() < faults))
    return steps


@dataclass
class Slot:
    array: object = None


class Memory(list):
    """Two arrays, and the slots."""

    def __init__(self):
        super().__init__((np.arange(SIZE) * factor).astype(np.uint8) for factor in (1, 7))
        self.slots = [Slot() for _ in range(SLOTS)]


def mix_apart(options, taken, reads, writes):
    """Whatever it writes depends on all that it reads, so any change of order shows."""
    if options.fails:
        raise Planted(options.index)
    if options.pause:
        time.sleep(options.pause)
    last = (writes or reads)[-1]
    digest = options.index + (taken if isinstance(taken, int) else 0)
    given = array_in(taken)
    kept = [array for array, out in zip(writes, options.overwrites, strict=True) if not out]
    for array in [*reads, *kept, *(given if options.taken_mode != "Out" else ())]:
        digest = zlib.crc32(array.tobytes(), digest % 2**32)
    for array in [*writes, *(given if options.taken_mode != "In" else ())]:
        array[...] = (np.arange(array.size).reshape(array.shape) + digest) * 2654435761
    if options.stores:
        vars(taken).update(array=last[...])  # `taken.array = ` would make `reads` look written
    return {"number": digest, "view": last[...], "nested": {"of": [last]}}[options.returns]


def array_in(taken):
    """The array that an earlier task returned or stored, if any, in a list."""
    if isinstance(taken, Slot):
        return [] if taken.array is None else [taken.array]
    if isinstance(taken, dict):
        return taken["of"]
    return [taken] if isinstance(taken, np.ndarray) else []


def mix(options, taken, *arrays):
    return mix_apart(options, taken, arrays[: options.reads], arrays[options.reads :])


# Each style gives (function, arguments, keywords), for a call that begins with `options, taken`.
STYLES = {}
CAN_SAY_OUT = {"marks", "list", "dict", "partial", "scheduled", "touches"}
READ_ONLY_FOR_IN = {"unmarked", "object", "method", "callable", "default"}


class Operands:
    def __init__(self, step, memory):
        self.step, self.memory = step, memory
        self.arrays = [view.of(memory) for view in step.views]
        for array, mode in zip(self.arrays, step.modes, strict=True):
            array.flags.writeable = mode != "In" or step.style not in READ_ONLY_FOR_IN
        self.marked = [MARKS[m](array) for m, array in zip(step.modes, self.arrays, strict=True)]
        self.reads = self.arrays[: step.options.reads]
        self.writes = self.arrays[step.options.reads :]


def style(make):
    STYLES[make.__name__.removeprefix("with_")] = make


@style
def with_marks(given):
    return mix, given.marked, {}


@style
def with_scheduled(given):
    index = given.step.index
    return (
        tm.task(mix, priority=index % 5 - 2, threads=(None, 2, "all")[index % 3]),
        given.marked,
        {},
    )


@style
def with_reduce(given):
    return mix, [*given.marked[:-1], tm.Reduce(given.arrays[-1])], {}


@style
def with_unmarked(given):
    return mix, given.arrays, {}


@style
def with_list(given):
    return lambda *head, arrays: mix(*head, *arrays), (), {"arrays": given.marked}


@style
def with_dict(given):
    named = {str(i): (array,) for i, array in enumerate(given.marked)}
    return lambda options, taken, d: mix(options, taken, *(a for (a,) in d.values())), [named], {}


@style
def with_partial(given):
    def run(first, options, taken, *others):
        return mix(options, taken, first, *others)

    return functools.partial(run, given.marked[0]), given.marked[1:], {}


@tm.task
def mix_annotated(options, taken, last: tm.InOut, *others: tm.In):
    return mix(options, taken, *others, last)


@style
def with_annotated(given):
    return mix_annotated, [given.arrays[-1], *given.arrays[:-1]], {}


@style
def with_default(given):
    return lambda options, taken, arrays=given.arrays, /: mix(options, taken, *arrays), (), {}


@dataclass
class Fields:
    arrays: list

    def mix(self, options, taken):
        return mix(options, taken, *self.arrays)

    __call__ = mix


@dataclass(slots=True, frozen=True)
class Outer:
    inner: Fields


@style
def with_object(given):
    return lambda options, taken, o: o.inner.mix(options, taken), [Outer(Fields(given.arrays))], {}


@style
def with_method(given):
    return Fields(given.arrays).mix, (), {}


@style
def with_callable(given):
    return Fields(given.arrays), (), {}


@style
def with_marked_objects(given):
    def run(options, taken, source, target):
        return mix_apart(options, taken, source.arrays, target.inner.arrays)

    return run, [tm.In(Fields(given.reads)), tm.InOut(Outer(Fields(given.writes)))], {}


class Interface:
    """It knows the array by its address alone."""

    def __init__(self, array):
        self.description = array.__array_interface__

    @property
    def __array_interface__(self):
        return self.description


class Handle:
    """Only `tm.register` says where the array is."""

    def __init__(self, array):
        self.address = array.__array_interface__

    def array(self):
        return np.asarray(type("Described", (), {"__array_interface__": self.address}))


tm.register(Handle, Handle.array)
WRAPPERS = {
    "interface": (Interface, np.asarray),
    "registered": (Handle, Handle.array),
    "chain": (lambda array: ChainMap({"a": array}), lambda chain: chain["a"]),
    "values": (lambda array: {"a": array}.values(), lambda values: next(iter(values))),
    "flat": (lambda array: array.flat, lambda flat: flat.base),
}


def mix_wrapped(options, taken, kind, *wrapped):
    return mix(options, taken, *map(WRAPPERS[kind][1], wrapped))


@style
def with_wrappers(given):
    kind = list(WRAPPERS)[given.step.index % len(WRAPPERS)]
    pairs = zip(given.step.modes, given.arrays, strict=True)
    return mix_wrapped, [kind, *(MARKS[mode](WRAPPERS[kind][0](a)) for mode, a in pairs)], {}


@style
def with_closure(given):
    reads, fields = given.reads, Fields(given.writes)
    return lambda options, taken: mix_apart(options, taken, reads, fields.arrays), (), {}


READS = WRITES = ()


def mix_globals(options, taken):
    return mix_apart(options, taken, READS, WRITES)


@style
def with_globals(given):
    namespace = globals() | {"READS": given.reads, "WRITES": given.writes}
    return FunctionType(mix_globals.__code__, namespace), (), {}


@dataclass
class Everything:
    memory: list

    def marks(self, options, taken, views):
        modes = ["In"] * options.reads + ["Out" if out else "InOut" for out in options.overwrites]
        return [MARKS[m](View(*v).of(self.memory)) for m, v in zip(modes, views, strict=True)]

    @tm.task(touches=marks)
    def mix(self, options, taken, views):
        return mix(options, taken, *(View(*view).of(self.memory) for view in views))


@style
def with_touches(given):
    views = tuple(map(dataclasses.astuple, given.step.views))
    return Everything(list(given.memory)).mix, [views], {}


def submit_step(scope, step, memory, futures):
    given = Operands(step, memory)
    if step.style == "native":
        return scope.submit(memset, given.marked[0], step.index % 256, given.arrays[0].nbytes)
    taken = 0
    if step.source is not None or step.slot is not None:
        held = memory.slots[step.slot] if step.source is None else futures[step.source]
        taken = MARKS[step.options.taken_mode](held)
    fn, args, kwargs = STYLES[step.style](given)
    return scope.submit(fn, step.options, taken, *args, **kwargs)


def run_in_order(steps, memory, cancelled=()):
    """Returns each step's fate."""
    fates, results, spoiled_reads, spoiled_writes = [], {}, set(), set()
    for step in steps:
        accesses = list(zip(step.views, step.modes, strict=True))
        reads = set().union(*(view.bytes for view, mode in accesses if mode == "In"))
        writes = set().union(*(view.bytes for view, mode in accesses if mode != "In"))
        orphan = step.source is not None and fates[step.source] != "done"
        if step.source is not None and not orphan:
            source = steps[step.source]
            touched = reads if step.options.taken_mode == "In" else writes
            touched |= set() if source.options.returns == "number" else source.views[-1].bytes
            touched |= {f"result {source.index}"} if source.options.returns == "nested" else set()
        if step.index in cancelled:
            fates.append("cancelled")
        elif orphan or (reads | writes) & spoiled_writes or writes & spoiled_reads:
            fates.append("skipped")
        else:
            fates.append("failed" if step.options.fails else "done")
        arrays = [view.of(memory) for view in step.views]
        if fates[-1] != "done":
            spoiled_reads |= reads
            spoiled_writes |= writes
        elif step.style == "native":
            arrays[0].view(np.uint8)[...] = step.index % 256
        else:
            taken = results.get(step.source, 0) if step.slot is None else memory.slots[step.slot]
            last = np.zeros_like(arrays[-1]) if step.style == "reduce" else arrays[-1]
            results[step.index] = mix(step.options._replace(pause=0), taken, *arrays[:-1], last)
            if step.style == "reduce":
                arrays[-1] += last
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
    memory, futures, raised = Memory(), [], None
    for step in steps:
        futures.append(submit_step(rt, step, memory, futures))
        if step.cancel:
            futures[max(0, step.index - step.index % 3)].cancel()
    try:
        rt.wait()
    except Planted as error:
        (raised,) = error.args
    cancelled = {index for index, future in enumerate(futures) if future.cancelled()}
    expected = Memory()
    fates = run_in_order(steps, expected, cancelled)
    assert [fate_of(future) for future in futures] == fates
    assert raised == (fates.index("failed") if "failed" in fates else None)
    assert np.array_equal(memory, expected)
    return fates
