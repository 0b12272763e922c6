"""`overlaps` and `explain`, against sets of bytes and the worked cases."""

import numpy as np
import pytest
from hypothesis import given, settings
from layout.elements import METHODS, byte_set, element_bytes, strided_views
from numpy.lib.stride_tricks import as_strided

import tensormap as tm

MEMORY = np.zeros(1024, np.uint8)
A = tm.LogicalTensor((100,))
SQUARE = A.reshape(10, 10)


@settings(max_examples=500)
@given(strided_views(MEMORY), strided_views(MEMORY))
def test_answers_agree_with_byte_sets(a, b):
    truth = bool(byte_set(a) & byte_set(b))
    assert tm.overlaps(a, b) is tm.overlaps(tm.LogicalTensor.of(b), a) is truth
    for method in METHODS:
        why = tm.explain(a, b, method)
        assert tm.overlaps(a, b, method) is (why.verdict != "disjoint")
        assert why.verdict != ("disjoint" if truth else "overlap")
        assert str(why).endswith(".")
        if why.verdict == "overlap":
            assert element_bytes(a, why.index_a) & element_bytes(b, why.index_b)
        else:
            assert why.index_a is why.index_b is None


def test_slices_of_large_arrays_agree_with_numpy_within_a_small_budget():
    rng = np.random.default_rng(1)
    memory = np.empty(2**20, np.float32)
    shapes = [(1024, 1024), (32, 32, 32, 32), (256, 4096), (64, 128, 128)]

    def view():
        whole = memory.reshape(shapes[rng.integers(len(shapes))])
        ends = [sorted(rng.integers(0, size + 1, 2)) for size in whole.shape]
        return whole[tuple(slice(*pair, rng.choice([1, 1, 2, 3, 7])) for pair in ends)]

    for _ in range(1500):
        a, b = view(), view()
        expected = "overlap" if np.shares_memory(a, b) else "disjoint"
        assert tm.explain(a, b, max_work=5000).verdict == expected


@pytest.mark.parametrize(
    ("a", "b", "disjoint_by"),
    [
        (A[10:50].reshape(8, 5).T[1:3, 2:6], A[60:80], set(METHODS)),
        (SQUARE[:5], SQUARE[5:], set(METHODS)),
        (SQUARE[:5], A.reshape(20, 5)[10:], {"exact", "gcd", "bbox"}),
        (A[::2], A[1::2], {"exact", "gcd"}),
        (SQUARE[:, :5], SQUARE[:, 5:], {"exact"}),
        (SQUARE[:, 0], SQUARE[:, 1], {"exact", "gcd"}),
        (SQUARE.T[:5], SQUARE[:5], set()),
        (A[:0], A, set(METHODS)),
        (A, A.clone(), set(METHODS)),
        (SQUARE.T, SQUARE.T.contiguous(), set(METHODS)),
        (A[:10].as_strided((10,), (4,), 200), A[50:], set()),
    ],
)
def test_worked_cases(a, b, disjoint_by):
    for first, second in ((a, b), (b, a)):
        assert {m for m in METHODS if not tm.overlaps(first, second, m)} == disjoint_by


def test_hbb_names_the_step_that_decided():
    a, b = A[10:50].reshape(8, 5).T[1:3, 2:6], A[60:80]
    assert (a.bounds, b.bounds) == ((84, 151), (240, 319))
    assert (a.history[1].bounds, b.history[1].bounds) == ((40, 199), (240, 319))
    why = tm.explain(a, b, "hbb")
    assert (why.verdict, why.decided_by, why.step) == ("disjoint", "history", 1)


@pytest.mark.parametrize(
    ("a", "b", "test"),
    [
        (A[:0], A, "empty"),
        (A, A.clone(), "storage"),
        (A[:5], A[5:], "bounds"),
        (A[:6], A[5:], "dense"),
        (A[::2], A[1::2], "lattice"),
        (SQUARE[::2, ::3], SQUARE[::3, 1::3], "search"),
    ],
)
def test_the_cheapest_sufficient_test_decides(a, b, test):
    assert tm.explain(a, b).decided_by == test


def test_item_sizes_count():
    floats = np.zeros(200, np.float32)
    raw = floats.view("i1")
    for method in METHODS:
        assert tm.overlaps(floats[100:110], raw[400:440], method)
        assert tm.overlaps(floats[::2], raw[3::8], method)
    assert not tm.overlaps(floats[::2], raw[4::8], "gcd")


def test_a_hard_pair_gets_an_answer_within_its_budget():
    memory = np.empty(192_163_377, np.int8)  # never touched
    a = as_strided(memory, (1049,) * 3, (36674, 61119, 85569))
    b = as_strided(memory[64_023_025:], (1049, 1049, 1), (12223, 12224, 1))
    assert tm.explain(a, b).verdict in ("disjoint", "unknown")
    short = tm.explain(a, b, max_work=10)
    assert (short.verdict, short.decided_by) == ("unknown", "budget")
    assert "max_work" in str(short)
    assert tm.overlaps(a, b, max_work=10)


def test_sixty_four_axes():
    whole = tm.LogicalTensor((3,) * 36 + (1,) * 28, "u1")
    corners = whole[(slice(None, None, 2),) * 36]
    assert not tm.overlaps(corners, whole[(slice(None),) * 20 + (1,)])
    assert tm.explain(corners, whole[(2,) * 36]).index_a == (1,) * 36 + (0,) * 28


@pytest.mark.parametrize("function", [tm.overlaps, tm.explain])
@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ((A, A, "fast"), ValueError, "unknown method 'fast'"),
        ((A, A, None), TypeError, "method must be a str"),
        ((A, A, "exact", -1), ValueError, "max_work -1 is negative"),
        ((A, A, "exact", 1.5), TypeError, "max_work must be an integer"),
        ((A, [1, 2]), TypeError, "expected a view .* not list"),
        ((None, A), TypeError, "not NoneType"),
        ((MEMORY[0], MEMORY), TypeError, r"a\[i\] is a copy"),
        ((as_strided(MEMORY, (5,), (2**62,)), A), OverflowError, "overflows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments(function, arguments, error, text):
    with pytest.raises(error, match=f"^{function.__name__}: .*{text}"):
        function(*arguments)
