import platform
import shutil
import signal
import subprocess
import sys
import textwrap

import pytest
from hypothesis import HealthCheck, settings
from systems import IMPORT, LINUX, MACOS, WINDOWS, makes_symbolic_links

# A shell's background job ignores Ctrl-C, and so would the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


# For `@pytest.mark.needs(name)`: whether this system has it, and why it may not.
NEEDS = {
    "dsp": (lambda: LINUX, "--dsp needs fork and memory at the chip's addresses"),
    "fork": (lambda: not WINDOWS, "Windows has no fork"),
    "heap trimming": (lambda: platform.libc_ver()[0] == "glibc", "only glibc's heap is trimmed"),
    "inductor": (lambda: not WINDOWS or shutil.which("cl"), "on Windows inductor needs MSVC's cl"),
    "memory limits": (lambda: LINUX, "only Linux enforces ulimit -v"),
    "named pipes": (lambda: not WINDOWS, "Windows has no pipes in its file system"),
    "page faults": (lambda: LINUX, "only Linux counts a thread's page faults"),
    "pinning": (lambda: not MACOS, "macOS pins no thread to a CPU"),
    "pseudo-terminals": (lambda: not WINDOWS, "Windows has no pty"),
    "symbolic links": (makes_symbolic_links, "this Windows does not let its user make links"),
}


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(name): skip on a system that lacks this")


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        exists, reason = NEEDS[mark.args[0]]
        if not exists():
            pytest.skip(reason)


@pytest.fixture
def script(tmp_path_factory):
    """Runs a program in a new interpreter, with these options. With `check` it has to succeed."""

    def run(source, *options, check=False):
        path = tmp_path_factory.mktemp("script") / "script.py"  # tm.parallel reads the source
        header = IMPORT + "import os, signal, sys, threading, time, numpy as np, tensormap as tm\n"
        path.write_text(header + textwrap.dedent(source), encoding="utf-8")
        command = [sys.executable, "-W", "ignore::DeprecationWarning", *options, path]
        result = subprocess.run(command, capture_output=True, text=True, timeout=100)
        assert not check or result.returncode == 0, result.stderr
        return result

    return run


@pytest.fixture
def undo_inherit():
    """Forgets what the test gives to `tm.inherit`, which would last as long as the process."""
    from tensormap._runtime import inherited

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inherited, "_registered", {})
        yield
    inherited.captures_changed()
