"""What the caller's surroundings ask of fused statements, and their floating-point warnings."""

import functools
import sys
import warnings

import numpy as np

from tensormap._native.runtime import in_task
from tensormap._parallel import tiles
from tensormap._parallel.twins import Place

# In the order of NumPy's bits for them, which is also that of its warnings.
_EXCEPTIONS = {
    "divide": "divide by zero",
    "over": "overflow",
    "under": "underflow",
    "invalid": "invalid value",
}


def current(foreign: bool) -> tuple[int, bool, bool, bool, bool]:
    """The fields of `Conditions`, in native/bindings/fused/batch.h."""
    watched, strict = _read_modes(**np.geterr())
    strict = strict or bool(watched and _warnings_may_raise())
    serial = in_task() or (foreign and _scipy_reports_errors())
    recorded = tiles.is_recording() and not in_task()  # whose own record covers them
    return watched, strict, _is_debugged(), serial, recorded


def warn(place: Place, name: str, exceptions: int) -> None:
    """Warn as NumPy would have at that place, which is in the calling function."""
    namespace = sys._getframe(1).f_globals
    for bit, text in enumerate(_EXCEPTIONS.values()):
        if exceptions >> bit & 1:
            warnings.warn_explicit(
                f"{text} encountered in {name}",
                RuntimeWarning,
                place.file,
                place.line,
                namespace.get("__name__", "<string>"),
                namespace.setdefault("__warningregistry__", {}),
            )


@functools.cache
def _read_modes(**modes: str) -> tuple[int, bool]:
    watched = sum(1 << bit for bit, name in enumerate(_EXCEPTIONS) if modes[name] != "ignore")
    return watched, not {"ignore", "warn"}.issuperset(modes.values())


# Python 3.14 can keep the filters in a context variable.
_filters = getattr(warnings, "_get_filters", lambda: warnings.filters)


def _warnings_may_raise() -> bool:
    for action, message, category, module, line in _filters():
        decides = action == "error" or not (message or module or line)
        if decides and issubclass(RuntimeWarning, category):
            return bool(action == "error")
    return False


def _scipy_reports_errors() -> bool:
    """Its setting belongs to the calling thread. Every thread raises for want of memory."""
    special = sys.modules.get("scipy.special")
    modes = special.geterr() if special else {}
    return any(mode != "ignore" for error, mode in modes.items() if error != "memory")


def _is_debugged() -> bool:
    if sys.version_info >= (3, 12) and sys.monitoring.get_tool(sys.monitoring.DEBUGGER_ID):
        return True
    return sys.gettrace() is not None
