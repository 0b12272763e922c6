"""Starting a cluster, holding its tasks back, and looking into it."""

import logging
import os
import signal
import time
from contextlib import contextmanager

from distributed import Client, LocalCluster


@contextmanager
def local_client():
    options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            host="127.0.0.1",
            scheduler_kwargs=options,
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


class Gate:
    """A task that calls it waits until the test opens it."""

    def __init__(self, path):
        self.path = path

    def __call__(self, *_):
        until(self.path.exists)

    def open(self):
        self.path.touch()


def bytes_held(client):
    """By all the workers together."""
    return sum(worker.nbytes for worker in list(client.cluster.scheduler.workers.values()))


def kill_a_worker(client, everyone=False):
    """Kill the one that holds most. Its nanny starts another."""
    workers = client.cluster.scheduler.workers
    ranked = sorted(workers.values(), key=lambda worker: worker.nbytes, reverse=True)
    assert ranked[0].nbytes
    doomed = [worker.address for worker in (ranked if everyone else ranked[:1])]
    for process in client.run(os.getpid, workers=doomed).values():
        os.kill(process, getattr(signal, "SIGKILL", signal.SIGTERM))  # on Windows that kills
    until(lambda: not any(address in workers for address in doomed))
