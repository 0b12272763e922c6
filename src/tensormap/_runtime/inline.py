"""Making a call once its turn has come: on a worker, or at once outside any runtime."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensormap._calls.autograd import announce_write
from tensormap._calls.containers import replace
from tensormap._calls.derived import Derived
from tensormap._calls.record import Call, bind
from tensormap._calls.reductions import Reduction, fold
from tensormap._runtime.future import Future, TaskSkipped


def call_now(fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call `fn` as a task would, outside any runtime."""
    return run(bind(fn, args, kwargs, only_marks=True))


def run(call: Call) -> Any:
    args, kwargs = call.args, call.kwargs
    if call.futures or call.reductions:
        args, kwargs = fill_in((args, kwargs))
    result = call.fn(*args, **kwargs)
    fold(call.reductions)
    return result


def fill_in(value: Any) -> Any:
    """Put each future's result in its place, and each reduction's private array."""
    return replace(value, _final)


def _final(value: Any) -> Any:
    if isinstance(value, Reduction):
        return value.begin() if value.private is None else value.private
    if isinstance(value, Derived):
        return value.get()
    if not isinstance(value, Future):
        return value
    try:
        return value.result()
    except Exception as error:
        if not value.done():
            raise
        raise TaskSkipped(f"{value!r}, passed as an argument, has no result") from error


def outside_result(future: Future[Any], wait: bool) -> Any:
    """The result of a future that is not the submitting runtime's, or None if it has none."""
    has_result = (wait or future.done()) and not future.cancelled() and future.exception() is None
    return future.result() if has_result else None


def with_originals(result: Any, pairs: list[tuple[Any, Any]]) -> Any:
    """Put back the containers whose copies a task got, if it has returned some."""
    originals = {id(copy): original for copy, original in pairs}
    return replace(result, lambda value: originals.get(id(value), value))


def announce_writes(record: tuple[Any, ...] | Call) -> None:
    """After a C function has written to tensors."""
    for touch in (record if isinstance(record, Call) else Call.of(record)).touches:
        if touch.is_view and touch.mode != "In":
            announce_write(touch.value)


def refuse_device(record: tuple[Any, ...], operation: str) -> None:
    Call.of(record).require_host(operation)
