"""The overhead graph on every contender: a 1-D stencil, three reads and one write to a task.

A contender takes the number of steps and the work iterations of a task (0 for an empty one), and
returns the seconds from the first submit to the last finish, with two workers.
"""

import atexit
import ctypes
import functools
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from harness import best_times, library_flags, timed

import tensormap as tm

WIDTH, WORKERS = 64, 2
Contender = Callable[[int, int], float]


@functools.cache
def _folder() -> Path:
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    return Path(folder)


def _starpu_flags() -> list[str]:
    found = subprocess.run(["pkg-config", "--cflags", "--libs", "starpu-1.3"], stdout=-1)
    if found.returncode:
        raise SystemExit("StarPU is missing: install Debian's libstarpu-dev")
    return found.stdout.decode().split()


def _cpp_peer_flags() -> list[str]:
    prefix = Path(__file__).parents[2] / "build" / "taskflow"
    if not prefix.exists():
        raise SystemExit(
            f"Taskflow is missing: run `micromamba create -p {prefix} -c conda-forge taskflow`,"
            " and install Debian's libtbb-dev for oneTBB"
        )
    return ["-std=c++20", "-DNDEBUG", "-pthread", f"-I{prefix / 'include'}", "-ltbb"]


@functools.cache
def compiled(source: str) -> Path:
    """A program of this folder, or for work.c a library."""
    here, output = Path(__file__).parent, _folder() / Path(source).stem
    flags = {
        "work.c": lambda: ["-shared", "-fPIC"],
        "openmp.c": lambda: ["-fopenmp"],
        "starpu.c": _starpu_flags,
        "tensormap.c": library_flags,
    }.get(source, _cpp_peer_flags)()
    work = [] if source == "work.c" else [compiled("work.c")]
    compiler = ["gcc", "-O2"] if source.endswith(".c") else ["g++", "-O3"]
    subprocess.run([*compiler, here / source, *work, *flags, "-o", output], check=True)
    return output


def _program(name: str, steps: int, iterations: int) -> float:
    environment = os.environ | {"STARPU_HOME": str(_folder()), "STARPU_SILENT": "1"}
    command = [str(compiled(name)), str(steps), str(iterations)]
    return float(subprocess.check_output(command, env=environment))


from_c = functools.partial(_program, "tensormap.c")
openmp = functools.partial(_program, "openmp.c")
starpu = functools.partial(_program, "starpu.c")
taskflow = functools.partial(_program, "taskflow.cpp")
onetbb = functools.partial(_program, "onetbb.cpp")
onetbb_wavefront = functools.partial(_program, "onetbb_wavefront.cpp")


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(compiled("work.c")))
    loaded.work.argtypes, loaded.work.restype = [ctypes.c_int64], None
    loaded.cell_task.argtypes = [*[ctypes.c_void_p] * 4, ctypes.c_int64]
    loaded.cell_task.restype = None
    loaded.nap.argtypes, loaded.nap.restype = [ctypes.c_int64], None
    return loaded


def iteration_time() -> float:
    """Seconds of one work iteration. Take it anew for each figure, since the speed drifts."""
    return best_times({"": functools.partial(library().work, 10**5)}, 20, 0.0005)[""] / 10**5


def _body(iterations: int) -> Callable[..., None]:
    """A Python task. Its work, if it has any, releases the GIL."""
    work = library().work

    def empty(left: Any, middle: Any, right: Any, out: Any) -> None:
        pass

    def working(left: Any, middle: Any, right: Any, out: Any) -> None:
        work(iterations)

    return working if iterations else empty


def _views() -> list[list[tuple[Any, ...]]]:
    """The four arguments of each task, in an even step and in an odd one."""
    rows = [list(row) for row in np.zeros((2, WIDTH + 2, 1))]
    return [[(*a[i : i + 3], b[i + 1]) for i in range(WIDTH)] for a, b in (rows, rows[::-1])]


def python_tasks(steps: int, iterations: int, record: bool = False) -> float:
    body, views = _body(iterations), _views()
    with tm.Runtime(WORKERS, record=record) as rt:
        start = time.perf_counter()
        for step in range(steps):
            for left, middle, right, out in views[step % 2]:
                rt.submit(body, tm.In(left), tm.In(middle), tm.In(right), tm.Out(out))
        rt.wait()
        return time.perf_counter() - start


def decorated_tasks(steps: int, iterations: int) -> float:
    body, views = _body(iterations), _views()
    body.__annotations__ = {"left": tm.In, "middle": tm.In, "right": tm.In, "out": tm.Out}
    body = tm.task(body)
    with tm.Runtime(WORKERS) as rt:
        start = time.perf_counter()
        for step in range(steps):
            for left, middle, right, out in views[step % 2]:
                body(left, middle, right, out)
        rt.wait()
        return time.perf_counter() - start


def replay(steps: int, iterations: int) -> float:
    task, views = tm.native(library().cell_task), _views()
    with tm.capture() as graph:
        for step in range(steps):
            for left, middle, right, out in views[step % 2]:
                task(tm.In(left), tm.In(middle), tm.In(right), tm.Out(out), iterations)
    with tm.Runtime(WORKERS) as rt:
        graph.run(rt)  # works out the edges
        return min(timed(lambda: graph.run(rt)) for _ in range(3))


def dask_threads(steps: int, iterations: int) -> float:
    """The graph is built beforehand, and has only the read-after-write edges."""
    from dask.threaded import get

    body = _body(iterations)
    graph: dict[Any, Any] = {("cell", 0, i): 0.0 for i in range(WIDTH)}
    for step, i in np.ndindex(steps, WIDTH):
        reads = [("cell", step, j) if 0 <= j < WIDTH else 0.0 for j in (i - 1, i, i + 1)]
        graph["cell", step + 1, i] = body, *reads, None
    last = [("cell", steps, i) for i in range(WIDTH)]
    return timed(lambda: get(graph, last, num_workers=WORKERS))


def thread_pool(steps: int, iterations: int) -> float:
    """The same calls with no dependencies at all."""
    body, views = _body(iterations), _views()
    start = time.perf_counter()
    with ThreadPoolExecutor(WORKERS) as pool:
        for step in range(steps):
            for left, middle, right, out in views[step % 2]:
                pool.submit(body, left, middle, right, out)
    return time.perf_counter() - start
