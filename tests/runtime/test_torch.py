import time
import weakref

import numpy as np
import pytest

import tensormap as tm

torch = pytest.importorskip("torch")


def test_a_tensor_and_an_array_over_one_memory_are_ordered(rt):
    a = np.zeros(10)
    rt.submit(lambda t: (time.sleep(0.05), t.fill_(1)), torch.from_numpy(a[5:]))
    rt.submit(torch.from_numpy(a).mul_, 2)
    assert rt.submit(np.sum, tm.In(a)).result() == 10


def test_column_blocks_of_a_tensor_are_independent():
    t = torch.zeros(4, 4)
    with tm.capture() as g:
        for view in (t[:, :2], t[:, 2:], t.T[0]):
            g.submit(len, view)
    assert g.edges == [(0, 2)]


def test_grad_modes_are_the_submitters(rt):
    def modes():
        return torch.is_grad_enabled(), torch.is_inference_mode_enabled()

    for context in (torch.no_grad, torch.enable_grad, torch.inference_mode) * 4:
        with context():
            assert rt.submit(modes).result() == modes()


def test_a_task_that_changes_its_grad_mode_affects_no_other():
    with tm.Runtime(1) as rt:
        rt.submit(lambda: torch.set_grad_enabled(False))
        assert rt.submit(torch.is_grad_enabled).result()


def test_torch_threads_are_limited_in_tasks_alone():
    before = torch.get_num_threads()
    with tm.Runtime(64) as rt:
        assert rt.submit(torch.get_num_threads).result() == 1
    assert torch.get_num_threads() == before


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_cuda_tensor_is_analysed_but_not_run(rt):
    t = torch.zeros(4, device="cuda")
    with pytest.raises(ValueError, match="is on device cuda"):
        rt.submit(len, t)
    with tm.capture() as g:
        for view in (t[:2], t[2:], t[1:2]):
            g.submit(len, view)
    assert g.edges == [(0, 2)]


def test_div_grad_on_tensors_is_a_task(rt):
    x = torch.ones(4)
    rt.submit(lambda t: (time.sleep(0.05), t.fill_(2)), x)
    dx1, dx2 = rt.submit(tm.div_grad, torch.ones(4), torch.ones(4), x).result()
    assert torch.equal(dx1, torch.full((4,), 0.5))
    assert torch.equal(dx2, torch.full((4,), -0.25))


def test_an_empty_output_that_torch_resizes(rt):
    out, ones = torch.empty(0), torch.ones(4)
    rt.submit(lambda out: (time.sleep(0.05), torch.add(ones, ones, out=out)), tm.Out(out))
    assert rt.submit(torch.sum, tm.In(out)).result() == 8


VIEWS = {
    "itself": lambda t: t,
    "reshaped": lambda t: t.reshape(64, -1).T,
    "halves": lambda t: t.chunk(2),
    "itself and a half": lambda t: (t, t[: len(t) // 2]),
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_of_dropped_tensors_stay_within_max_bytes(view):
    size, alive, peak, order = 1 << 16, weakref.WeakValueDictionary(), 0, np.zeros(1)
    with tm.Runtime(2, max_bytes=8 * size) as rt:
        for index in range(60):
            alive[index] = array = np.zeros(size, "u1")
            part = VIEWS[view](torch.from_numpy(array))
            rt.submit(lambda *_: time.sleep(0.005), tm.In(part), order)
            del array, part
            peak = max(peak, len(alive))
    assert peak <= 8 + 3


@pytest.mark.parametrize("held", ["the base", "another view"])
def test_views_of_a_tensor_that_the_program_holds_do_not_count(held, hold):
    tensor = torch.zeros(20, 1 << 16)
    tensor = tensor if held == "the base" else tensor[1:]
    with tm.Runtime(2, max_bytes=1 << 16) as rt:
        gate = rt.submit(hold)
        for index in range(19):  # none of these may block
            rt.submit(lambda *_: None, tensor[index], gate)
        hold.release()


@pytest.mark.parametrize("make", [torch.Tensor.to_sparse, torch.Tensor.conj])
def test_a_tensor_that_is_not_its_memory_is_no_reduction_target(rt, make):
    with pytest.raises(TypeError, match="must not be sparse, or a conjugate"):
        rt.submit(len, tm.Reduce(make(torch.zeros(3, dtype=torch.complex64))))
