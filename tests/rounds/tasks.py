"""Rounds of the soak that run tasks. Each compares with the same calls in order."""

import asyncio
import concurrent.futures
import functools
import itertools
import signal
import tempfile
import threading
import time
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from runtime.programs import Memory, check_program, random_program, run_in_order, submit_step

import tensormap as tm


def new_runtime(rng, **fixed):
    options = {
        "workers": rng.choice((1, 2, 3, 8, 32)),
        "core_mask": rng.choice((None, None, 1, 0xFF)),
        "window": rng.choice((1, 2, 7, 64, 16384)),
        "method": rng.choice(("exact", "exact", "bbox", "hbb", "gcd")),
        "record": rng.random() < 0.2,
        "max_bytes": rng.choice((None, None, 1, 256)),
    }
    return tm.Runtime(**options | fixed)


def run_program(rng, rt, length=100):
    """Every form of a call in `runtime.programs`, with failures and cancellations."""
    steps = random_program(rng.random(), length, rng.choice((0, 0.005, 0.05)))
    return steps, check_program(steps, rt)


def counted(fates, possible=("done", "failed", "skipped", "cancelled")):
    """With a zero for a fate that no task had, so that the soak can tell if none ever does."""
    counts = Counter(fates)
    return {f"tasks {fate}": counts[fate] for fate in possible}


def with_faults(rng):
    with new_runtime(rng) as rt:
        return counted(fate for _ in range(3) for fate in run_program(rng, rt)[1])


@functools.cache
def lasting_runtime():
    return tm.Runtime(3, window=64)


def on_one_runtime(rng):
    """It is never closed, so whatever it keeps for each task shows as growth."""
    return counted(fate for _ in range(3) for fate in run_program(rng, lasting_runtime())[1])


def from_threads(rng):
    programs = [random_program(rng.random(), 100) for _ in range(3)]
    with new_runtime(rng) as rt, ThreadPoolExecutor(3) as threads:
        fates = itertools.chain(*threads.map(check_program, programs, [rt] * 3))
        return counted(fates, possible=["done"])


def replayed(rng):
    steps, memory, expected, futures = random_program(rng.random(), 100), Memory(), Memory(), []
    with tm.capture() as graph:
        for step in steps:
            futures.append(submit_step(graph, step, memory, futures))
    with new_runtime(rng) as rt:
        for _ in range(3):
            graph.run(rt)
            run_in_order(steps, expected)
    assert np.array_equal(memory, expected)
    return {"tasks replayed": 300}


def recorded(rng):
    """The graph has each task's fate, and no task started before one that it follows had ended."""
    with new_runtime(rng, record=True, method="exact") as rt:
        steps, fates = run_program(rng, rt, 60)
    graph = rt.graph
    tasks, edges = graph.tasks, graph.edges
    assert [task.status for task in tasks] == fates
    for i, j in edges:
        if fates[i] == fates[j] == "done" and steps[j].style != "reduce":  # only its fold waits
            # A recording takes a list at a freed one's address for the same, as its manual says.
            in_order = tasks[i].end <= tasks[j].start
            assert in_order or str(graph.why(i, j)).endswith("the same object"), graph.why(i, j)
    assert all(graph.why(i, j) for i, j in rng.sample(edges, min(len(edges), 5)))
    with tempfile.TemporaryDirectory() as folder:
        graph.save_report(Path(folder, "report.html"))
        graph.save_trace(Path(folder, "trace.json"))
    return {"edges recorded": len(edges)}


def checked(rng):
    """The checker passes a right program, and then catches a write to an `In`."""
    with new_runtime(rng, check=True) as rt:
        run_program(rng, rt, 40)
        wrong = rt.submit(np.ndarray.fill, tm.In(np.zeros(4)), 1)
        try:
            rt.wait()
        except tm.CheckError:
            assert isinstance(wrong.exception(), tm.CheckError)
            return {"tasks checked": 41}
    raise AssertionError("the checker missed a write")


def tiny_tasks(rng):
    """Fast enough to fill the window, and to make the workers sleep and wake."""
    count, width = rng.choice((1000, 5000)), rng.choice((1, 8))
    x, sums = np.ones(1), np.zeros((width, 2, 1))
    with new_runtime(rng) as rt:
        for dx1, dx2 in itertools.islice(itertools.cycle(sums), count):
            if rng.random() < 0.1:
                rt.submit(tm.div_grad, x, x, x, out=(dx1, dx2), accumulate=True)
            else:
                rt.submit(np.add, dx1, 1, out=dx1)
    assert (sums[:, 0] == count / width).all()
    return {"tasks done": count}


def unordered(fn, **options):
    """A task whose closure orders nothing, so that it can watch the scheduler."""
    return tm.task(fn, touches=lambda *_: [], **options)


def by_priority(rng):
    """Tasks that are all ready when the only worker comes free start highest first."""
    priorities, started = [rng.randint(-3, 3) for _ in range(50)], []
    busy, submitted = threading.Event(), threading.Event()
    with tm.Runtime(1) as rt:
        rt.submit(unordered(lambda: (busy.set(), submitted.wait())))
        busy.wait()
        for priority in priorities:
            rt.submit(unordered(lambda p: started.append(p), priority=priority), priority)
        submitted.set()
    assert started == sorted(priorities, reverse=True)
    return {"tasks by priority": len(started)}


def with_several_cores(rng):
    """The running tasks never take more cores than there are workers."""
    lock, taken, peaks = threading.Lock(), [], []

    def occupy(cores):
        with lock:
            taken.append(cores)
            peaks.append(sum(taken))
        time.sleep(1e-4)
        with lock:
            taken.remove(cores)

    with new_runtime(rng) as rt:
        for _ in range(40):
            threads = rng.choice((None, None, None, 2, 3, "all"))
            cores = rt.workers if threads == "all" else min(threads or 1, rt.workers)
            rt.submit(unordered(occupy, threads=threads), cores)
    assert len(peaks) == 40
    assert max(peaks) <= rt.workers
    return {"tasks with threads=": 40}


@tm.task
def blur(src: tm.In, dst: tm.Out, crop, energy: tm.Reduce):
    dst[...] = blurred(src)[crop]
    energy += (dst**2).sum()


def blurred(image):
    edged = np.pad(image, 1)
    return 0.25 * (edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:])


def tiled(rng):
    """Tiles with halos give the whole array's result, and reductions the bits of a plain loop."""
    shape, tile = [[rng.randint(low, high) for _ in "xy"] for low, high in ((1, 60), (7, 30))]
    image = np.random.default_rng(rng.getrandbits(32)).random(shape)
    tiles = list(tm.tiles(shape, tile, halo=1))
    a, b, energy, peak = image.copy(), np.empty(shape), np.zeros(()), np.zeros(())
    with new_runtime(rng) as rt:
        for _ in range(3):
            for t in tiles:
                blur(a[t.outer], b[t.inner], t.crop, energy)
            a, b = b, a
        for t in tiles:
            rt.submit(np.max, tm.In(a[t.inner]), out=tm.Reduce(peak, np.maximum))
    expected_energy = 0.0
    for _ in range(3):
        image = blurred(image)
        for t in tiles:
            expected_energy += (image[t.inner] ** 2).sum()
    assert np.array_equal(a, image)
    assert (energy, peak) == (expected_energy, image.max())
    return {"tiles reduced": 4 * len(tiles)}


def streamed(rng):
    """A loop that loads faster than its tasks run keeps about `max_bytes` alive."""
    size, room, alive, most = 1 << 15, rng.choice((1, 4, 16)), [], 0
    total, values = np.zeros(()), [rng.randrange(100) for _ in range(100)]

    def add(chunk, into):
        time.sleep(1e-4)
        into += chunk.sum()

    with new_runtime(rng, workers=2, max_bytes=room * size, window=16384) as rt:
        for value in values:
            chunk = np.full(size // 8, float(value))
            alive = [*(each for each in alive if each() is not None), weakref.ref(chunk)]
            most = max(most, len(alive))
            rt.submit(add, tm.In(chunk), tm.Reduce(total))
            made = rt.submit(np.full, size // 8, float(value))  # only the next task holds this
            rt.submit(add, tm.In(made), tm.Reduce(total))
            del chunk, made
    assert total == 2 * sum(values) * size // 8
    assert most <= room + 4, most  # one for each worker, the oldest task's and the loop's own
    return {"chunks streamed": 2 * len(values)}


def as_an_executor(rng):
    rows, called = np.zeros((20, 4)), []
    expected = [float(4 * i) for i in range(len(rows))]

    def step(row, value):
        row += value
        return row.sum()

    async def from_a_loop(rt):
        loop = asyncio.get_running_loop()
        futures = [loop.run_in_executor(rt, step, row, 0) for row in rows]
        await asyncio.wait([rt.submit(step, row, 0) for row in rows])
        return [await future for future in futures]

    rt = new_runtime(rng)
    assert list(rt.map(step, rows, range(len(rows)))) == expected
    futures = [rt.submit(step, row, 0) for row in rows]
    for future in futures:
        future.add_done_callback(called.append)
    assert sorted(each.result() for each in concurrent.futures.as_completed(futures)) == expected
    assert asyncio.run(from_a_loop(rt)) == expected
    last = [rt.submit(step, row, 1) for row in rows]
    rt.shutdown(cancel_futures=rng.random() < 0.5)
    assert not concurrent.futures.wait([each for each in last if not each.cancelled()], 0).not_done
    assert rows[:, 0].tolist() == [i + (not each.cancelled()) for i, each in enumerate(last)]
    assert len(called) == len(futures)
    return {"executor calls": 5 * len(rows)}


def gradients(rng):
    """DivGrad as a native task, with any `needs`, against the formula. All values are exact."""
    numbers, dtype = np.random.default_rng(rng.getrandbits(32)), rng.choice(("f4", "f8"))
    shape = rng.randint(1, 40), rng.choice((3, 70, 2000))
    dy, x1 = numbers.integers(-4, 5, (2, *shape)).astype(dtype)
    x2 = (2.0 ** numbers.integers(-1, 2, shape[1])).astype(dtype)
    got, expected = ([np.zeros_like(x1), np.zeros_like(x2)] for _ in "ge")
    with new_runtime(rng) as rt:
        for _ in range(30):
            rows = slice(rng.randrange(shape[0]), None, rng.choice((1, 2, -1)))
            needs = rng.choice(((True, True), (True, False), (False, True)))
            out = got[0][rows] if needs[0] else None, got[1] if needs[1] else None
            call = rng.choice((tm.div_grad, *[functools.partial(rt.submit, tm.div_grad)] * 4))
            mask = rng.choice((None, None, 3, 0xF))
            call(dy[rows], x1[rows], x2, out=out, accumulate=True, needs=needs, core_mask=mask)
            expected[0][rows] += needs[0] * dy[rows] / x2
            expected[1] -= needs[1] * (dy[rows] * x1[rows] / x2**2).sum(axis=0)
    assert all(map(np.array_equal, got, expected))
    return {"gradients": 30}


def interrupted(rng):
    """After Ctrl-C, memory is that of the tasks that ran, in order."""
    steps, memory, futures = random_program(rng.random(), 100), Memory(), []
    rt = new_runtime(rng)
    try:
        with rt:
            signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-4, 8e-3))
            for step in steps:
                futures.append(submit_step(rt, step, memory, futures))
            rt.wait()
            time.sleep(0.1)
            raise KeyboardInterrupt  # Python drops one that strikes inside a finalizer
    except KeyboardInterrupt:
        assert all(future.done() for future in futures)
    cancelled = {index for index, future in enumerate(futures) if future.cancelled()}
    outcomes = [Memory(), Memory()]
    for extra, expected in enumerate(outcomes):  # one more may have gone in, its future unseen
        run_in_order(steps[: len(futures) + extra], expected, cancelled)
    assert any(np.array_equal(memory, expected) for expected in outcomes)
    return {"tasks cancelled by Ctrl-C": len(cancelled)}
