"""Zarr arrays on a cluster: handles on one array meet, and two arrays never do."""

import os
import shutil
import tarfile

import numpy as np
import pytest
from cluster.local import kill_a_worker
from cluster.views import run_random_program
from systems import linked

import tensormap as tm

zarr = pytest.importorskip("zarr", minversion="3")


def stored(path, values, **options):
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
def test_a_zarr_array_behaves_as_a_real_one(rt, tmp_path, options):
    twin = np.arange(240).reshape(12, 20)
    array = stored(tmp_path / "a", twin, **options)
    tensor = rt.open_zarr(array)
    assert rt.open_zarr(tmp_path / "a") is tensor
    run_random_program(rt, tensor, twin, len(str(options)))
    rt.close()
    assert np.array_equal(array[...], twin)
    assert not list(tmp_path.rglob(".tensormap*"))


def test_zarr_as_source_and_sink_is_read_and_written_by_workers(rt, tmp_path, monkeypatch):
    values = np.arange(64.0).reshape(8, 8)
    stored(tmp_path / "in", values, chunks=(4, 4))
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


def test_recovery_finds_what_a_zarr_array_held_before_it_was_overwritten(rt, client, tmp_path):
    values = np.arange(16).reshape(4, 4) * (np.arange(4) > 1)  # some chunks are not stored at all
    array = stored(tmp_path / "a", values, chunks=(2, 2))
    tensor, copies = rt.open_zarr(array), rt.array((2, 4, 4), "int64")
    for step in range(2):
        rt.submit(np.copyto, tm.Out(copies[step]), tm.In(tensor))
        rt.submit(np.add, tensor, 100, out=tensor)
        rt.wait()
    kill_a_worker(client, everyone=True)
    assert np.array_equal(rt.gather(copies), [values, values + 100])
    assert np.array_equal(array[...], values + 200)


def test_zarr_arrays_as_arguments_keep_their_order(rt, tmp_path):
    @tm.task
    def double(source: tm.In, target: tm.Out, rows):
        target[rows] = 2 * source[rows]

    a, b = (stored(tmp_path / name, np.ones(4), chunks=(3,)) for name in "ab")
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


def test_zarr_misuse(rt, tmp_path):
    array = stored(tmp_path / "a", np.zeros(4))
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
        rt.open_zarr(stored(tmp_path / "a", np.zeros(5), overwrite=True))


def add_one(view):
    view += 1


def test_every_way_to_one_array_meets(rt, tmp_path, monkeypatch):
    array = stored(tmp_path / "group/a", np.zeros(4), chunks=(3,))
    other = stored(tmp_path / "group/b", np.zeros(4), chunks=(3,))
    monkeypatch.chdir(tmp_path)  # which the workers do not follow
    link = linked("group", "link")
    wrapped = zarr.storage.WrapperStore(zarr.storage.LocalStore("group"))
    ways = ["group/a", f"file://{tmp_path}/group/a", f"{link}/a", array]
    ways += [zarr.open_group("group")["a"], zarr.open_array(wrapped, path="a")]
    for way in [*ways, other]:
        rt.submit(add_one, rt.open_zarr(way))
    rt.wait()
    assert (array[...].tolist(), other[...].tolist()) == ([len(ways)] * 4, [1] * 4)


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_two_archives_are_two_arrays(rt, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    for name, value in [("p", 1), ("q", 2)]:
        stored(tmp_path / name, np.full(4, value))
        if kind == "zip":
            shutil.make_archive(name, kind, name)
        else:  # with no "./" before the names, which fsspec would not see through
            with tarfile.open(f"{name}.tar", "w") as archive:
                for member in os.listdir(name):
                    archive.add(f"{name}/{member}", member)
    p, q = (rt.open_zarr(f"{kind}://::{name}.{kind}") for name in "pq")
    assert (rt.gather(p).tolist(), rt.gather(q).tolist()) == ([1] * 4, [2] * 4)
    with pytest.raises(ValueError, match=r"read-only.*in an archive"):
        rt.submit(add_one, tm.InOut(p))
    if kind == "zip":
        by_store = zarr.open_array(zarr.storage.ZipStore("p.zip"), mode="r")
        assert rt.open_zarr(by_store) is p
        monkeypatch.chdir("q")
        with pytest.raises(ValueError, match="absolute path"):
            rt.open_zarr(by_store)


def test_stores_that_workers_cannot_share_or_tell_apart_are_refused_by_name(rt, tmp_path):
    class Prefixed(zarr.storage.WrapperStore):
        async def get(self, key, *args, **kwargs):
            return await self._store.get(f"a/{key}", *args, **kwargs)

    stored(tmp_path / "a", np.ones(4))
    writing = zarr.storage.ZipStore(tmp_path / "w.zip", mode="w")
    for array, name in [
        (stored(f"memory://{tmp_path}", np.ones(4)), "MemoryFileSystem"),
        (stored(zarr.storage.WrapperStore(zarr.storage.MemoryStore()), np.ones(4)), "MemoryStore"),
        (stored(writing, np.ones(4)), "ZipStore that is open for writing"),
        (zarr.open_array(Prefixed(zarr.storage.LocalStore(tmp_path))), "Prefixed"),
    ]:
        with pytest.raises(ValueError, match=name):
            rt.open_zarr(array)
        for argument in (array, tm.InOut(array)):
            with pytest.raises(ValueError, match=name):
                rt.submit(add_one, argument)
    writing.close()
    with pytest.raises(ValueError, match="MemoryFileSystem"):
        rt.submit(np.sum, tm.In(zarr.open_array(f"memory://{tmp_path}", mode="r")))


def test_an_array_behind_a_cache_is_only_read(rt, tmp_path):
    stored(tmp_path / "a", np.ones(4))
    cached = rt.open_zarr(f"simplecache::file://{tmp_path}/a")
    assert rt.gather(cached).tolist() == [1] * 4
    with pytest.raises(ValueError, match=r"read-only.*SimpleCacheFileSystem"):
        rt.submit(add_one, tm.InOut(cached))


def test_a_worker_that_cannot_see_the_folder_says_so(rt, tmp_path):
    tensor = rt.open_zarr(stored(tmp_path / "a", np.ones(4)))
    os.rename(tmp_path / "a", tmp_path / "b")  # as on a machine that has not mounted it
    rt.submit(np.sum, tm.In(tensor))
    with pytest.raises(FileNotFoundError, match="a worker finds no Zarr array"):
        rt.wait()


def test_a_chunk_grid_that_is_not_regular_is_refused(rt, tmp_path, monkeypatch):
    array = stored(tmp_path / "a", np.ones(4))  # not every Zarr can make such an array
    grid = {"name": "rectilinear", "configuration": {"chunk_shapes": [[1, 3]]}}
    layout = array.metadata.to_dict() | {"chunk_grid": grid}
    monkeypatch.setattr(type(array.metadata), "to_dict", lambda _: layout)
    with pytest.raises(ValueError, match="chunk grid is 'rectilinear'"):
        rt.open_zarr(array)


def test_an_array_that_was_replaced_by_one_with_another_fill_value_is_refused(rt, tmp_path):
    rt.open_zarr(stored(tmp_path / "a", np.ones(4), fill_value=np.nan))
    rt.open_zarr(tmp_path / "a")
    with pytest.raises(ValueError, match="another shape or encoding"):
        rt.open_zarr(stored(tmp_path / "a", np.ones(4), fill_value=1, overwrite=True))


def test_tasks_that_use_a_store_themselves_run_in_order(rt, tmp_path, monkeypatch):
    def step(array, by):
        array[...] = 2 * array[...] + by

    monkeypatch.chdir(tmp_path)
    group = zarr.create_group("group")
    array = group.create_array("a", shape=(2,), dtype="i8")
    for by in range(3):
        rt.submit(step, zarr.open_array(f"file://{tmp_path}/group/a"), by)
        rt.submit(lambda group: step(group["a"], 1), group)
    assert rt.submit(lambda: array[0]).result() == 33
    rt.submit(step, array, 0)
    rt.submit(add_one, rt.open_zarr(array))
    assert rt.submit(lambda group: group["a"][0], tm.In(group)).result() == 67
    with pytest.raises(ValueError, match=r"holds an array that rt\.open_zarr has opened"):
        rt.submit(len, group)


def test_a_task_that_wrote_to_a_store_itself_does_not_run_twice(rt, client, tmp_path):
    def count(array, out):
        array[...] += 1
        out[...] = 1

    array, out = stored(tmp_path / "a", np.zeros(2)), rt.array(1000, "f8")
    rt.submit(count, array, tm.Out(out)).result()
    kill_a_worker(client, everyone=True)
    with pytest.raises(RuntimeError, match="cannot run again"):
        rt.gather(out)
    assert array[...].tolist() == [1, 1]
