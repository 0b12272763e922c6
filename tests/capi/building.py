"""Building and running C programs against the installed package."""

import functools
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
CC = shlex.split(os.environ.get("CC", "cc"))
CXX = shlex.split(os.environ.get("CXX", "c++"))


def attempt(*command, **options):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    return subprocess.run(command, capture_output=True, text=True, timeout=100, **options)


def run(*command, **options):
    done = attempt(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@functools.cache
def info(*options):
    return run(sys.executable, "-m", "tensormap", "info", *options).strip()


def installed(pattern):
    return sorted(Path(info("--cmake-dir")).parents[2].glob(pattern))


def compile_c(source, program, *options):
    flags = shlex.split(info("--cflags", "--libs", *options))
    run(*CC, "-std=c11", *STRICT, source, *flags, "-o", program)
    return program
