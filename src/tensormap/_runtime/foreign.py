"""`tm.native`: C function pointers as tasks. This reads their signatures; foreign.cpp calls."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensormap._calls.record import bind
from tensormap._layout.storage import HOST
from tensormap._native.layout import parts_of
from tensormap._native.runtime import ForeignFunction, current_scope
from tensormap._runtime.inline import announce_writes, run


class CType(NamedTuple):
    """As in foreign.cpp."""

    kind: str
    size: int
    target: "np.dtype[Any] | None" = None
    check: Callable[[Any], object] | None = None


_VOID, _POINTER = CType("v", 0), CType("p", 8)


def native(f: Any) -> Callable[..., Any]:
    """Make a task function of a C function pointer: from ctypes, cffi or a Numba `cfunc`.

    Its tasks run without the GIL. Arguments follow the C signature: an array is passed as the
    address of its first element, and its dtype must be the pointer's; numbers are passed by value.
    The function must keep within the views that it is given.

    >>> import ctypes
    >>> memset = tm.native(ctypes.memset)
    >>> a = np.zeros(4, np.uint8)
    >>> with tm.Runtime():
    ...     _ = memset(tm.Out(a[:2]), 7, 2)
    >>> a
    array([7, 7, 0, 0], dtype=uint8)
    """
    if isinstance(f, NativeFunction):
        return f
    pointer = getattr(f, "ctypes", None) if hasattr(f, "native_name") else f  # Numba's
    name = str(getattr(f, "__name__", "a native function"))
    cffi = sys.modules.get("_cffi_backend")
    if isinstance(pointer, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        address, result, parameters = _read_ctypes(pointer, name)
    elif cffi and isinstance(f, cffi.FFI.CData) and cffi.typeof(f).kind == "function":
        name = cffi.typeof(f).cname
        address, result, parameters = _read_cffi(f, cffi.FFI())
    else:
        raise TypeError(
            "native: expected a ctypes function, a cffi function pointer or a Numba cfunc, "
            f"but got {type(f).__name__}"
        )
    if not address:
        raise ValueError("native: the function pointer is null")
    return NativeFunction(f, name, address, result, parameters)


class NativeFunction(ForeignFunction):
    """Like a `@tm.task` function: a call is submitted inside a `with` block, and runs outside."""

    def __init__(
        self, source: Any, name: str, address: int, result: CType, parameters: list[CType]
    ) -> None:
        super().__init__(name, address, result, parameters, _as_array)
        self.__name__ = name
        self._source = source  # it owns the code

    def __call__(self, *args: Any) -> Any:
        scope = current_scope()
        if scope is not None:
            return scope.submit(self, *args)
        call = bind(lambda *values: self._call(values), args, {}, only_marks=True)
        result = run(call)
        announce_writes(call)
        return result

    def __reduce__(self) -> Any:
        raise TypeError(f"{self.__name__} is a C function pointer, valid in this process alone")


def _as_array(value: Any) -> Any:
    """The NumPy array over a view's memory. Anything else comes back as it is."""
    if isinstance(value, ctypes._Pointer | ctypes.c_void_p | ctypes.c_char_p):
        raise TypeError(
            "native: a pointer has no extent to track; pass the array that it points to"
        )
    try:
        if any(storage[0] != HOST for storage, *_ in parts_of(value)[:1]):
            return value
    except TypeError:  # it is no view
        return value
    if hasattr(value, "__dlpack__"):
        return np.from_dlpack(value.detach() if hasattr(value, "detach") else value)
    return np.asarray(memoryview(value))


def _scalar(dtype: Any) -> CType | None:
    if dtype is None or dtype.kind not in "biuf" or dtype.itemsize > 8:
        return None
    return CType(dtype.kind, dtype.itemsize)


def _unsupported(what: Any) -> TypeError:
    return TypeError(f"native: only numbers and pointers can be passed or returned, not {what}")


def _read_ctypes(pointer: Any, name: str) -> tuple[int | None, CType, list[CType]]:
    if pointer.argtypes is None:
        raise TypeError(f"native: {name} has no signature; set its argtypes and restype first")
    if pointer._flags_ & ctypes._FUNCFLAG_PYTHONAPI:  # type: ignore[attr-defined]
        raise TypeError(f"native: {name} comes from a PyDLL or PYFUNCTYPE, so it needs the GIL")
    result = _VOID if pointer.restype is None else _from_ctypes(pointer.restype)
    address = ctypes.cast(pointer, ctypes.c_void_p).value
    return address, result, [_from_ctypes(kind) for kind in pointer.argtypes]


def _from_ctypes(kind: Any) -> CType:
    code = getattr(kind, "_type_", None)
    if hasattr(kind, "_dtype_"):  # NumPy's ndpointer, which may ask for a shape and flags too
        return CType("p", 8, kind._dtype_, kind.from_param)
    if code in ("P", "z"):  # void * and char *
        return _POINTER
    if isinstance(kind, type) and issubclass(kind, ctypes._Pointer):
        target = _ctypes_dtype(code)
        return CType("p", 8, target if _scalar(target) else None)
    if scalar := _scalar(_ctypes_dtype(kind)):
        return scalar
    raise _unsupported(getattr(kind, "__name__", kind))


def _ctypes_dtype(kind: Any) -> "np.dtype[Any] | None":
    code = getattr(kind, "_type_", None)
    return np.dtype(code) if isinstance(code, str) and code in "?bBhHiIlLqQfd" else None


def _read_cffi(pointer: Any, ffi: Any) -> tuple[int | None, CType, list[CType]]:
    signature = ffi.typeof(pointer)
    if signature.ellipsis:
        raise TypeError(f"native: {signature.cname} takes a variable number of arguments")
    result, *parameters = (_from_cffi(kind, ffi) for kind in (signature.result, *signature.args))
    return int(ffi.cast("uintptr_t", pointer)), result, parameters


def _from_cffi(kind: Any, ffi: Any) -> CType:
    if kind.kind == "void":
        return _VOID
    if kind.kind == "pointer":
        return _POINTER if kind.item.cname == "char" else CType("p", 8, _cffi_dtype(kind.item, ffi))
    if scalar := _scalar(_cffi_dtype(kind, ffi)):
        return scalar
    raise _unsupported(kind.cname)


def _cffi_dtype(kind: Any, ffi: Any) -> "np.dtype[Any] | None":
    if kind.kind not in ("primitive", "enum") or "complex" in kind.cname.lower():
        return None
    if kind.cname in ("float", "double", "long double"):
        return np.dtype(f"f{ffi.sizeof(kind)}")
    if kind.cname == "_Bool":
        return np.dtype(bool)
    return np.dtype(f"{'i' if int(ffi.cast(kind, -1)) < 0 else 'u'}{ffi.sizeof(kind)}")
