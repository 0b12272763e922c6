"""Inputs that are known only through DLPack."""

import weakref

import numpy as np
import pytest
from kernels.oracle import check, inputs

import tensormap as tm


class Exporter:
    def __init__(self, array, device=(1, 0)):
        self.array, self.device = array, device

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device


class UnversionedExporter(Exporter):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("export", [Exporter, UnversionedExporter])
@pytest.mark.parametrize("code", "efd")
def test_any_strides_give_numpy_arrays(export, code):
    dy, x1, x2 = inputs((30, 30), (30,), code)
    for arrays in (dy.T, x1[::-1], x2), (dy[:0], x1[:0], x2), (dy[0, ::2], x1[0, 0, ...], x2[::2]):
        gradients = tm.div_grad(*map(export, arrays))
        assert all(type(gradient) is np.ndarray for gradient in gradients)
        check(gradients, *arrays)


def test_bfloat16_which_numpy_cannot_import():
    pytest.importorskip("torch")
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    from kernels.torch_oracle import tensor

    dy, x1, _ = inputs((5, 3), (3,), bfloat16)
    gradients = tm.div_grad(Exporter(tensor(dy)), Exporter(tensor(x1)), 2.0)
    check(gradients, dy, x1, np.array(2, bfloat16))


def test_jax_arrays(dtype):
    jax = pytest.importorskip("jax")
    arrays = inputs((40, 1), (50,), dtype)
    with jax.enable_x64():
        check(tm.div_grad(*jax.device_put(arrays, jax.devices("cpu")[0])), *arrays)


def test_an_output_may_overlap_an_exported_input():
    dy, x1, x2 = inputs((50, 50), (50,), np.float32)
    out = dy.copy(), np.empty_like(x2)
    check(tm.div_grad(Exporter(out[0].T), x1, x2, out=out), dy.T, x1, x2)


def test_the_export_is_released():
    array = np.ones(3)
    alive = weakref.ref(array)
    tm.div_grad(*[Exporter(array)] * 3)
    del array
    assert alive() is None


@pytest.mark.parametrize(
    ("x2", "error", "message"),
    [
        (Exporter(np.ones(3), (2, 0)), ValueError, "x2 is on DLPack device 2, but must be on the"),
        (Exporter(np.ones(3, np.int16)), TypeError, "x2 has dtype int16"),
        (Exporter(np.ones(3, np.complex64)), TypeError, "x2 has dtype complex64"),
        (Exporter(np.ones(3, np.float32)), TypeError, "x2 has dtype float32, but dy has float64"),
        (Exporter(np.ones(3, ">f8")), BufferError, "byte order"),
    ],
)
def test_refusals(x2, error, message):
    with pytest.raises(error, match=message):
        tm.div_grad(np.ones(3), np.ones(3), x2)


def test_outputs_are_not_taken_through_dlpack():
    x = np.ones(3)
    with pytest.raises(TypeError, match="output dx1 must be a NumPy array or a torch tensor"):
        tm.div_grad(x, x, x, out=(Exporter(x.copy()), x.copy()))
