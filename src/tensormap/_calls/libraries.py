"""Which code is a library's, and what its well-known functions do to their arguments.

A user's function is read to find its writes. A library's is not: much of it is compiled, and the
rest fills caches, which would look like writes. Libraries follow conventions instead (`out=`, a
trailing underscore), and the tables here hold those. Everything goes by name, so that nothing is
imported.
"""

import functools
import inspect
import os
import re
import site
import sys
import sysconfig
from types import CodeType, FunctionType, ModuleType
from typing import Any

_claimed: set[str] = set()  # the folders or files of packages that define tasks
_WRITING_MARK = re.compile(r"\b(InOut|Out|Reduce)\b")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Functions that write their first argument.
WRITES_FIRST = _words("""
    copyto put put_along_axis putmask place fill_diagonal at shuffle setattr delattr next
    heappush heappop heapify heapreplace heappushpop insort insort_left insort_right
    setitem delitem iadd isub imul itruediv ifloordiv imod ipow imatmul iand ior ixor ilshift
    irshift iconcat memset memmove readinto readinto1 recv_into read_direct Recv Irecv Bcast
    inplace_column_scale inplace_row_scale inplace_swap_row inplace_swap_column
    Out InOut Reduce
""")
WRITES_SECOND = _words("pack_into vector_to_parameters Allreduce Allgather Gather Scatter")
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
    debug info warning error exception critical log print show plot tofile save dump to_csv
    wait set acquire release notify notify_all result __exit__ __enter__
""")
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


def changes_instance(cls: type, name: str) -> bool:
    """Whether the method `name`, which a library defines, changes an instance of `cls`."""
    owner = next((base for base in cls.__mro__ if name in vars(base)), None)
    if owner is None or issubclass(owner, _IMMUTABLE) or not callable(vars(owner)[name]):
        return False
    package = package_of(owner)
    if owner.__module__.startswith(("numpy.random", "random", "_random")):
        return True
    if package in _NEVER_CHANGED or name in _UNCHANGED_IN.get(package, ()):
        return False
    if package == "torch" and owner.__name__ == "Module" and name in _MODULE_CASTS:
        return True
    return name in _CHANGING_METHODS or (package == "torch" and is_in_place_name(name))


def may_change_instance(name: str, discarded: bool) -> bool:
    """The best guess for an object of unknown type. A call made for nothing else is a change."""
    if name in _AMBIGUOUS:
        return discarded
    if name in _CHANGING_METHODS or is_in_place_name(name):
        return True
    return discarded and name not in _HARMLESS_STATEMENTS and name not in WRITES_FIRST


def writes_first_parameter(fn: FunctionType) -> bool:
    """For a library's function or method that is written in Python."""
    name = fn.__name__
    if fn.__code__.co_varnames[:1] != ("self",):
        return name in WRITES_FIRST or (package_of(fn) == "torch" and is_in_place_name(name))
    package = package_of(fn)
    unchanged = package in _NEVER_CHANGED or name in _UNCHANGED_IN.get(package, ())
    return not unchanged and (name in _CHANGING_METHODS or is_in_place_name(name))


def is_marked_written(fn: FunctionType, parameter: str) -> bool:
    """Whether the parameter is annotated `Out` or `InOut`."""
    if sys.version_info >= (3, 14):  # annotations are evaluated now, and may name the unknown
        import annotationlib

        annotations = annotationlib.get_annotations(fn, format=annotationlib.Format.FORWARDREF)
    else:
        annotations = fn.__annotations__
    return bool(_WRITING_MARK.search(str(annotations.get(parameter, ""))))


def name_of(function: object) -> str:
    """Its name, if it is a function or a class: another object's may mean anything."""
    named = inspect.isroutine(function) or isinstance(function, type)
    if named or package_of(type(function)) == "numpy":
        return str(getattr(function, "__name__", ""))
    if type(function).__name__ == "fortran":  # f2py's, such as "function daxpy"
        return str(getattr(function, "__name__", "")).rpartition(" ")[2]
    return ""


def is_in_place_name(name: str) -> bool:
    """Torch's convention."""
    return name.endswith("_") and not name.endswith("__")


def output_positions(function: object, name: str) -> range:
    """Which positional arguments of a library's function are outputs."""
    if type(function).__name__ == "ufunc":
        ufunc: Any = function
        return range(ufunc.nin, ufunc.nargs)
    try:
        parameters = inspect.signature(function).parameters.values()  # type: ignore[arg-type]
    except (TypeError, ValueError):
        position = OUT_POSITIONS.get(name) if package_of(function) == "numpy" else None
    else:
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        position = next((i for i, name in enumerate(names) if name in OUTPUT_KEYWORDS), None)
    return range(0) if position is None else range(position, position + 1)


def is_foreign_function(function: object) -> bool:
    """Whether this calls C through ctypes or cffi, where nothing says what is written."""
    return any(base.__module__ in ("_ctypes", "_cffi_backend") for base in type(function).__mro__)


def package_of(thing: object) -> str:
    module = getattr(thing, "__module__", None)
    return (module if isinstance(module, str) else type(thing).__module__).partition(".")[0]


def is_library(thing: type | ModuleType | CodeType) -> bool:
    """Whether `thing` is of the standard library, or of an installed package without tasks."""
    if isinstance(thing, CodeType):
        return _is_library_file(thing.co_filename)
    name = thing.__module__ if isinstance(thing, type) else getattr(thing, "__name__", "")
    module = thing if isinstance(thing, ModuleType) else sys.modules.get(name)
    if name == "__main__":
        return False
    if isinstance(thing, type) and name == "builtins":  # so is one from `exec` with no `__name__`
        return "__module__" not in vars(thing)
    package = str(name).partition(".")[0]
    file = getattr(module, "__dict__", {}).get("__file__")
    if file is None and package != name:  # made by an extension module
        file = getattr(sys.modules.get(package), "__dict__", {}).get("__file__")
    if isinstance(file, str):
        return _is_library_file(file)
    return package in sys.stdlib_module_names or package == "tensormap"


def claim(fn: object) -> bool:
    """Treat the package that defines `fn` as the user's own. True if until now it was not."""
    if not isinstance(fn, FunctionType) or not is_library(fn.__code__):
        return False
    package = str(fn.__globals__.get("__name__")).partition(".")[0]
    if package in sys.stdlib_module_names or package in _NEVER_CLAIMED:
        return False
    module = vars(sys.modules[package]) if package in sys.modules else {}
    folders = [os.path.join(folder, "") for folder in module.get("__path__", ())]
    _claimed.update(folders or [fn.__code__.co_filename])
    return True


# `tm.task(np.linalg.solve)` makes a task of a library's function, not a program of the library.
_NEVER_CLAIMED = _words(
    "tensormap numpy scipy torch pandas xarray sklearn jax numba dask zarr h5py"
)


def _is_library_file(file: str) -> bool:
    installed = os.path.normcase(file).startswith(_library_folders()) or file.startswith("<frozen ")
    return installed and not file.startswith(tuple(_claimed))


@functools.cache
def _library_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = {paths[key] for key in ("stdlib", "platstdlib", "purelib", "platlib")}
    folders.update(site.getsitepackages(), [os.path.dirname(os.path.dirname(__file__))])
    folders -= {sys.prefix, sys.base_prefix}  # Windows lists them, and programs may live there
    folders.update(p for p in sys.path if os.path.basename(p) in ("site-packages", "dist-packages"))
    return tuple(os.path.normcase(os.path.join(folder, "")) for folder in folders)
