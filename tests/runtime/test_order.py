"""What waits for what, and what really runs at the same time."""

import threading
import time

import numpy as np
import pytest

import tensormap as tm

DISJOINT = {
    "column blocks": lambda a: (a[:, :4], a[:, 4:]),
    "columns": lambda a: (a[:, 0], a[:, 1]),
    "even and odd": lambda a: (a.ravel()[::2], a.ravel()[1::2]),
    "tiles of the transpose": lambda a: (a[:4, 4:], a.T[:4, 4:]),
    "halves of each element": lambda a: (a.view("f4")[:, ::2], a.view("f4")[:, 1::2]),
    "empty": lambda a: (a, a[:0]),
}


@pytest.mark.parametrize("name", DISJOINT)
def test_disjoint_writers_meet(name):
    barrier = threading.Barrier(2, timeout=20)
    with tm.Runtime(2) as rt:
        views = DISJOINT[name](np.zeros((8, 8)))
        futures = [rt.submit(lambda _: barrier.wait(), tm.InOut(view)) for view in views]
    assert {future.result() for future in futures} == {0, 1}


@pytest.mark.parametrize("workers", [2, 8])
def test_readers_meet_even_after_a_run_of_tiny_tasks(workers):
    a, barrier = np.zeros(4), threading.Barrier(workers, timeout=20)
    with tm.Runtime(workers) as rt:
        for _ in range(20_000):
            rt.submit(len, tm.In(a))
        futures = [rt.submit(lambda _: barrier.wait(), tm.In(a)) for _ in range(workers)]
    assert {future.result() for future in futures} == set(range(workers))


def slowly(fn):
    return lambda *args: (time.sleep(0.05), fn(*args))[1]


def test_a_slow_reader_sees_the_first_value(rt):
    x = np.zeros(3)
    rt.submit(np.copyto, tm.Out(x), 1)
    seen = rt.submit(slowly(np.sum), tm.In(x))
    rt.submit(np.copyto, tm.Out(x), 2)
    rt.wait()
    assert (seen.result(), x.sum()) == (3, 6)


def test_a_reader_of_the_whole_follows_all_hundred_tiles():
    a = np.zeros((40, 40))
    with tm.Runtime(8, record=True) as rt:
        for i, j in np.ndindex(10, 10):
            rt.submit(np.copyto, tm.Out(a[4 * i : 4 * i + 4, 4 * j : 4 * j + 4]), 1)
        total = rt.submit(np.sum, tm.In(a))
    assert total.result() == 1600
    assert rt.graph.edges == [(tile, 100) for tile in range(100)]


def test_a_reader_follows_the_second_writer_after_the_first_retired(rt):
    k = np.zeros(1)
    first = rt.submit(np.copyto, tm.Out(k), 1)
    rt.submit(slowly(np.copyto), tm.Out(k), 2)
    first.result()
    for _ in range(200):
        rt.submit(int)
    assert rt.submit(np.sum, tm.In(k)).result() == 2


@pytest.mark.parametrize(
    "alias",
    [
        lambda f: f.reshape(20, 10)[10],
        lambda f: f.view("i1")[400:440],
        lambda f: np.frombuffer(memoryview(f), "f4")[100:110],
        lambda f: memoryview(f)[100:110],
    ],
)
def test_any_alias_of_the_same_bytes_is_ordered(rt, alias):
    f = np.zeros(200, "f4")
    rt.submit(slowly(lambda view: np.asarray(view).fill(1)), tm.Out(alias(f)))
    assert rt.submit(np.count_nonzero, tm.In(f[100:110])).result() == 10


def test_rows_then_the_whole_then_rows_again(rt):
    a = np.zeros((50, 4))
    for row in a:
        rt.submit(np.copyto, tm.Out(row), 1)
    means = [rt.submit(np.mean, tm.In(view)) for view in (a, *a)]
    assert [mean.result() for mean in means] == [1] * 51


def test_many_times_more_tasks_than_the_window():
    a = np.zeros(33, int)
    with tm.Runtime(4, window=32) as rt:
        for i in range(20_000):
            rt.submit(np.add, tm.In(a[i % 33, ...]), 1, out=tm.Out(a[(i + 1) % 33, ...]))
    assert a.max() == 20_000


def test_a_full_window_blocks_submit():
    released, submitted = threading.Event(), []
    with tm.Runtime(2, window=3) as rt:
        thread = threading.Thread(
            target=lambda: submitted.extend(rt.submit(released.wait, 20) for _ in range(5))
        )
        thread.start()
        while len(submitted) < 3:
            time.sleep(0.01)
        thread.join(0.1)
        assert len(submitted) == 3
        released.set()
        thread.join()
    assert [future.result() for future in submitted] == [True] * 5


def test_wait_for_a_view_leaves_other_tasks_running(rt, hold):
    a = np.zeros((4, 4))
    held = rt.submit(hold, tm.Out(a[:, :2]), tm.In(a[0, 2:]))
    rt.submit(slowly(np.copyto), tm.Out(a[1:, 2:]), 1)
    reader = rt.submit(slowly(np.sum), tm.In(a[1:, 3]))
    rt.wait(a[1:, 2:])
    assert reader.done()
    assert a.sum() == 6
    rt.wait(tm.In(a[0, 2:]))  # only writers hold up a read
    assert not held.done()


def test_wait_refuses_what_is_no_view(rt):
    with pytest.raises(TypeError, match="expected a view or a marked object, not int"):
        rt.wait(3)
    with pytest.raises(TypeError, match="call its result"):
        rt.wait(rt.submit(int))


def test_a_returned_view_is_ordered_like_any_argument(rt):
    a = np.zeros(4)
    view = rt.submit(slowly(lambda x: x[:2]), a)
    rt.submit(slowly(np.copyto), view, 1)
    total = rt.submit(np.sum, tm.In(a))
    assert total.result() == 2


def test_tasks_that_take_one_new_array_keep_their_order(rt):
    fresh = rt.submit(slowly(np.zeros), 3)
    rt.submit(slowly(np.copyto), fresh, 2)
    assert rt.submit(np.sum, fresh).result() == 6


def test_readers_of_one_result_meet(rt):
    barrier, fresh = threading.Barrier(2, timeout=20), rt.submit(slowly(np.zeros), 3)
    futures = [rt.submit(lambda _: barrier.wait(), tm.In(fresh)) for _ in range(2)]
    assert {future.result() for future in futures} == {0, 1}


@pytest.mark.parametrize("replay", [False, True])
@pytest.mark.parametrize("hops", [None, tm.In, tm.InOut])
def test_a_later_reader_follows_a_write_through_a_returned_view_of_an_input(rt, replay, hops):
    a, read = np.zeros(4), threading.Event()
    scope = tm.capture() if replay else rt
    view = scope.submit(lambda x: read.wait(0.1) or x[:2], tm.In(a))  # waits for a reader, in vain
    if hops:
        view = scope.submit(np.transpose, hops(view))
    scope.submit(np.copyto, view, 1)
    total = scope.submit(lambda x: read.set() or x.sum(), tm.In(a))
    scope.submit(np.copyto, tm.Out(a), 3)
    scope.run(rt) if replay else rt.wait()
    assert (total.result(), a.tolist()) == (2, [3] * 4)
