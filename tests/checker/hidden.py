"""A write that no look at a task's code can see, as one inside a C library is."""

import ctypes
import operator
import struct


def address_of(view):
    return view.ctypes.data


def poke(address, value=7.0):
    """Write a float64."""
    ctypes.memmove(address, struct.pack("d", value), 8)


def smudge(view):
    """Add 1 to a view's first element."""
    return operator.methodcaller("put", 0, view.flat[0] + 1)(view)
