"""What a task inherits from its submitter, and the threads and cores that it runs on."""

import contextvars
import os
import subprocess
import sys
import sysconfig
import threading
from contextlib import suppress

import numpy as np
import pytest
from systems import thread_cpus

import tensormap as tm

CPUS = thread_cpus()


def test_context_variables_are_the_submitters_and_do_not_leak(rt):
    variable, seen = contextvars.ContextVar("variable"), []
    for value in range(50):
        variable.set(value)
        seen.append(rt.submit(lambda: (variable.get(), variable.set("changed"))[0]))
        seen.append(rt.submit(lambda: (variable.get(), variable.set("changed"))[0]))
    assert [future.result() for future in seen] == [value // 2 for value in range(100)]
    assert variable.get() == 49


def test_errstate(rt):
    with np.errstate(divide="ignore"):
        quiet = rt.submit(np.divide, 1.0, np.zeros(1))
    with np.errstate(divide="raise"):
        rt.submit(np.divide, 1.0, np.zeros(1))
    with pytest.raises(FloatingPointError):
        rt.wait()
    assert quiet.result() == np.inf


def affinities(**options):
    with tm.Runtime(**options) as rt:
        barrier = threading.Barrier(rt.workers, timeout=20)
        ask = [rt.submit(lambda: (barrier.wait(), thread_cpus())[1]) for _ in range(rt.workers)]
    return sorted(future.result() for future in ask)


@pytest.mark.skipif(CPUS[-1] > 60, reason="the mask needs bits that name no usable CPU")
@pytest.mark.needs("pinning")
def test_a_core_mask_pins_where_it_can():
    assert affinities(core_mask=1 << CPUS[-1]) == [[CPUS[-1]]]
    assert affinities(core_mask=1 << CPUS[0] | 0b11 << 62) == sorted([[CPUS[0]], CPUS, CPUS])
    assert affinities(workers=2) == [CPUS, CPUS]
    assert thread_cpus() == CPUS


@pytest.mark.needs("pinning")
def test_workers_default_to_the_affinity(script):
    result = script(f"confine_process([{CPUS[0]}]); print(tm.Runtime().workers)")
    assert result.stdout == "1\n"


def test_the_gil_stays_as_it_was(script):
    expected = "False\n" if sysconfig.get_config_var("Py_GIL_DISABLED") else "True\n"
    result = script("tm.Runtime().close(); print(getattr(sys, '_is_gil_enabled', lambda: True)())")
    assert (result.stdout, result.stderr) == (expected, "")


PROGRESS = """
import time, tensormap as tm
with tm.Runtime(1) as rt:
    for _ in range(7): rt.submit(time.sleep, 0.1)
    rt.wait(progress=True)
"""


def test_progress_does_not_show_in_a_pipe(script):
    assert script(PROGRESS).stderr == ""


@pytest.mark.needs("pseudo-terminals")
def test_progress_shows_on_a_terminal():
    ours, theirs = os.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": "1"}
    shown = b""
    with subprocess.Popen([sys.executable, "-c", PROGRESS], stderr=theirs, env=environment):
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # the other end closed
            while chunk := terminal.read(4096):
                shown += chunk
    assert b"100%" in shown
