"""Which memory the checker finds and watches, whatever holds it."""

import array
import collections
import dataclasses
import mmap
import pickle
from types import ModuleType

import numpy as np
import pytest
from checker.hidden import address_of, poke
from numpy.lib.stride_tricks import sliding_window_view

import tensormap as tm

BORROWED = {
    "unpickled": lambda: pickle.loads(pickle.dumps(np.zeros(4000), 4)),
    "unpickled from a buffer": lambda: pickle.loads(pickle.dumps(np.zeros(4000), 5)),
    "bytearray": lambda: np.frombuffer(bytearray(32)),
    "array": lambda: np.frombuffer(array.array("d", [0] * 4)),
    "memoryview": lambda: np.asarray(memoryview(np.zeros(4))),
    "tensor": lambda: pytest.importorskip("torch").zeros(4).double().numpy(),
}


@pytest.mark.parametrize("source", BORROWED)
def test_a_write_to_an_earlier_tasks_array_that_borrows_its_memory(source):
    a, rt = BORROWED[source](), tm.Runtime(check=True)
    rt.submit(np.sum, tm.In(a))
    rt.submit(poke, address_of(a[1:]))
    with pytest.raises(tm.CheckError, match=r"outside its declared views.*first at \[1\]"):
        rt.close()


def test_a_mapping_that_was_closed_is_not_read():
    mapping = mmap.mmap(-1, 1 << 20)
    a = np.ndarray(1 << 20, np.uint8, mapping)
    with tm.Runtime(check=True) as rt:
        rt.submit(np.sum, tm.In(a)).result()
        mapping.close()
        assert rt.submit(lambda: a.size).result() == 1 << 20


@dataclasses.dataclass(slots=True)
class Slotted:
    grid: np.ndarray
    unset: int = dataclasses.field(init=False)


def routes(a):
    slotted, pair = Slotted(a), collections.namedtuple("Pair", "x y")(0, a)
    table, queue = collections.defaultdict(list, k=a), collections.deque([a])
    settings, state = type("Settings", (), {"grid": a}), ModuleType("state")
    state.grid = a
    return {
        "'slotted.grid'": lambda: slotted.grid[1:].ctypes.data,
        "'pair[1]'": lambda: pair.y[1:].ctypes.data,
        "\"table['k']\"": lambda: table["k"][1:].ctypes.data,
        "'queue[0]'": lambda: queue[0][1:].ctypes.data,
        "'settings.grid'": lambda: settings.grid[1:].ctypes.data,
        "'state.grid'": lambda: state.grid[1:].ctypes.data,
    }


@pytest.mark.parametrize("name", routes(np.zeros(4)))
def test_a_write_to_an_array_that_is_reached_through_any_holder(name):
    a, rt = np.zeros(4), tm.Runtime(check=True)
    rt.submit(lambda address: poke(address()), routes(a)[name])
    with pytest.raises(tm.CheckError) as caught:
        rt.close()
    assert f"wrote to closure variable {name}, which was taken as read: 1 of 4" in str(caught.value)


def test_a_sliding_window_is_not_copied_out():
    windows = sliding_window_view(np.zeros(2_000_000), 1_000_000)  # 8 TB, if it were
    with tm.Runtime(check=True) as rt:
        assert rt.submit(len, windows).result() == 1_000_001


def test_a_write_under_a_sliding_window():
    a, rt = np.zeros((8, 2)), tm.Runtime(check=True)
    windows = sliding_window_view(a[::-1, 0], 4)
    rt.submit(lambda windows, beside: beside.fill(1), windows, tm.Out(a[:, 1])).result()
    rt.submit(lambda windows, address: poke(address), windows, address_of(a[1:]))
    with pytest.raises(tm.CheckError, match=r"2 of 20 elements changed, the first at \[3, 3\]"):
        rt.close()


def test_a_tensor_whose_storage_was_freed_is_not_read():
    shard = pytest.importorskip("torch").ones(1000)[10:]
    with tm.Runtime(check=True) as rt:
        rt.submit(len, shard).result()
        shard.untyped_storage().resize_(0)
        assert rt.submit(lambda: len(shard)).result() == 990


def test_looking_for_arrays_runs_none_of_the_programs_code():
    class Lazy(dict):
        def refuse(self, *args):
            raise AssertionError("loaded")

        __dict__, items, __iter__, __getattr__ = property(refuse), refuse, refuse, refuse

    lazy = Lazy(k=1)
    with tm.Runtime(check=True) as rt:
        assert rt.submit(lambda: len(lazy)).result() == 1
