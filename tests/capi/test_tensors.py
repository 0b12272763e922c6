"""C tensors against `tm.LogicalTensor`, over random chains of views."""

import itertools
import math
import random
import re

import pytest
from capi.building import LIBRARY, installed
from layout.elements import METHODS

import tensormap as tm

cffi = pytest.importorskip("cffi")
KINDS = ("raw", "view", "reshape", "transpose", "clone", "contiguous")
INVALID_ARGUMENT, OVERFLOW = 1, 2


@pytest.fixture(scope="module")
def c():
    """The library's functions, declared by its own headers."""
    ffi = cffi.FFI()
    for name in ("status", "view", "tensor"):
        (header,) = installed(f"include/tensormap/{name}.h")
        text = re.sub(r"#ifdef __cplusplus.*?#endif", "", header.read_text(), flags=re.S)
        text = re.sub(r"^static inline.*?^}", "", text, flags=re.S | re.M)
        ffi.cdef(re.sub(r"^#(?!define \w+ \d).*|^TM_API ", "", text, flags=re.M))
    return Library(ffi, ffi.dlopen(str(installed(f"lib/{LIBRARY}")[0])))


class Refused(Exception):
    pass


class Library:
    def __init__(self, ffi, lib):
        self.ffi, self.lib = ffi, lib

    def call(self, name, *arguments):
        if status := getattr(self.lib, name)(*arguments):
            raise Refused(status, self.ffi.string(self.lib.tm_last_error()).decode())

    def pointer(self, address):
        return self.ffi.cast("void*", address)

    def init(self, base, shape, itemsize=4):
        t = self.ffi.new("tm_tensor*")
        self.call("tm_tensor_init", t, self.pointer(base), len(shape), shape, itemsize)
        return t

    def derive(self, name, src, *arguments):
        """In place, on a copy, which then moves again: a tensor is a value."""
        scratch = self.ffi.new("tm_tensor*", src[0])
        self.call(f"tm_tensor_{name}", scratch, scratch, *arguments)
        apart = self.ffi.new("tm_tensor*")
        self.call(f"tm_tensor_{name}", src, apart, *arguments)
        dst = self.ffi.new("tm_tensor*", scratch[0])
        self.ffi.buffer(scratch)[:] = b"\xff" * self.ffi.sizeof("tm_tensor")
        assert self.describe(dst) == self.describe(apart)
        return dst

    def view_of(self, t):
        return self.ffi.new("tm_view*", self.lib.tm_view_of(t))

    def describe(self, t):
        bounds = self.ffi.new("int64_t[2]")
        self.call("tm_tensor_bounds", t, bounds, bounds + 1)
        view, base = self.view_of(t), int(self.ffi.cast("uintptr_t", t.base))
        history = []
        for step in view.history[0 : view.steps]:
            kind = KINDS[step.kind + 1]
            history.append(
                (kind, [n - base * (kind == "view") for n in step.values[0 : step.count]])
            )
        layout = list(t.shape[0 : t.ndim]), list(t.strides[0 : t.ndim]), t.offset, t.itemsize
        return *layout, list(bounds), KINDS[t.kind], history

    def overlaps(self, a, b, method):
        answer = self.ffi.new("bool*")
        self.call("tm_overlaps", self.view_of(a), self.view_of(b), METHODS_IN_C[method], answer)
        return answer[0]


METHODS_IN_C = {"exact": 0, "bbox": 1, "hbb": 2, "gcd": 3}


def describe(t):
    history = [(s.kind, list(s.bounds or s.shape or s.permutation or ())) for s in t.history]
    layout = list(t.shape), list(t.strides), t.offset, t.itemsize
    return *layout, list(t.bounds or (0, -1)), t.kind, history


def any_slice(rng, size):
    if size and rng.random() < 0.5:
        return range(size)[:: rng.choice((1, 1, -1))]
    if not size or rng.random() < 0.02:
        return range(0)
    low, high = sorted(rng.sample(range(size + 1), 2))
    return range(low, high)[:: rng.choice((1, 1, 2, 3, -1, -2))]


def any_shape(rng, size):
    shape = []
    for _ in range(rng.randrange(8)):
        shape.append(rng.choice([n for n in range(1, 9) if size % n == 0]))
        size //= shape[-1]
    shape += [] if size == 1 and rng.random() < 0.5 else [rng.choice((size, size, -1))]
    rng.shuffle(shape)
    return shape


def step(c, rng, bases, ours, theirs):
    """The same random operation on both, or None if both refuse it."""
    choice = rng.random()
    if choice < 0.4:
        chosen = [any_slice(rng, size) for size in theirs.shape]
        key = tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in chosen)
        columns = [[get(r) for r in chosen] for get in (lambda r: r.start, len, lambda r: r.step)]
        return c.derive("view", ours, *columns), theirs[key]
    if choice < 0.65:
        order = [
            a - theirs.ndim * (a % 3 == 2) for a in rng.sample(range(theirs.ndim), theirs.ndim)
        ]
        return c.derive("transpose", ours, order), theirs.transpose(order)
    if choice < 0.96:
        shape = any_shape(rng, theirs.size) if rng.random() < 0.9 else list(theirs.shape)
        try:
            reshaped = theirs.reshape(shape)
        except ValueError:
            with pytest.raises(Refused, match="needs a copy"):
                c.derive("reshape", ours, len(shape), shape)
            return None
        return c.derive("reshape", ours, len(shape), shape), reshaped
    name = rng.choice(("clone", "contiguous"))
    return c.derive(name, ours, c.pointer(next(bases))), getattr(theirs, name)()


@pytest.mark.parametrize("seed", range(4))
def test_random_chains_agree_with_logical_tensors(c, seed):
    rng, deepest, overlapping = random.Random(seed), 0, 0
    for _ in range(25):
        bases = itertools.count(rng.choice((0, 4096, 2**62)), 2**32)
        shape = rng.choices((1, 2, 3, 4, 6, 12), k=rng.randrange(6))
        itemsize = rng.choice((1, 2, 4, 8))
        made = [(c.init(next(bases), shape, itemsize), tm.LogicalTensor(shape, f"u{itemsize}"), 0)]
        for _ in range(40):
            *pair, depth = rng.choice(made[-2:] if rng.random() < 0.9 else made)
            if pair := step(c, rng, bases, *pair):
                made.append((*pair, depth + 1))
        deepest = max(deepest, *(depth for *_, depth in made))
        for ours, theirs, _ in made:
            assert c.describe(ours) == describe(theirs)
            for (other, its_twin, _), method in zip(
                rng.choices(made, k=8), METHODS * 2, strict=True
            ):
                answer = tm.overlaps(theirs, its_twin, method)
                assert c.overlaps(ours, other, method) == answer
                overlapping += answer
    assert deepest > 12
    assert overlapping > 500


def test_a_block_meets_a_row_through_it(c):
    a = c.init(4096, [8, 8])
    block = c.derive("view", a, [2, 2], [4, 4], c.ffi.NULL)
    assert c.overlaps(block, c.derive("view", a, [5, 2], [1, 4], c.ffi.NULL), "exact")
    assert not c.overlaps(block, c.derive("view", a, [5, 6], [1, 2], c.ffi.NULL), "exact")


def test_a_tensor_at_address_zero_conflicts_by_address(c):
    assert c.overlaps(c.init(0, [100]), c.init(396, [1]), "exact")
    assert not c.overlaps(c.init(0, [100]), c.init(400, [1]), "exact")


@pytest.mark.parametrize(
    ("name", "arguments", "status", "text"),
    [
        ("view", ([2, 0], [3, 6], None), INVALID_ARGUMENT, "axis 0, .* outside the parent"),
        ("view", ([0, -1], [1, 1], None), INVALID_ARGUMENT, "axis 1, .* outside the parent"),
        ("view", ([0, 1], [1, 3], [1, -1]), INVALID_ARGUMENT, "outside the parent"),
        ("view", ([0, 7], [1, 0], None), INVALID_ARGUMENT, "outside the parent"),
        ("view", ([0, 0], [1, 5], [1, 2**62]), INVALID_ARGUMENT, "outside the parent"),
        ("view", ([0, 0], [1, 1], [1, 0]), INVALID_ARGUMENT, "step is zero"),
        ("view", ([0, 0], [-1, 1], None), INVALID_ARGUMENT, "size is negative"),
        ("view", (None, [1, 1], None), INVALID_ARGUMENT, "start is NULL"),
        ("reshape", (1, [24]), INVALID_ARGUMENT, "needs a copy"),
        ("reshape", (2, [5, 5]), INVALID_ARGUMENT, r"\(4, 6\) cannot become \(5, 5\)"),
        ("reshape", (2, [-1, -1]), INVALID_ARGUMENT, "cannot become"),
        ("reshape", (2, [0, -1]), INVALID_ARGUMENT, "cannot become"),
        ("reshape", (2, [-4, -6]), INVALID_ARGUMENT, "cannot become"),
        ("reshape", (2, [2**61 + 3, 8]), OVERFLOW, "overflows"),
        ("reshape", (9, [1] * 9), INVALID_ARGUMENT, "ndim must be from 0 to 8, not 9"),
        ("transpose", ([1, 1],), INVALID_ARGUMENT, r"\(1, 1\) is not a permutation"),
        ("transpose", ([0, 2],), INVALID_ARGUMENT, "not a permutation"),
        ("transpose", ([0, -3],), INVALID_ARGUMENT, "not a permutation"),
        ("transpose", (None,), INVALID_ARGUMENT, "permutation is NULL"),
        ("clone", (2**63 - 8,), OVERFLOW, "overflows"),
    ],
)
def test_a_bad_derivation_is_named_and_changes_nothing(c, name, arguments, status, text):
    t = c.derive("transpose", c.init(4096, [6, 4]), [1, 0])
    before = c.describe(t)
    arguments = [c.ffi.NULL if each is None else each for each in arguments]
    with pytest.raises(Refused, match=f"tm_tensor_{name}: .*{text}") as caught:
        c.call(
            f"tm_tensor_{name}", t, t, *map(c.pointer, arguments) if name == "clone" else arguments
        )
    assert caught.value.args[0] == status
    assert c.describe(t) == before


@pytest.mark.parametrize(
    ("shape", "itemsize", "status", "text"),
    [
        ([2, -3], 4, INVALID_ARGUMENT, "negative size"),
        ([2], 0, INVALID_ARGUMENT, "itemsize"),
        ([1] * 9, 4, INVALID_ARGUMENT, "ndim"),
        ([2**31, 2**31], 4, OVERFLOW, "overflows"),
        ([0, 2**40, 2**40], 4, OVERFLOW, "overflows"),
    ],
)
def test_a_bad_root_is_named(c, shape, itemsize, status, text):
    with pytest.raises(Refused, match=text) as caught:
        c.init(4096, shape, itemsize)
    assert caught.value.args[0] == status


def test_the_largest_tensor_and_the_largest_step(c):
    shape = [7, (2**63 - 1) // 7]
    assert math.prod(shape) == 2**63 - 1
    ours = c.derive("view", c.init(0, shape, 1), [6, shape[1] - 1], [1, 2], [2**62, -5])
    assert c.describe(ours) == describe(tm.LogicalTensor(shape, "u1")[6 :: 2**62, :-7:-5])


def test_a_struct_that_no_call_made_is_refused(c):
    blank = c.ffi.new("tm_tensor*")
    with pytest.raises(Refused, match="src is not a tensor"):
        c.call("tm_tensor_clone", blank, blank, c.pointer(8))
    for t in blank, c.ffi.NULL:
        with pytest.raises(Refused, match="ndim"):
            c.overlaps(t, t, "exact")
