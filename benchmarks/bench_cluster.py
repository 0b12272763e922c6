"""DaskRuntime on a LocalCluster of two single-threaded worker processes, against dask.array."""

import logging
import os
import runpy
import threading
import time
import warnings
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path

import harness
import numpy as np
import psutil
from distributed import Client, LocalCluster, wait

import tensormap as tm
from tensormap.distributed import DaskRuntime

JACOBI = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "jacobi.py"))
relax = JACOBI["relax"].__wrapped__
MEGABYTE = 1e6


@contextmanager
def local_client():
    """Dask's default settings, work stealing included."""
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, direct_to_workers=True) as client,  # which speeds up compute() too
    ):
        client.run(exec, "import dask.array, tensormap.distributed", {})
        yield client


def bands(n, band):
    """The rows of each band. The outer two take the border."""
    edges = [0, *range(band + 1, n + 1, band), n + 2]
    return [slice(top, bottom) for top, bottom in pairwise(edges)]


def cluster_grids(rt, n, band):
    grids = [rt.array((n + 2, n + 2), "float64") for _ in range(2)]
    for grid in grids:
        for rows in bands(n, band):
            rt.submit(randomise, tm.Out(grid[rows]), rows.start)
    rt.wait()
    return grids


def randomise(view, seed):
    view[...] = np.random.default_rng(seed).random(view.shape)


def relaxed(block):
    out = np.empty_like(block)
    out[[0, -1]], out[:, [0, -1]] = block[[0, -1]], block[:, [0, -1]]
    relax(block, out[1:-1, 1:-1])
    return out


def overlap_steps(grid, steps):
    """The same arithmetic on the same bands, as one graph."""
    for _ in range(steps):
        grid = grid.map_overlap(relaxed, depth={0: 1, 1: 0}, boundary="none", meta=grid._meta)
    return grid


def as_dask_array(values, n, band):
    import dask.array

    heights = tuple(rows.stop - rows.start for rows in bands(n, band))
    return dask.array.from_array(values, chunks=(heights, n + 2), name=False)


def time_on_the_cluster(client, n, band, steps):
    with DaskRuntime(client) as rt:
        a, b = cluster_grids(rt, n, band)
        wait(grid := as_dask_array(rt.gather(a), n, band).persist())
        start = time.perf_counter()
        JACOBI["run"](a, b, steps, band)
        rt.wait()
        middle = time.perf_counter()
        wait(result := overlap_steps(grid, steps).persist())
        end = time.perf_counter()
        assert np.array_equal(rt.gather(a[:, ::64]), result[:, ::64].compute())
    return middle - start, end - middle


def time_there_and_back(client, n, band, steps):
    a, b = JACOBI["make"](n)
    start = time.perf_counter()
    result = overlap_steps(as_dask_array(a, n, band), steps).compute()
    middle = time.perf_counter()
    with DaskRuntime(client):
        JACOBI["run"](a, b, steps, band)
    end = time.perf_counter()
    assert np.array_equal(a, result)
    return end - middle, middle - start


def speed(where, measure, cases):
    def rows(client):
        for n, steps in cases:
            ours, theirs = np.min([measure(client, n, n // 8, steps) for _ in range(5)], axis=0)
            times = map(harness.duration, (ours, theirs))
            yield f"{n}²", steps, *times, f"{ours / theirs:.2f}", harness.verdict(ours <= theirs)

    header = "Grid", "Steps", "DaskRuntime", "map_overlap", "Ratio", "Target: at most 1"
    with local_client() as client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # from_array's
        harness.table(f"Jacobi in 8 bands, {where}: best of 5", header, rows(client))


def bytes_sent(client):
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())


@contextmanager
def sampling(measure):
    """Yield a list that gets `measure()` every 10 ms."""
    samples, stop = [], threading.Event()

    def sample():
        while not stop.wait(0.01):
            samples.append(measure())

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        stop.set()
        thread.join()


def traffic():
    n, band, steps = 2048, 256, 100
    halos = 2 * (n // band - 1) * (n + 2) * 8
    with local_client() as client, DaskRuntime(client) as rt:
        workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
        known = list(client.cluster.scheduler.workers.values())

        def memory():
            return sum(w.nbytes for w in known), sum(w.memory_info().rss for w in workers)

        a, b = cluster_grids(rt, n, band)
        before = bytes_sent(client)
        with sampling(memory) as samples:
            JACOBI["run"](a, b, steps, band)
            rt.wait()
        sent = (bytes_sent(client) - before) / steps

    header = "Halos", "Sent, messages included", "Ratio", "Target: at most 2"
    sizes = (f"{size / 1e3:.0f} kB" for size in (halos, sent))
    row = *sizes, f"{sent / halos:.2f}", harness.verdict(sent <= 2 * halos)
    harness.table(f"Jacobi on {n}²: bytes between workers per step, of {steps}", header, [row])

    peaks = np.array([quarter.max(axis=0) for quarter in np.array_split(np.array(samples), 4)]).T
    header = "Peak of both workers", "First quarter", "Second", "Third", "Last", "Target: flat"
    rows = [
        (
            name,
            *(f"{x / MEGABYTE:.0f} MB" for x in row),
            harness.verdict(row[1:].max() <= 1.2 * row[0]),
        )
        for name, row in zip(("Data that Dask holds", "Resident memory"), peaks, strict=True)
    ]
    harness.table(
        f"Memory during those steps (the two grids take {2 * a.nbytes / MEGABYTE:.0f} MB)",
        header,
        rows,
    )


def square(view):
    view *= view


def drive_a_large_array():
    """In a process of its own, which holds the scheduler too."""
    with local_client() as client, DaskRuntime(client) as rt:
        start = time.perf_counter()
        big = rt.array((32768, 16384), "float64")
        tiles = [big[top : top + 512] for top in range(0, 32768, 512)]
        for value, tile in enumerate(tiles):
            rt.submit(np.copyto, tm.Out(tile), value)
            rt.submit(square, tile)
        sums = [rt.submit(np.sum, tm.In(tile)) for tile in tiles]
        squares = np.arange(len(tiles)) ** 2
        assert rt.submit(sum, sums).result() == squares.sum() * tiles[0].size
        assert np.array_equal(rt.gather(big[::512, 7]), squares)
        seconds = time.perf_counter() - start
    status = Path("/proc/self/status").read_text()  # getrusage would count the parent's peak
    return big.nbytes, seconds, 1024 * int(status.split("VmHWM:")[1].split()[0])


def large():
    size, seconds, peak = harness.in_new_process(drive_a_large_array)
    header = "Array", "Time", "Peak of driver and scheduler", "Target: under 500 MB"
    row = f"{size / 1e9:.1f} GB", harness.duration(seconds), f"{peak / MEGABYTE:.0f} MB"
    row += (harness.verdict(peak < 500 * MEGABYTE),)
    harness.table("Fill, square and sum a cluster array", header, [row])


def overhead():
    count = 1000
    with local_client() as client:

        def ours():
            with DaskRuntime(client) as rt:
                cells = rt.array((count, 1), "float64")
                for index in range(count):
                    rt.submit(square, cells[index])

        def theirs():
            wait(client.map(abs, range(count), pure=False))

        times = harness.best_times({"DaskRuntime.submit": ours, "Client.map": theirs}, rounds=2)
    rows = [(name, f"{count / seconds:,.0f}") for name, seconds in times.items()]
    harness.table("Tasks that do next to nothing", ("Through", "Tasks a second"), rows)


if __name__ == "__main__":
    sizes = [(512, 20), (2048, 20), (4096, 10)]
    sections = {
        "speed": partial(speed, "on the cluster", time_on_the_cluster, sizes),
        "round-trip": partial(speed, "from NumPy and back", time_there_and_back, sizes[1:]),
        "traffic": traffic,
        "large": large,
        "overhead": overhead,
    }
    harness.main(sections, __doc__)
