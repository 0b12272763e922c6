import time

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
