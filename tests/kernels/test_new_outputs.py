"""The arrays that div_grad allocates, and the memory that it uses besides."""

import tracemalloc

import numpy as np
import pytest
from kernels.oracle import inputs

import tensormap as tm


@pytest.fixture
def traced():
    tracemalloc.start()
    yield tracemalloc.get_traced_memory
    tracemalloc.stop()


def test_they_keep_their_inputs_memory_order():
    dy = np.ones((3, 4, 5))
    x1 = np.ones((5, 3, 4)).transpose(1, 2, 0)
    dx1, dx2 = tm.div_grad(dy, x1, np.broadcast_to(np.ones((4, 1)), dy.shape))
    assert (dx1.strides, dx2.strides) == (x1.strides, dy.strides)


def test_no_array_is_kept_alive(traced):
    for _ in range(20):
        tm.div_grad(*inputs((100_000,), (), np.float64))
    assert traced()[0] < 800_000


def test_nothing_but_the_outputs_is_allocated(traced):
    dy = np.ones(2**20, np.float32)
    tracemalloc.reset_peak()
    before = traced()[0]
    tm.div_grad(dy, dy, dy)
    alignment = 2**21  # never touched, but newer NumPy traces it for a moment
    assert traced()[1] - before < 2.05 * dy.nbytes + alignment


def test_a_gradient_that_is_not_needed_is_not_allocated(traced):
    dy = np.ones(2**20, np.float32)
    tracemalloc.reset_peak()
    before = traced()[0]
    tm.div_grad(dy, dy, 2.0, needs=(False, True))
    assert traced()[1] - before < 0.05 * dy.nbytes


def test_memory_is_reused_only_after_its_array_is_gone():
    rng, alive = np.random.default_rng(0), []
    ones = np.ones(700_000, np.float32)
    for step in range(200):
        dy = ones[: rng.choice([40_000, 40_001, 700_000])]
        dx1, dx2 = tm.div_grad(dy * step, dy, dy)
        alive += [(step, dx1[::1000]), (-step, dx2[::1000])]
        del dx1, dx2
        assert all((view == value).all() for value, view in alive)
        alive = [entry for entry in alive if rng.random() < 0.6]


@pytest.mark.needs("page faults")
def test_a_loop_takes_no_page_faults():
    resource = pytest.importorskip("resource")
    dy = np.ones((512, 512), np.float32)
    faults = []
    for _ in range(10):
        tm.div_grad(dy, dy, dy, core_mask=1)
        faults.append(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt)
    assert faults[-1] - faults[1] < 100


@pytest.mark.parametrize("size", [3, 100_000, 2_000_000])
def test_they_own_their_memory_and_can_be_resized(size):
    dy = np.arange(100_000, dtype=np.float32)
    dx1, _ = tm.div_grad(dy, dy, 1.0)
    assert dx1.base is None
    dx1.resize(size, refcheck=False)
    assert np.array_equal(dx1[:100_000], dy[:size])
    assert not dx1[100_000:].any()


def test_numpy_gets_its_own_allocator_back():
    name = np._core.multiarray.get_handler_name
    before = name()
    tm.div_grad(*inputs((100_000,), (), np.float32))
    huge = np.broadcast_to(np.float32(1), (2**30, 2**30))
    with pytest.raises(MemoryError):
        tm.div_grad(huge, huge, huge)
    assert name() == before
