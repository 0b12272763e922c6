from collections.abc import Callable
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

_V = TypeVar("_V", default=Any)

DEEPEST: int
MOST_HOLDERS: int
TASK_ATTRIBUTE: str

# As an annotation, a mark stands for the value, which is what the task gets. Mypy allows that of a
# variable of type Any, but would take `2.0 * x` for a float if x's class derived from Any. Other
# checkers need the class.
MYPY = False
if MYPY:
    In: Any
    Out: Any
    InOut: Any
    Reduce: Any
else:
    class _Mark(Any, Generic[_V]):
        def __init__(self, value: _V, /) -> None: ...
        @property
        def value(self) -> _V: ...

    class In(_Mark[_V]): ...
    class Out(_Mark[_V]): ...
    class InOut(_Mark[_V]): ...

    class Reduce(_Mark[_V]):
        def __init__(self, value: _V, /, op: Any = None) -> None: ...
        @property
        def op(self) -> Any: ...

class TaskFunction:
    def __init__(
        self,
        wrapper: Callable[..., Any],
        fn: Callable[..., Any],
        positional: tuple[type | None, ...] = ...,
        keywords: dict[str, type | None] = ...,
        rest: type | None = None,
        more: type | None = None,
        adapt: Callable[..., Any] | None = None,
        touches: Callable[..., Any] | None = None,
        threads: int | str | None = None,
        priority: int = 0,
    ) -> None: ...
    @property
    def wrapper(self) -> Callable[..., Any]: ...
    @property
    def fn(self) -> Callable[..., Any]: ...

class Watch:
    kind: Literal["items", "copy", "entry", "slot", "cell", "attributes"]
    name: str
    holder: Any
    key: Any
    old: Any
    owner: tuple[int, int]
    written: bool
    digest: int
    def digest_now(self) -> int: ...

def bind(
    fn: object, args: tuple[Any, ...], kwargs: dict[str, Any], only_marks: bool, copies: bool
) -> tuple[Any, ...]: ...
def walk(value: object, mark: type | None, name: str) -> tuple[Any, ...]: ...
def is_inert(value: object, /) -> bool: ...
def being_written(value: object, /) -> bool: ...
def call_site() -> tuple[str, int]: ...
def forget_rules() -> None: ...
def set_hooks(**hooks: object) -> None: ...
def set_op_check(check: Callable[[Any], None], /) -> None: ...
def hide_frames_under(prefixes: tuple[str, ...], /) -> None: ...
