"""Keeps BLAS and OpenMP from starting a thread per core inside each of our workers."""

import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any


class _Pools:
    """BLAS limits are the process's, so all runtimes share this. OpenMP limits are per thread."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._modules = 0
        self._libraries: dict[str, Any] = {}  # threadpoolctl's controllers, by path
        self._limits: dict[int, int] = {}  # by the id of each busy runtime
        self._resters: dict[int, weakref.WeakMethod[Callable[[], None]]] = {}
        self._originals: dict[str, int] = {}

    def discover(self) -> int:
        """Look for new libraries if anything was imported. Returns how many are known."""
        with self._lock:
            if self._modules != len(sys.modules):
                from threadpoolctl import ThreadpoolController

                self._modules = len(sys.modules)
                for library in ThreadpoolController().lib_controllers:
                    self._libraries.setdefault(library.filepath, library)
            return len(self._libraries)

    def limit(self, holder: int, threads: int, rest_if_idle: Callable[[], None]) -> None:
        """`rest_if_idle` is the holder's method that calls `release` if it has no task left."""
        with self._lock:
            self._resters[holder] = weakref.WeakMethod(rest_if_idle)
            self._limits[holder] = threads
            self._apply()

    def release(self, holder: int) -> None:
        with self._lock:
            self._resters.pop(holder, None)
            if self._limits.pop(holder, None):
                self._apply()

    def release_idle(self) -> None:
        for rester in self._resters.copy().values():
            if rest_if_idle := rester():
                rest_if_idle()

    def limit_this_thread(self, threads: int) -> None:
        # Torch sets a thread's OpenMP limit when the thread first asks, so let it go first.
        getattr(sys.modules.get("torch"), "get_num_threads", int)()
        for library in list(self._libraries.values()):
            if library.user_api == "openmp" and (library.get_num_threads() or 0) > threads:
                library.set_num_threads(threads)

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self._limits.clear()
        self._resters.clear()
        self._apply()

    def _apply(self) -> None:
        if not self._limits:
            while self._originals:
                path, original = self._originals.popitem()
                self._libraries[path].set_num_threads(original)
            return
        for path, library in self._libraries.items():
            if library.user_api == "blas":
                original = self._originals.setdefault(path, library.get_num_threads() or 1)
                library.set_num_threads(min(original, *self._limits.values()))


pools = _Pools()
os.register_at_fork(after_in_child=pools.after_fork)
