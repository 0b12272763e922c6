"""Whole programs end bit for bit as in sequential order, also when a worker dies."""

import os
import random
import runpy
import zlib
from pathlib import Path

import numpy as np
import pytest
from cluster.local import kill_a_worker, only_on
from cluster.views import SIZE, sliced, strange
from threadpoolctl import threadpool_limits

import tensormap as tm
from tensormap._runtime.base import Scope
from tensormap.distributed import DaskRuntime, _transfer, _versions
from tensormap.distributed._blocks import block_of

EXAMPLES = {
    "jacobi": ({"n": 96}, {"steps": 6, "band": 32}),
    "red_black": ({"n": 64}, {"sweeps": 3, "band": 16}),
    "cholesky": ({"n": 200}, {"tile": 48}),
    "edit_distance": ({"n": 200}, {"tile": 48}),
    "paged_attention": ({"sequences": 2, "steps": 4, "page": 16, "heads": 2, "width": 8}, {}),
}


def mix(salt, reads, writes, updates):
    """Every byte that it writes depends on every byte that it reads, and on their order."""
    for view in [*reads, *updates]:
        salt = zlib.crc32(view.tobytes(), salt)
    for view in writes:
        view[...] = (np.arange(view.size).reshape(view.shape) * 77 + salt).astype(view.dtype)
    for view in updates:
        view += np.array(salt).astype(view.dtype)
    return salt


def random_calls(seed, flats, count):
    rng = random.Random(seed)

    def view(written):
        while True:
            found = rng.choice([sliced] * 6 + [strange])(rng, rng.choice(flats))
            if found.flags.writeable or not written:
                return found

    for salt in range(count):
        reads = [view(False) for _ in range(rng.randrange(3))]
        writes = [view(True) for _ in range(rng.randrange(2))]
        updates = [view(True) for _ in range(rng.randrange(2))]
        yield salt, tuple(reads), tuple(writes), tuple(updates)


def memory(seed):
    return [np.random.default_rng([seed, i]).integers(0, 256, SIZE, np.uint8) for i in range(2)]


def submit(rt, salt, reads, writes, updates, fn=mix):
    return rt.submit(fn, salt, tm.In(reads), tm.Out(writes), updates)


@pytest.mark.parametrize("seed", range(6))
def test_random_programs(rt, seed, monkeypatch):
    monkeypatch.setattr(_transfer, "_WASTE", 64)  # so that these small views get cut
    monkeypatch.setattr(_transfer, "_BATCH", 500)
    monkeypatch.setattr(_versions, "_SMALL", 1)
    actual, expected = memory(seed), memory(seed)
    futures, results = [], []
    programs = random_calls(seed, actual, 40), random_calls(seed, expected, 40)
    for step, (call, same_call) in enumerate(zip(*programs, strict=True)):
        futures.append(submit(rt, *call))
        results.append(mix(*same_call))
        if step % 9 == 8:
            view, same_view = (sliced(random.Random(step), m[0]) for m in (actual, expected))
            rt.wait(view)
            assert view.tobytes() == same_view.tobytes()
            view += 1
            same_view += 1
    rt.close()
    assert np.array_equal(actual, expected)
    assert [future.result() for future in futures] == results


@pytest.mark.parametrize("seed", range(4))
def test_random_failures_skip_the_same_tasks_as_on_one_machine(rt, seed):
    def broken(salt, *_):
        raise KeyError(salt)

    def outcome(runtime):
        flats, states = memory(seed), []
        for part in range(2):
            futures = []
            for call in random_calls(2 * seed + part, flats, 25):
                exact = [tuple(v for v in views if is_sliced(v)) for views in call[1:]]
                futures.append(
                    submit(runtime, call[0], *exact, broken if call[0] in (9, 17) else mix)
                )
            with pytest.raises(KeyError, match="9"):
                runtime.wait()
            states += [type(future.exception()) for future in futures]
        return states, [flat.tobytes() for flat in flats]

    def is_sliced(view):
        return block_of(0, view.shape, view.strides, view.itemsize)[1]

    with tm.Runtime(2) as local:
        expected = outcome(local)
    assert tm.TaskSkipped in expected[0]
    assert outcome(rt) == expected


def example(name):
    """Its arrays, its `run` on them, and the arrays as a sequential run leaves them."""
    module = runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))
    sizes, options = EXAMPLES[name]
    arrays, expected = module["make"](**sizes), module["make"](**sizes)
    with threadpool_limits(1):  # as Dask's workers have it
        module["run"](*expected, **options)
    return arrays, lambda: module["run"](*arrays, **options), expected


def assert_same_bits(arrays, expected):
    assert [array.tobytes() for array in arrays] == [array.tobytes() for array in expected]


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples(client, name):
    arrays, run, expected = example(name)
    with DaskRuntime(client):
        run()
    assert_same_bits(arrays, expected)


def test_a_worker_is_killed_midway(client):
    """The first half of each program has run, and the second is under way."""

    class Recorder(Scope):
        def __init__(self):
            self.calls = []

        def submit(self, fn, /, *args, **kwargs):
            self.calls.append((fn, args, kwargs))

    programs = [example(name) for name in EXAMPLES]
    flats, expected_flats = memory(9), memory(9)
    for call in random_calls(9, expected_flats, 40):
        mix(*call)
    recorders = [Recorder() for _ in range(len(programs) + 1)]
    for recorder, (_, run, _) in zip(recorders, programs, strict=False):
        with recorder:
            run()
    for call in random_calls(9, flats, 40):
        submit(recorders[-1], *call)

    with DaskRuntime(client) as rt:
        halves = [(r.calls[: len(r.calls) // 2], r.calls[len(r.calls) // 2 :]) for r in recorders]
        early = [rt.submit(fn, *a, **k) for first, _ in halves for fn, a, k in first]
        assert not any(future.exception() for future in early)
        late = [rt.submit(fn, *a, **k) for _, second in halves for fn, a, k in second]
        late[0].exception()
        kill_a_worker(client)
    for arrays, _, expected in programs:
        assert_same_bits(arrays, expected)
    assert_same_bits(flats, expected_flats)


def test_a_task_that_kills_its_worker_once_counts_once(rt, tmp_path):
    def increment(view, flag):
        view += 1
        if flag and not flag.exists():
            flag.touch()
            os._exit(1)

    a = np.zeros(8)
    for step in range(6):
        rt.submit(increment, a[step:], tmp_path / "died" if step == 3 else None)
    rt.wait()
    assert (tmp_path / "died").exists()
    assert a.tolist() == [1, 2, 3, 4, 5, 6, 6, 6]


def test_updates_of_an_array_and_of_its_middle_on_different_workers_both_survive(rt, client):
    def increment(view):
        view += 1
        return os.getpid()

    a, workers = np.zeros((4, 4)), client.run(os.getpid)
    for view, address in zip((a, a[1:3, 1:3]), workers, strict=True):
        with only_on(client, address):
            assert rt.submit(increment, view).result(30) == workers[address]
    rt.wait()
    assert a.tolist() == [[1, 1, 1, 1], [1, 2, 2, 1], [1, 2, 2, 1], [1, 1, 1, 1]]
