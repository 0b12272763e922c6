"""Arrays that live on the cluster or in Zarr, and what moves and stays where."""

import gc
import os
import random
import time

import numpy as np
import pytest
from cluster.local import bytes_held, kill_a_worker, until

import tensormap as tm
from tensormap.distributed import _cluster

MEGABYTE = 1 << 20


def blend(source, target, salt):
    target += source.sum() % 1000 + np.arange(target.size).reshape(target.shape) + salt


def random_view(rng):
    """A function that cuts the same view from an array or a logical tensor of shape (12, 20)."""
    shape = rng.choice([(12, 20), (12, 20), (240,), (4, 6, 10)])
    starts = [rng.randrange(size) for size in shape]
    key = tuple(
        slice(start, rng.randint(start + 1, size), rng.choice([1, 1, 2, 3]))
        for start, size in zip(starts, shape, strict=True)
    )
    flip = rng.random() < 0.3
    return lambda array: array.reshape(shape)[key][::-1].T if flip else array.reshape(shape)[key]


def run_random_program(rt, tensor, twin, seed):
    rng = random.Random(seed)
    for salt in range(20):
        source, target = random_view(rng), random_view(rng)
        rt.submit(blend, tm.In(source(tensor)), target(tensor), salt)
        blend(source(twin), target(twin), salt)
        if salt % 7 == 6:
            rt.wait(target(tensor))
            assert np.array_equal(rt.gather(source(tensor)), source(twin))


@pytest.mark.parametrize("fill", [0, 258])
def test_a_cluster_array_behaves_as_a_real_one(rt, fill):
    tensor, twin = rt.array((12, 20), "int64", fill), np.full((12, 20), fill)
    run_random_program(rt, tensor, twin, fill)
    rt.wait()
    assert np.array_equal(rt.gather(tensor), twin)
    assert rt.gather(tensor[3, 4]) == twin[3, 4]
    assert rt.gather(tensor[:0]).shape == (0, 20)
    askew = np.ndarray(5, "int64", twin, 3, (21,))
    assert np.array_equal(rt.gather(tensor.as_strided((5,), (21,), 3)), askew)


def test_a_terabyte_costs_only_what_is_written(rt, client):
    big = rt.array((10**6, 10**6), "uint8", fill=1)
    rt.submit(np.copyto, tm.Out(big[:1000, 500:1500]), 3)
    assert rt.submit(np.sum, tm.In(big[999:1001, :1000])).result() == 3000
    assert rt.gather(big[:2000:1000, 499:501]).tolist() == [[1, 3], [1, 1]]
    assert bytes_held(client) < 3 * MEGABYTE


def test_versions_that_nothing_can_read_are_released(rt, client):
    a = rt.array(MEGABYTE, "uint8")
    futures = [rt.submit(np.add, a, 1, out=a) for _ in range(20)]
    rt.wait()
    until(lambda: MEGABYTE <= bytes_held(client) < 1.5 * MEGABYTE)
    assert futures[0].result() is a
    del a, futures
    gc.collect()
    until(lambda: bytes_held(client) == 0)


def test_a_border_does_not_keep_its_whole_first_version(rt, client):
    grid = np.random.default_rng(0).random((512, 256))
    tensor, expected = rt.array(grid.shape, grid.dtype), grid.copy()
    rt.submit(np.copyto, tm.Out(tensor), tm.In(grid))
    for inside in (np.s_[1:100, 1:-1], np.s_[100:-1, 1:-1], np.s_[1:-1]):
        rt.submit(np.negative, tensor[inside], out=tensor[inside])
        expected[inside] *= -1
        rt.wait()
        assert np.array_equal(rt.gather(tensor), expected)
    until(lambda: bytes_held(client) < 1.1 * MEGABYTE)


def test_a_task_never_sees_what_an_earlier_one_left_in_a_buffer(rt):
    blank, target = rt.array(MEGABYTE, "uint8"), rt.array(MEGABYTE, "uint8")
    seen = []
    for _ in range(8):
        rt.submit(np.copyto, tm.Out(target), 255).result()
        seen += [rt.submit(np.max, tm.In(blank)), rt.submit(np.max, tm.Out(target))]
    assert not any(future.result() for future in seen)


def test_a_tile_stays_on_its_worker_though_its_halo_is_on_an_idle_one(rt, client, gate):
    def place(view):
        view[...] = 1
        time.sleep(0.05)
        return os.getpid()

    tiles = rt.array((6, 16384), "uint8")
    homes = [future.result() for future in [rt.submit(place, tm.Out(tile)) for tile in tiles]]
    elsewhere = next(index for index, home in enumerate(homes) if home != homes[0])
    address = next(name for name, pid in client.run(os.getpid).items() if pid == homes[0])
    busy = client.submit(gate, workers=[address], pure=False)
    until(lambda: client.processing()[address])
    where = rt.submit(lambda *_: os.getpid(), tiles[0], tm.In(tiles[elsewhere, :8]))
    assert where.result() == homes[0]
    assert not busy.done()


def test_temporary_arrays_are_released_and_their_addresses_reused(rt, client):
    sums = [rt.submit(np.sum, np.full(MEGABYTE // 8, i)).result() for i in range(6)]
    assert sums == [i * MEGABYTE // 8 for i in range(6)]
    rt.submit(int)
    until(lambda: bytes_held(client) < MEGABYTE)


def test_closing_leaves_nothing_on_the_cluster(rt, client):
    a, b = np.zeros(1000), rt.array(1000, "f8", 1)
    kept = rt.submit(np.add, a, b, out=a), rt.submit(np.negative, b)
    rt.close()
    until(lambda: not client.cluster.scheduler.tasks)
    assert kept[0].result().sum() == -kept[1].result().sum() == 1000


def test_halos_get_keys_of_their_own_and_nothing_passes_the_driver(rt, client, monkeypatch):
    def relax(source, target):
        target[...] = source[:-2] + source[2:]

    added, add = [], _cluster.Cluster.add

    def spy(cluster, label, rank, call, inputs=(), *rest, **options):
        added.append((label, sum(key.nbytes for key in inputs)))
        return add(cluster, label, rank, call, inputs, *rest, **options)

    monkeypatch.setattr(_cluster.Cluster, "add", spy)
    monkeypatch.setattr(_cluster.Cluster, "upload", None)
    monkeypatch.setattr(_cluster.Cluster, "fetch", None)
    a, b = (rt.array((194, 512), "float64", 1) for _ in range(2))
    for _ in range(3):
        for top in (0, 64, 128):
            rt.submit(relax, tm.In(a[top : top + 66]), tm.Out(b[top + 1 : top + 65]))
        a, b = b, a
    rt.wait()
    monkeypatch.undo()
    assert [size // 4096 for label, size in added if label == "relax"] == [0] * 3 + [65, 66, 65] * 2
    assert rt.gather(a[100, 7]) == 8


@pytest.fixture
def zarr():
    return pytest.importorskip("zarr", minversion="3")


def stored(zarr, path, values, **options):
    array = zarr.create_array(path, shape=values.shape, dtype=values.dtype, **options)
    array[...] = values
    return array


@pytest.mark.parametrize(
    "options",
    [
        {"chunks": (5, 7)},
        {"chunks": (2, 4), "shards": (4, 12)},
        {"chunks": (5, 20), "zarr_format": 2},
    ],
)
def test_a_zarr_array_behaves_as_a_real_one(rt, zarr, tmp_path, options):
    twin = np.arange(240).reshape(12, 20)
    array = stored(zarr, tmp_path / "a", twin, **options)
    tensor = rt.open_zarr(array)
    assert rt.open_zarr(tmp_path / "a") is tensor
    run_random_program(rt, tensor, twin, len(str(options)))
    rt.close()
    assert np.array_equal(array[...], twin)
    assert not list(tmp_path.rglob(".tensormap*"))


def test_zarr_as_source_and_sink_is_read_and_written_by_workers(rt, zarr, tmp_path, monkeypatch):
    values = np.arange(64.0).reshape(8, 8)
    stored(zarr, tmp_path / "in", values, chunks=(4, 4))
    sink = zarr.create_array(tmp_path / "out", shape=(8, 8), dtype="f8", chunks=(3, 8))
    source, target = rt.open_zarr(zarr.open_array(tmp_path / "in", mode="r")), rt.open_zarr(sink)
    with monkeypatch.context() as patch:
        patch.setattr(zarr.Array, "__getitem__", None)
        patch.setattr(zarr.Array, "__setitem__", None)
        for top in range(0, 8, 2):
            rt.submit(np.negative, source[top : top + 2], out=tm.Out(target[top : top + 2]))
        rt.submit(np.copyto, tm.Out(target[7]), "text")
        with pytest.raises(TypeError):
            rt.wait()
    assert np.array_equal(sink[...], -values)
    with pytest.raises(ValueError, match="read-only"):
        rt.submit(np.copyto, tm.Out(source), 0)


def test_recovery_finds_what_a_zarr_array_held_before_it_was_overwritten(
    rt, client, zarr, tmp_path
):
    values = np.arange(16).reshape(4, 4) * (np.arange(4) > 1)  # some chunks are not stored at all
    array = stored(zarr, tmp_path / "a", values, chunks=(2, 2))
    tensor, copies = rt.open_zarr(array), rt.array((2, 4, 4), "int64")
    for step in range(2):
        rt.submit(np.copyto, tm.Out(copies[step]), tm.In(tensor))
        rt.submit(np.add, tensor, 100, out=tensor)
        rt.wait()
    kill_a_worker(client, everyone=True)
    assert np.array_equal(rt.gather(copies), [values, values + 100])
    assert np.array_equal(array[...], values + 200)


def test_zarr_arrays_as_arguments_keep_their_order(rt, zarr, tmp_path):
    @tm.task
    def double(source: tm.In, target: tm.Out, rows):
        target[rows] = 2 * source[rows]

    a, b = (stored(zarr, tmp_path / name, np.ones(4), chunks=(3,)) for name in "ab")
    assert rt.submit(isinstance, a, zarr.Array).result()  # unmarked, and not yet in use
    for source, target in [(a, b), (b, a)]:
        double(source, target, slice(0, 2))
        double(source, target, slice(2, 3))
    rt.submit(a.__setitem__, 0, 7)
    total = rt.submit(lambda named: named["a"][...].sum(), {"a": zarr.open_array(tmp_path / "a")})
    rt.submit(lambda arrays: arrays[0].__setitem__(3, 5), tm.InOut([b]))
    assert (total.result(), rt.gather(b).tolist()) == (16, [2, 2, 2, 5])
    rt.wait(a)
    assert a[...].tolist() == [7, 4, 4, 1]
    rt.close()
    assert b[...].tolist() == [2, 2, 2, 5]


def test_zarr_misuse(rt, zarr, tmp_path):
    array = stored(zarr, tmp_path / "a", np.zeros(4))
    rt.open_zarr(array)
    with pytest.warns(RuntimeWarning, match="Zarr") as caught:
        rt.submit(np.copyto, tm.Out(array[:2]), 1)
    assert caught[0].filename == __file__
    with pytest.raises(ValueError, match="MemoryStore"):
        rt.submit(zarr.zeros(4).__setitem__, 0, 1)
    assert rt.submit(np.sum, tm.In(zarr.ones(4))).result() == 4
    with pytest.raises(TypeError, match=r"expected a zarr\.Array"):
        rt.open_zarr(np.zeros(3))
    with pytest.raises(ValueError, match="MemoryStore"):
        rt.open_zarr(zarr.zeros(4))
    with pytest.raises(FileNotFoundError):
        rt.open_zarr(tmp_path / "missing")
    with pytest.raises(ValueError, match="another shape"):
        rt.open_zarr(stored(zarr, tmp_path / "a", np.zeros(5), overwrite=True))
