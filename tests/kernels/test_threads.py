"""Callers on many threads, forks, and what the kernel's own threads may change."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from kernels.oracle import assert_same_bits, inputs
from systems import thread_cpus

import tensormap as tm


def test_calls_from_many_threads_at_once():
    def call_repeatedly(seed):
        arrays = inputs((300, 200 + seed % 2), (200 + seed % 2,), np.float32, seed=seed)
        expected = tm.div_grad(*arrays, core_mask=1)
        for mask in [None, 0b11, 0xFF] * 20:
            for got, wanted in zip(tm.div_grad(*arrays, core_mask=mask), expected, strict=True):
                assert_same_bits(got, wanted)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(call_repeatedly, range(6)))


@pytest.mark.needs("fork")
def test_a_child_forked_in_mid_call_has_threads_of_its_own(script):
    source = """
dy = np.ones((512, 512), np.float32)
def right():
    return (tm.div_grad(dy, dy, dy[0], core_mask=0b111)[1] == -512).all()
def keep_calling():
    while right() and not stop.is_set():
        pass

assert right()
stop = threading.Event()
thread = threading.Thread(target=keep_calling)
thread.start()
statuses = set()
for _ in range(10):
    if (pid := os.fork()) == 0:
        signal.alarm(20)
        os._exit(0 if right() and thread_count() >= 3 else 1)
    statuses.add(os.waitpid(pid, 0)[1])
stop.set()
thread.join()
print(statuses, right())
"""
    assert script(source, check=True).stdout == "{0} True\n"


def test_a_mask_gets_a_thread_for_each_bit(script):
    source = """
dy = np.ones(2**20, np.float32)
tm.div_grad(dy[:4], dy[:4], dy[:4])
before = thread_count()
for mask in 0b100, 0b101, 0xFF, 0b11:
    tm.div_grad(dy, dy, dy, core_mask=mask)
    print(thread_count() - before, end=" ")
"""
    assert script(source, check=True).stdout.split() == ["0", "1", "7", "7"]


def test_the_caller_stays_on_its_cpus():
    before = thread_cpus()
    tm.div_grad(*inputs((200_000,), (), np.float32), core_mask=0b110)
    assert thread_cpus() == before
