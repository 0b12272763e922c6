"""What libraries' functions do to their arguments, as far as their names tell.

A user's function is read to find its writes. A well-known library's is not: much of it is compiled,
and the rest fills caches, which would look like writes. It follows conventions instead (`out=`, a
trailing underscore), and the tables here hold those. Everything goes by name, so that nothing is
imported.
"""

import inspect
import sys
from types import FunctionType
from typing import Any

from tensormap._calls.libraries import defining_class, package_of


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_COVERED = _words("""
    tensormap numpy scipy pandas xarray torch sklearn jax jaxlib ml_dtypes numba dask zarr h5py
    cupy pyarrow polars sympy statsmodels networkx joblib numexpr einops opt_einsum skimage PIL
    imageio matplotlib mpl_toolkits seaborn plotly tqdm rich loguru structlog _pytest
""")

# Functions that write their first argument.
WRITES_FIRST = _words("""
    copyto put put_along_axis putmask place fill_diagonal at shuffle setattr delattr next
    heappush heappop heapify heapreplace heappushpop insort insort_left insort_right
    setitem delitem iadd isub imul itruediv ifloordiv imod ipow imatmul iand ior ixor ilshift
    irshift iconcat memset memmove readinto readinto1 recv_into read_direct Recv Irecv Bcast
    set_fill_value assign_fields_by_name all_reduce Out InOut Reduce
""")
WRITES_SECOND = _words("""
    pack_into readv preadv recursive_fill_fields vector_to_parameters Allreduce Allgather Gather
    Scatter
""")
# With `copy=False`, these write their first argument. Any other function returns a view of it.
WRITES_UNLESS_COPYING = _words("""
    nan_to_num fix_invalid masked_where masked_invalid laplacian safe_sqr binarize normalize scale
    maxabs_scale minmax_scale power_transform quantile_transform robust_scale
""")
# With one of these, a scaler or a layer writes what it is given.
IN_PLACE_SETTINGS = {"copy": False, "copy_X": False, "copy_x": False, "inplace": True}
GENERATOR_KEYWORDS = _words("rng random_state generator")  # drawing from one changes it
OUTPUT_KEYWORDS = _words("out output dst dest")
# Where `out` stands among the arguments of NumPy's functions and methods (the array is first).
OUT_POSITIONS = {"dot": 2, "concatenate": 2, "clip": 3, "take": 3, "choose": 2, "cumsum": 3}

# Functions whose result may share memory with their first argument, and methods likewise.
VIEW_FUNCTIONS = _words("""
    asarray asanyarray ascontiguousarray asfortranarray asarray_chkfinite asmatrix require
    atleast_1d atleast_2d atleast_3d reshape ravel squeeze expand_dims transpose permute_dims
    matrix_transpose swapaxes moveaxis rollaxis flip fliplr flipud rot90 diagonal real imag
    broadcast_to as_strided sliding_window_view frombuffer from_dlpack as_array memoryview
    from_numpy as_tensor unsqueeze narrow select permute movedim flatten unflatten detach
    view_as_real view_as_complex from_buffer masked_array getdata getmask DataArray Variable
    Parameter nullcontext closing In result
""")
VIEW_METHODS = _words("""
    view reshape ravel squeeze transpose swapaxes diagonal getfield __array__ __enter__ cast
    view_as reshape_as unsqueeze permute narrow select expand expand_as unfold unflatten movedim
    moveaxis as_strided t detach numpy contiguous cpu to float double type flatten
    to_numpy isel sel tocsr tocsc tocoo data_as data_ptr untyped_storage result
""")
# Those that give several parts of their first argument, or of their object.
SPLITTING = _words("""
    split array_split hsplit vsplit dsplit tensor_split chunk unbind unstack nditer
    parameters buffers children modules state_dict values
""")
KEYED_PARTS = _words("items named_parameters named_buffers named_children named_modules")
# Attributes that describe an array and are no part of it, and those that are views of all of it.
DESCRIPTIONS = _words("shape size ndim dtype strides itemsize nbytes")
WHOLE_VIEWS = _words("T mT real imag")
# Functions whose result is a number or a new array, and so not a slice.
NUMERIC = _words("""
    len int float round abs divmod index ceil floor arange argsort argmax argmin nonzero where
    flatnonzero searchsorted permutation integers randint randrange randperm array tensor isnan
""")

_CHANGING_METHODS = _words("""
    fill sort put resize partition itemset setfield setflags append appendleft extend extendleft
    insert pop popleft popitem remove discard clear reverse rotate update setdefault subtract add
    move_to_end difference_update intersection_update symmetric_difference_update frombytes
    fromlist setdiag eliminate_zeros sum_duplicates sort_indices prune write_direct isetitem
    fit partial_fit fit_transform fit_predict set_params step zero_grad backward load_state_dict
    add_param_group register_buffer register_parameter add_module train eval seed set_state rvs
    create_dataset create_group create_array require_dataset require_group require_array
    write writelines truncate seek read readline readlines send __next__ __setitem__ __delitem__
    __setattr__ __delattr__ __iadd__ __isub__ __imul__ __itruediv__ __ifloordiv__ __imod__ __ipow__
    __imatmul__ __iand__ __ior__ __ixor__ __ilshift__ __irshift__
""")
# Some classes use these names for methods that return something new.
_AMBIGUOUS = _words("add subtract sort put partition resize eval")
_UNCHANGED_IN = {
    "torch": _AMBIGUOUS - {"eval"},
    "pandas": _words("add subtract append sort eval"),
    "xarray": _words("eval"),
}
_HARMLESS_STATEMENTS = _words("""
    debug info warning error exception critical log print show plot tofile dump flush toarray
    todense wait set acquire release notify notify_all result __exit__ __enter__
""")
_OUTPUT_PREFIXES = ("to_", "save", "print_", "plot_", "check_", "assert_")
_NEVER_CHANGED = _words("""
    pyarrow jax jaxlib polars dask pathlib decimal fractions datetime re
    threading _thread queue _queue logging multiprocessing concurrent asyncio
""")
_IMMUTABLE = (str, bytes, tuple, frozenset, int, float, complex, range)
_MODULE_CASTS = _words("to float double half bfloat16 type apply")
# Methods of arrays and containers that only read. On other objects they surely do the same.
READING_METHODS = _words("""
    all any argmax argmin argsort astype clip conj copy clone count cumprod cumsum dot index item
    keys max mean min nonzero prod repeat round std sum take tobytes tolist trace var format join
    startswith endswith abs sqrt exp log norm
""")


def changes_instance(cls: type, name: str, discarded: bool = False) -> bool:
    """Whether the method `name`, which a library defines, changes an instance of `cls`.

    If the call is `discarded`, it was made for an effect, which is taken to be on the instance.
    """
    owner = defining_class(cls, name)
    if owner is None or issubclass(owner, _IMMUTABLE) or not callable(vars(owner)[name]):
        return False
    package = package_of(owner)
    if owner.__module__.startswith(("numpy.random", "random", "_random")):
        return True
    if package in _NEVER_CHANGED or name in _UNCHANGED_IN.get(package, ()):
        return False
    if package == "torch" and owner.__name__ == "Module" and name in _MODULE_CASTS:
        return True
    if discarded and is_unfamiliar(name):
        return True
    return name in _CHANGING_METHODS or (package == "torch" and is_in_place_name(name))


def may_change_instance(name: str, discarded: bool) -> bool:
    """The best guess for an object of unknown type. A call made for nothing else is a change."""
    if name in _AMBIGUOUS:
        return discarded
    if name in _CHANGING_METHODS or is_in_place_name(name):
        return True
    return discarded and is_unfamiliar(name)


def is_unfamiliar(name: str) -> bool:
    """Whether a method's name tells nothing of what it does."""
    known = _CHANGING_METHODS, _HARMLESS_STATEMENTS, READING_METHODS, WRITES_FIRST, WRITES_SECOND
    is_known = any(name in names for names in known) or name.startswith(_OUTPUT_PREFIXES)
    return not is_known and not is_in_place_name(name)


def writes_first_parameter(fn: FunctionType) -> bool:
    """For a library's function or method that is written in Python."""
    name = fn.__name__
    if fn.__code__.co_varnames[:1] != ("self",):
        return name in WRITES_FIRST or (package_of(fn) == "torch" and is_in_place_name(name))
    package = package_of(fn)
    unchanged = package in _NEVER_CHANGED or name in _UNCHANGED_IN.get(package, ())
    return not unchanged and (name in _CHANGING_METHODS or is_in_place_name(name))


def name_of(function: object) -> str:
    """Its name, if it is a function or a class: another object's may mean anything."""
    named = inspect.isroutine(function) or isinstance(function, type)
    if named or package_of(type(function)) == "numpy":
        return str(getattr(function, "__name__", ""))
    if type(function).__name__ == "fortran":  # f2py's, such as "function daxpy"
        return str(getattr(function, "__name__", "")).rpartition(" ")[2]
    return ""


def is_in_place_name(name: str) -> bool:
    """Torch's convention, and scikit-learn's."""
    return (name.endswith("_") and not name.endswith("__")) or name.startswith("inplace_")


def is_ufunc(function: object) -> bool:
    return type(function).__name__ in ("ufunc", "DUFunc")


def parameter_names(function: object, name: str) -> list[str]:
    """Of the parameters that a library's function takes by position. An unknown one is empty."""
    if is_ufunc(function):
        ufunc: Any = function
        return [""] * ufunc.nin + ["out"] * ufunc.nout
    if name_of(function) == "byteswap":  # which has no signature in older NumPy
        return ["", "inplace"]
    try:
        parameters = inspect.signature(function).parameters.values()  # type: ignore[arg-type]
    except (TypeError, ValueError):
        position = OUT_POSITIONS.get(name) if package_of(function) == "numpy" else None
        return [] if position is None else [""] * position + ["out"]
    return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]


def covers_package(package: str) -> bool:
    """Whether these conventions are all the ways in which the package writes an argument."""
    return package in _COVERED or (package in sys.stdlib_module_names and "ctypes" not in package)


def covers(callee: object) -> bool:
    """The same for a function, a class or a callable object. Other code may write anything."""
    if type(callee).__name__ == "fortran":  # f2py's do not know their module
        wrappers = (sys.modules.get(f"scipy.linalg._f{name}") for name in ("blas", "lapack"))
        return any(getattr(module, name_of(callee), None) is callee for module in wrappers)
    return covers_package(package_of(callee))
