"""Arrays that live on the cluster, and what moves and stays where."""

import gc
import os

import numpy as np
import pytest
from cluster.local import bytes_held, only_on, tasks_of
from cluster.views import run_random_program
from polling import until

import tensormap as tm
from tensormap.distributed import _cluster

MEGABYTE = 1 << 20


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


def test_a_terabyte_costs_only_what_is_written(rt):
    big = rt.array((10**6, 10**6), "uint8", fill=1)
    rt.submit(np.copyto, tm.Out(big[:1000, 500:1500]), 3)
    assert rt.submit(np.sum, tm.In(big[999:1001, :1000])).result() == 3000
    assert rt.gather(big[:2000:1000, 499:501]).tolist() == [[1, 3], [1, 1]]
    assert bytes_held(rt)() < 3 * MEGABYTE


def test_versions_that_nothing_can_read_are_released(rt):
    a = rt.array(MEGABYTE, "uint8")
    futures = [rt.submit(np.add, a, 1, out=a) for _ in range(20)]
    rt.wait()
    until(lambda: MEGABYTE <= bytes_held(rt)() < 1.5 * MEGABYTE)
    assert futures[0].result() is a
    del a, futures
    gc.collect()
    until(lambda: bytes_held(rt)() == 0)


def test_a_border_does_not_keep_its_whole_first_version(rt):
    grid = np.random.default_rng(0).random((512, 256))
    tensor, expected = rt.array(grid.shape, grid.dtype), grid.copy()
    rt.submit(np.copyto, tm.Out(tensor), tm.In(grid))
    for inside in (np.s_[1:100, 1:-1], np.s_[100:-1, 1:-1], np.s_[1:-1]):
        rt.submit(np.negative, tensor[inside], out=tensor[inside])
        expected[inside] *= -1
        rt.wait()
        assert np.array_equal(rt.gather(tensor), expected)
    until(lambda: bytes_held(rt)() < 1.1 * MEGABYTE)


def test_a_task_never_sees_what_an_earlier_one_left_in_a_buffer(rt):
    blank, target = rt.array(MEGABYTE, "uint8"), rt.array(MEGABYTE, "uint8")
    seen = []
    for _ in range(8):
        rt.submit(np.copyto, tm.Out(target), 255).result()
        seen += [rt.submit(np.max, tm.In(blank)), rt.submit(np.max, tm.Out(target))]
    assert not any(future.result() for future in seen)


def test_a_tile_stays_on_its_worker_though_its_halo_is_on_an_idle_one(rt, client, gate):
    tiles, workers = rt.array((2, 16384), "uint8"), client.run(os.getpid)
    for tile, address in zip(tiles, workers, strict=True):
        with only_on(client, address):
            rt.submit(np.copyto, tm.Out(tile), 1).result()
    address = next(iter(workers))
    busy = client.submit(gate, workers=[address], pure=False)
    until(lambda: client.processing()[address])
    where = rt.submit(lambda *_: os.getpid(), tiles[0], tm.In(tiles[1, :8]))
    assert where.result() == workers[address]
    assert not busy.done()


def test_temporary_arrays_are_released_and_their_addresses_reused(rt):
    sums = [rt.submit(np.sum, np.full(MEGABYTE // 8, i)).result() for i in range(6)]
    assert sums == [i * MEGABYTE // 8 for i in range(6)]
    rt.submit(int)
    until(lambda: bytes_held(rt)() < MEGABYTE)


def test_closing_leaves_nothing_on_the_cluster(rt):
    a, b = np.zeros(1000), rt.array(1000, "f8", 1)
    kept = rt.submit(np.add, a, b, out=a), rt.submit(np.negative, b)
    rt.close()
    until(lambda: not tasks_of(rt)())
    assert kept[0].result().sum() == -kept[1].result().sum() == 1000


def test_halos_get_keys_of_their_own_and_nothing_passes_the_driver(rt, monkeypatch):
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
