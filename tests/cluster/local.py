"""Starting a cluster, holding its tasks back, and looking into it."""

import logging
import os
import signal
import sys
import threading
import traceback
from contextlib import contextmanager

import dask
from distributed import Client, LocalCluster, Status
from polling import until

from tensormap.distributed._waiting import Waiter


@contextmanager
def local_client():
    options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        # Or on a slow machine the cluster gives up a killed worker while it is starting again.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10m"}),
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


class Gate:
    """A task that calls it waits until the test opens it."""

    def __init__(self, path):
        self.path = path

    def __call__(self, *_):
        until(self.path.exists)

    def open(self):
        self.path.touch()


def once_waiting(action):
    """Have another thread act once this one is blocked in a runtime, however slow the machine."""
    waiter = threading.get_ident()

    def is_waiting():
        stack = traceback.walk_stack(sys._current_frames()[waiter])
        return any(frame.f_code is Waiter.until.__code__ for frame, _ in stack)

    threading.Thread(target=lambda: (until(is_waiting), action())).start()


def tasks_of(rt):
    """A function that lists the scheduler's tasks of this runtime, and not those of other tests."""
    tasks, token = rt.client.cluster.scheduler.tasks, rt._session.cluster.token
    return lambda: [task for key, task in tasks.copy().items() if token in str(key)]


def bytes_held(rt):
    """A function that gives what all the workers together hold for this runtime."""
    tasks = tasks_of(rt)
    return lambda: sum(task.get_nbytes() * len(task.who_has or ()) for task in tasks())


@contextmanager
def only_on(client, address):
    """Pause every other worker."""

    def set_status(name, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = False
        dask_worker.status = Status[name]

    scheduler = client.cluster.scheduler
    others = [each for each in [*scheduler.workers] if each != address]
    client.run(set_status, "paused", workers=others)
    try:
        until(lambda: len(scheduler.running) == 1)
        yield
    finally:
        client.run(set_status, "running", workers=others)
        until(lambda: len(scheduler.running) == 1 + len(others))


def kill_a_worker(client, everyone=False):
    """Kill the one that holds most. Its nanny starts another."""
    workers = client.cluster.scheduler.workers
    ranked = sorted(workers.values(), key=lambda worker: worker.nbytes, reverse=True)
    assert ranked[0].nbytes
    victims = [worker.address for worker in (ranked if everyone else ranked[:1])]
    for process in client.run(os.getpid, workers=victims).values():
        os.kill(process, getattr(signal, "SIGKILL", signal.SIGTERM))  # on Windows that kills
    until(lambda: not any(address in workers for address in victims))
