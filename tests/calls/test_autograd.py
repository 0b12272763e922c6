"""Torch's modules, optimisers, gradients and histories."""

import copy
import ctypes

import pytest
from calls.order import gated, hold, meet, total

import tensormap as tm

torch = pytest.importorskip("torch")


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Tanh(), torch.nn.Linear(2, 1))


@torch.no_grad()
def set_weights(model):
    hold()
    for parameter in model.parameters():
        parameter.fill_(1)


@pytest.mark.parametrize(
    "call",
    [
        lambda rt, model, x: rt.submit(model, x),
        lambda rt, model, x: rt.submit(model.forward, x),
        lambda rt, model, x: rt.submit(lambda: model(x)),
        lambda rt, model, x: rt.submit(lambda m: m(x), tm.In(model)),
    ],
)
def test_a_module_is_called_with_its_new_weights(call, serial_is_fine):
    model, x = network(), torch.ones(2)
    with gated() as rt:
        rt.submit(set_weights, tm.InOut(model))
        after = call(rt, model, x)
    assert torch.equal(after.result(), model(x))


@pytest.mark.parametrize("as_closure", [False, True])
def test_tasks_that_only_call_a_module_run_at_once(as_closure):
    model = network()
    with gated() as rt:
        for x in torch.ones(2, 2):
            if as_closure:
                rt.submit(lambda x: (meet(), model(x)), tm.In(x))
            else:
                rt.submit(lambda m, x: (meet(), m(x)), tm.In(model), tm.In(x))


def test_a_layer_in_training_updates_its_statistics_in_order():
    layer, batches = torch.nn.BatchNorm1d(1), torch.arange(4.0).reshape(2, 2, 1)
    expected = copy.deepcopy(layer)
    with gated() as rt:
        rt.submit(lambda: (hold(), layer(batches[0])))
        rt.submit(lambda: layer(batches[1]))
    for batch in batches:
        expected(batch)
    assert torch.equal(layer.running_mean, expected.running_mean)


def test_a_training_loop(serial_is_fine):
    def train(submit):
        model, x = network(), torch.ones(3, 2)
        optimiser = torch.optim.Adam(model.parameters(), lr=0.1)
        schedule = torch.optim.lr_scheduler.StepLR(optimiser, 1, 0.5)
        for _ in range(3):
            submit(optimiser.zero_grad)
            submit(lambda: (hold(), model(x).square().sum().backward()))
            submit(optimiser.step)
            submit(schedule.step)
        return model

    with gated() as rt:
        model = train(rt.submit)
    expected = train(lambda fn: fn())
    assert all(map(torch.equal, model.parameters(), expected.parameters()))


def differentiate(w):
    hold()
    (3 * w).sum().backward()


@pytest.mark.parametrize("mark", [tm.In, tm.InOut, lambda w: w], ids=["In", "InOut", "unmarked"])
def test_a_gradient_follows_backward(mark):
    w = torch.ones(4, requires_grad=True)
    w.grad = torch.zeros(4)
    with gated() as rt:
        rt.submit(differentiate, mark(w))
        after = total(w.grad)
    assert after.result() == 12


def test_a_gradient_that_backward_creates():
    w = torch.ones(4, requires_grad=True)
    with gated() as rt:
        rt.submit(differentiate, 2 * w)
        after = rt.submit(lambda x: x.grad.sum(), tm.In(w))
    assert after.result() == 24


def test_rows_of_a_tensor_with_a_history_are_written_in_order():
    w = torch.ones(2, 2, requires_grad=True)
    y = w * 1
    rows = [y[0], y[1]]
    with gated() as rt:
        first = rt.submit(lambda row: (hold(), row.mul_(2), row._version)[2], rows[0])
        second = rt.submit(lambda row: (row.mul_(3), row._version)[1], rows[1])
    assert (first.result(), second.result()) == (1, 2)
    y.sum().backward()
    assert w.grad.tolist() == [[2, 2], [3, 3]]


def test_rows_of_a_tensor_with_no_history_run_at_once():
    with gated() as rt:
        for row in torch.ones(2, 2):
            rt.submit(lambda r: (meet(), r.mul_(2)), row)


def test_a_native_write_of_a_saved_tensor_is_noticed():
    w, x = torch.ones(4, requires_grad=True), torch.ones(4)
    y = (w * x).sum()
    with gated():
        tm.native(ctypes.memset)(tm.Out(x), 0, x.nbytes)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()
