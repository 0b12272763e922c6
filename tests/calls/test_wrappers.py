"""A task touches the arrays inside other libraries' objects."""

import subprocess
import sys

import numpy as np
import pytest
from calls.order import fill, gated, hold, meet, open_gate, total

import tensormap as tm


@pytest.fixture
def xr():
    return pytest.importorskip("xarray")


@pytest.fixture
def ds(xr):
    variables = {name: ("x", np.zeros(4)) for name in "uv"}
    return xr.Dataset(variables, coords={"x": range(4), "height": ("x", np.ones(4))})


@pytest.mark.parametrize(
    "read",
    [
        lambda ds, xr: total(ds["u"]),
        lambda ds, xr: total(ds["u"].variable),
        lambda ds, xr: total(ds["u"].values),
        lambda ds, xr: total(ds.isel(x=slice(None, None, -1))["u"]),
        lambda ds, xr: tm.task(lambda d: d["u"].sum())(tm.In(ds)),
        lambda ds, xr: tm.task(lambda t: t["a/u"].sum())(tm.In(xr.DataTree.from_dict({"a": ds}))),
    ],
)
def test_xarray(read, ds, xr):
    with gated():
        fill(ds["u"], 1)
        after = read(ds, xr)
    assert after.result() == 4


def test_waiting_for_a_data_array(ds):
    with gated() as rt:
        fill(ds["u"], 1)
        open_gate(rt)
        rt.wait(ds["u"])
        assert ds["u"].sum() == 4


def test_variables_and_tiles_that_share_coordinates_run_at_once(ds):
    with gated() as rt:
        for part in ds["u"], ds["v"], ds["u"][:2], ds["u"][2:]:
            rt.submit(lambda _: meet(), part)
            if part.name == "v":
                rt.wait()


def test_lazy_data_is_not_loaded(xr, tmp_path):
    pytest.importorskip("scipy")
    xr.Dataset({"u": ("x", np.zeros(4))}).to_netcdf(tmp_path / "u.nc", engine="scipy")
    with xr.open_dataset(tmp_path / "u.nc", engine="scipy") as ds:
        with gated():
            fill(ds["u"], 1)
            after = total(ds["u"])
            assert not ds["u"].variable._in_memory
        assert after.result() == 4


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize("make", ["eye_array", "identity"])
def test_a_sparse_product_follows_a_writer_of_the_data(layout, make):
    matrix = getattr(pytest.importorskip("scipy.sparse"), make)(4, format=layout)
    with gated() as rt:
        fill(matrix.data, 2)
        after = rt.submit(lambda m: (m @ np.ones(4)).sum(), tm.In(matrix))
    assert after.result() == 8


@pytest.mark.parametrize("layout", ["lil", "dok", "csr"])
def test_a_sparse_matrix_orders_its_tasks(layout):
    matrix = pytest.importorskip("scipy.sparse").eye_array(4, format=layout)
    with gated() as rt:
        rt.submit(lambda m: (hold(), type(m).setdiag(m, 2)), matrix)
        after = total(matrix)
    assert after.result() == 8


def test_sparse_matrices_of_one_pattern_run_at_once():
    sparse = pytest.importorskip("scipy.sparse")
    first = sparse.eye_array(4, format="csr")
    second = sparse.csr_array((np.ones(4), first.indices, first.indptr))
    with gated() as rt:
        for matrix in first, second:
            rt.submit(lambda _: meet(), tm.InOut(matrix))


def test_hdf5(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "u.h5", "w") as h5:
        h5["u"] = np.zeros(4)
        with gated() as rt:
            fill(h5["u"], 1)
            after = rt.submit(lambda x: x[...].sum(), tm.In(h5["u"]))
        assert after.result() == 4


ARROW = {
    "strings": lambda pa: pa.array(["a", None]),
    "string views": lambda pa: pa.array(["a", None], pa.string_view()),
    "nulls": lambda pa: pa.array([None, None]),
    "numbers with nulls": lambda pa: pa.array([1, None]),
    "booleans": lambda pa: pa.array([True, False]),
    "lists": lambda pa: pa.array([[1], []]),
    "structs": lambda pa: pa.array([{"a": 1}, None]),
    "dictionary": lambda pa: pa.array(["a", "a"]).dictionary_encode(),
    "chunks": lambda pa: pa.chunked_array([["a"], ["b"]]),
    "table": lambda pa: pa.table({"a": [1, 2], "b": ["a", "b"]}),
    "batch": lambda pa: pa.record_batch({"a": [1.0, 2.0]}),
}


@pytest.mark.parametrize("make", ARROW.values(), ids=ARROW)
def test_arrow_data_is_passed_and_orders_nothing(make):
    data = make(pytest.importorskip("pyarrow"))
    with gated() as rt:
        lengths = [rt.submit(lambda x: (meet(), len(x))[1], data) for _ in range(2)]
    assert [future.result() for future in lengths] == [2, 2]


def test_arrow_over_an_array(a):
    pa = pytest.importorskip("pyarrow")
    with gated() as rt:
        fill(a[2:], 1)
        assert rt.submit(len, pa.array(a)[:2]).result(30) == 2
        after = rt.submit(lambda t: sum(t["a"].to_pylist()), pa.table({"a": a}))
    assert after.result() == 2


def test_an_estimator_is_fitted_before_it_predicts(serial_is_fine):
    model = pytest.importorskip("sklearn.linear_model").LinearRegression()
    x, y = np.arange(4.0)[:, None], np.zeros(4)
    with gated() as rt:
        fill(y, 3)
        rt.submit(model.fit, tm.In(x), tm.In(y))
        predicted = rt.submit(model.predict, tm.In(x))
    assert np.allclose(predicted.result(), 3)


def test_a_fitted_estimator_serves_tasks_at_once():
    x = np.arange(4.0)[:, None]
    model = pytest.importorskip("sklearn.linear_model").LinearRegression().fit(x, x)
    with gated() as rt:
        for part in x[:2], x[2:]:
            rt.submit(lambda p: (meet(), model.predict(p)), tm.In(part))


def test_no_library_is_imported():
    program = """if True:
        import sys, types, numpy as np, tensormap as tm
        with tm.Runtime() as rt:
            rt.submit(lambda *_: sys, types.SimpleNamespace(a=np.zeros(1)), iter([]))
        print(*{"pandas", "xarray", "scipy", "pyarrow", "h5py", "zarr", "torch"} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""
