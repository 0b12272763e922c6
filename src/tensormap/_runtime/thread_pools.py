"""The BLAS and OpenMP libraries in this process, and how a cap is put on their threads.

A library's limit is of one of two kinds:

- **Per thread** (OpenMP, MKL, and OpenBLAS built on OpenMP). We set it on our own workers only, so
  there is nothing to restore.
- **For the process** (the OpenBLAS of NumPy's and SciPy's wheels, BLIS, FlexiBLAS). The program
  has a limit of its own, and while there is a cap the library gets the lower of the two.

The program may change its limit under a cap, and its `threadpool_limits` blocks need not nest with
our caps. Saving and restoring on both sides would then go wrong:

1. We lower 8 to 1.
2. The program enters a block, which saves our 1.
3. The runtime is waited for, and we restore 8.
4. The block ends and restores 1, for good.

So threadpoolctl's getter and setter for such a library are wrapped. Under a cap the setter changes
the program's limit, and the getter's answer carries that limit along for when it is set again.
"""

import ctypes
import sys
import threading
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple

from tensormap._native.runtime import Mutex
from tensormap._platform import after_fork_in_child

NO_CAP = sys.maxsize


class _Pool(NamedTuple):
    get: Callable[[], int | None]
    set: Callable[[int], object]


class _Capped(int):
    """A library's number of threads under a cap. `own` is the program's limit at that time."""

    own: int


class _Thread(threading.local):
    def __init__(self) -> None:
        self.is_worker = False
        self.own: dict[str, int] = {}  # its limits before any cap, by path


class ThreadPools:
    """There is one. What runs under `locked` may be cut short by Ctrl-C, and then run again."""

    def __init__(self) -> None:
        self._mutex = Mutex()
        self._modules_searched = 0
        self._per_thread: dict[str, _Pool] = {}  # by path
        self._per_process: dict[str, _Pool] = {}
        self._unwrapped: dict[type, tuple[Any, Any]] = {}  # getter and setter, by controller class
        self._cap = NO_CAP
        self._own: dict[str, int] = {}  # the program's limits, while there is a cap
        self._thread = _Thread()
        after_fork_in_child(self._after_fork)

    def locked(self, action: Callable[[], Any]) -> Any:
        return self._mutex.run(action)

    def search(self, *, force: bool = False) -> None:
        """Look for new libraries if anything was imported, and put the process's cap on them."""
        modules = len(sys.modules)
        if force or modules != self._modules_searched:
            from threadpoolctl import ThreadpoolController  # never under the lock: imports take it

            self.locked(partial(self._add, ThreadpoolController().lib_controllers))
            self._modules_searched = modules

    def cap_process(self, cap: int) -> None:
        """Call it under `locked`."""
        self._cap = cap
        for path, pool in self._per_process.items():
            if cap != NO_CAP:
                own = self._own.setdefault(path, pool.get() or 1)
                pool.set(min(own, cap))
            elif path in self._own:
                pool.set(self._own[path])
                del self._own[path]

    def most_in_process(self) -> int:
        """The highest limit for the process that the program has on any library."""
        pools = self._per_process.copy().items()
        limits = (self._own.get(path) or pool.get() or 1 for path, pool in pools)
        return int(self.locked(lambda: max(limits, default=1)))

    def cap_worker(self, cap: int) -> None:
        """Cap the calling thread, which is one of our workers."""
        thread = self._thread
        thread.is_worker = True
        if cap == NO_CAP and not thread.own:
            return
        # Torch sets a thread's limits when the thread first asks for them, so let it go first.
        getattr(sys.modules.get("torch._C"), "get_num_threads", int)()
        pools = self._per_thread.copy()
        for path, pool in pools.items():  # all before any is set: MKL's follows OpenMP's
            thread.own.setdefault(path, pool.get() or 1)
        for path, pool in pools.items():
            pool.set(min(thread.own[path], cap))

    def _add(self, libraries: list[Any]) -> None:
        for library in libraries:
            path = library.filepath
            if path in self._per_thread or path in self._per_process:
                continue
            if library.user_api == "openmp":
                self._per_thread[path] = _Pool(library.get_num_threads, library.set_num_threads)
            elif library.internal_api == "mkl":
                self._add_mkl(path, library.dynlib)
            elif library.user_api == "blas" and not _follows_openmp(library):
                self._per_process[path] = self._wrap(library)
        torch = getattr(sys.modules.get("torch._C"), "__file__", None)
        if torch and torch not in self._per_thread:  # it has an MKL linked in, on x86
            self._add_mkl(torch, ctypes.CDLL(torch))
        self.cap_process(self._cap)

    def _add_mkl(self, path: str, library: ctypes.CDLL) -> None:
        # Older versions of threadpoolctl set MKL's limit for the whole process.
        if hasattr(library, "MKL_Set_Num_Threads_Local"):
            pool = _Pool(library.MKL_Get_Max_Threads, library.MKL_Set_Num_Threads_Local)
            self._per_thread[path] = pool

    def _wrap(self, library: Any) -> _Pool:
        """Wrap the methods of the library's class of controllers. The result goes around them."""
        cls = type(library)
        get, set_ = self._unwrapped.setdefault(cls, (cls.get_num_threads, cls.set_num_threads))

        @wraps(get)
        def get_num_threads(controller: Any) -> Any:
            return self.locked(lambda: self._program_gets(controller.filepath, get(controller)))

        @wraps(set_)
        def set_num_threads(controller: Any, num_threads: int) -> None:
            plain = partial(set_, controller)
            self.locked(lambda: self._program_sets(controller.filepath, num_threads, plain))

        cls.get_num_threads, cls.set_num_threads = get_num_threads, set_num_threads
        # From 3.8 on, OpenBLAS's setter ignores every thread but the first that called it.
        from_any_thread = getattr(library, "_real_set_num_threads", partial(set_, library))
        return _Pool(partial(get, library), from_any_thread)

    def _program_gets(self, path: str, threads: int | None) -> int | None:
        if threads is None or path not in self._own:
            return threads
        capped = _Capped(threads)
        capped.own = self._own[path]
        return capped

    def _program_sets(self, path: str, threads: int, plain: Callable[[int], object]) -> None:
        own = threads.own if isinstance(threads, _Capped) else threads
        if path not in self._own:
            plain(own)
        elif self._thread.is_worker:  # tasks' blocks interleave, so the program's limit stays out
            self._per_process[path].set(min(own, self._cap))
        else:
            self._own[path] = own
            self._per_process[path].set(min(own, self._cap))

    def _after_fork(self) -> None:
        self._mutex = Mutex()
        self._thread.is_worker = False
        self.cap_process(NO_CAP)


def _follows_openmp(library: Any) -> bool:
    return bool(library.internal_api == "openblas" and library.threading_layer == "openmp")


pools = ThreadPools()
