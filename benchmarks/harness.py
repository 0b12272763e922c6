"""What every benchmark shares: timing contenders fairly, and printing ratios against targets."""

import argparse
import ctypes
import os
import platform
import resource
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
ROOT = Path(__file__).resolve().parents[1]
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def best_times(
    contenders: Mapping[str, Callable[[], object]], rounds: int = 5, seconds: float = 0.05
) -> dict[str, float]:
    """Seconds per call of each contender: the best of `rounds` turns, each about `seconds` long.

    The contenders take turns, so that a noisy spell falls on all of them.
    """
    repeats = {}
    for name, call in contenders.items():
        call()
        repeats[name] = max(1, int(seconds / timed(call)))
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, call in contenders.items():
            best[name] = min(best[name], timed(call, repeats[name]))
    return best


def timed(call: Callable[[], object], repeats: int = 1) -> float:
    """Seconds per call."""
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def peak_mb() -> float:
    """The most memory that this process has had resident."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def keep_freed_memory() -> None:
    """Or glibc returns temporaries to the system, on some threads' heaps and not on others.

    Page faults would then decide between contenders that do the same arithmetic.
    """
    for parameter, size in (M_TRIM_THRESHOLD, 1 << 30), (M_MMAP_THRESHOLD, 32 << 20):
        if not ctypes.CDLL(None).mallopt(parameter, size):
            raise SystemExit("this benchmark needs glibc's mallopt")


def in_new_process(fn: Callable[..., T], *args: object) -> T:
    """Call `fn` in a fresh interpreter, whose peak memory is its own."""
    with ProcessPoolExecutor(1, mp_context=get_context("forkserver")) as pool:
        return pool.submit(fn, *args).result()


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= 0.9995 * scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def verdict(met: bool) -> str:
    return "met" if met else "**short**"


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, a row as soon as it is measured."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    model = next((line.split(": ")[1] for line in lines if line.startswith("model name")), None)
    cores = len(os.sched_getaffinity(0))
    return f"{model or platform.machine()}, {cores} cores, Python {platform.python_version()}"


def library_flags() -> list[str]:
    """The compiler's flags for a program that uses the installed libtensormap."""
    command = [sys.executable, "-m", "tensormap", "info", "--cflags", "--libs"]
    return shlex.split(subprocess.check_output(command, text=True))


def native_timer(name: str, patterns: Iterable[str]) -> Path:
    """benchmarks/NAME.cpp with these sources of native/, compiled as the library is, if stale."""
    program = ROOT / "build" / name
    sources = [ROOT / "benchmarks" / f"{name}.cpp"]
    sources += [path for pattern in patterns for path in ROOT.glob(f"native/{pattern}.cpp")]
    inputs = [*sources, *ROOT.glob("native/**/*.h"), *ROOT.glob("include/**/*.h")]
    if not program.exists() or program.stat().st_mtime < max(p.stat().st_mtime for p in inputs):
        program.parent.mkdir(exist_ok=True)
        flags = ["-std=c++20", "-O3", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-pthread"]
        compiler = shlex.split(os.environ.get("CXX", "c++"))
        command = [*compiler, *flags, "-Inative", "-Iinclude", *sources, "-o", program]
        subprocess.run(command, check=True, cwd=ROOT)
    return program


def main(sections: Mapping[str, Callable[[], None]], description: str | None) -> None:
    """Run the sections named on the command line, or all of them."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(sections))
    chosen = parser.parse_args().sections or list(sections)
    if unknown := [name for name in chosen if name not in sections]:
        parser.error(f"no section {unknown[0]!r}; choose from {', '.join(sections)}")
    print(hardware())
    for name in chosen:
        sections[name]()
