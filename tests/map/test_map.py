"""`TensorMap`: known faults of such maps, its capacity, the work that it does, and its errors."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from layout.elements import METHODS

import tensormap as tm

A = tm.LogicalTensor((100, 100))


def edges(*tasks, **options):
    """Each task is (reads, writes)."""
    deps = tm.TensorMap(**options)
    return [deps.add_task(task, *accesses) for task, accesses in enumerate(tasks)]


def work(deps, call):
    """How many overlap tests `call` makes."""
    before = deps.stats()["candidates"]
    call()
    return deps.stats()["candidates"] - before


@pytest.mark.parametrize("method", METHODS)
def test_a_write_follows_the_readers_of_the_last(method):
    write, read = ([], [A]), ([A], [])
    assert edges(write, read, read, write, read, method=method) == [[], [0], [0], [0, 1, 2], [3]]


@pytest.mark.parametrize("tiles", [list(A), list(A.T)])
def test_a_reader_of_the_whole_follows_every_tile(tiles):
    writers, readers = [([], [tile]) for tile in tiles], [([tile], []) for tile in tiles]
    found = edges(*writers, ([A], []), *readers)
    assert found == [[]] * 100 + [list(range(100))] + [[i] for i in range(100)]


def test_a_write_through_a_reshape_orders_a_read_of_the_original():
    assert edges(([], [A.reshape(20, 500)[3]]), ([A[14]], []), ([A[15]], [])) == [[], [], [0]]


@pytest.mark.parametrize(
    "view", [A, A.T, A[::3, ::-7], A.reshape(10, 10, 10, 10)[::3, ::3, ::3, ::3]]
)
@pytest.mark.parametrize("method", METHODS)
def test_rewriting_a_view_makes_a_chain(view, method):
    deps = tm.TensorMap(capacity=1, method=method)
    for task in range(100):
        assert deps.add_task(task, [view], [view.T if task % 3 else view]) == [task - 1][:task]


def test_writes_drop_only_what_they_cover():
    deps = tm.TensorMap()
    deps.add_task(0, reads=[A[:10, :10]], writes=[A[10:20, :50:2], A[:10, 49:51]])
    deps.add_task(1, writes=[A[:, :50]])
    assert len(deps) == 2
    assert deps.lookup_all(A[10:]) == [1]
    assert deps.lookup_all(A[:10]) == [1, 0]


def test_insert_drops_nothing_and_hides_nothing():
    deps = tm.TensorMap()
    deps.add_task(0, reads=[A[0]])
    for task in (1, 2, 2):
        deps.insert(A, task)
    assert deps.lookup_all(A[0]) == [2, 1]
    assert deps.add_task(3, writes=[A[0]]) == [0, 1, 2]


def test_retiring_an_older_writer_keeps_the_newer():
    deps = tm.TensorMap()
    deps.insert(A, 0)
    deps.insert(A, 1)
    deps.retire(1)
    deps.cleanup()
    deps.retire(0)  # brings nothing back
    assert deps.add_task(2, reads=[A]) == [1]


def test_cleanup_spares_the_task_that_took_a_dead_ones_slot():
    deps = tm.TensorMap(capacity=32)
    for task in range(2000):
        deps.retire(max(task - 31, 0))
        deps.insert(tm.Region(task % 5, 8 * task, 8), task)
        if task % 32 == 21:
            deps.cleanup()
        found = [deps.lookup_all(tm.Region(base, 0, 2**20)) for base in range(5)]
        assert sorted(itertools.chain(*found)) == list(range(max(task - 31, 0), task + 1))


def test_an_address_that_is_used_again_conflicts_until_its_task_retires():
    memory = bytearray(64)
    deps = tm.TensorMap()
    deps.add_task(0, writes=[np.frombuffer(memory, "f8")[:4]])
    assert deps.add_task(1, reads=[np.frombuffer(memory, "i2")[::5]]) == [0]
    deps.retire(2)
    assert deps.add_task(2, writes=[memory]) == []


def test_a_full_map_refuses_and_changes_nothing():
    deps = tm.TensorMap(capacity=3)
    deps.add_task(0, writes=[A[0], A[1], A[2]])
    stats = deps.stats()
    with pytest.raises(tm.MapFullError, match="3 entries are live, it needs 1 more"):
        deps.add_task(9, reads=[A[5]], writes=[A[0]])
    with pytest.raises(tm.MapFullError, match="capacity is 3"):
        deps.insert(A, 9)
    assert deps.stats() == stats
    assert deps.lookup_all(A[0]) == [0]
    assert deps.add_task(1, reads=[A[5]], writes=[A[:2]]) == [0]  # it frees as many as it needs


def test_a_refused_task_with_far_too_many_views_leaves_the_map_usable():
    deps = tm.TensorMap(capacity=2)
    deps.add_task(0, writes=[A[0]])
    with pytest.raises(tm.MapFullError):
        deps.add_task(1, reads=list(A))
    assert deps.add_task(1, reads=[A[:, 0]]) == [0]


@pytest.mark.parametrize("method", METHODS)
def test_the_index_keeps_each_methods_own_answers(method):
    views = [A[i : i + 7, j::30] for i in range(0, 100, 9) for j in range(6)]
    views += [A.reshape(50, 200)[i] for i in range(0, 50, 5)] + list(A.T[:10])
    deps = tm.TensorMap(method=method)
    for task, view in enumerate(views):
        deps.insert(view, task)
    for query in (*views, A[5:, 3], A[50]):
        expected = [task for task, view in enumerate(views) if tm.overlaps(view, query, method)]
        assert deps.lookup_all(query) == expected[::-1]


BIG = tm.LogicalTensor((96, 96, 96))
FLAT = BIG.reshape(96, -1)


@pytest.mark.parametrize(
    "views",
    [
        lambda: [FLAT[i : i + 4, j : j + 96] for i in range(0, 96, 4) for j in range(0, 9216, 96)],
        lambda: [
            FLAT.T[j : j + 96, i : i + 4] for j in range(0, 9216, 96) for i in range(0, 96, 4)
        ],
        lambda: [FLAT[:, j : j + 4] for j in range(0, 9216, 4)],
        lambda: [BIG.reshape(-1)[i::2001] for i in range(2001)],
        lambda: [
            BIG[i : i + 8, j : j + 8, k : k + 8] for i, j, k in 8 * np.argwhere(np.ones((12,) * 3))
        ],
    ],
    ids=["tiles", "transposed tiles", "columns", "residues", "3-D blocks"],
)
def test_a_lookup_among_thousands_tests_only_what_overlaps(views):
    deps, tiles = tm.TensorMap(), views()
    for task, tile in enumerate(tiles):
        deps.insert(tile, task)
    before, tasks = deps.stats()["candidates"], range(0, len(tiles), 7)
    assert before < 100  # only while the first few are in a chain
    for task in tasks:
        assert deps.lookup_all(tiles[task][1:3]) == deps.lookup_all(tiles[task]) == [task]
    stats = deps.stats()
    assert stats["candidates"] - before == stats["searches"] - len(tiles) <= len(tasks)
    for task in tasks[:-1]:  # no tile holds these
        moved = tiles[task].as_strided(
            tiles[task].shape, tiles[task].strides, tiles[task].offset + 1
        )
        before = deps.stats()["candidates"]
        assert len(deps.lookup_all(moved)) == deps.stats()["candidates"] - before > 1


def test_lookup_does_not_test_every_producer():
    deps = tm.TensorMap()
    line = A.reshape(-1)
    for task in range(3000):
        deps.insert(line[task], task)
    assert work(deps, lambda: deps.lookup(line)) == 1
    assert deps.add_task(3000, reads=[line], writes=[A.clone()]) == list(range(3000))
    assert [deps.lookup(line[:end]) for end in (1, 40, 2000, 2990, None)] == [
        0,
        39,
        1999,
        2989,
        2999,
    ]
    deps.retire(2000)
    assert deps.lookup(line[:2000]) is None


def test_a_read_does_not_look_at_other_readers():
    deps = tm.TensorMap()
    for task in range(100):
        deps.add_task(task, reads=[A[task:]])
    assert deps.stats()["candidates"] == 0


def test_a_loops_later_passes_search_nothing():
    deps, tasks, b = tm.TensorMap(), itertools.count(), A.clone()

    def sweep():
        for (source, target), i in itertools.product([(A, b), (b, A)], range(1, 99)):
            deps.retire(task := next(tasks))
            deps.add_task(task, [source[:, i - 1 : i + 2]], [target[:, i]])
        return deps.stats()["searches"]

    assert sweep() == sweep() == sweep() > 0


def test_a_budget_overrun_is_an_edge_and_is_counted():
    memory = tm.LogicalTensor(2**62, "u1")
    strides = np.random.default_rng(1).integers(2**54, 2**55, (2, 24))
    a, b = (memory.as_strided((2,) * 24, each, 12345 * i) for i, each in enumerate(strides))
    deps = tm.TensorMap()
    deps.add_task(0, writes=[a])
    assert deps.add_task(1, reads=[b]) == [0]
    assert deps.stats()["budget_overruns"] == deps.stats()["candidates"] == 1


def test_accesses_may_be_any_iterable_or_one_view():
    deps, array = tm.TensorMap(), np.zeros((3, 3))
    deps.add_task(np.int64(0), writes=array)
    assert len(deps) == 1
    assert deps.add_task(1, reads=(row for row in array), writes={A, A[:0]}) == [0]
    assert len(deps) == 5


def test_threads_may_share_a_map():
    deps = tm.TensorMap()
    deps.insert(A, 0)

    def use(column):
        own = tm.LogicalTensor(500)
        for i in range(500):
            assert deps.add_task(1, [A[:, column]], [own[i]]) == [0]
            assert deps.lookup_all(own[i:]) == [1]
            assert deps.lookup(own[i + 1 :]) is None
            if i % 100 == 0:
                deps.cleanup()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(use, range(4), timeout=60))
    assert len(deps) == 1 + 4 * 2 * 500


@pytest.mark.needs("memory limits")
def test_a_capacity_that_the_system_refuses_is_named():
    script = (
        "import resource, tensormap as tm\n"
        "resource.setrlimit(resource.RLIMIT_AS, (2**33, 2**33))\n"
        "tm.TensorMap(2**28)"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=60, check=False
    )
    assert "MemoryError: TensorMap: no memory for a capacity of 268435456" in result.stderr


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda deps: deps.insert(A, 4), ValueError, "insert: .* 4 comes after 5"),
        (lambda deps: deps.add_task(4, writes=[A]), ValueError, "must not decrease"),
        (lambda deps: deps.add_task(-1), ValueError, "task id -1 is negative"),
        (lambda deps: deps.add_task(2**64), OverflowError, "does not fit 64 bits"),
        (lambda deps: deps.add_task(6.0), TypeError, "must be an integer"),
        (lambda deps: deps.add_task(6, writes=[A, "a"]), TypeError, "expected a view .* not str"),
        (lambda deps: deps.add_task(6, reads=None), TypeError, "not NoneType"),
        (lambda deps: deps.lookup(3), TypeError, "lookup: expected a view"),
        (lambda deps: deps.retire(-1), ValueError, "negative"),
        (lambda _: tm.TensorMap(0), ValueError, "capacity must be from 1"),
        (lambda _: tm.TensorMap(-1), ValueError, "capacity -1 is negative"),
        (lambda _: tm.TensorMap(2**40), ValueError, "capacity must be from 1"),
        (lambda _: tm.TensorMap(method="box"), ValueError, "unknown method 'box'"),
    ],
)
def test_bad_input_changes_nothing(call, error, text):
    deps = tm.TensorMap()
    deps.insert(A[0], 5)
    with pytest.raises(error, match=text):
        call(deps)
    assert deps.add_task(5, reads=[A]) == []
    assert deps.lookup_all(A) == [5]


def test_finished_tasks_leave_behind_a_straggler():
    deps = tm.TensorMap(capacity=3)
    deps.add_task(0, reads=[A[0]])
    for task in range(1, 2000):
        assert deps.add_task(task, [A[0]], [A[1 + task % 99]]) == []
        assert deps.users(A[0]) == [0, task]
        deps.finish(task)
        deps.finish(task)  # does nothing
        assert len(deps) == 1
    deps.finish(0)
    assert deps.users(A) == []


def test_users_are_readers_and_writers_but_a_covering_write_stands_for_the_covered():
    deps = tm.TensorMap()
    deps.add_task(0, writes=[A[0]])
    deps.add_task(1, reads=[A[:2]])
    deps.add_task(2, reads=[A[:, 0]])
    deps.insert(A[5], 3)
    assert [deps.users(A[row, 1:]) for row in (0, 1, 2, 5)] == [[0, 1], [1], [], [3]]
    deps.add_task(4, writes=[A[:3]])
    assert deps.users(A[0]) == [2, 4]


def test_each_edge_has_its_hazards():
    raw, war, waw = "read after write", "write after read", "write after write"
    deps = tm.TensorMap()
    assert deps.add_task_with_hazards(0, reads=[A[0]], writes=[A[1]]) == {}
    assert deps.add_task_with_hazards(1, reads=[A[1]], writes=[A[2]]) == {0: (raw,)}
    found = deps.add_task_with_hazards(2, reads=[A[1]], writes=[A[:, 0]])
    assert found == {0: (raw, war, waw), 1: (war, waw)}


def test_a_retired_or_finished_id_is_refused():
    deps = tm.TensorMap()
    deps.add_task(3, writes=[A])
    deps.retire(10)
    for call in (lambda: deps.add_task(3), lambda: deps.add_task(9), lambda: deps.insert(A, 9)):
        with pytest.raises(ValueError, match=r"task \d is retired already"):
            call()
    deps.insert(A[0], 3)  # a late output of the newest task, which is known to be over
    deps.finish(7)
    assert deps.add_task(10, writes=[A]) == []
    deps.finish(10)
    with pytest.raises(ValueError, match="task 10 has finished already"):
        deps.add_task(10, writes=[A])
    with pytest.raises(ValueError, match="finish: task 11 has not been added"):
        deps.finish(11)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("capacity", [1024, 1025, 1821, 2049, 100_000])
def test_a_fixed_map_takes_512_bytes_for_each_entry(capacity, method):
    deps = tm.TensorMap(capacity, method)
    for task in range(1024):
        deps.insert(BIG[task // 32, task % 32].reshape(4, 4, 6)[::2, ::3, ::5], task)
    assert deps.stats()["memory"] == 512 * capacity


@pytest.mark.parametrize("streams", [1, 3])
@pytest.mark.parametrize(
    "accesses",
    [
        lambda a, k: ([], [a[k:, k:]]),
        lambda a, k: ([a[k:, k:]], [a[k:, k:]]),
        lambda a, k: ([a], [a[k]]),
        lambda a, k: ([a[:k]], [a[k]]),
        lambda a, k: ([a[:, : k + 1]], [a[:, k]]),
        lambda a, k: ([a[-k:]], [a[-k - 1]]),
        lambda a, k: ([a[:k, :k]], [a[: k + 1, k]]),
    ],
    ids=["corner", "read corner", "all", "prefix", "column prefix", "suffix", "square"],
)
def test_the_work_for_a_task_does_not_grow_with_the_tasks_behind_a_slow_one(accesses, streams):
    arrays, deps, tasks = tm.LogicalTensor((streams, 999, 999)), tm.TensorMap(), itertools.count(1)
    deps.add_task(0, writes=[arrays])
    for k in range(2, 900):
        for array in arrays:
            task, tests = next(tasks), deps.stats()["candidates"]
            before = deps.add_task(task, *accesses(array, k))
            assert k == 2 or task - streams in before
            assert k < 300 or len(before) + deps.stats()["candidates"] - tests < 30
    assert deps.users(arrays)[-890 * streams :] == list(range(task + 1))[-890 * streams :]
