"""The packages that a cluster needs, and their oldest versions that work."""

import importlib
import re

OLDEST = {"distributed": "2025.1.0", "zarr": "3.1.6"}  # as in pyproject.toml


def require(package: str, user: str) -> None:
    """Import a package, or raise an ImportError that says what `user` needs and how to get it."""
    cause: ImportError | None = None
    try:
        version = importlib.import_module(package).__version__
    except ImportError as error:
        problem, cause = f"it cannot be imported ({error})", error
    else:
        # A build from source may know no version, and call it 0.
        if not [0, 99] < _numbers(version) < _numbers(OLDEST[package]):
            return
        problem = f"{version} is installed"
    raise ImportError(
        f"{user} needs {package} {OLDEST[package]} or later, but {problem}; "
        "install it with: pip install 'tensormap-runtime[dask]'"
    ) from cause


def _numbers(version: str) -> list[int]:
    return [*map(int, re.findall(r"\d+", version)[:3])]
