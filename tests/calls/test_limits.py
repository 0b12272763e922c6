"""Huge, cyclic and very deep objects get a quick, clear answer, under a memory cap."""

import subprocess
import sys

import pytest

PROGRAM = """
import sys, threading, types, warnings, numpy as np, tensormap as tm

def nested(wrap, depth, value):
    for _ in range(depth):
        value = wrap(value)
    return value

def ring(x):
    first = types.SimpleNamespace(items=[x])
    first.items.append({{"back": first, "same": first.items}})
    return first

def chain_of_closures(x):
    return nested(lambda inner: lambda: inner(), 5000, lambda: x.sum())

a, gate = np.zeros(4), threading.Event()
address = a.ctypes.data
value = {value}
if sys.platform == "linux":
    import resource
    used = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used + (512 << 20),) * 2)
with warnings.catch_warnings(record=True, action="always") as caught, tm.Runtime(2) as rt:
    rt.submit(lambda x: (gate.wait({patience}), x.fill(1)), a)
    try:
        read = rt.submit(lambda _: np.ctypeslib.ctypes.c_double.from_address(address).value, value)
    finally:
        rt.submit(gate.set)
print(read.result(), *(warning.message for warning in caught), flush=True)
__import__("os")._exit(0)  # Python itself may fail to free what is this deep
"""

WITHIN = {
    "cycle": "ring(a)",
    "shared": "nested(lambda x: [x, x], 200, a)",
    "numbers": "[0.5] * 5_000_000 + [a]",
    "views": "[a[:1]] * 100_000",
    "deep": "nested(lambda x: [x], 400, a)",
}
BEYOND = {
    "deep lists": "nested(lambda x: [x], 100_000, a)",
    "linked objects": "nested(lambda x: types.SimpleNamespace(next=x), 100_000, a)",
    "closures": "chain_of_closures(a)",
    "iterators": "nested(lambda x: map(id, x), 5000, [a])",
    "many objects": "[types.SimpleNamespace(i=i) for i in range(400_000)] + [[a]]",
}


def run(value, patience=30):
    command = [sys.executable, "-c", PROGRAM.format(value=value, patience=patience)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("value", WITHIN.values(), ids=WITHIN)
def test_within_the_limits_the_array_is_found(value):
    assert run(value) == "1.0\n"


@pytest.mark.parametrize("value", BEYOND.values(), ids=BEYOND)
def test_beyond_the_limits_the_task_is_ordered_and_the_limit_is_named(value):
    result, _, warning = run(value, patience=1).partition(" ")  # `submit` waits for the gate
    assert result == "1.0"
    assert "touches=" in warning
