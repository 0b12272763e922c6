"""Decides when each task of a runtime starts: at once, or as late as the program allows.

Every task is parked when its turn comes, and a thread of ours resumes them one at a time. In the
late run it resumes only what a wait needs, newest first. In order, each submit counts as a wait.

Any order that this gives is one that the runtime allows. So the guesses below, about who is
blocked and why, can hide a fault but never make one up.
"""

from __future__ import annotations

import heapq
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tensormap._calls.record import Call
from tensormap._checker.order import Order
from tensormap._checker.wording import task_label
from tensormap._runtime.future import Future
from tensormap._runtime.observers import Awaited, Observer

_TICK = 0.02
_BLOCKED = 0.25  # seconds of an idle process after which a thread that waits is taken as blocked
_ASLEEP = 10.0  # the same for a task that sleeps, which it may do in a loop, for a flag
_LOST = 0.5  # for a task whose turn should have come
_WAITING_MODULES = "threading", "selectors"


@dataclass
class Pace:
    """Shared by all the runtimes of a run."""

    note: Callable[[str], None]
    late_tasks: int  # how many may be late. A program that reads too early may never see its end.
    patience: float  # seconds without a submit or a wait, after which the program may be stuck


@dataclass(eq=False)
class _Step:
    number: int
    future: Future[Any] | None  # None if nothing is to be resumed: it is a fold or a wait
    blockers: int
    followers: list[_Step] = field(default_factory=list)
    is_wait: bool = False


class Timing(Observer):
    def __init__(self, pace: Pace) -> None:
        super().__init__()
        self._pace = pace
        self._changed = threading.Condition()  # guards the rest
        self._order = Order()
        self._steps: dict[int, _Step] = {}  # the unfinished ones, oldest first
        self._steps_of: dict[Future[Any], list[_Step]] = {}  # a task's call, and then its fold
        self._ended_early: set[Future[Any]] = set()  # before `submitted` was called
        self._needed: set[int] = set()
        self._ready: list[int] = []  # a heap of needed steps that follow no unfinished one, negated
        self._gaining: set[int] = set()  # steps that may turn out to touch more than we know
        self._parked: dict[Future[Any], None] = {}
        self._active: Future[Any] | None = None
        self._running: dict[Future[Any], tuple[int, str]] = {}  # each one's thread and label
        self._wants_room = self._stuck = self._driving = False
        self._submitter = threading.main_thread()
        self._idle = _IdleTime()

    def attached(self, resume: Callable[[Future[Any]], None]) -> None:
        self._resume = resume

    def submitted(self, future: Future[Any], call: Call) -> None:
        with self._event():
            self._submitter = threading.current_thread()
            self._pace.late_tasks -= 1
            if future in self._ended_early:
                return self._ended_early.remove(future)
            sources = self._order.steps_of(each.future for each in call.futures)
            steps = [self._add([t for t in call.touches if t.mode != "Reduce"], sources, future)]
            if folded := [touch for touch in call.touches if touch.mode == "Reduce"]:
                steps.append(self._add(folded, [steps[0].number], None))
            self._steps_of[future] = steps
            self._order.name(steps[-1].number, future)
            stores = any(not (t.is_view or t.implied or t.mode == "In") for t in call.touches)
            if sources or stores:
                self._gaining.add(steps[0].number)
        if self._pace.late_tasks < 0:
            self.waiting(future)

    def parks(self, future: Future[Any]) -> bool:
        with self._event():
            self._parked[future] = None
        return True

    @contextmanager
    def running(self, future: Future[Any], call: Call) -> Iterator[None]:
        with self._event():
            self._running[future] = threading.get_ident(), task_label(future, call)
        try:
            yield
        finally:
            with self._event():
                del self._running[future]
                # Its fold may have to wait for tasks that are still parked.
                if call.reductions:
                    self._end(future, self._steps_of.get(future, [])[:1])

    def finished(self, future: Future[Any]) -> None:
        with self._event():
            if future not in self._steps_of:
                self._ended_early.add(future)
            self._end(future, self._steps_of.pop(future, []))

    def waiting(self, what: Awaited) -> None:
        """A future is waited for here, so that `done()` gives the same answer in both runs."""
        with self._event():
            if isinstance(what, list):
                self._need([(step := self._add(what, [], None)).number])
                step.is_wait = True
                self._end(None, [] if step.blockers else [step])
            elif not isinstance(what, str):
                self._need(self._order.steps_of([what]))
            elif what == "all":
                self._need(list(self._steps))
            else:
                self._wants_room = True
        if isinstance(what, Future):
            with self._changed:
                self._changed.wait_for(lambda: what not in self._steps_of or self._stuck)

    def following(self, future: Future[Any], is_wait: bool) -> None:
        with self._event():
            self._need(self._order.steps_of([future] if is_wait else []))

    @contextmanager
    def _event(self) -> Iterator[None]:
        with self._changed:
            yield
            self._idle, self._stuck = _IdleTime(), False
            if self._parked and not self._driving:
                self._driving = True
                threading.Thread(target=self._drive, name="tensormap-verify", daemon=True).start()
            self._changed.notify_all()

    # The graph.

    def _add(self, touches: list[Any], after: list[int], future: Future[Any] | None) -> _Step:
        number, before = self._order.add(touches, after)
        step = self._steps[number] = _Step(number, future, len(before))
        for earlier in before:
            self._steps[earlier].followers.append(step)
        return step

    def _need(self, numbers: list[int]) -> None:
        for number in self._order.leading_to(numbers, known=self._needed):
            self._needed.add(number)
            if not self._steps[number].blockers:
                heapq.heappush(self._ready, -number)

    def _end(self, future: Future[Any] | None, steps: list[_Step]) -> None:
        if future is not None and future is self._active:
            self._active = None
        ending = deque(steps)
        while ending:
            if self._steps.pop((step := ending.popleft()).number, None) is None:
                continue
            self._order.close(step.number)
            self._needed.discard(step.number)
            self._gaining.discard(step.number)
            for follower in step.followers:
                follower.blockers -= 1
                if not follower.blockers and follower.is_wait:
                    ending.append(follower)
                elif not follower.blockers and follower.number in self._needed:
                    heapq.heappush(self._ready, -follower.number)

    # Our own thread, which lives while there are tasks.

    def _drive(self) -> None:
        with self._changed:
            while self._steps or self._parked or self._changed.wait(_LOST):
                if self._active is not None:
                    self._give_up_if_blocked(self._active)
                if self._active is None and (future := self._choose()) is not None:
                    del self._parked[future]
                    self._active, self._wants_room, self._idle = future, False, _IdleTime()
                    self._resume(future)
                if self._steps or self._parked:
                    self._changed.wait(_TICK)
            self._driving = False

    def _give_up_if_blocked(self, future: Future[Any]) -> None:
        """A task may wait for another, or for the program."""
        if future not in self._running:  # it needs a worker, and blocked tasks may have them all
            if self._running and self._idle.seconds() > _BLOCKED:
                self._active = None
            return
        thread, label = self._running[future]
        if self._idle.seconds() > (_BLOCKED if _is_waiting(thread) else _ASLEEP):
            self._pace.note(f"task {label} blocked, so other code ran beside it")
            self._active = None

    def _choose(self) -> Future[Any] | None:
        while self._ready and not self._is_to_start(-self._ready[0]):
            heapq.heappop(self._ready)
        if self._ready and (future := self._steps[-self._ready[0]].future) in self._parked:
            return future
        if self._needed:
            return self._choose_blindly()
        if self._wants_room:
            return next(reversed(self._parked), None)
        thread = self._submitter if self._submitter.is_alive() else threading.main_thread()
        waits = self._idle.seconds() > _BLOCKED and _is_waiting(thread.ident)
        if waits or self._idle.since_event() > self._pace.patience:
            self._need(list(self._steps))
        return None

    def _is_to_start(self, number: int) -> bool:
        future = step.future if (step := self._steps.get(number)) else None
        return future is not None and future not in self._running

    def _choose_blindly(self) -> Future[Any] | None:
        """A needed task is held up by an edge that we do not know, or by a task that is blocked."""
        newest = max(self._needed)
        suspects = [number for number in self._gaining if number < newest]
        if self._idle.since_event() < (_TICK if suspects or self._running else _LOST):
            return None
        needed = (self._steps[number].future for number in sorted(self._needed, reverse=True))
        if (future := next((each for each in needed if each in self._parked), None)) is not None:
            return future
        if unneeded := [number for number in suspects if number not in self._needed]:
            self._need([max(unneeded)])
        elif self._parked and (self._running or self._idle.since_event() > _LOST):
            return next(reversed(self._parked))
        elif self._running:
            self._stuck = True
            self._changed.notify_all()
        return None


class _IdleTime:
    """For how long the process has used next to no CPU."""

    def __init__(self) -> None:
        self._made = self._since = time.monotonic()
        self._cpu = time.process_time()

    def since_event(self) -> float:
        return time.monotonic() - self._made

    def seconds(self) -> float:
        now, cpu = time.monotonic(), time.process_time()
        if cpu - self._cpu > _TICK + 0.05 * (now - self._since):
            self._since, self._cpu = now, cpu
        return now - self._since


def _is_waiting(thread: int | None) -> bool:
    """For an event, a barrier, a queue, another thread, or an event loop's next event."""
    frame = sys._current_frames().get(thread or 0)
    return frame is not None and frame.f_globals.get("__name__") in _WAITING_MODULES
