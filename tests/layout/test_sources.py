"""Every kind of object that has memory conflicts by address, whatever owns it."""

import array
import ctypes
import gc
import mmap
import os
import weakref
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from systems import WINDOWS

import tensormap as tm


class Exported:
    """Speaks only DLPack."""

    def __init__(self, source):
        self.source = source

    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)


class ExportedOldStyle(Exported):
    def __dlpack__(self):
        return self.source.__dlpack__()


class OnDevice(Exported):
    """Claims that its addresses are those of a GPU."""

    def __init__(self, source, index):
        self.source, self.index = source, index

    def __dlpack__(self):
        capsule = self.source.__dlpack__()
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = 2, self.index
        return capsule


class Subclass(np.ndarray):
    pass


def from_torch(view):
    return pytest.importorskip("torch").from_numpy(view)


WRAPPERS = [
    memoryview,
    Exported,
    ExportedOldStyle,
    from_torch,
    np.ma.masked_array,
    tm.LogicalTensor.of,
    lambda view: view.view(Subclass),
    lambda view: from_torch(view).requires_grad_().T,
    lambda view: from_torch(view).expand(3, -1, -1),
    lambda view: pytest.importorskip("torch").nn.Parameter(from_torch(view)),
    lambda view: np.asarray(memoryview(view)),
    lambda view: sliding_window_view(view, (2, 2)),
]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_wrapper_has_exactly_the_bytes_of_what_it_wraps(wrap):
    numbers = np.arange(30.0).reshape(5, 6)
    view = numbers[1:4, 1::2]
    wrapped = wrap(view)
    for index in np.ndindex(numbers.shape):
        assert tm.overlaps(wrapped, numbers[(*index, ...)]) == (numbers[index] in view)
    assert tm.LogicalTensor.of(wrapped).dtype.itemsize == 8


@pytest.mark.parametrize(
    "owner", [bytes(8), bytearray(8), array.array("h", [0] * 4), (ctypes.c_short * 2 * 2)()]
)
def test_buffers(owner):
    raw = np.frombuffer(owner, np.uint8)
    assert tm.overlaps(owner, raw[7:])
    assert not tm.overlaps(owner, raw.copy())
    assert tm.LogicalTensor.of(owner).bounds == tm.LogicalTensor.of(raw).bounds


@pytest.mark.parametrize("dtype", ["M8[s]", object, "U3", ">f4", np.dtypes.StringDType()])
def test_any_dtype(dtype):
    items = np.empty(6, dtype)
    assert not tm.overlaps(items[::2], items[1::2])
    assert tm.overlaps(items[::2], items[4:5])


def test_fields_and_elements_of_a_structured_array():
    records = np.zeros(4, "i2,f8")
    assert not tm.overlaps(records["f0"], records["f1"])
    assert tm.overlaps(records[2], records["f1"])
    assert not tm.overlaps(records[2], records[3])


def test_a_mask_belongs_to_its_array():
    mask = np.zeros(4, bool)
    a, b = (np.ma.masked_array(np.zeros(4), mask) for _ in range(2))
    assert tm.overlaps(a[:2], b[1:])
    assert not tm.overlaps(a[:2], b[2:])


def test_devices_never_conflict():
    memory = np.zeros(4)
    assert tm.overlaps(OnDevice(memory, 0), OnDevice(memory[3:], 0))
    assert not tm.overlaps(OnDevice(memory, 0), OnDevice(memory, 1))
    assert not tm.overlaps(OnDevice(memory, 0), memory)


def test_torch_tensors_without_dense_memory():
    torch = pytest.importorskip("torch")
    meta = torch.empty(4, 4, dtype=torch.bfloat16, device="meta")
    assert tm.overlaps(meta[:, :2], meta[3])
    assert not tm.overlaps(meta[:, :2], meta[:, 2:])
    assert not tm.overlaps(meta, torch.empty_like(meta))
    sparse = torch.eye(3).to_sparse()
    assert tm.overlaps(sparse, sparse.values())
    assert tm.overlaps(sparse, sparse.indices())
    assert not tm.overlaps(torch.empty(0), torch.empty(0))


def test_mappings_of_one_file_conflict_by_their_place_in_it(tmp_path):
    path, link = tmp_path / "data", tmp_path / "link"
    whole = np.memmap(path, np.int32, "w+", shape=50_000)
    os.link(path, link)
    tail = np.memmap(link, np.int32, "r+", offset=4 * 20_001)
    if not WINDOWS:  # which deletes no file that is mapped
        path.unlink()
    element = tail[7:8]
    views = element, np.asarray(element), memoryview(element), as_strided(element)
    for view in (*views, tm.LogicalTensor.of(tail)[7], tail[7::-1][:1]):
        near = [tm.overlaps(view, whole[i : i + 1]) for i in (20_007, 20_008, 20_009)]
        assert near == [False, True, False]
    assert tm.explain(whole, element).index_a == (20_008,)
    assert not tm.overlaps(whole, np.memmap(tmp_path / "other", np.int32, "w+", shape=50_000))
    with link.open("r+b") as file, mmap.mmap(file.fileno(), 8) as head:
        assert tm.overlaps(head, whole[1:])
        assert not tm.overlaps(head, whole[2:])

    deps = tm.TensorMap()
    deps.add_task(0, writes=[tail])
    assert deps.add_task(1, reads=[whole[:20_001]]) == []
    assert deps.add_task(2, reads=[whole[:20_002]]) == [0]


def test_shared_memory_meets_itself_when_opened_again():
    first, other = (SharedMemory(create=True, size=4096) for _ in range(2))
    again = SharedMemory(first.name)
    try:
        assert tm.overlaps(first.buf[:9], again.buf[8:])
        assert not tm.overlaps(first.buf[:8], again.buf[8:])
        assert not tm.overlaps(first.buf, other.buf)
    finally:
        first.unlink()
        other.unlink()


def test_anonymous_mappings_are_apart():
    a, b = mmap.mmap(-1, 4096), mmap.mmap(-1, 4096)
    assert not tm.overlaps(a, b)
    assert tm.overlaps(a, np.frombuffer(a)[-1:])


def test_reading_a_view_keeps_no_hold_on_it():
    memory, resizable = np.zeros(4), bytearray(4)
    deps = tm.TensorMap()
    deps.add_task(0, reads=[resizable], writes=[memory, Exported(memory)])
    described, reference = tm.LogicalTensor.of(memory), weakref.ref(memory)
    del memory
    gc.collect()
    assert reference() is None
    assert deps.lookup(described) == 0
    resizable.extend(bytes(100))  # BufferError, had its buffer not been released


def test_a_released_buffer_is_an_error():
    view = memoryview(bytes(4))
    view.release()
    with pytest.raises(ValueError, match="released"):
        tm.overlaps(view, bytes(4))
