"""`tensormap info`: this installation, and how to build a C program against it."""

import argparse
import platform
import sys
from pathlib import Path

import numpy as np

from tensormap import _native
from tensormap._kernels import instruction_set
from tensormap._native.runtime import usable_cpus
from tensormap._platform import RUNS_DSP_PROGRAMS, join_words, run_path_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cflags", action="store_true", help="print the compiler's flags")
    parser.add_argument("--libs", action="store_true", help="print the linker's flags")
    parser.add_argument(
        "--dsp", action="store_true", help="with --cflags or --libs: for unedited DSP programs"
    )
    parser.add_argument("--cmake-dir", action="store_true", help="print the CMake package's folder")
    parser.add_argument(
        "--lib-dir", action="store_true", help="print the library's folder, for PATH on Windows"
    )


def main(args: argparse.Namespace) -> int:
    # Beside the extension: in an editable install the Python source is somewhere else.
    root = Path(_native.__file__).parent
    lib = root / "lib"
    # With forward slashes on Windows too, which its compilers take and no shell removes.
    cflags = [f"-I{root.as_posix()}/include"]
    libs = [f"-L{lib.as_posix()}", *run_path_flags(lib), "-ltensormap"]
    if args.dsp:
        if not RUNS_DSP_PROGRAMS:
            print(
                "tensormap: --dsp works only on Linux, since it needs fork and memory at the "
                "chip's addresses; the kernels and tm_launch work here without it",
                file=sys.stderr,
            )
            return 2
        if not (args.cflags or args.libs):
            print("tensormap: --dsp needs --cflags, --libs or both", file=sys.stderr)
            return 2
        cflags += ["-include", "tensormap/dsp.h"]
        libs += ["-lm", "-Wl,--wrap=main"]
    flags = cflags * args.cflags + libs * args.libs
    if flags:
        print(join_words(flags))
    if args.cmake_dir:
        print(lib / "cmake" / "tensormap")
    if args.lib_dir:
        print(lib)
    return 0 if flags or args.cmake_dir or args.lib_dir else _describe()


def _describe() -> int:
    try:
        vectors = instruction_set()
    except ValueError as error:  # TENSORMAP_ISA names one that cannot run here
        print(f"tensormap: {error}", file=sys.stderr)
        return 1
    gil = "" if getattr(sys, "_is_gil_enabled", lambda: True)() else ", without the GIL"
    print(f"version          {_native.__version__}")
    print(f"instruction set  {vectors}")
    print(f"cores            {usable_cpus()}")
    print(f"Python           {platform.python_version()}{gil}")
    print(f"NumPy            {np.__version__}")
    return 0
