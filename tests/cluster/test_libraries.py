"""Other libraries' arrays and objects. They are in one file, so that workers import each once."""

import numpy as np
import pytest
from cluster.tasks import assert_as_in_order, fill, total

import tensormap as tm


@pytest.fixture
def torch():
    """With one thread, as the workers have it: the number of threads changes bits."""
    torch = pytest.importorskip("torch")
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield torch
    torch.set_num_threads(before)


def test_xarray(client):
    xr = pytest.importorskip("xarray")

    @tm.task
    def derive(ds):
        ds["w"] = 2 * ds["u"]
        ds["u"][0] = 7

    def program():
        u = np.zeros(4)
        ds = xr.Dataset({"u": ("x", u)}, {"x": np.arange(4)})
        fill(ds["u"], 1)
        seen = total(ds["u"])
        derive(ds)
        return lambda: (u, ds["w"].values, tm.result(seen), ds["u"].values is u)

    assert_as_in_order(client, program)


@pytest.mark.parametrize("replace", [False, True])
def test_pandas(client, replace):
    pd = pytest.importorskip("pandas")

    @tm.task
    def update(df: tm.InOut):
        if replace:
            df["a"] = df["a"] + 1
        else:
            df.loc[:, "a"] += 1

    def program():
        df = pd.DataFrame({"a": np.zeros(4), "b": np.ones(4), "name": list("wxyz")})
        seen = [(update(df), total(df["a"]))[1] for _ in range(2)]
        return lambda: (df.to_dict(), [*map(tm.result, seen)])

    assert_as_in_order(client, program)


def test_frames_go_from_result_to_result(client):
    pd = pytest.importorskip("pandas")

    def program():
        df = tm.task(pd.DataFrame)({"a": [1, 2, 3], "key": list("xyx")})
        sums = tm.task(lambda df: df.groupby("key")["a"].sum())(df)
        return lambda: tm.result(sums).to_dict()

    assert_as_in_order(client, program)


def test_a_sparse_matrix(rt):
    sparse = pytest.importorskip("scipy.sparse")
    matrix = sparse.csr_array(np.eye(4))
    fill(matrix.data, 2)
    assert rt.submit(lambda m: (m @ np.ones(4)).sum(), tm.In(matrix)).result() == 8
    rt.submit(lambda m: m.setdiag(3), matrix)
    rt.wait()
    assert matrix.sum() == 12


def test_training_a_torch_module(client, torch):
    @tm.task
    def gradients(model, x: tm.In):
        loss = model(x).square().sum()
        loss.backward()
        return loss

    def program():
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
        optimizer, x = torch.optim.SGD(model.parameters(), 0.1, 0.9), torch.rand(4, 3)
        weight, losses = model[0].weight, []
        for _ in range(3):
            tm.task(optimizer.zero_grad)()
            losses.append(gradients(model, x))
            tm.task(optimizer.step)()
        return lambda: (
            [tm.result(loss).item() for loss in losses],
            [each.tolist() for each in (*model.state_dict().values(), weight.grad)],
            model[0].weight is weight,
        )

    assert_as_in_order(client, program)


def test_a_task_inherits_modes_and_settings(rt, torch):
    sklearn = pytest.importorskip("sklearn")
    with torch.autocast("cpu"), sklearn.config_context(working_memory=7):
        product = rt.submit(torch.mm, tm.In(torch.eye(2)), tm.In(torch.eye(2)))
        memory = rt.submit(lambda: sklearn.get_config()["working_memory"])
    assert (product.result().dtype, memory.result()) == (torch.bfloat16, 7)


def test_torch_tensors_and_modes(rt, torch):
    a, weights = np.ones(4, np.float32), torch.ones(2, dtype=torch.bfloat16, requires_grad=True)

    def scale(tensor, by):
        tensor.mul_(by.sum())
        return torch.is_grad_enabled(), by.dtype

    with pytest.raises(ValueError, match="requires grad"):
        rt.submit(len, weights)
    fill(a, 2)
    with torch.no_grad():
        seen = rt.submit(scale, torch.from_numpy(a)[::2], tm.In(weights))
    rt.submit(torch.neg, torch.ones(2), out=(grown := torch.empty(0)))
    with pytest.raises(RuntimeError, match="resiz"):
        rt.wait()
    assert not len(grown)
    assert (a.tolist(), seen.result()) == ([4, 2, 4, 2], (False, torch.bfloat16))


def test_the_tensors_of_one_result_stay_views(rt, torch):
    made = rt.submit(lambda: (whole := torch.zeros(4), whole[1:3]))
    rt.submit(lambda pair: pair[1].add_(1), tm.InOut(made))
    rt.wait()
    assert made.result()[0].tolist() == [0, 1, 1, 0]
