"""What tensormap warns of, and how."""

import warnings
from typing import Any


class RaceWarning(RuntimeWarning):
    """The program did something that tasks cannot be ordered against, so its result may vary.

    >>> import warnings
    >>> with tm.Runtime() as rt, warnings.catch_warnings(record=True, action="always") as caught:
    ...     _ = bool(rt.submit(np.any, np.zeros(4)))
    >>> caught[0].category.__name__
    'RaceWarning'
    """

    __module__ = "tensormap"


class PerformanceWarning(RuntimeWarning):
    """The result is right, but comes more slowly than it could. The message names the remedy.

    >>> import warnings
    >>> grid = np.zeros((4, 4))
    >>> def fill_row(i):
    ...     grid[i] = i
    >>> with tm.Runtime(2) as rt, warnings.catch_warnings(record=True, action="always") as caught:
    ...     _ = [rt.submit(fill_row, i) for i in range(4)]
    >>> str(caught[0].message)[:71]
    'the calls of fill_row run one at a time, because each may write grid, a'
    """

    __module__ = "tensormap"


_MOST_REMEMBERED = 10_000
_said: dict[tuple[object, ...], object] = {}
_registries: dict[str, dict[Any, Any]] = {}  # by file, for the filters' own "default" action


def warn_once(
    category: type[Warning], message: str, location: tuple[str, int], runtime: int
) -> None:
    """Warn at a line of the user's program, unless the runtime with this number has already."""
    key = category, location, runtime
    if len(_said) >= _MOST_REMEMBERED:
        _said.clear()
    if _said.setdefault(key, key) is not key:  # in one step, since workers warn too
        return
    file, line = location
    registry = _registries.setdefault(file, {})
    try:
        warnings.warn_explicit(message, category, file, line, registry=registry)
    except BaseException:  # warnings are errors here, so each one must raise
        _said.pop(key, None)
        raise
