"""The operator `tensormap.torch.div`, run eagerly."""

import itertools
import subprocess
import sys
import weakref

import numpy as np
import pytest
from kernels.oracle import NEEDS, PATTERNS, any_finite, inputs
from systems import LINUX

torch = pytest.importorskip("torch")

from kernels.torch_oracle import SHAPES, check_backward, leaves, tensor  # noqa: E402

from tensormap.torch import div  # noqa: E402


@pytest.mark.parametrize("needs", NEEDS)
def test_the_accuracy_table(dtype, needs):
    for shapes in PATTERNS:
        check_backward(div, inputs(*shapes, dtype, any_finite), needs)


@pytest.mark.parametrize("shapes", SHAPES)
@pytest.mark.parametrize("needs", NEEDS)
def test_gradcheck(shapes, needs):
    pair = [x.requires_grad_(needed) for x, needed in zip(leaves(shapes), needs, strict=True)]
    batched = {"check_batched_grad": True}
    assert torch.autograd.gradcheck(
        div, pair, check_forward_ad=True, check_batched_forward_grad=True, **batched
    )
    assert torch.autograd.gradgradcheck(div, pair, check_fwd_over_rev=True, **batched)


def test_gradcheck_of_the_bare_operators():
    assert torch.autograd.gradcheck(
        torch.ops.tensormap.div, leaves(SHAPES[1]), check_forward_ad=True
    )
    assert torch.autograd.gradgradcheck(torch.ops.tensormap.div, leaves(SHAPES[1]))
    dy = torch.rand(3, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(torch.ops.tensormap.div_grad, (dy, *leaves(SHAPES[1])))


def test_the_bare_operator_checks_its_arguments():
    x = torch.ones(3)
    with pytest.raises(TypeError, match=r"torch\.float16, but must have one floating-point dtype"):
        torch.ops.tensormap.div_grad(x, x, x.half())
    with pytest.raises(ValueError, match="do not broadcast"):
        torch.ops.tensormap.div_grad(x, x, x[:2])


def test_opcheck():
    dy, a, b = (tensor(array).requires_grad_() for array in inputs((4, 6), (6,), "float32"))
    sliced = torch.rand(6, 8).T[::2].requires_grad_()
    for x1 in a, sliced:
        torch.library.opcheck(torch.ops.tensormap.div, (x1, b))
        torch.library.opcheck(torch.ops.tensormap.div_grad, (dy, x1, b))


def test_function_transforms():
    a, b = (x.detach() for x in leaves(((5, 3, 4), (4,))))

    def results(divide):
        def loss(a, b):
            return divide(a, b).square().sum()

        each = torch.func.vmap(torch.func.grad(loss, (0, 1)), (1, None))(a, b)
        return each, torch.func.hessian(loss, 1)(a, b), torch.func.jvp(divide, (a, b), (a, -b))

    torch.testing.assert_close(results(div), results(torch.div))


def test_promotes_as_torch_does():
    dtypes = torch.float16, torch.bfloat16, torch.float64, torch.int32
    operands = [3, 0.5, *(torch.full(shape, 2, dtype=t) for t in dtypes for shape in [(), (2,)])]
    for a, b in itertools.product(operands, repeat=2):
        torch.testing.assert_close(div(a, b), torch.div(a, b))
    a, b = torch.ones(2, dtype=torch.float16, requires_grad=True), torch.full((2,), 4.0)
    div(a, b).sum().backward()
    assert (a.grad.dtype, a.grad.tolist()) == (torch.float16, [0.25, 0.25])


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_a_scalar_divisor_is_not_rounded_to_16_bits(half):
    a = torch.linspace(-1000, 1000, 999, dtype=half)
    for b in 100_000, 0.1, torch.tensor(100_000), torch.tensor(0.1):
        torch.testing.assert_close(div(a, b), a / b, rtol=0, atol=0)
    temperature = torch.tensor(0.01, requires_grad=True)
    div(torch.full((3,), 100, dtype=half), temperature).sum().backward()
    assert temperature.grad.item() == pytest.approx(-3e6)


def test_div_refuses_what_torch_does():
    with pytest.raises(TypeError, match="b must be a tensor or a real number, not ndarray"):
        div(torch.ones(2), np.ones(2))
    with pytest.raises(RuntimeError, match="must match the size"):
        div(torch.ones(2), torch.ones(3, requires_grad=True))


@pytest.mark.parametrize("divisor", [8.0, torch.full((3,), 8.0), torch.full((2, 3), 8.0)])
def test_the_dividend_is_not_kept_for_its_own_gradient(divisor):
    x = torch.ones(3, requires_grad=True)
    h = x * 2
    y, alive = div(h, divisor), weakref.ref(h.untyped_storage())
    h.add_(1)
    del h
    assert alive() is None
    y.sum().backward()
    assert x.grad.tolist() == [y.numel() / 12] * 3


def test_changing_an_input_that_is_needed_raises():
    a, b = leaves(SHAPES[1])
    h = a * 2
    y = div(h, b)
    h.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_the_first_derivative_keeps_its_range_however_it_is_taken():
    a, b, dy = torch.tensor([1.0]), torch.tensor([1e-20]), torch.tensor([1e-10])
    leaf = b.clone().requires_grad_()
    results = [
        torch.autograd.grad(div(1, leaf), leaf, dy, create_graph=True)[0],
        torch.autograd.grad(div(a, leaf), leaf, dy[None], is_grads_batched=True)[0],
        torch.autograd.grad(torch.vmap(div)(a, leaf), leaf, dy)[0],
        torch.func.vjp(div, a, b)[1](dy)[1],
        torch.func.jvp(lambda b: div(a, b), (b,), (dy,))[1],
    ]
    assert [result.item() for result in results] == pytest.approx([-1e30] * len(results))


class Subclass(torch.Tensor):
    pass


def backward(y, *wanted):
    return y, torch.autograd.grad(y.abs().sum(), wanted)


def output_changed_in_place(divide, a, b):
    return backward(divide(a, b).add_(1), a, b)


def dividend_changed_under_a_transform(divide, a, b):
    def loss(a):
        h = a * 2
        y = divide(h, b.detach())
        h.add_(1)
        return y.sum()

    return torch.func.grad(loss)(a.detach()), torch.vmap(torch.func.grad(loss))(a.detach())


def resized_gradients(divide, a, b):
    divide(a, b).sum().backward()
    for x in a, b:
        x.grad.resize_(1000)
    return a.grad[: a.numel()], b.grad[: b.numel()]


def into_out(divide, a, b):
    out = torch.empty(0)
    assert divide(a.detach(), b.detach(), out=out) is out
    return out


def under_autocast(divide, a, b):
    with torch.autocast("cpu"):
        return backward(divide(a @ a.T, b[:3]) + divide(a @ a.T, (a @ a.T).sum()), a, b)


def in_inference_mode(divide, a, b):
    with torch.inference_mode():
        return divide(a + 1, b)


def checkpointed(divide, a, b):
    from torch.utils.checkpoint import checkpoint

    return [backward(checkpoint(divide, a, b, use_reentrant=False), a, b)]


def subclassed(divide, a, b):
    y = divide(a.as_subclass(Subclass), b)
    assert type(y) is Subclass
    return backward(y, a, b)


def on_the_meta_device(divide, a, b):
    a, b = a.to("meta"), b.to("meta")
    return [tuple(g.shape) for g in backward(divide(a, b), a, b)[1]]


def nested(divide, a, b):
    rows = torch.nested.as_nested_tensor([a, a[:2]], layout=torch.jagged)
    return backward(divide(rows, b.detach()).values(), a)


def with_negated_views(divide, a, b):
    z = torch.complex(a, a).conj()
    return torch.autograd.grad(divide(z.imag, b), (a, b), z.imag.detach())


USES = {
    "rounding_mode": lambda divide, a, b: [
        backward(divide(a, b, rounding_mode=mode), a, b) for mode in ("floor", "trunc", None)
    ],
    "complex": lambda divide, a, b: [
        backward(divide(p, q), a, b) for p, q in [(a * 1j, b), (a, b + 1j), (a * 1j, b + 1j)]
    ],
    "numbers": lambda divide, a, b: [
        (backward(divide(x, b), b), backward(divide(a, x), a))
        for x in (2j, True, np.float32(3), np.int64(2), 1e60)
    ],
    "integers": lambda divide, a, b: (backward(divide(a.int(), b), b), divide(7, b.int() + 3)),
    "sparse": lambda divide, a, b: backward(divide(a.to_sparse(), b[0].detach()).to_dense(), a),
    "itself": lambda divide, a, b: backward(divide(a, a) + a, a),
    "empty": lambda divide, a, b: backward(divide(a[:0], b), a, b),
    "functionalize": lambda divide, a, b: torch.func.functionalize(divide)(a, b),
    "vmap_of_mixed_types": lambda divide, a, b: torch.vmap(divide)(a, b[:3].double()),
    "vectorized_hessian": lambda divide, a, b: torch.autograd.functional.hessian(
        lambda a, b: divide(a, b).square().sum(), (a, b), vectorize=True
    ),
} | {
    use.__name__: use
    for use in (
        output_changed_in_place,
        dividend_changed_under_a_transform,
        resized_gradients,
        into_out,
        under_autocast,
        in_inference_mode,
        checkpointed,
        subclassed,
        on_the_meta_device,
        nested,
        with_negated_views,
    )
}


@pytest.mark.parametrize("name", USES)
def test_what_works_with_torch_div_works(name):
    ours, theirs = (USES[name](f, *leaves(((3, 4), (4,)), "float32")) for f in (div, torch.div))
    tolerance = 0.05 if name == "under_autocast" else 1e-5
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)


@pytest.mark.skipif(not LINUX, reason="it reads the ids of threads from /proc")
def test_the_backward_pass_runs_on_torchs_threads():
    script = """
import os, torch, tensormap.torch
a, b = (torch.ones(2**20, requires_grad=True) for _ in "ab")
for threads in 1, 3:
    torch.set_num_threads(threads)
    torch.div(a, b).sum().backward()
    before = os.listdir("/proc/self/task")
    assert torch.autograd.grad(tensormap.torch.div(a, b).sum(), b)[0].eq(-1).all()
    assert os.listdir("/proc/self/task") == before
"""
    if "OpenMP" not in torch.__config__.parallel_info():
        pytest.skip("this torch has a thread pool of its own")
    subprocess.run([sys.executable, "-c", script], check=True, timeout=100)


def test_the_same_bits_without_openmp(monkeypatch):
    a, b = leaves(((300, 400), (400,)), "float32")
    expected = backward(div(a, b), a, b)
    monkeypatch.setattr("tensormap._kernels.tensors._openmp", lambda: 0)
    torch.testing.assert_close(backward(div(a, b), a, b), expected, rtol=0, atol=0)
