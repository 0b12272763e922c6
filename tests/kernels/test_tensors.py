"""Torch tensors in `tm.div_grad`."""

import numpy as np
import pytest
from kernels.oracle import check, inputs

import tensormap as tm

torch = pytest.importorskip("torch")

from kernels.torch_oracle import SHAPES, check_tensors, tensor  # noqa: E402


def test_tensors_in_give_tensors_out(dtype):
    for shapes in *SHAPES, ((300, 0), (1,)), ((300, 300), (300,)):
        arrays = inputs(*shapes, dtype)
        check_tensors(tm.div_grad(*map(tensor, arrays)), *arrays)


def test_strided_tensors_and_out():
    dy, x1, x2 = inputs((20, 20), (20, 1), "float32")
    out = torch.zeros(20, 40)[:, 1::2].T, torch.zeros(21, 1)[1:]
    returned = tm.div_grad(tensor(dy).T, tensor(x1), tensor(x2), out=out)
    assert all(a is b for a, b in zip(returned, out, strict=True))
    check([x.numpy() for x in out], dy.T, x1, x2)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: torch.ones(3, device="meta"), ValueError, "x2 is on device meta"),
        (lambda: torch.ones(3).to_sparse(), TypeError, "x2 is a sparse"),
        (lambda: torch.ones(3, dtype=torch.int16), TypeError, "x2 has dtype int16"),
        (lambda: torch.ones(3).bfloat16(), TypeError, "x2 has dtype bfloat16, but dy has float32"),
        (lambda: torch.ones(3, dtype=torch.cfloat).conj().imag, ValueError, "x2 is a lazily neg"),
    ],
)
def test_unreadable_tensors_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        tm.div_grad(torch.ones(3), torch.ones(3), make())


def test_autograd_is_not_written_behind():
    x, saved = torch.ones(3, requires_grad=True), torch.ones(3)
    with pytest.raises(ValueError, match="output dx1 requires grad"):
        tm.div_grad(saved, saved, saved, out=(x, torch.ones(3)))
    with pytest.raises(ValueError, match="output dx2 overlaps itself"):
        tm.div_grad(saved, saved, saved, out=(saved, torch.ones(1).expand(3)))
    other = torch.ones(3)
    y = (x * other).sum()
    tm.div_grad(saved, saved, saved, out=(other, torch.ones(3)))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_flushing_subnormals_in_torch_does_not_reach_the_kernel():
    dy = np.full(100_000, 1e-42, np.float32)
    one = np.ones_like(dy)
    try:
        if not torch.set_flush_denormal(True):
            pytest.skip("this CPU has no such mode")
        dx1, _ = tm.div_grad(dy, one, one)
        assert not (dy * one).view(np.int32).any()
    finally:
        torch.set_flush_denormal(False)
    assert (dx1 == dy).all()


def test_a_refused_call_does_not_spoil_a_saved_tensor():
    x, saved = torch.ones(3, requires_grad=True), torch.full((3,), 2.0)
    y = (x * saved).sum()
    with pytest.raises(ValueError, match="output dx2 has shape"):
        tm.div_grad(saved, saved, saved, out=(saved, torch.ones(4)))
    y.backward()
    assert x.grad.tolist() == [2, 2, 2]
