"""Reuses large buffers on a worker.

Dask has malloc return each one to the system, and the page faults then cost a stencil as much as
its arithmetic. So the last few are kept, for as long as tasks keep coming.
"""

import threading
import time
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

from tensormap.distributed._blocks import Bytes

_SIZES = range(1 << 16, 1 << 26)
_MOST_SPARE = 1 << 27  # bytes
_IDLE = 1.0  # seconds

_spare: deque[Bytes] = deque(maxlen=16)  # finalizers append to it, so it can have no lock
_busy = threading.Event()
_watching = threading.Lock()


def borrow(size: int) -> tuple[Bytes, bool]:
    """A flat array, and whether it is known to be zero. It goes back when its last view dies."""
    if size not in _SIZES:
        return np.zeros(size, np.uint8), True
    _busy.set()
    if _watching.acquire(blocking=False):
        threading.Thread(target=_watch, name="tensormap-buffers", daemon=True).start()
    used = _take(size)
    memory = np.zeros(size + size // 32, np.uint8) if used is None else used  # tiles vary a little
    lent = np.frombuffer(memory.data, np.uint8, size)
    weakref.finalize(lent, _give_back, memory)
    return lent, used is None


def _take(size: int) -> Bytes | None:
    with suppress(IndexError):  # another thread took the last
        for _ in range(len(_spare)):
            memory = _spare.pop()
            if size <= memory.size <= size + size // 8:
                return memory
            _spare.appendleft(memory)
    return None


def _give_back(memory: Bytes) -> None:
    if _watching.locked():
        _spare.append(memory)
        with suppress(IndexError):
            while sum(each.size for each in _spare.copy()) > _MOST_SPARE:
                _spare.popleft()


def _watch() -> None:
    while _busy.is_set():
        _busy.clear()
        time.sleep(_IDLE)
    _watching.release()
    _spare.clear()
