"""Bad calls name their cause and write nothing."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import tensormap as tm


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


# Each changes a good call, given its outputs: a of shape (4, 3) and b of shape (3,).
BAD_VALUES = {
    "x1 (4, 3) and x2 (4,) do not broadcast": lambda a, b: {"x2": ones(4)},
    "dy has shape (3, 4), but x1 (4, 3) and x2 (3,) broadcast to (4, 3)": lambda a, b: {
        "dy": ones(3, 4)
    },
    "dy has shape (1, 4, 3)": lambda a, b: {"dy": ones(1, 4, 3)},
    "dy has shape (3,)": lambda a, b: {"dy": ones(3)},
    "dy has shape ()": lambda a, b: {"dy": 1.0},
    "output dx1 has shape (3, 4), but x1 has shape (4, 3)": lambda a, b: {"out": (a.T, b)},
    "output dx2 has shape (1, 3), but x2 has shape (3,)": lambda a, b: {"out": (a, b[None])},
    "output dx1 is read-only": lambda a, b: {"out": (read_only(a), b)},
    "output dx2 is read-only": lambda a, b: {"out": (a, read_only(b))},
    "dx1 and dx2 overlap each other": lambda a, b: {"out": (a, a[3])},
    "output dx1 overlaps itself": lambda a, b: {"out": (as_strided(a, (4, 3), (8, 4)), b)},
    "output dx2 overlaps itself": lambda a, b: {"out": (a, as_strided(b, (3,), (0,)))},
    "shape (3,) and strides (2,)": lambda a, b: {"out": (a, as_strided(b, (3,), (2,)))},
    "out must be a pair (dx1, dx2), but has length 1": lambda a, b: {"out": (a,)},
    "needs must be a pair of booleans, but has length 3": lambda a, b: {"needs": [True] * 3},
    "output dx2 must be None, because needs[1] is false": lambda a, b: {"needs": (True, False)},
    "accumulate=True needs out": lambda a, b: {"out": None, "accumulate": True},
    "core_mask is 0": lambda a, b: {"core_mask": 0},
    "core_mask is -1": lambda a, b: {"core_mask": -1},
    "below 2**8192": lambda a, b: {"core_mask": 2**8192},
}
BAD_TYPES = {
    "x1 has dtype float64, but dy has float32": lambda a, b: {"x1": ones(4, 3, dtype="d")},
    "x2 has dtype float64, but dy has float32": lambda a, b: {"x2": np.float64(2)},
    "dx2 has dtype float16, but dy has float32": lambda a, b: {"out": (a, ones(3, dtype="e"))},
    "dy has dtype int32": lambda a, b: {"dy": ones(4, 3, dtype="i4")},
    "x2 has dtype int16": lambda a, b: {"x2": ones(3, dtype="i2")},
    "x2 has dtype complex64": lambda a, b: {"x2": ones(3, dtype="F")},
    "x2 has dtype >f4": lambda a, b: {"x2": ones(3, dtype=">f4")},
    "x2 must be a NumPy array, a torch tensor or a real number, not list": lambda a, b: {"x2": [1]},
    "x1 is a masked array": lambda a, b: {"x1": np.ma.ones((4, 3), "f")},
    "out must be a pair (dx1, dx2), not numpy.ndarray": lambda a, b: {"out": a},
    "output dx2 must be a NumPy array or a torch tensor, not NoneType": lambda a, b: {
        "out": (a, None)
    },
    "needs must be a pair of booleans, not bool": lambda a, b: {"needs": True},
    "needs[0] must be a boolean, not str": lambda a, b: {"needs": ("dx1", "dx2")},
    "core_mask must be an integer or None, not float": lambda a, b: {"core_mask": 3.0},
}


@pytest.mark.parametrize("message", [*BAD_VALUES, *BAD_TYPES])
def test_refused_by_name(message):
    out = np.full((4, 3), 7, np.float32), np.full(3, 7, np.float32)
    call = {"dy": ones(4, 3), "x1": ones(4, 3), "x2": ones(3), "out": out}
    call |= (BAD_VALUES | BAD_TYPES)[message](*out)
    error = ValueError if message in BAD_VALUES else TypeError
    with pytest.raises(error, match=f"^div_grad: .*{re.escape(message)}"):
        tm.div_grad(**call)
    assert all((array == 7).all() for array in out)


def test_an_integer_beyond_every_float():
    with pytest.raises(OverflowError, match="x2 is too large"):
        tm.div_grad(ones(3), ones(3), 10**400)
