"""Two handles on one array in a store meet, a group meets its members, and two arrays never do."""

import gc
import io
import itertools
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import systems

import tensormap as tm
from tensormap._calls import stores


def parts(handle):
    return stores.parts_for(type(handle))(handle, True)


def is_only_read(handle):
    kinds = {type(part) for part in parts(handle)}
    assert kinds in ({tm.In}, {tm.Region})
    return kinds == {tm.In}


def meet(first, second):
    regions = [[getattr(part, "value", part) for part in parts(each)] for each in (first, second)]
    return any(itertools.starmap(tm.overlaps, itertools.product(*regions)))


def assert_classes(*classes):
    """Handles meet if they are in one class, and only then."""
    numbered = [(number, handle) for number, handles in enumerate(classes) for handle in handles]
    for (i, first), (j, second) in itertools.combinations(numbered, 2):
        assert meet(first, second) == (i == j), (first, second)


def test_other_types_are_left_alone_and_nothing_is_imported():
    code = (
        "import sys; from tensormap._calls import stores\n"
        "assert stores.parts_for(type('Dataset', (), {})) is stores.parts_for(dict) is None\n"
        "assert not {'h5py', 'zarr', 'fsspec'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture
def h5py():
    return pytest.importorskip("h5py")


def hdf5(h5py, path, **options):
    file = h5py.File(path, "w", **options)
    file["u"], file["g/v"] = np.zeros(4), np.zeros(4)
    return file


def test_every_name_of_an_hdf5_dataset_meets(h5py, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file, other = hdf5(h5py, "a.h5"), hdf5(h5py, "b.h5")
    file["g/hard"], file["soft"] = file["u"], h5py.SoftLink("/u")
    other["outside"] = h5py.ExternalLink(tmp_path / "a.h5", "/u")
    os.link("a.h5", "hard.h5")
    soft = systems.linked("a.h5", "soft.h5")
    again = [h5py.File(name, "r+")["u"] for name in ("hard.h5", soft, tmp_path / "a.h5")]
    linked = other["outside"]
    if not systems.WINDOWS:  # which renames no file that is open
        os.rename("a.h5", "moved.h5")
    monkeypatch.chdir("/")
    assert_classes(
        [file["u"], file["g"]["hard"], file["soft"], file["u"].attrs, linked, *again],
        [file["g/v"], file["g"]["v"]],
        [other["u"]],
    )


def test_an_hdf5_group_meets_what_it_leads_to(h5py, tmp_path):
    file, linked, other = (hdf5(h5py, tmp_path / name) for name in "abc")
    file["g/outside"] = h5py.ExternalLink("b", "/u")
    for group in (file, file["g"]):
        assert meet(group, file["g/v"])
        assert meet(group, linked["u"])
        assert not meet(group, other["u"])
        assert not meet(group, other)


def test_an_hdf5_dataset_meets_the_files_that_hold_its_data(h5py, tmp_path):
    file, source, other = (hdf5(h5py, tmp_path / name) for name in "abc")
    for name, origin in [("near", file["u"]), ("far", source["u"])]:
        layout = h5py.VirtualLayout((4,), "f8")
        layout[:] = h5py.VirtualSource(origin)
        assert meet(file.create_virtual_dataset(name, layout), origin)
        assert not meet(file[name], other["u"])
    (raw := tmp_path / "raw").write_bytes(bytes(32))
    pair = [each.create_dataset("raw", (4,), "f8", external=str(raw)) for each in (file, other)]
    assert meet(*pair)


def test_hdf5_files_with_other_drivers(h5py, tmp_path):
    hdf5(h5py, path := tmp_path / "a").close()
    on_disk = [h5py.File(path, driver=driver)["u"] for driver in (None, "stdio", "core")]
    files = [hdf5(h5py, io.BytesIO()), hdf5(h5py, io.BytesIO())]
    files += [hdf5(h5py, name, driver="core", backing_store=False) for name in "xy"]
    assert_classes(on_disk, *([file["u"], file["u"]] for file in files))


def test_hdf5_handles_that_are_read_only_or_closed(h5py, tmp_path):
    with hdf5(h5py, tmp_path / "a") as file:
        assert not any(map(is_only_read, (file, file["g"], file["u"])))
        closed = file["u"]
    assert parts(closed) == []
    with h5py.File(tmp_path / "a") as file:
        assert all(map(is_only_read, (file, file["g"], file["u"])))


def test_no_hdf5_file_is_kept_open(h5py, tmp_path):
    before = len(stores._known)
    file = hdf5(h5py, tmp_path / "a")
    assert meet(file, file["u"])
    del file
    gc.collect()
    assert len(stores._known) <= before
    h5py.File(tmp_path / "a", "w").close()  # which HDF5 refuses for a file that is open


@pytest.fixture
def zarr():
    return pytest.importorskip("zarr", minversion="3")


def tree(zarr, store):
    root = zarr.create_group(store)
    for name in ("u", "uu", "g/u"):
        root.create_array(name, shape=(4,), dtype="f8")
    return root


def test_every_way_to_a_zarr_folder_meets(zarr, tmp_path, monkeypatch):
    fsspec = pytest.importorskip("fsspec")
    from zarr.storage import LocalStore, LoggingStore, WrapperStore

    class Renamed(WrapperStore):
        pass

    monkeypatch.chdir(tmp_path)
    root, other = tree(zarr, "a"), tree(zarr, "b")
    link = systems.linked("a", "link")
    urls = [f"file://{tmp_path}/a/u", f"simplecache::file://{tmp_path}/a/u"]
    paths = ["a/u", tmp_path / "a/u", f"{link}/u", "b/../a/u/", *urls]
    same = [root["u"], root["u"].async_array, *map(zarr.open_array, paths)]
    if systems.makes_symbolic_links():
        os.symlink(tmp_path / "a/u", "b/linked")
        same.append(other["linked"])
    local = zarr.storage.FsspecStore.from_url(urls[0]).fs
    inside = fsspec.filesystem("dir", path=str(tmp_path / "a"), fs=local, asynchronous=True)
    same.append(at(zarr, zarr.storage.FsspecStore(inside, path="u")))
    for wrap in (WrapperStore, Renamed, lambda store: LoggingStore(WrapperStore(store), "ERROR")):
        same.append(zarr.open_array(wrap(LocalStore("a")), path="u"))
    assert_classes(same, [root["uu"]], [root["g/u"], root["g"]["u"]], [other["u"]])


def test_a_zarr_group_meets_what_is_in_it(zarr, tmp_path):
    root, other = tree(zarr, tmp_path / "a"), tree(zarr, tmp_path / "ab")
    systems.linked(tmp_path / "ab/u", tmp_path / "a/g/linked")
    for group in (root, root["g"], zarr.open_group(tmp_path / "a/g")):
        assert meet(group, root)
        assert meet(group, zarr.open_array(tmp_path / "a/g/u"))
        assert not systems.makes_symbolic_links() or meet(group, root["g/linked"])
        assert not meet(group, other["g/u"])
        assert not meet(group, other)
    assert not meet(root["g"], root["u"])


def test_a_relative_path_follows_the_working_folder(zarr, tmp_path, monkeypatch):
    first, second = (tree(zarr, tmp_path / name)["u"] for name in "ab")
    monkeypatch.chdir(tmp_path / "a")
    relative = zarr.open_array("u")
    assert_classes([first, relative], [second])
    monkeypatch.chdir(tmp_path / "b")
    assert_classes([first], [second, relative])


def test_zarr_archives(zarr, tmp_path):
    pytest.importorskip("fsspec")
    tree(zarr, tmp_path / "a")
    p, q = (shutil.make_archive(tmp_path / name, "zip", tmp_path / "a") for name in "pq")
    os.link(p, hard := tmp_path / "hard.zip")

    def handles(path, name):
        store = zarr.storage.ZipStore(path)
        by_url = zarr.open_array(f"zip://{name}::{path}", mode="r")
        return [zarr.open_array(store, path=name, mode="r"), by_url]

    assert_classes(handles(p, "u") + handles(hard, "u"), handles(p, "uu"), handles(q, "u"))
    assert meet(zarr.open_group(f"zip://::{p}", mode="r"), handles(p, "g/u")[0])


def test_zarr_arrays_in_memory(zarr, tmp_path):
    pytest.importorskip("fsspec")
    root, other, named = tree(zarr, {}), tree(zarr, {}), tree(zarr, f"memory://{tmp_path}")
    assert_classes(
        [root["u"], zarr.open_array(root.store, path="u", mode="r")],
        [root["uu"]],
        [other["u"]],
        [named["u"], zarr.open_array(f"memory://{tmp_path}/u")],
        [named["uu"]],
    )


def test_a_read_only_zarr_handle_is_only_read(zarr, tmp_path):
    root = tree(zarr, tmp_path)
    assert not any(map(is_only_read, (root, root["u"])))
    root = zarr.open_group(tmp_path, mode="r")
    assert all(map(is_only_read, (root, root["u"])))


def test_a_store_that_may_change_keys_stands_for_all_that_it_wraps(zarr, tmp_path):
    class Prefixed(zarr.storage.WrapperStore):
        async def get(self, key, *args, **kwargs):
            return await self._store.get(f"g/{key}", *args, **kwargs)

    root, other = tree(zarr, tmp_path / "a"), tree(zarr, tmp_path / "b")
    assert_classes([zarr.open_array(Prefixed(root.store), path="u"), root["g/u"]], [other["g/u"]])


def at(zarr, store, path=""):
    """A handle that has asked its store nothing."""
    metadata = zarr.zeros(4).metadata
    return zarr.Array(zarr.AsyncArray(metadata, zarr.storage.StorePath(store, path)))


def test_zarr_arrays_on_servers(zarr):
    asyn = pytest.importorskip("fsspec.asyn")

    def mock(path, protocol="s3", **options):
        cls = type("Mock", (asyn.AsyncFileSystem,), {"protocol": protocol})
        return at(zarr, zarr.storage.FsspecStore(cls(asynchronous=True, **options), path=path))

    unknown = mock("bucket", "other").store
    assert_classes(
        [mock("bucket/u"), mock("bucket/u/", key="another")],
        [mock("bucket/v")],
        [mock("bucket/u", "gs")],
        [mock("bucket/u", endpoint_url="x"), mock("bucket/u", client_kwargs={"endpoint_url": "x"})],
        [at(zarr, unknown, "u"), at(zarr, unknown, "u")],
        [at(zarr, unknown, "v")],
        [mock("bucket/u", "other")],
    )


def test_zarr_arrays_through_obstore(zarr, tmp_path):
    kinds = pytest.importorskip("obstore.store")

    def through(store, path="u"):
        return at(zarr, zarr.storage.ObjectStore(store), path)

    root, memory = tree(zarr, tmp_path), kinds.MemoryStore()
    options = {"skip_signature": True, "region": "none"}  # no request is made
    assert_classes(
        [root["u"], through(kinds.LocalStore(tmp_path))],
        [through(memory), through(memory)],
        [through(kinds.MemoryStore())],
        [
            through(kinds.S3Store("a", prefix="g", **options)),
            through(kinds.S3Store("a", **options), "g/u"),
        ],
        [through(kinds.S3Store("b", prefix="g", **options))],
    )
