"""`LogicalTensor` and `Region`, against NumPy."""

import copy
import pickle
import random

import numpy as np
import pytest
from layout.elements import METHODS, address
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

import tensormap as tm

A = tm.LogicalTensor((4, 6))


def any_key(rng, shape):
    def item(size):
        if size and rng.random() < 0.15:
            return rng.randrange(-size, size)
        if rng.random() < 0.6:
            return slice(None, None, rng.choice([1, 1, 1, -1, 2]))
        start, stop = (rng.choice([None, rng.randint(-size - 1, size + 1)]) for _ in range(2))
        return slice(start, stop, rng.choice([None, 2, 3, -1, -2]))

    key = [item(size) for size in shape]
    if rng.random() < 0.2:
        key.insert(rng.randint(0, len(key)), None)
    return (*key, ...) if rng.random() < 0.8 or len(key) > len(shape) else (..., *key[1:])


def any_shape(rng, size):
    shape = []
    for _ in range(rng.randrange(4)):
        shape.append(rng.choice([n for n in range(1, size + 1) if size % n == 0] or [2]))
        size //= shape[-1]
    shape.append(rng.choice([size, -1]))
    rng.shuffle(shape)
    return tuple(shape)


def any_step(rng, tensor, array):
    """Do the same thing to both."""
    choice = rng.randrange(10)
    if choice < 4:
        key = any_key(rng, array.shape)
        return tensor[key], array[key]
    if choice < 6:
        axes = rng.sample(range(-array.ndim, 0), array.ndim)
        return tensor.transpose(axes), array.transpose(axes)
    if choice == 6 and array.size < 500:
        shape = (2, *(rng.choice([1, 3]) if size == 1 else size for size in array.shape))
        return tensor.broadcast_to(shape), np.broadcast_to(array, shape)
    shape = any_shape(rng, array.size)
    reshaped = array.reshape(shape)
    if array.size and not np.may_share_memory(reshaped, array):  # NumPy 2.0 has no copy=False
        with pytest.raises(ValueError, match="needs a copy"):
            tensor.reshape(shape)
        return tensor.T, array.T
    return tensor.reshape(shape), reshaped


@pytest.mark.parametrize("seed", range(4))
def test_chains_of_operations_match_numpy_and_no_method_misses(seed):
    rng = random.Random(seed)
    for _ in range(60):
        root = np.zeros((6, 4, 10), rng.choice(["u1", "f4", "c16"]))
        views = [(tm.LogicalTensor(root.shape, root.dtype), root)]
        for _ in range(24):
            tensor, array = any_step(rng, *(views[-1] if rng.random() < 0.9 else rng.choice(views)))
            views.append((tensor, array))
            assert (tensor.shape, tensor.nbytes) == (array.shape, array.nbytes)
            assert tensor.is_contiguous == array.flags.c_contiguous
            assert 1 <= len(tensor.history) <= 8
            if array.size:
                low, high = (end - address(root) for end in byte_bounds(array))
                assert tensor.bounds == (low, high - 1)
                assert tensor.strides == array.strides
                assert tensor.offset == address(array) - address(root)
            else:
                assert tensor.bounds is None
            for other, real in rng.choices(views, k=4):
                answers = [tm.overlaps(tensor, other, method) for method in METHODS]
                assert answers[0] == np.shares_memory(array, real)
                assert answers == sorted(answers)  # each method is at least as cautious as the last


def test_kinds_and_history():
    view = A[1:].reshape(2, 9).T
    assert [step.kind for step in view.history] == ["view", "view", "reshape", "transpose"]
    root, rows, reshape, transpose = view.history
    assert (root.bounds, rows.bounds) == ((0, 95), (24, 95))
    assert (reshape.shape, transpose.permutation) == ((2, 9), (1, 0))
    tensors = A, A[1:], A.reshape(-1), view, view.clone(), view.contiguous()
    assert [t.kind for t in tensors] == [
        "raw",
        "view",
        "reshape",
        "transpose",
        "clone",
        "contiguous",
    ]
    for fresh in tensors[-2:]:
        assert (fresh.shape, fresh.is_contiguous, len(fresh.history)) == ((9, 2), True, 1)
        assert fresh.storage != view.storage == A.storage


def test_a_folded_history_ends_with_the_views_bounds():
    view = tm.LogicalTensor(100)
    for _ in range(20):
        view = view[1:].T
    assert len(view.history) == 8
    assert view.history[-1].bounds == view.bounds == (80, 399)


def test_as_strided_may_leave_its_parent_but_not_its_storage():
    view = A[0].as_strided((2, 2), (72, 4))
    assert view.bounds == (0, 79)
    assert [step.bounds for step in view.history] == [(0, 95), (0, 79)]
    assert A[3].as_strided((4,), (-24,)).bounds == (0, 75)
    for offset in (-1, 93):
        with pytest.raises(ValueError, match="outside"):
            A.as_strided((1,), (4,), offset)


def test_of_describes_a_real_array():
    array = np.zeros((4, 6), np.int16)
    tensor = tm.LogicalTensor.of(array[1:, ::-2])
    assert (tensor.shape, tensor.strides, tensor.dtype) == ((3, 3), (12, -4), np.int16)
    assert tensor.offset == address(array[1:, ::-2])
    assert tm.overlaps(tensor[0], array[1])
    assert not tm.overlaps(tensor, array[:, ::2])
    assert tm.overlaps(tensor.as_strided((2,), (-12,)), array[0])
    assert tm.LogicalTensor.of(as_strided(array, (2, 2), (2, 2))).bounds[1] == address(array) + 5


def test_terabytes():
    huge = tm.LogicalTensor((2**30, 2**30), "float32")
    assert huge.bounds == (0, 2**62 - 1)
    assert not tm.overlaps(huge[:, :5], huge[:, 5:])
    assert tm.explain(huge[-1], huge[:, -1]).index_a == (2**30 - 1,)


def test_it_has_a_length_as_an_array_does():
    assert len(A) == 4
    assert list(A) == [A[i] for i in range(4)]
    assert A[0, 0]
    with pytest.raises(TypeError, match="no axes"):
        len(A[0, 0])
    with pytest.raises(TypeError, match="no axes"):
        iter(A[0, 0])


@pytest.mark.parametrize("view", [A[1:, ::2].T, tm.Region(2**64 - 1, 8, 8, tile=3)])
def test_views_are_immutable_values(view):
    for twin in (pickle.loads(pickle.dumps(view)), copy.deepcopy(view)):
        assert twin == view != A
        assert hash(twin) == hash(view)
        assert tm.overlaps(twin, view)
    for name in ("offset", "anything"):
        with pytest.raises(AttributeError):
            setattr(view, name, 0)


@pytest.mark.parametrize(("dtype", "itemsize"), [("bfloat16", 2), (bool, 1), ("i4,f8", 12)])
def test_dtypes(dtype, itemsize):
    assert tm.LogicalTensor(3, dtype).strides == (itemsize,)


@pytest.mark.parametrize("method", METHODS)
def test_regions(method):
    def meets(*fields):
        return tm.overlaps(tm.Region(1, 10, 10), tm.Region(*fields), method)

    assert [meets(1, start, 5) for start in (5, 6, 19, 20)] == [False, True, True, False]
    assert not any([meets(2, 10, 10), meets(1, 10, 10, 1), meets(1, 12, 0)])


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: tm.LogicalTensor((2, -1)), ValueError, "negative size"),
        (lambda: tm.LogicalTensor((2**31, 2**31)), OverflowError, "overflows"),
        (lambda: tm.LogicalTensor((1,) * 65), ValueError, "65 axes"),
        (lambda: tm.LogicalTensor((2.5,)), TypeError, "must be integers"),
        (lambda: tm.LogicalTensor(2, "real"), TypeError, "not a dtype"),
        (lambda: tm.LogicalTensor(2, "i4,(2"), TypeError, "not a dtype"),
        (lambda: tm.LogicalTensor(2, "S"), ValueError, "no size"),
        (lambda: tm.LogicalTensor.of([1]), TypeError, "expected a view"),
        (lambda: A.transpose(0, 0), ValueError, "not a permutation"),
        (lambda: A.transpose(0, 2), ValueError, "not a permutation"),
        (lambda: A.transpose(0), ValueError, "not a permutation"),
        (lambda: A.reshape(5, -1), ValueError, "cannot become"),
        (lambda: A.reshape(-1, -24), ValueError, "cannot become"),
        (lambda: A.T.reshape(24), ValueError, "needs a copy"),
        (lambda: A.broadcast_to((4, 5)), ValueError, "does not broadcast"),
        (lambda: A.broadcast_to((6,)), ValueError, "does not broadcast"),
        (lambda: A.as_strided((2, 2), (4,)), ValueError, "differ in length"),
        (lambda: A.as_strided((1,), (2**63,)), OverflowError, "overflows"),
        (lambda: A[4], IndexError, "out of bounds"),
        (lambda: A[0, 0, 0], IndexError, "too many"),
        (lambda: A[..., ...], IndexError, "ellipsis"),
        (lambda: A[[0, 1]], IndexError, "gives no view"),
        (lambda: A[True], IndexError, "gives no view"),
        (lambda: A[::0], ValueError, "LogicalTensor: .* step cannot be zero"),
        (lambda: A[1.0:], TypeError, r"LogicalTensor: slice\(1.0, None, None\) is no index"),
        (lambda: np.asarray(A), TypeError, "no memory"),
        (lambda: tm.Region(1, 0, -1), ValueError, "size -1 is negative"),
        (lambda: tm.Region(2**64, 0, 1), OverflowError, "base"),
        (lambda: tm.Region(1, 2**62, 2**62), OverflowError, "overflows"),
        (lambda: tm.Region("a", 0, 1), TypeError, "base must be an integer"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        call()
