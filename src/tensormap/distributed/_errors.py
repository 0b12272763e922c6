"""How a task's exception gets from a worker to the driver."""

import pickle
import traceback
from typing import Any

from tblib import pickling_support  # type: ignore[import-untyped]

from tensormap.distributed._pickling import dumps


class TaskError(Exception):
    """Carries a task's exception through Dask, which would act on some kinds and mangle others."""

    def __init__(self, summary: str, pickled: bytes) -> None:
        super().__init__(summary)
        self.pickled = pickled

    def __reduce__(self) -> tuple[Any, ...]:
        return TaskError, (str(self), self.pickled)

    def original(self) -> BaseException:
        try:
            error: BaseException = pickle.loads(self.pickled)
        except Exception as problem:
            return RuntimeError(f"{self} (it could not be unpickled: {problem!r})")
        return error


def carrying(error: BaseException) -> TaskError:
    summary = f"{type(error).__name__}: {error}"
    try:
        pickling_support.install(error)  # keeps the tracebacks, of its causes too
        pickle.loads(pickled := dumps(error))
    except Exception as problem:
        stand_in = RuntimeError(f"{summary} (it could not be pickled: {problem!r})")
        stand_in.add_note("".join(traceback.format_exception(error)))
        pickled = dumps(stand_in)
    return TaskError(summary, pickled)
