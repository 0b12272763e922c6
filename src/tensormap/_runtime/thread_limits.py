"""Keeps BLAS and OpenMP from starting a thread for each core inside each of our workers.

A runtime caps them at a worker's share of the cores. The caps on its workers last as long as the
workers do. Its cap on the process lasts from its first task until it is found idle.
"""

import inspect
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Literal

from tensormap._native.runtime import usable_cpus
from tensormap._platform import after_fork_in_child, allowed_cpus, running_on
from tensormap._runtime.thread_pools import NO_CAP, pools
from tensormap._warnings import RaceWarning


class _Worker(threading.local):
    cap: int | None = None  # None on a thread that is no worker
    # If it is pinned, the CPUs that it came from. A library counts its CPUs once, when it is loaded
    # or first asked, and must not find just one.
    unpinned: frozenset[int] = frozenset()


_worker = _Worker()
_busy: dict[
    "ThreadLimits", int
] = {}  # each busy runtime's cap on the process, under `pools.locked`
after_fork_in_child(_busy.clear)


class ThreadLimits:
    """One runtime's caps.

    `is_idle()` is called under the lock that `busy()` takes. Once it has said yes the cap is
    lifted, so from then on the runtime must call `busy()` before its next task. If it is a bound
    method, it does not keep the runtime alive.
    """

    def __init__(self, workers: int, core_mask: int | None, is_idle: Callable[[], bool]) -> None:
        self._workers = workers
        self._is_idle: Callable[[], Callable[[], bool] | None] = (
            weakref.WeakMethod(is_idle) if inspect.ismethod(is_idle) else lambda: is_idle
        )
        self._nested = _worker.cap is not None
        self._unpinned = allowed_cpus() if core_mask else frozenset()
        self._masked = frozenset(cpu for cpu in self._unpinned if (core_mask or 0) >> cpu & 1)
        if core_mask:  # each worker is pinned to one CPU
            self._share, self._all = 1, min(core_mask.bit_count(), usable_cpus())
        else:
            self._share = max(1, usable_cpus() // workers) if workers > 1 else NO_CAP
            self._all = NO_CAP
        pools.search()
        pools.locked(_TaskImports.install)

    def busy(self) -> None:
        """On a submitter: before the first task after a rest, and after any import."""
        pools.search()
        pools.locked(lambda: self._cap_process(self._share))

    def apply(self) -> None:
        """On a worker: at its start, and before a task if there was an import or a `busy()`."""
        pools.search()
        _worker.unpinned = self._unpinned
        _cap_worker(self._share)

    def rest(self) -> bool:
        """Lift the cap on the process if the runtime is idle, and say whether it is."""
        return bool(pools.locked(self._rest))

    def widen(
        self, threads: int | Literal["all"]
    ) -> tuple[int, AbstractContextManager[None] | None]:
        """How many workers a task with `threads=` must take, and what to run it in.

        If that raises a limit which holds for the whole process, it takes them all: a task beside
        it would get more threads, and so other bits, whenever the two happened to meet.
        """
        taken = self._workers if threads == "all" else min(threads, self._workers)
        cap = self._all if taken == self._workers else min(taken * self._share, self._all)
        if threads == 1 or cap == self._share:
            return taken, None
        pools.search()
        alone = taken == self._workers or pools.most_in_process() > self._share
        return self._workers if alone else taken, self._widened(cap, alone)

    @contextmanager
    def _widened(self, cap: int, alone: bool) -> Iterator[None]:
        try:
            if alone:
                rest_idle()
                pools.locked(lambda: self._cap_process(cap))
                self._warn_if_held_down(cap)
            _cap_worker(cap)
            with running_on(self._masked):  # or OpenMP's threads would share the worker's one CPU
                yield
        finally:
            _cap_worker(self._share)
            if alone:
                pools.locked(lambda: self._cap_process(self._share))

    def _warn_if_held_down(self, cap: int) -> None:
        # Waiting for the other runtime instead could deadlock: its tasks may wait for this one.
        lowest = min(_busy.copy().values())
        if lowest < min(cap, pools.most_in_process()) and not self._nested:
            message = (
                f"a task with threads= runs BLAS on {lowest} thread{'s' * (lowest > 1)}, because "
                "another runtime has unfinished tasks and the limit holds for the whole process. "
                "Its last bits may vary from run to run: wait for the other runtime first"
            )
            warnings.warn(message, RaceWarning, stacklevel=1)

    def _cap_process(self, cap: int) -> None:
        _busy[self] = cap
        pools.cap_process(min(_busy.values()))

    def _rest(self) -> bool:
        is_idle = self._is_idle()
        if is_idle is not None and not is_idle():
            return False
        if self in _busy:  # it stays until the end, so that a rest cut short by Ctrl-C is redone
            self._cap_process(NO_CAP)
            _busy.pop(self, None)
        return True


def rest_idle() -> None:
    """Lift the caps of the runtimes that have no unfinished task."""
    for limits in _busy.copy():
        limits.rest()


def _cap_worker(cap: int) -> None:
    _worker.cap = cap
    with running_on(_worker.unpinned):
        pools.cap_worker(cap)


class _TaskImports:
    """A finder that caps a library as soon as a task has loaded it, and so before it is used.

    It stands just before the usual finder and gives the same answers. It is never taken out again,
    since an import on another thread would then skip a finder.
    """

    @classmethod
    def install(cls) -> None:
        if cls not in sys.meta_path and PathFinder in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), cls)

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if _worker.cap is None:
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec is not None and type(spec.loader) is ExtensionFileLoader:
            spec.loader = _ExtensionLoader(spec.loader.name, spec.loader.path)
        elif spec is not None and type(spec.loader) is SourceFileLoader and _worker.unpinned:
            spec.loader = _SourceLoader(spec.loader.name, spec.loader.path)
        return spec


class _SourceLoader(SourceFileLoader):
    """For a pinned worker. Torch loads its OpenMP from Python code."""

    def exec_module(self, module: ModuleType) -> None:
        with running_on(_worker.unpinned):
            super().exec_module(module)


class _ExtensionLoader(ExtensionFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        with running_on(_worker.unpinned):
            return super().create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if _worker.cap is not None:
            pools.search(force=True)
            _cap_worker(_worker.cap)
