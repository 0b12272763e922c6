import subprocess
import sys
import textwrap
import threading

import pytest
from systems import IMPORT

import tensormap as tm


@pytest.fixture
def rt():
    with tm.Runtime(4) as runtime:
        yield runtime


@pytest.fixture
def hold(rt):
    """A task function that returns once `hold.release()` is called, or the test is over."""
    released = threading.Event()

    def wait(*args, **kwargs):
        assert released.wait(30)

    wait.release = released.set
    yield wait
    released.set()


@pytest.fixture
def script():
    """Runs a program in a new interpreter."""

    def run(source):
        header = IMPORT + "import os, sys, time, numpy as np, tensormap as tm\n"
        source = header + textwrap.dedent(source)
        command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", source]
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)

    return run
