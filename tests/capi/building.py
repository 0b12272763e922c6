"""Building and running C programs against the installed package."""

import functools
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from systems import MACOS, WINDOWS

ROOT = Path(__file__).parents[2]
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
LIBRARY = "tensormap.dll" if WINDOWS else "libtensormap.dylib" if MACOS else "libtensormap.so"
# Of one command. Zig builds its C and C++ libraries when it is first used.
TIMEOUT = 600 if WINDOWS else 100
TIME_TO_COMPILE = pytest.mark.timeout(2 * TIMEOUT if WINDOWS else None)  # None keeps the suite's

if WINDOWS:  # the compiler that builds tensormap there
    CC, CXX = (
        [sys.executable, "-m", "ziglang", driver, "-target", "x86_64-windows-gnu", "-O3", "-s"]
        for driver in ("cc", "c++")
    )
    CMAKE_OPTIONS = ["-GNinja", f"--toolchain={ROOT}/cmake/zig.cmake"]
    CMAKE_OPTIONS += [f"-DPython_EXECUTABLE={sys.executable}", "-DCMAKE_BUILD_TYPE=Release"]
else:
    CC, CXX = shlex.split(os.environ.get("CC", "cc")), shlex.split(os.environ.get("CXX", "c++"))
    CMAKE_OPTIONS = ["-DCMAKE_BUILD_TYPE=None"]  # only to be quick


def attempt(*command, **options):
    if not shutil.which(command[0]) and not os.path.isabs(command[0]):
        pytest.skip(f"needs {command[0]}")
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, **options)


def run(*command, **options):
    done = attempt(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_built(program):
    """With no more in its environment than the manual asks for: elsewhere the rpath is enough."""
    if not WINDOWS:
        return run(program, env={})
    return run(program, env={"PATH": info("--lib-dir"), "SYSTEMROOT": os.environ["SYSTEMROOT"]})


@functools.cache
def info(*options):
    return run(sys.executable, "-m", "tensormap", "info", *options).strip()


def installed(pattern):
    return sorted(Path(info("--cmake-dir")).parents[2].glob(pattern))


def executable(path):
    return path.with_suffix(".exe") if WINDOWS else path


def compile_c(source, program, *options):
    flags = shlex.split(info("--cflags", "--libs", *options))
    run(*CC, "-std=c11", *STRICT, source, *flags, "-o", executable(program))
    if WINDOWS:  # which looks beside the program, too
        shutil.copy(*installed(f"lib/{LIBRARY}"), program.parent)
    return executable(program)


def build_with_cmake(folder, lines, *options):
    (folder / "CMakeLists.txt").write_text(
        "\n".join(["cmake_minimum_required(VERSION 3.15)", *lines])
    )
    options += f"-Dtensormap_DIR={info('--cmake-dir')}", *CMAKE_OPTIONS
    run("cmake", "-S", folder, "-B", folder / "build", *options)
    run("cmake", "--build", folder / "build")
    return folder / "build"


def exports_of(library):
    if WINDOWS:
        pefile = pytest.importorskip("pefile")
        with pefile.PE(library) as image:
            return {symbol.name.decode() for symbol in image.DIRECTORY_ENTRY_EXPORT.symbols}
    listing = run("nm", *(["-gU"] if MACOS else ["--dynamic", "--defined-only"]), library)
    return {line.split()[-1].removeprefix("_" * MACOS) for line in listing.splitlines()}


def imports_of(program):
    if WINDOWS:
        pefile = pytest.importorskip("pefile")
        with pefile.PE(program) as image:
            entries = image.DIRECTORY_ENTRY_IMPORT
            return {symbol.name.decode() for entry in entries for symbol in entry.imports}
    listing = run("nm", "-u", *([] if MACOS else ["--dynamic"]), program)
    return {line.split()[-1].removeprefix("_" * MACOS) for line in listing.splitlines()}
