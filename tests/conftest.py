import platform
import signal

import pytest
from hypothesis import HealthCheck, settings
from systems import LINUX, MACOS, WINDOWS, makes_symbolic_links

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
