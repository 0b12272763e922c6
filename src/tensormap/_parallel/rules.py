"""Plans one operation: which of NumPy's inner loops it calls, on which types, and with what care.

The native side asks once for each function and combination of operand types. Wherever NumPy's
versions differ, the answer comes from trying NumPy on samples, not from a copy of its logic.
"""

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensormap._native.fused import SMALL, Node


class Rule(NamedTuple):
    ufunc: np.ufunc | None  # None for np.where
    name: str  # in warnings
    loop: int  # its index in the ufunc's table
    inputs: tuple[int, ...]  # dtype numbers; fewer than the operands if an exponent is implied
    output: int
    cost: int  # for one element, in the unit of `Thresholds`
    arithmetic: int = 0  # `Arithmetic`, if our own loop may stand in
    sensitive: bool = False  # its last bits may depend on the strides
    needs_dense: bool = False  # on any stride but the item's size
    has_scalar_path: bool = False  # and on whether an operand after the first is repeated
    needs_natural_exponent: bool = False
    foreign: bool = False  # its loop may raise a Python exception
    watch_zeros: bool = False  # which of 0.0 and -0.0 it gives depends on the position
    quiet: bool = False  # it leaves no floating-point exception
    reuses_left: bool = False  # NumPy writes the result over that operand, if it is a temporary
    reuses_right: bool = False


# For each operator: its ufunc, and the same operator on two calls, whose results are temporaries.
_OPERATORS: dict[object, tuple[np.ufunc, Callable[[Any, Any], Any] | None]] = {
    operator.add: (np.add, lambda a, b: a() + b()),
    operator.sub: (np.subtract, lambda a, b: a() - b()),
    operator.mul: (np.multiply, lambda a, b: a() * b()),
    operator.truediv: (np.divide, lambda a, b: a() / b()),
    operator.floordiv: (np.floor_divide, lambda a, b: a() // b()),
    operator.mod: (np.remainder, lambda a, b: a() % b()),
    operator.lshift: (np.left_shift, lambda a, b: a() << b()),
    operator.rshift: (np.right_shift, lambda a, b: a() >> b()),
    operator.and_: (np.bitwise_and, lambda a, b: a() & b()),
    operator.or_: (np.bitwise_or, lambda a, b: a() | b()),
    operator.xor: (np.bitwise_xor, lambda a, b: a() ^ b()),
    operator.pow: (np.power, None),
    operator.matmul: (np.matmul, None),
    operator.neg: (np.negative, None),
    operator.pos: (np.positive, None),
    operator.invert: (np.invert, None),
    operator.lt: (np.less, None),
    operator.le: (np.less_equal, None),
    operator.gt: (np.greater, None),
    operator.ge: (np.greater_equal, None),
    operator.eq: (np.equal, None),
    operator.ne: (np.not_equal, None),
}
# What Python turns a comparison into when a plain number is on its left.
_REFLECTED = {
    operator.lt: "greater",
    operator.le: "greater_equal",
    operator.gt: "less",
    operator.ge: "less_equal",
}
_COMPARISONS = {"equal", "not_equal", *_REFLECTED.values()}
_REUSED_FROM = 256 << 10  # bytes
_BRANCH_COST = 24  # np.where branches at each element

_ARITHMETIC = ["", "add", "subtract", "multiply", "divide", "negative", "square"]
# Functions with one right answer, for complex and for real numbers.
_EXACT_COMPLEX = _COMPARISONS | {
    "add", "subtract", "negative", "positive", "conjugate", "isnan", "isinf", "isfinite",
    "logical_and", "logical_or", "logical_xor", "logical_not", "maximum", "minimum", "_ones_like",
}  # fmt: skip
_EXACT_REAL = _EXACT_COMPLEX | {
    "multiply", "divide", "square", "sqrt", "reciprocal", "absolute", "fabs", "floor", "ceil",
    "trunc", "rint", "sign", "signbit", "copysign", "floor_divide", "remainder", "fmod",
    "heaviside", "nextafter", "spacing", "fmax", "fmin",
}  # fmt: skip
_SLOW = {"floor_divide", "remainder", "fmod", "gcd", "lcm", "power"}
_QUIET = _EXACT_COMPLEX | {"multiply", "bitwise_and", "bitwise_or", "bitwise_xor", "invert", "clip"}
_LIGHT = {"multiply", "square", "clip", "absolute"}


class _Spy(np.ndarray[Any, Any]):
    """Gives the ufunc that an operator calls, and its inputs."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **_: Any) -> Any:
        return ufunc, inputs


CLIP: np.ufunc = np.zeros(1).view(_Spy).clip(0.0, 1.0)[0]  # it has no public name
NUMPY_UFUNCS = frozenset({CLIP, *(f for f in vars(np).values() if isinstance(f, np.ufunc))})


def rule_for(function: Any, operands: Sequence[Any]) -> Rule | str | None:
    """A rule, or why there is none. None for a ufunc of unknown origin.

    Only the types of the operands may be looked at, and the value of an exponent.
    """
    ufunc, on_temporaries = _OPERATORS.get(function, (function, None))
    foreign = isinstance(ufunc, np.ufunc) and ufunc not in NUMPY_UFUNCS
    if foreign and getattr(sys.modules.get("scipy.special"), ufunc.__name__, None) is not ufunc:
        return None
    if getattr(ufunc, "signature", None):
        return "matrix products run as written, on BLAS's own threads"
    if getattr(ufunc, "nout", 1) != 1:
        return "it has several results"
    if not any(getattr(operand, "ndim", 0) for operand in operands):
        return SMALL
    samples = [_sample(operand, 0) for operand in operands]
    if function is operator.pow and _is_array(operands[0]) and np.ndim(samples[1]) == 0:
        if _is_array(operands[1]):
            return "NumPy picks a loop by the value of its exponent, which is an array"
        exponent = operands[1]
        if isinstance(exponent, np.bool):
            return "NumPy may warn of a boolean exponent"
        # Some versions call another ufunc for these. The sample 3 stands for all the others.
        real = exponent.real if type(exponent) is int else float(exponent.real)
        samples[1] = exponent if real in (-1, 0, 0.5, 1, 2) else type(exponent)(3)
    try:
        output = function(*samples).dtype
        if function is np.where:
            types = np.dtype(bool).num, output.num, output.num
            return Rule(None, "cast", 0, types, output.num, _BRANCH_COST + output.itemsize)
        if function is operator.pow and _is_array(samples[0]):
            ufunc, inputs = samples[0].view(_Spy) ** samples[1]
            samples = list(inputs)
        dtypes = _resolve(ufunc, samples)
    except (TypeError, ValueError, ArithmeticError):
        return "NumPy refuses these types"
    loop = _find_loop(ufunc, dtypes)
    if loop is None or dtypes[-1] != output:
        return f"{ufunc.__name__} has no public loop for these types"
    rule = _describe_loop(ufunc, loop, dtypes[:-1], output, foreign)
    if function in _REFLECTED and type(operands[0]) in (bool, int, float, complex):
        rule = rule._replace(name=_REFLECTED[function])
    if on_temporaries and (rule.sensitive or all(np.ndim(sample) for sample in samples)):
        left, right = (_reuses(on_temporaries, operands, side) for side in (0, 1))
        rule = rule._replace(reuses_left=left, reuses_right=right)
    return rule


def _is_array(operand: object) -> bool:
    return isinstance(operand, (np.ndarray, Node))


def _sample(operand: Any, size: int) -> Any:
    if _is_array(operand):
        return np.ones(size if operand.ndim else (), operand.dtype)
    return type(operand)(1)


def _resolve(ufunc: np.ufunc, samples: Sequence[Any]) -> tuple[np.dtype[Any], ...]:
    """The types of the loop that `ufunc` would call. Python's numbers have no type of their own."""
    types: list[Any] = [
        type(sample) if type(sample) in (int, float, complex) else np.asarray(sample).dtype
        for sample in samples
    ]
    return ufunc.resolve_dtypes((*types, None))


def _find_loop(ufunc: np.ufunc, dtypes: Sequence[np.dtype[Any]]) -> int | None:
    if any(dtype.kind not in "biufc" for dtype in dtypes):
        return None
    chars = "".join(dtype.char for dtype in dtypes)
    signature = f"{chars[:-1]}->{chars[-1]}"
    return ufunc.types.index(signature) if signature in ufunc.types else None


def _describe_loop(
    ufunc: np.ufunc,
    loop: int,
    inputs: Sequence[np.dtype[Any]],
    output: np.dtype[Any],
    foreign: bool,
) -> Rule:
    name = "" if foreign else ufunc.__name__
    first = inputs[0]
    exact = first.kind in "biu" or name in (_EXACT_COMPLEX if first.kind == "c" else _EXACT_REAL)
    cost = max(dtype.itemsize for dtype in (*inputs, output))
    if foreign or name in _SLOW or first.char in "egG":
        cost = 40 * max(cost, 4) if foreign else 12 * max(cost, 4)
    elif not exact:
        cost *= 2 if name in _LIGHT else 12
    elif name in ("divide", "sqrt", "reciprocal"):
        cost *= 2
    sensitive = not exact and not foreign
    return Rule(
        ufunc,
        ufunc.__name__,
        loop,
        tuple(dtype.num for dtype in inputs),
        output.num,
        cost,
        arithmetic=_ARITHMETIC.index(name) if name in _ARITHMETIC and first.char in "fd" else 0,
        sensitive=sensitive,
        needs_dense=sensitive and first.char == "e" and name not in _LIGHT,
        has_scalar_path=sensitive and name in ("power", "clip"),
        needs_natural_exponent=name == "power" and first.kind == "i",
        foreign=foreign,
        quiet=name in _QUIET
        if first.kind in "biu"
        else name in _COMPARISONS and first.char in "fd",
        watch_zeros=name in ("fmax", "fmin") and first.char in "fd",
    )


def _reuses(on_temporaries: Callable[[Any, Any], Any], operands: Sequence[Any], side: int) -> bool:
    """Whether the operator's result is its operand on that side, when only that is a temporary."""
    if not getattr(operands[side], "ndim", 0):
        return False
    size = _REUSED_FROM // operands[side].dtype.itemsize
    kept = _sample(operands[1 - side], size)
    identities = []

    def temporary() -> Any:
        array = _sample(operands[side], size)
        identities.append(id(array))
        return array

    makers = (temporary, lambda: kept) if side == 0 else (lambda: kept, temporary)
    try:
        return id(on_temporaries(*makers)) == identities[0]
    except TypeError:  # it tries even when the result has another type, as for booleans under //
        return True
