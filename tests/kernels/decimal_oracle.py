"""The accuracy of float64 gradients, in decimal arithmetic: for systems with no wider float."""

import decimal
import math
import sys

import numpy as np

_exact = np.frompyfunc(decimal.Decimal, 1, 1)
_MOST_CHECKED = 200  # elements of a gradient


def check_float64(got, index, dy, x1, x2):
    """Asserts the accuracy of gradient `index`, for a sample of its elements."""
    numbers = np.broadcast_to(np.arange(got.size).reshape(got.shape), dy.shape)
    for number in np.random.default_rng(0).permutation(got.size)[:_MOST_CHECKED]:
        value = decimal.Decimal(float(got.flat[number]))
        with decimal.localcontext(prec=40, traps=[]):
            p, q, r = (
                _exact(np.broadcast_to(a, dy.shape)[numbers == number]) for a in (dy, x1, x2)
            )
            terms = p / r if index == 0 else p * q * -1 / (r * r)
            exact = sum(terms, decimal.Decimal(0))
            if not exact.is_finite():
                assert value.is_nan() if exact.is_nan() else value == exact, (value, exact)
                continue
            largest = decimal.Decimal(sys.float_info.max)
            ulp = decimal.Decimal(math.ulp(min(abs(exact), largest)))
            of_terms = 4 * decimal.Decimal(sys.float_info.epsilon) * sum(abs(terms))
            allowed = 3 * ulp if got.size == dy.size else ulp + of_terms
            # Infinity counts as any value of its sign beyond the largest finite one.
            error = largest - exact * (1 if value > 0 else -1)
            error = error if value.is_infinite() else abs(value - exact)
            assert error <= allowed, f"got {value:.17g}, but the exact value is {exact:.17g}"
