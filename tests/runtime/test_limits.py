"""Priorities, the window and max_bytes."""

import sysconfig
import threading
import time
import weakref

import numpy as np
import pytest

import tensormap as tm

SIZE = 1 << 16  # bytes


@pytest.mark.parametrize("replay", [False, True])
def test_ready_tasks_start_by_priority_and_then_by_age(replay):
    a, order, go = np.zeros(1), [], threading.Event()
    priorities = 0, 2, -1, 2, 0, 5
    with tm.Runtime(1) as rt:
        scope = tm.capture() if replay else rt
        scope.submit(lambda _: replay or go.wait(20), a)
        for index, priority in enumerate(priorities):
            task = tm.task(lambda i, _: order.append(i), priority=priority, touches=lambda *_: [])
            scope.submit(task, index, tm.In(a))
        scope.run(rt) if replay else go.set()
    assert order == [5, 1, 3, 0, 4, 2]


def test_one_slow_task_holds_one_place_in_the_window(hold):
    with tm.Runtime(2, window=2) as rt:
        slow = rt.submit(hold)
        assert [rt.submit(int, i) for i in range(500)][-1].result(timeout=20) == 499
        assert not slow.done()
        hold.release()


class Loads:
    """Makes arrays, and knows the most that were alive at once."""

    def __init__(self):
        alive, self.peaks = weakref.WeakValueDictionary(), []
        peaks = self.peaks

        def load(index):
            alive[index] = array = np.full(SIZE // 8, float(index))
            peaks.append(len(alive))
            return array

        self.load = tm.task(load, touches=lambda _: [])


def add_slowly(total, part):
    time.sleep(0.002)
    total += part[0].sum() if isinstance(part, list | tuple) else part.sum()


FORMS = {
    "argument": lambda rt, load, i: load.__wrapped__(i),
    "view": lambda rt, load, i: tm.In(load.__wrapped__(i)[:]),
    "list": lambda rt, load, i: [load.__wrapped__(i)],
    "future": lambda rt, load, i: rt.submit(load, i),
    "marked future": lambda rt, load, i: tm.In(rt.submit(load, i)),
}


@pytest.mark.parametrize("form", FORMS)
def test_arrays_that_only_tasks_hold_stay_within_max_bytes(form):
    loads, total = Loads(), np.zeros(1)
    with tm.Runtime(2, max_bytes=8 * SIZE, record=True) as rt:
        for index in range(150):
            rt.submit(add_slowly, total, FORMS[form](rt, loads.load, index))
    assert total[0] == SIZE // 8 * sum(range(150))
    # Without a GIL, what one worker drops is freed when the one that made it next gets a core.
    unfreed = 8 if sysconfig.get_config_var("Py_GIL_DISABLED") else 0
    assert max(loads.peaks) <= 8 + 3 + unfreed  # and the program's own, and one for each worker


@pytest.mark.needs("heap trimming")
def test_what_one_thread_has_freed_does_not_add_to_what_the_next_one_loads(script):
    done = script("""
        import threading
        MB, pins = 2**20, []

        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") / MB

        def burst():  # stays under the limit, so that nothing ever waits
            go = threading.Event()
            for _ in range(22):
                rt.submit(lambda _, wait: wait(20), tm.In(np.ones(2 * MB, np.uint8)), go.wait)
            pins.append(np.ones(2 * MB, np.uint8))  # or the heap would shrink by itself
            peaks.append(resident())
            go.set()
            rt.wait()

        np.ones(16 * MB, np.uint8)  # from now on, glibc takes smaller blocks from its heaps
        with tm.Runtime(2, max_bytes=64 * MB) as rt:
            peaks = [resident()]
            burst()
            (other := threading.Thread(target=burst)).start()
            other.join()
        print(peaks[2] - peaks[0])
    """)
    assert 40 < float(done.stdout) <= 64, done.stdout


def test_arrays_that_the_program_holds_do_not_count(hold):
    arrays = [np.zeros(SIZE) for _ in range(20)]
    with tm.Runtime(2, max_bytes=SIZE) as rt:
        gate = rt.submit(hold)
        for array in arrays:  # none of these may block
            rt.submit(lambda *_: None, array[1:], gate)
        hold.release()


def test_a_limit_below_one_array_stops_no_progress():
    loads = Loads()
    with tm.Runtime(4, max_bytes=1) as rt:
        parts = [rt.submit(loads.load, index) for index in range(20)]
        whole = rt.submit(np.concatenate, parts)
        del parts
        total = rt.submit(np.sum, rt.submit(np.add, whole, np.ones(1)))
    assert total.result() == SIZE // 8 * sum(range(1, 21))


def test_a_producer_that_an_older_task_follows_by_a_false_edge_is_not_held_back(hold):
    a, submitted = np.zeros(8), threading.Event()
    with tm.Runtime(2, method="bbox", max_bytes=1) as rt:
        gate = rt.submit(hold)
        first = rt.submit(lambda *_: None, tm.Out(a[::2]), tm.In(gate))  # enters the map last
        part = rt.submit(lambda event: event.wait(20) and np.zeros(SIZE), submitted)
        overtaker = rt.submit(lambda *_: np.ones(SIZE), tm.Out(a[1::2]), tm.In(part))
        # It keeps the limit exceeded until the end.
        total = rt.submit(lambda x, y, _: x.sum() + y.sum(), part, overtaker, first)
        del part
        submitted.set()
        time.sleep(0.1)  # in which `overtaker` is held back
        hold.release()
        assert total.result(timeout=20) == SIZE


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: tm.task(int, priority=0.5), TypeError, "priority must be an integer, not float"),
        (lambda: tm.task(priority=2**40), ValueError, "priority must be from"),
        (lambda: tm.task(int, threads=0), ValueError, "threads must be from 1"),
        (lambda: tm.task(int, threads="many"), ValueError, "threads must be a number or"),
        (lambda: tm.task(int, touches=[]), TypeError, "touches must be a function"),
        (lambda: tm.Runtime(max_bytes=0), ValueError, "max_bytes must be from 1"),
        (lambda: tm.Runtime(max_bytes="1G"), TypeError, "max_bytes must be an integer, not str"),
    ],
)
def test_bad_options_are_refused_by_name(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
