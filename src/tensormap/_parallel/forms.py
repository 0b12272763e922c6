"""The NumPy functions and methods that can be fused, each in terms of a few native forms.

A function here takes the arguments of the call, and gives a form, or None to leave the call to
NumPy. It raises TypeError for arguments that it does not know. It must not read an array, whose
contents may be pending, nor run any code of the user's.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensormap._native.fused import Node
from tensormap._parallel.rules import CLIP, NUMPY_UFUNCS

# `kind` is the `Form` of native/bindings/fused/calls.cpp.


class Apply(NamedTuple):
    function: Any  # a ufunc, or np.where
    operands: tuple[Any, ...]
    out: Any = None
    kind: int = 0


class Convert(NamedTuple):
    operand: Any
    type: int
    order: str
    kind: int = 1


class Fill(NamedTuple):
    target: Any
    value: Any
    kind: int = 2


class Reduce(NamedTuple):
    ufunc: np.ufunc
    operand: Any
    axes: int  # a bit for each
    keepdims: bool
    sample: Any  # an array of the type that it is done in
    chunk: int  # NumPy reduces a run this many elements at a time
    finish: Callable[[Any], Any] | None = None
    kind: int = 3


Form = Apply | Convert | Fill | Reduce | None

_UNBOUNDED = 2**63 - 1
# Before 2.3, a reduction is cut into buffers even if it needs no cast.
_ALWAYS_BUFFERS = np.lib.NumpyVersion(np.__version__) < "2.3.0"


def describe(function: Any, /, *args: Any, **kwargs: Any) -> Form:
    try:
        if isinstance(function, np.ufunc):
            return _ufunc(function, *args, **kwargs)
        if function in DESCRIBED:
            return DESCRIBED[function](*args, **kwargs)
        method = _UFUNC_METHODS.get(function.__name__)
        return method(function.__self__, *args, **kwargs) if method else None
    except TypeError:
        return None


def _require(condition: object) -> None:
    if not condition:
        raise TypeError


def _require_array(value: object) -> None:
    _require(type(value) in (np.ndarray, Node))


def _numeric_dtype(value: Any) -> np.dtype[Any]:
    _require(type(value) in (type, str) or isinstance(value, np.dtype))
    dtype: np.dtype[Any] = np.dtype(value)
    _require(dtype.kind in "biufc" and dtype.isnative and dtype.metadata is None)
    return dtype


def _applied(function: Any, operands: tuple[Any, ...], out: Any) -> Form:
    if type(out) is tuple and len(out) == 1:
        (out,) = out
    _require(out is None or type(out) is np.ndarray)
    return Apply(function, operands, out)


def _ufunc(ufunc: np.ufunc, /, *args: Any, **kwargs: Any) -> Form:
    outs = [*args[ufunc.nin :], *kwargs.values()]
    _require(len(args) >= ufunc.nin and len(outs) == 1 and kwargs.keys() <= {"out"})
    _require(kwargs or type(outs[0]) is not tuple)
    return _applied(ufunc, args[: ufunc.nin], outs[0])


def _where(condition: Any, x: Any, y: Any, /) -> Form:
    return Apply(np.where, (condition, x, y))


def _abs(x: Any, /) -> Form:
    return Apply(np.absolute, (x,))


def _clip_method(a: Any, /, min: Any = None, max: Any = None, out: Any = None) -> Form:
    _require_array(a)
    _require(min is not None or max is not None)
    if min is None:
        return _applied(np.minimum, (a, max), out)
    if max is None:
        return _applied(np.maximum, (a, min), out)
    return _applied(CLIP, (a, min, max), out)


def _clip(a: Any, a_min: Any, a_max: Any, out: Any = None) -> Form:
    return _clip_method(a, a_min, a_max, out)


def _astype(a: Any, /, dtype: Any, order: Any = "K", *, copy: Any = True) -> Form:
    _require_array(a)
    _require(type(order) is str and order in ("C", "F", "A", "K") and type(copy) is bool)
    dtype = _numeric_dtype(dtype)
    return Convert(a, dtype.num, order) if copy or dtype != a.dtype else None


def _copy_method(a: Any, /, order: Any = "C") -> Form:
    _require_array(a)
    return _astype(a, a.dtype, order)


def _copy(a: Any, order: Any = "K") -> Form:
    return _copy_method(a, order)


def _fill(a: Any, value: Any, /) -> Form:
    _require(type(a) is np.ndarray and type(value) not in (np.ndarray, Node))
    return Fill(a, value)


def _ufunc_outer(ufunc: np.ufunc, a: Any, b: Any, /, *, out: Any = None) -> Form:
    _require(ufunc.nin == 2 and type(a) is type(b) is np.ndarray and a.ndim + b.ndim <= 8)
    return _applied(ufunc, (a[(..., *[None] * b.ndim)], b), out)


def _outer(a: Any, b: Any, out: Any = None) -> Form:
    # Flattening any other array would read it.
    _require(all(type(x) is np.ndarray and (x.ndim == 1 or x.flags.c_contiguous) for x in (a, b)))
    return _ufunc_outer(np.multiply, a.reshape(-1), b.reshape(-1), out=out)


def _axes(a: Any, axis: Any) -> list[int]:
    _require_array(a)
    if axis is None:
        return list(range(a.ndim))
    axes = axis if type(axis) is tuple else (axis,)
    _require(all(type(axis) is int and -a.ndim <= axis < a.ndim for axis in axes))
    _require(len({axis % a.ndim for axis in axes}) == len(axes))
    return [axis % a.ndim for axis in axes]


@functools.cache
def _reduction_sample(ufunc: np.ufunc, source: str, dtype: str | None) -> Any:
    """NumPy sums small integers in a wider type, for one.

    The types are characters, since the dtypes of `long` and `long long` may be equal as keys.
    """
    _require(dtype is None or np.can_cast(source, dtype))
    return ufunc.reduce(np.ones(1, source), dtype=dtype, keepdims=True)


def _reduce(
    ufunc: np.ufunc, a: Any, /, axis: Any = 0, dtype: Any = None, *, keepdims: Any = False
) -> Reduce:
    _require(ufunc in _REDUCIBLE and type(keepdims) is bool)
    axes = _axes(a, axis)
    wanted = None if dtype is None else _numeric_dtype(dtype).char
    sample = _reduction_sample(ufunc, _numeric_dtype(a.dtype).char, wanted)
    # On a mask that exists, NumPy stops at the first element that decides.
    _require(
        not (a.dtype == sample.dtype == bool and type(a) is np.ndarray and len(axes) == a.ndim)
    )
    chunk = np.getbufsize() if _ALWAYS_BUFFERS or sample.dtype != a.dtype else _UNBOUNDED
    return Reduce(ufunc, a, sum(1 << axis for axis in axes), keepdims, sample, chunk)


def _sum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Form:
    return _reduce(np.add, a, axis, dtype, keepdims=keepdims)


def _extreme(ufunc: np.ufunc, /, a: Any, axis: Any = None, *, keepdims: Any = False) -> Form:
    return _reduce(ufunc, a, axis, keepdims=keepdims)


def _mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Form:
    count = np.intp(math.prod([a.shape[axis] for axis in _axes(a, axis)]))
    half = dtype is None and a.dtype == np.float16
    if dtype is None and (half or a.dtype.kind in "biu"):
        dtype = np.float32 if half else np.float64

    def divide(total: Any) -> Any:
        if not isinstance(total, np.ndarray):
            return (np.float16 if half else total.dtype.type)(total / count)
        np.divide(total, count, out=total, casting="unsafe")
        return total.astype(np.float16) if half else total

    return _reduce(np.add, a, axis, dtype, keepdims=keepdims)._replace(finish=divide)


_max, _min, _any, _all = (
    functools.partial(_extreme, ufunc)
    for ufunc in (np.maximum, np.minimum, np.logical_or, np.logical_and)
)
_REDUCIBLE = {np.add, np.maximum, np.minimum, np.logical_or, np.logical_and}
_UFUNC_METHODS: dict[str, Callable[..., Form]] = {"outer": _ufunc_outer, "reduce": _reduce}

DESCRIBED: dict[object, Callable[..., Form]] = {
    abs: _abs,
    np.where: _where,
    np.outer: _outer,
    np.clip: _clip,
    np.ndarray.clip: _clip_method,
    np.copy: _copy,
    np.ndarray.copy: _copy_method,
    np.ndarray.astype: _astype,
    np.ndarray.fill: _fill,
    **dict.fromkeys((np.sum, np.ndarray.sum), _sum),
    **dict.fromkeys((np.mean, np.ndarray.mean), _mean),
    **dict.fromkeys((np.max, np.amax, np.ndarray.max), _max),
    **dict.fromkeys((np.min, np.amin, np.ndarray.min), _min),
    **dict.fromkeys((np.any, np.ndarray.any), _any),
    **dict.fromkeys((np.all, np.ndarray.all), _all),
}

# Given numbers, these run no other code, so pending statements need not wait for them.
PURE = (
    *(range, len, abs, min, max, int, float, complex, bool, round, divmod, pow, slice),
    *(np.float32, np.float64),
    *(function for function in vars(math).values() if isinstance(function, type(len))),
    *NUMPY_UFUNCS,
)
