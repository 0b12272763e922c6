"""The path from `submit` to a task in Dask's hands."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from typing import Any

from tensormap._calls.record import Call, Touch, bind
from tensormap._native.calls import call_site
from tensormap._runtime.future import Future
from tensormap._text import printable
from tensormap._warnings import RaceWarning, warn_once
from tensormap.distributed._arguments import Arguments, as_remote, unknown_holders
from tensormap.distributed._future import ClusterFuture
from tensormap.distributed._global_random import global_draw
from tensormap.distributed._interrupts import uninterrupted
from tensormap.distributed._memory import Memory
from tensormap.distributed._namespaces import classes_reached, functions_reached
from tensormap.distributed._order import Task
from tensormap.distributed._reductions import fold_call, private_array
from tensormap.distributed._remote_call import RemoteCall
from tensormap.distributed._session import Session

Wait = Callable[[], object]


def submit(
    runtime: object, session: Session, fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> ClusterFuture:
    while True:
        with session.memory.lock:
            session.require_open("submit")
            session.cluster.require_connection()
            # Anew after each wait, which may have changed its objects. The pickle is the copy.
            call = bind(fn, args, kwargs, copies=False)
            call.require_host("submit")
            outcome = _try_submit(runtime, session, call)
        if isinstance(outcome, ClusterFuture):
            return outcome
        session.require_waitable("submit")
        outcome()


def _try_submit(runtime: object, session: Session, call: Call) -> ClusterFuture | Wait:
    """The future, or else what must be waited for before trying again."""
    memory, order, location = session.memory, session.order, call_site()
    memory.host.sweep()
    producers = {
        id(each.future): each.future.task
        for each in call.futures
        if isinstance(each.future, ClusterFuture) and each.future.runtime is runtime
    }
    arguments = _arguments_of(call, producers, session)
    if not isinstance(arguments, Arguments):
        return arguments
    with order.changed:
        unknown = unknown_holders(
            call, [*call.touches, *arguments.touches], memory, session.results
        )
    if unknown:
        return partial(_download_states, session, unknown)

    stages = _stages_of(call, arguments, memory)
    if arguments.refusal is None:
        with order.changed:
            unknown = [x for each in stages for x in each.out_of_date if memory.state_of(x)]
        if unknown:
            return partial(_download_states, session, unknown)
        if any(each.needs_download() for each in stages):
            return partial(_download_all, session)
    if memory.newly_opened and order.conflicting(memory.newly_opened):
        return partial(await_direct_users, session)
    memory.newly_opened = []
    _warn_of_limits(call, location, session)

    task = Task(call.name, location, _touches_of(stages), call.priority)
    with uninterrupted(), order.changed:
        # A producer may have finished meanwhile, and turned out to return a view.
        if not all(
            as_remote(x.argument, x.producer, call, session.results) for x in arguments.remote
        ):
            return lambda: None
        future = ClusterFuture(runtime, session, task)
        order.add(task, [*producers.values()])
        session.results.note_submitted(task, [each.producer for each in arguments.remote])
        if arguments.refusal is not None:
            order.refuse(task, arguments.refusal)
        elif not task.will_fail:
            _send(session, stages, task, arguments)
        task.predecessors = []
        if task.will_fail:
            order.report_unsent(task)
    return future


def _stages_of(call: Call, arguments: Arguments, memory: Memory) -> list[RemoteCall]:
    """The function, and then the fold if the call has reductions. Pickled, unless it is refused."""

    def prepared(stage: Call, taken: Arguments, privates: list[Any]) -> RemoteCall:
        remote_call = RemoteCall(stage, taken, privates, classes_reached(stage), memory)
        while arguments.refusal is None and not remote_call.pickle():
            remote_call = RemoteCall(stage, taken, privates, remote_call.classes, memory)
        return remote_call

    privates = [private_array(each, memory) for each in call.reductions]
    function = prepared(call, arguments, privates)
    if not privates:
        return [function]
    fold = prepared(fold_call(call, privates), Arguments(), [])
    function.require_seen_by(fold)
    return [function, fold]


def _touches_of(stages: list[RemoteCall]) -> list[Touch]:
    function, *folds = stages
    written = (touch for fold in folds for touch in fold.touches if touch.mode != "In")
    return [*function.touches, *(touch._replace(mode="Reduce") for touch in written)]


def _warn_of_limits(call: Call, location: tuple[str, int], session: Session) -> None:
    if call.limit is not None and call.limit[0] != "module":  # which a worker imports for itself
        kind, name = call.limit
        why = (
            "finds a global by a computed name"
            if kind == "name"
            else "is too deep or too large to walk"
        )
        problem = (
            f"{name} of task {call.name} {why}, so a change to an object in it may be lost. "
            "Say what the task touches with touches= or tm.register"
        )
    elif (draw := global_draw(functions_reached(call))) is not None:
        problem = (
            f"task {call.name} uses {draw}, and each worker has a global generator of its own, "
            "which the program's seed does not reach. Pass a generator as an argument"
        )
    else:
        return
    warn_once(RaceWarning, printable(problem), location, session.number)


def _arguments_of(call: Call, producers: dict[int, Task], session: Session) -> Arguments | Wait:
    """A future that is passed twice travels one way."""
    arguments = Arguments()
    with session.order.changed:
        ways = [
            (
                each,
                (task := producers.get(id(each.future)))
                and as_remote(each, task, call, session.results),
            )
            for each in call.futures
        ]
    fetched = {id(each.future) for each, remote in ways if not remote}
    for each, remote in ways:
        future = each.future
        if remote and id(future) not in fetched:
            arguments.remote.append(remote)
        elif not future.done():
            return partial(_await, future)
        elif id(future) in producers:  # which, unlike result(), leaves arrays on the cluster
            arguments.add_finished(each, partial(session.results.value_of, future.task))
        else:
            arguments.add_finished(each, future.result)
    return arguments


def _send(session: Session, stages: list[RemoteCall], task: Task, arguments: Arguments) -> None:
    cluster, order = session.cluster, session.order
    function, *folds = stages
    try:
        results = [session.results.key_of(each.producer) for each in arguments.remote]
        with cluster.one_batch:
            before = cluster.uploaded
            function.send(cluster, task, results, partial(order.report, task, 0))
            function.note_given(task)
            for fold in folds:
                fold.send(cluster, task, [], partial(order.report, task, 1))
            order.count_upload(task, cluster.uploaded - before)
    except Exception as error:  # no memory for an upload, say; the task has its id already
        order.refuse(task, error)


def _await(future: Future[Any]) -> None:
    with suppress(CancelledError):
        future.exception()


def _download_states(session: Session, holders: list[Any]) -> None:
    memory = session.memory
    with session.order.changed:
        writers = [version.owner for version in map(memory.state_of, holders) if version]
    session.waiter.for_tasks(writers)
    with memory.lock:
        memory.download_states(holders)


def _download_all(session: Session) -> None:
    session.waiter.for_tasks(session.order.conflicting(None))
    with session.memory.lock:
        session.memory.download(None)


def await_direct_users(session: Session) -> None:
    """Of the Zarr arrays that have just been opened. A chunk may be loaded at any time after."""
    places: list[Touch] = [*session.memory.newly_opened]
    if places and (users := session.order.conflicting(places)):
        session.require_waitable("open_zarr")
        session.waiter.for_tasks(users)
