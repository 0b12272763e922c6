"""Which code is a library's, and which the user's own."""

import functools
import importlib.util
import os
import site
import sys
import sysconfig
from importlib.machinery import ModuleSpec
from types import CodeType, FunctionType, ModuleType

_claimed: set[str] = set()  # the folders or files of packages that define tasks
# These are libraries wherever they lie, and `tm.task(np.linalg.solve)` does not change that.
_LARGE_PACKAGES = frozenset(
    [
        "tensormap",
        "numpy",
        "scipy",
        "torch",
        "pandas",
        "xarray",
        "sklearn",
        "jax",
        "numba",
        "dask",
        "zarr",
        "h5py",
    ]
)


def package_of(thing: object) -> str:
    module = getattr(thing, "__module__", None)
    return (module if isinstance(module, str) else type(thing).__module__).partition(".")[0]


def defining_class(cls: type, name: str) -> type | None:
    """The class, among `cls` and its bases, from which its instances get this member."""
    return next((base for base in cls.__mro__ if name in vars(base)), None)


def is_library(thing: type | ModuleType | CodeType) -> bool:
    """Whether `thing` is of the standard library, or of an installed package without tasks."""
    if isinstance(thing, CodeType):
        return _is_library_file(thing.co_filename)
    name = thing.__module__ if isinstance(thing, type) else getattr(thing, "__name__", "")
    module = thing if isinstance(thing, ModuleType) else sys.modules.get(name)
    if name == "__main__":
        return False
    if isinstance(thing, type) and name == "builtins":  # so is one from `exec` with no `__name__`
        return not isinstance(vars(thing).get("__module__"), str)
    package = str(name).partition(".")[0]
    file = getattr(module, "__dict__", {}).get("__file__")
    if file is None and package != name:  # made by an extension module
        file = getattr(sys.modules.get(package), "__dict__", {}).get("__file__")
    if isinstance(file, str):
        return _is_library_file(file)
    return package in sys.stdlib_module_names or package == "tensormap"


def is_users_module(name: str) -> bool:
    """Whether `import name` would give a module of the user's. It imports nothing."""
    package = name.partition(".")[0]
    if isinstance(module := sys.modules.get(package), ModuleType):
        return not is_library(module)
    if (spec := _spec_of(package)) is None:
        return False
    files = [spec.origin] if spec.has_location else spec.submodule_search_locations or ()
    return any(not _is_library_file(str(file)) for file in files)


def is_installed(name: str) -> bool:
    package = name.partition(".")[0]
    return package in sys.modules or _spec_of(package) is not None


def claim(fn: object) -> bool:
    """Treat the package that defines `fn` as the user's own. True if until now it was not."""
    if not isinstance(fn, FunctionType) or not is_library(fn.__code__):
        return False
    package = str(fn.__globals__.get("__name__")).partition(".")[0]
    if package in sys.stdlib_module_names or package in _LARGE_PACKAGES:
        return False
    module = vars(sys.modules[package]) if package in sys.modules else {}
    folders = [os.path.join(folder, "") for folder in module.get("__path__", ())]
    _claimed.update(folders or [fn.__code__.co_filename])
    return True


def _spec_of(package: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return None


def _is_library_file(file: str) -> bool:
    installed = os.path.normcase(file).startswith(_library_folders()) or file.startswith("<frozen ")
    return (installed or _is_of_large_package(file)) and not file.startswith(tuple(_claimed))


def _is_of_large_package(file: str) -> bool:
    """Wherever it is installed. To follow the methods of pandas as the user's would not end."""
    packages = (getattr(sys.modules.get(name), "__dict__", {}) for name in _LARGE_PACKAGES)
    folders = (folder for package in packages for folder in package.get("__path__", ()))
    return any(file.startswith(os.path.join(folder, "")) for folder in folders)


@functools.cache
def _library_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = {paths[key] for key in ("stdlib", "platstdlib", "purelib", "platlib")}
    folders.update(site.getsitepackages(), [os.path.dirname(os.path.dirname(__file__))])
    folders -= {sys.prefix, sys.base_prefix}  # Windows lists them, and programs may live there
    folders.update(p for p in sys.path if os.path.basename(p) in ("site-packages", "dist-packages"))
    return tuple(os.path.normcase(os.path.join(folder, "")) for folder in folders)
