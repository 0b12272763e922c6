"""Element types, as NumPy dtypes. Only their size matters to an overlap."""

from contextlib import suppress
from typing import Any, cast

import numpy as np

# NumPy knows these only through ml_dtypes, which need not be installed.
_SIZES = {"bfloat16": 2, "float8_e4m3fn": 1, "float8_e5m2": 1}


def to_dtype(spec: Any) -> np.dtype[Any]:
    """Whatever NumPy takes as a dtype, a torch dtype, or a name from ml_dtypes.

    A type that NumPy cannot know becomes raw bytes of its size.
    """
    size = None
    if type(spec).__module__ == "torch":
        spec, size = str(spec).removeprefix("torch."), spec.itemsize
    with suppress(TypeError, ValueError, SyntaxError):  # NumPy parses some strings as Python
        return cast("np.dtype[Any]", np.dtype(spec))
    if isinstance(spec, str):
        with suppress(ImportError, AttributeError, TypeError):
            import ml_dtypes

            return cast("np.dtype[Any]", np.dtype(getattr(ml_dtypes, spec)))
        if size := size or _SIZES.get(spec):
            return np.dtype((np.void, size))
    raise TypeError(f"LogicalTensor: {spec!r} is not a dtype")


def dtype_of(view: Any, itemsize: int) -> np.dtype[Any]:
    """The dtype of a real view, or raw bytes if it does not say."""
    if type(view) is np.ndarray and view.itemsize == itemsize:  # the quick way
        return cast("np.dtype[Any]", view.dtype)
    with suppress(TypeError, ValueError):
        dtype = to_dtype(view.dtype if hasattr(view, "dtype") else memoryview(view).format)
        if dtype.itemsize == itemsize:
            return dtype
    return np.dtype((np.void, itemsize))
