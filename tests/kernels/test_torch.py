"""Tensors in `tm.div_grad`, and the operator `tensormap.torch.div`."""

import itertools

import numpy as np
import pytest
from kernels.oracle import PATTERNS, any_finite, check, few_extremes, inputs, moderate

import tensormap as tm

torch = pytest.importorskip("torch")

from tensormap._kernels import formula  # noqa: E402
from tensormap.torch import div  # noqa: E402

SHAPES = [((3, 4), (3, 4)), ((3, 1), (4,)), ((), (2, 3)), ((2, 3, 2), (3, 1)), ((), ())]


def tensor(array):
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def check_tensors(gradients, *arrays):
    assert all(type(g) is torch.Tensor and g.dtype == tensor(arrays[0]).dtype for g in gradients)
    bits = getattr(torch, f"int{8 * arrays[0].itemsize}")
    check([g.view(bits).numpy().view(arrays[0].dtype) for g in gradients], *arrays)


def leaves(shapes, dtype="float64"):
    return [tensor(array).requires_grad_() for array in inputs(*shapes, dtype)[1:]]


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


def test_backward_is_the_kernel(dtype):
    for shapes in PATTERNS:
        arrays = inputs(*shapes, dtype, any_finite)
        dy, a, b = map(tensor, arrays)
        y = div(a.requires_grad_(), b.requires_grad_())
        torch.testing.assert_close(y, a / b, rtol=0, atol=0, equal_nan=True)
        check_tensors(torch.autograd.grad(y, (a, b), dy), *arrays)


@pytest.mark.parametrize("draw", [moderate, any_finite, few_extremes])
def test_formula_for_other_devices(dtype, draw):
    for shapes in *PATTERNS, *SHAPES, ((300, 0), (1,)):
        arrays = inputs(*shapes, dtype, draw)
        check_tensors(formula.div_grad(*map(tensor, arrays)), *arrays)


def test_formula_cancels_terms_beyond_the_range():
    _, dx2 = formula.div_grad(torch.tensor([1.0, -1]), torch.ones(2), torch.tensor(1e-20))
    assert dx2 == 0


def test_other_devices_are_sent_to_the_formula():
    arrays = inputs((5, 7), (7,), "float32", any_finite)
    on_cuda = torch.DispatchKeySet(torch.DispatchKey.CUDA)
    operator = torch.ops.tensormap.div_grad.default
    check_tensors(operator.redispatch(on_cuda, *map(tensor, arrays)), *arrays)


@pytest.mark.parametrize("shapes", SHAPES)
def test_gradcheck(shapes):
    assert torch.autograd.gradcheck(div, leaves(shapes), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(div, leaves(shapes), check_fwd_over_rev=True)


def test_gradcheck_of_the_bare_operator():
    assert torch.autograd.gradcheck(torch.ops.tensormap.div, leaves(SHAPES[1]))
    assert torch.autograd.gradgradcheck(torch.ops.tensormap.div, leaves(SHAPES[1]))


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


@pytest.mark.timeout(300)
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compile(backend):
    compiled = torch.compile(lambda a, b: div(div(a, 1), b), fullgraph=True, backend=backend)
    arrays = inputs((8, 16), (16,), "float32", any_finite)
    dy, a, b = map(tensor, arrays)
    y = compiled(a.requires_grad_(), b.requires_grad_())
    check_tensors(torch.autograd.grad(y, (a, b), dy), *arrays)


def test_promotes_as_torch_does():
    dtypes = torch.float16, torch.bfloat16, torch.float64, torch.int32
    operands = [3, 0.5, *(torch.full(shape, 2, dtype=t) for t in dtypes for shape in [(), (2,)])]
    for a, b in itertools.product(operands, repeat=2):
        torch.testing.assert_close(div(a, b), torch.div(a, b))
    a, b = torch.ones(2, dtype=torch.float16, requires_grad=True), torch.full((2,), 4.0)
    div(a, b).sum().backward()
    assert (a.grad.dtype, a.grad.tolist()) == (torch.float16, [0.25, 0.25])


def test_div_refuses_what_it_cannot_differentiate():
    with pytest.raises(TypeError, match="b must be a tensor or a real number, not ndarray"):
        div(torch.ones(2), np.ones(2))
    with pytest.raises(TypeError, match="complex64"):
        div(torch.ones(2, dtype=torch.cfloat), 2)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_a_scalar_divisor_is_not_rounded_to_16_bits(half):
    a = torch.linspace(-1000, 1000, 999, dtype=half)
    for b in 100_000, 0.1, torch.tensor(100_000), torch.tensor(0.1):
        torch.testing.assert_close(div(a, b), a / b, rtol=0, atol=0)
    temperature = torch.tensor(0.01, requires_grad=True)
    div(torch.full((3,), 100, dtype=half), temperature).sum().backward()
    assert temperature.grad.item() == pytest.approx(-3e6)


def test_transforms_inside_a_compiled_function():
    a, b = (x.detach() for x in leaves(((4,), (4,))))

    def by_jvp(divide):
        return torch.func.jvp(divide, (a, b), (a, -b))

    def by_duals(divide):
        ad = torch.autograd.forward_ad
        with ad.dual_level():
            return ad.unpack_dual(divide(a, ad.make_dual(b, a))).tangent

    def by_grad(divide):
        return torch.func.grad(lambda b: divide(a, b).sum())(b)

    for derive in by_jvp, by_duals, by_grad:
        compiled = torch.compile(derive, backend="aot_eager")
        torch.testing.assert_close(compiled(div), derive(torch.div))


def test_a_refused_call_does_not_spoil_a_saved_tensor():
    x, saved = torch.ones(3, requires_grad=True), torch.full((3,), 2.0)
    y = (x * saved).sum()
    with pytest.raises(ValueError, match="output dx2 has shape"):
        tm.div_grad(saved, saved, saved, out=(saved, torch.ones(4)))
    y.backward()
    assert x.grad.tolist() == [2, 2, 2]
