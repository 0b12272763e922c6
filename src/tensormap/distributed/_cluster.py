"""All the talk with Dask: sending tasks in batches, hearing of their ends, fetching values."""

import asyncio
import copy
import itertools
import multiprocessing
import os
import re
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import ExitStack, suppress
from functools import partial
from operator import itemgetter
from queue import Empty, SimpleQueue
from typing import Any

import dask
import distributed
from dask.task_spec import DataNode, Task, TaskRef

from tensormap._runtime.runtime import SLICE
from tensormap.distributed._affinity import STAY, Affinity
from tensormap.distributed._errors import TaskError
from tensormap.distributed._fragments import Fragments
from tensormap.distributed._interrupts import uninterrupted

# The type of a finished task's output, or its exception.
Outcome = type | BaseException

# Seconds for a batch to fill, since a message costs the scheduler as much as ten tasks. The first
# goes soon; while more follow it, the workers are busy and the time grows.
_LEAST_DELAY, _MOST_DELAY = 0.002, 0.1


class Key:
    """A value on the cluster, or the promise of one. Dask may free it once this object dies."""

    def __init__(self, name: tuple[str, int, int, str], nbytes: int) -> None:
        self.name, self.nbytes = name, nbytes
        self.sent = False
        self.future: Any = None
        # If not, only tasks of its own batch may read it, which saves two messages to the driver.
        self.wanted = True
        self.cuts: weakref.WeakValueDictionary[Any, Key] = weakref.WeakValueDictionary()
        self.bytes_cut = 0
        self.followed = False  # some task is to run where this is
        self.cached = False  # nothing holds it but the tasks that read it

    @property
    def rank(self) -> int:
        """Of the tasks that are ready, Dask runs those of lowest rank first."""
        return -self.name[1]


class Cluster:
    """A client, and the thread that sends for it and passes on what it hears."""

    def __init__(self, client: Any, on_loss: Callable[[], None]) -> None:
        with ExitStack() as owned:
            self.client = _checked(client) if client is not None else _start_local(owned)
            self.client.register_plugin(Affinity())
            self._owned = owned.pop_all()
        self._on_loss = on_loss
        self._generation = self.client.generation
        self._loss: str | None = None
        self.token = os.urandom(8).hex()
        self.uploaded = 0  # bytes, ever
        self._has_notes = False
        self._serials = itertools.count()
        # A task's inputs are held until it is sent, or the scheduler could forget them first.
        self._unsent: list[tuple[Key, Any, Sequence[Key], Callable[[Outcome], None] | None]] = []
        self.one_batch = threading.RLock()  # what is added while it is held is sent together
        self._listeners: set[asyncio.Task[None]] = set()  # the loop holds them only weakly
        self._heard: list[Callable[[], None]] = []  # only the loop uses it
        self._sending = threading.Lock()
        self._due: float | None = None
        self._delay, self._sent_at = _LEAST_DELAY, 0.0
        self._inbox: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.thread = threading.Thread(target=self._serve, name="tensormap-dask", daemon=True)
        self.thread.start()

    def add(
        self,
        label: str,
        rank: int,
        call: tuple[Any, ...],
        inputs: Sequence[Key] = (),
        nbytes: int = 0,
        report: Callable[[Outcome], None] | None = None,
        stay: bool = False,
    ) -> Key:
        """Have a worker run `call`, a function and its first arguments, with the inputs' values.

        With `stay`, that should be the worker that holds the largest input.
        """
        key = self._new_key(label, rank, nbytes, stay)
        fn, *args = call
        task = Task(key.name, partial(fn, *args), *(TaskRef(each.name) for each in inputs))
        return self._queue(key, task, inputs, report)

    def extract(self, key: Key, rank: int, call: tuple[Any, ...], nbytes: int = 0) -> Key:
        """A key for a part of another's value, made where that is."""
        return self.add("cut", rank, call, [key], nbytes, stay=True)

    def upload(self, rank: int, value: Fragments) -> Key:
        """Part of the graph, unlike scattered data, so Dask can recover it if its worker dies."""
        key = self._new_key("upload", rank, value.__sizeof__(), False)
        self.uploaded += key.nbytes
        return self._queue(key, DataNode(key.name, value), (), None)

    def note_for(self, task: int) -> list[str]:
        """Where in the scheduler's metadata a worker may note something about a task."""
        self._has_notes = True
        return [f"tensormap-{self.token}", str(task)]

    def send(self, at_least: int = 0) -> None:
        """Send the batch now, if it has that many tasks."""
        if len(self._unsent) < at_least:
            return
        with uninterrupted(), self._sending:
            with self.one_batch:
                batch, self._unsent = self._unsent, []
                for key, _, _, _ in batch:
                    key.sent = True
            if not batch or not self.connected():
                return
            graph = {key.name: node for key, node, _, _ in batch}
            wanted = [(key, report) for key, _, _, report in batch if key.wanted]
            names = [key.name for key, _ in wanted]
            try:
                # The graph is large on purpose when it holds uploads.
                with dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62}):
                    futures = self.client.get(graph, names, sync=False, priority=itemgetter(1))
            except Exception as error:
                self._lose(f"sending failed with {error!r}")
                return
            awaited = []
            for (key, report), future in zip(wanted, futures, strict=True):
                key.future = future
                if report:
                    awaited.append((weakref.ref(key), future._state, report))
            self.client.loop.add_callback(self._listen, awaited)

    def fetch(self, keys: Sequence[Key]) -> list[Fragments]:
        """The keys' values. Raises, rather than wait for a cluster that is gone."""
        self.send()
        self.require_connection()
        futures = [key.future for key in keys]
        # Elsewhere the driver may reach only the scheduler, so the client's setting decides.
        direct = isinstance(self.client.cluster, distributed.LocalCluster) or None

        async def gathered() -> list[Fragments]:
            values: list[Fragments] = await self.client.gather(
                futures, direct=direct, asynchronous=True
            )
            return values

        request = asyncio.run_coroutine_threadsafe(gathered(), self.client.loop.asyncio_loop)
        try:
            while not wait([request], SLICE).done:
                self.require_connection()
            return request.result()
        except TaskError as error:
            raise error.original() from None
        except (CancelledError, asyncio.CancelledError) as error:
            self._lose(str(error) or "its keys were cancelled")
            raise self.loss() from None
        except OSError:
            self.require_connection()
            raise
        finally:
            request.cancel()

    def connected(self) -> bool:
        if self.client.status != "running":
            self._lose(f"the client is {self.client.status}")
        elif self.client.generation != self._generation:
            self._lose("the cluster was restarted")
        return self._loss is None

    def require_connection(self) -> None:
        if not self.connected():
            raise self.loss()

    def loss(self) -> ConnectionError:
        return ConnectionError(
            f"DaskRuntime: lost the Dask scheduler ({self._loss}), and with it all that tasks "
            "wrote and no wait() has brought back"
        )

    def close(self, wait: bool = True) -> None:
        """The thread does the closing, so a finalizer may ask for it from anywhere."""
        self._inbox.put(None)
        if wait:
            self.thread.join()

    def _new_key(self, label: str, rank: int, nbytes: int, stay: bool) -> Key:
        group = re.sub("[^A-Za-z]", "", label) or "task"  # Dask's durations go by leading letters
        return Key((f"{group}-{self.token}", -rank, next(self._serials), STAY * stay), nbytes)

    def _queue(
        self, key: Key, node: Any, inputs: Sequence[Key], report: Callable[[Outcome], None] | None
    ) -> Key:
        with self.one_batch:
            self._unsent.append((key, node, inputs, report))
            if len(self._unsent) == 1:
                self._inbox.put(self._schedule)
        return key

    def _serve(self) -> None:
        while True:
            if self._due is not None and time.monotonic() >= self._due:
                self._due, self._sent_at = None, time.monotonic()
                self.send()
            try:
                timeout = None if self._due is None else max(0, self._due - time.monotonic())
                job = self._inbox.get(timeout=timeout)
            except Empty:
                continue
            if job is None:
                break
            job()
            del job  # it may hold a task, and so the runtime
        self._unsent = []
        if self._has_notes and self.connected():
            with suppress(OSError):
                self.client.set_metadata(f"tensormap-{self.token}", {})
        self._owned.close()

    def _schedule(self) -> None:
        if self._due is None:
            now = time.monotonic()
            streaming = now - self._sent_at < 5 * _LEAST_DELAY + self._delay / 2
            self._delay = min(3 * self._delay, _MOST_DELAY) if streaming else _LEAST_DELAY
            self._due = now + self._delay

    def _listen(self, tasks: list[tuple[weakref.ref[Key], Any, Callable[[Outcome], None]]]) -> None:
        """On the client's loop. `add_done_callback` would take each end through one more thread."""
        for task in tasks:
            self._listeners.add(listener := asyncio.create_task(self._hear(*task)))
            listener.add_done_callback(self._listeners.discard)

    async def _hear(
        self, key: weakref.ref[Key], state: Any, report: Callable[[Outcome], None]
    ) -> None:
        while state.status in ("pending", "lost"):
            await state.wait()
        if key() is None:  # we released it ourselves
            return
        if state.status == "cancelled":
            self._lose(getattr(state.exception, "reason", None) or "a task was cancelled")
            return
        if not self._heard:  # waking the thread costs more than what it then does for one task
            asyncio.get_running_loop().call_soon(self._pass_on)
        outcome = copy.copy(state.exception) if state.status == "error" else state.type
        self._heard.append(partial(report, outcome))

    def _pass_on(self) -> None:
        heard, self._heard = self._heard, []
        self._inbox.put(partial(_call_each, heard))

    def _lose(self, reason: str) -> None:
        if self._loss is None:
            self._loss = reason
            self._inbox.put(self._on_loss)


def _call_each(calls: list[Callable[[], None]]) -> None:
    for call in calls:
        call()


def _checked(client: Any) -> Any:
    if not isinstance(client, distributed.Client):
        raise TypeError(
            f"DaskRuntime: expected a distributed.Client or None, not {type(client).__name__}; "
            "distributed.Client(...) makes one from a cluster or an address"
        )
    if client.asynchronous:
        raise ValueError("DaskRuntime: the client is asynchronous; pass a blocking one")
    if client.status != "running":
        raise ConnectionError(f"DaskRuntime: the client is {client.status}")
    return client


def _start_local(owned: ExitStack) -> Any:
    if "--multiprocessing-fork" in sys.orig_argv and multiprocessing.parent_process() is None:
        raise RuntimeError(  # this is a worker, which is still importing the script
            "DaskRuntime: worker processes import the main script, so it must start the runtime "
            'under `if __name__ == "__main__":`'
        )
    untyped: Any = distributed
    options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = untyped.LocalCluster(host="127.0.0.1", scheduler_kwargs=options)
    owned.callback(cluster.close)
    client = untyped.Client(cluster, set_as_default=False)
    owned.callback(client.close)
    return client
