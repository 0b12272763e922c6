"""`tensormap.torch.div` under torch's compiler and tracers, and the formula that they see."""

import io
import itertools

import numpy as np
import pytest
from kernels.oracle import (
    NEEDS,
    PATTERNS,
    any_finite,
    dtype_of,
    few_extremes,
    inputs,
    limits,
    moderate,
    special_values,
    wide,
)

torch = pytest.importorskip("torch")

from kernels.torch_oracle import SHAPES, check_backward, check_tensors, leaves, tensor  # noqa: E402

from tensormap._kernels import formula  # noqa: E402
from tensormap.torch import div  # noqa: E402


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("draw", [moderate, any_finite, few_extremes])
def test_the_formula(dtype, draw):
    for shapes, needs in zip([*PATTERNS, *SHAPES, ((300, 0), (1,))], itertools.cycle(NEEDS)):
        arrays = inputs(*shapes, dtype, draw)
        for wanted in needs, (True, True):
            check_tensors(formula.div_grad(*map(tensor, arrays), wanted), *arrays, wanted)


def special_triples(dtype):
    return np.array(list(itertools.product(special_values(dtype), repeat=3)), dtype).T.copy()


@pytest.mark.parametrize("has_float64", [True, False])
def test_the_formula_on_special_values(dtype, has_float64, monkeypatch):
    monkeypatch.setattr(formula, "has_float64", lambda device: has_float64)
    dy, x1, x2 = special_triples(dtype)
    pair = np.stack([dy, np.roll(dy, 1000)])
    for arrays in (dy, x1, x2), (pair, np.stack([x1, x1]), x2), (pair, x1, np.stack([x2, x2])):
        check_tensors(formula.div_grad(*map(tensor, arrays)), *arrays)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32"])
def test_a_device_without_float64_keeps_the_range(name, monkeypatch):
    monkeypatch.setattr(formula, "has_float64", lambda device: False)
    monkeypatch.setattr(torch.Tensor, "double", None)
    for shapes in ((50_000,), (50_000,)), ((3, 1), (5000,)):
        arrays = inputs(*shapes, dtype_of(name), any_finite)
        check_tensors(formula.div_grad(*map(tensor, arrays)), *arrays)


def test_flush_to_zero_touches_only_subnormal_inputs_and_results(dtype):
    arrays = inputs((20_000,), (20_000,), dtype, any_finite)
    dy, x1, x2 = map(wide, arrays)
    with np.errstate(all="ignore"):
        sizes = np.abs([dy, x1, x2, dy / x2, dy * x1 / x2**2])
    arrays = [array[(sizes >= 2 * wide(limits(dtype).tiny)).all(axis=0)] for array in arrays]
    try:
        if not torch.set_flush_denormal(True):
            pytest.skip("this CPU has no such mode")
        gradients = formula.div_grad(*map(tensor, arrays))
    finally:
        torch.set_flush_denormal(False)
    check_tensors(gradients, *arrays)


def test_other_devices_are_sent_to_the_formula():
    arrays = inputs((5, 7), (7,), "float32", any_finite)
    on_cuda = torch.DispatchKeySet(torch.DispatchKey.CUDA)
    operator = torch.ops.tensormap.div_grad.default
    check_tensors(operator.redispatch(on_cuda, *map(tensor, arrays)), *arrays)


@pytest.mark.needs("inductor")
@pytest.mark.timeout(600)
@pytest.mark.parametrize("names", [("float16", "bfloat16", "float32"), ("float64",)], ids="+".join)
def test_inductor_keeps_the_accuracy_table(names):
    cases = []
    for dtype in map(dtype_of, names):
        drawn = inputs((30_000,), (30_000,), dtype, any_finite)
        cases.append(list(np.concatenate([drawn, special_triples(dtype)], axis=1)))
        cases.append(inputs((3, 1, 3000), (1, 2, 3000), dtype, any_finite))
    # Equal terms, whose rounding errors would not cancel.
    cases.append(
        [np.full(shape, value, dtype) for shape, value in [(2**18, 0.001), (2**18, 0.7), (1, 1.1)]]
    )
    dys, firsts, seconds = (
        [tensor(case[i]).requires_grad_(i > 0) for case in cases] for i in range(3)
    )
    # One graph, because compiling takes far longer than running.
    compiled = torch.compile(
        lambda p, q: [div(a, b) for a, b in zip(p, q, strict=True)], fullgraph=True
    )
    torch.autograd.backward(compiled(firsts, seconds), dys)
    for case, a, b in zip(cases, firsts, seconds, strict=True):
        check_tensors((a.grad, b.grad), *case)


@pytest.mark.parametrize("needs", NEEDS)
def test_the_compiler_sees_only_torchs_own_operators(needs):
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    graphs = []

    def keep(graph, _):
        graphs.append(graph)
        return make_boxed_func(graph)

    compiled = torch.compile(
        div, fullgraph=True, dynamic=True, backend=aot_autograd(fw_compiler=keep)
    )
    for shapes in ((8, 1), (16,)), ((5, 1), (7,)):
        check_backward(compiled, inputs(*shapes, "float32", any_finite), needs)
    assert len(graphs) == 2  # forward and backward, for both shapes
    assert not any("tensormap" in graph.code for graph in graphs)


def test_no_kind_of_argument_breaks_the_graph():
    def many(divide, a, b):
        scalars = divide(a, 8.0) + divide(3, b) + divide(a, a.shape[0]) + divide(a.shape[0], b)
        others = divide(a, b, rounding_mode="floor") + divide(a, b + 1j).real + divide(a.int(), b)
        return scalars + others + divide(a.bfloat16(), b[0]) + divide(a.double(), b)

    a, b = leaves(((3, 4), (4,)), "float32")
    results = (
        torch.compile(many, fullgraph=True, dynamic=True, backend="aot_eager")(div, a, b),
        many(div, a, b),
    )
    torch.testing.assert_close(*((y, torch.autograd.grad(y.sum(), (a, b))) for y in results))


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

    def by_vmap(divide):
        return torch.vmap(torch.func.grad(divide, 1))(a, b)

    for derive in by_jvp, by_duals, by_grad, by_vmap:
        compiled = torch.compile(derive, fullgraph=True, backend="aot_eager")
        torch.testing.assert_close(compiled(div), derive(torch.div))


def test_a_transform_inside_a_compiled_function_keeps_the_range():
    def backward(dy, a, b):
        return torch.func.vjp(div, a, b)[1](dy)

    arrays = inputs((1000,), (1000,), "float32", any_finite)
    compiled = torch.compile(backward, fullgraph=True, backend="aot_eager")
    check_tensors(compiled(*map(tensor, arrays)), *arrays)


class Layer(torch.nn.Module):
    def forward(self, a, b):
        return div(div(a, 1), b)


def saved_and_loaded(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    file.seek(0)
    return torch.export.load(file).module()


TRACERS = {
    "fx": lambda a, b: torch.fx.symbolic_trace(Layer()),
    "export": lambda a, b: saved_and_loaded(torch.export.export(Layer(), (a, b), strict=False)),
    "strict export": lambda a, b: torch.export.export(Layer(), (a, b), strict=True).module(),
    "jit": lambda a, b: torch.jit.trace(Layer(), (a, b)),
}


@pytest.mark.parametrize("name", TRACERS)
def test_a_traced_module_keeps_the_range(name):
    traced = TRACERS[name](torch.ones(8, 16), torch.ones(16))
    check_backward(traced, inputs((8, 16), (16,), "float32", any_finite))


def test_an_exported_program_can_do_without_tensormap():
    program = torch.export.export(Layer(), (torch.ones(2, 3), torch.ones(3))).run_decompositions()
    assert {str(node.target) for node in program.graph.nodes if node.op == "call_function"} == {
        "aten.div.Tensor"
    }


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
def test_a_traced_backward_pass(mode):
    from torch.fx.experimental.proxy_tensor import make_fx

    def backward(dy, a, b):
        return torch.autograd.grad(div(a, b), (a, b), dy)

    traced = make_fx(backward, tracing_mode=mode)(
        torch.ones(8, 16), *leaves(((8, 16), (16,)), "float32")
    )
    arrays = inputs((8, 16), (16,), "float32", any_finite)
    check_tensors(traced(*map(tensor, arrays)), *arrays)
