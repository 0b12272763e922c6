"""How code gets from a variable to a value.

`row = sim.u[i]` makes `row` the reference (sim, "u", Index(i)).
"""

import enum
from typing import NamedTuple

from tensormap._calls import libraries


class Token(enum.Enum):
    __hash__ = object.__hash__  # Enum's own is written in Python, and these fill many sets


class Kind(Token):
    """A value that belongs to nobody. As an index, each selects in its own way."""

    ANY = enum.auto()
    NUMBER = enum.auto()  # or an array of numbers: the result of arithmetic
    MASK = enum.auto()  # or a list: it selects a copy from an array
    SLICE = enum.auto()
    OMITTED = enum.auto()  # a parameter that the call leaves to its default
    FOREIGN = enum.auto()  # made by code that cannot be read, so it may write what it is given


class Step(Token):
    EACH = enum.auto()  # what a loop over it gets
    PART = enum.auto()  # a value of a dict, a piece of an array, anything inside
    VIEW = enum.auto()  # the same memory, in any shape
    FLATTEN = enum.auto()  # a copy of a NumPy array, a view of a tensor
    COPY = enum.auto()  # shallow: the items of a list are still shared
    BASES = enum.auto()  # `super()`, from a class
    TEXT = enum.auto()  # a string, as a `Constant`


class Scope(Token):
    PARAMETER = enum.auto()
    GLOBAL = enum.auto()
    CELL = enum.auto()
    IMPORT = enum.auto()  # a module of the user's, named by an import inside the code
    LIBRARY = enum.auto()  # a library's module; never tracked


class Constant(NamedTuple):
    value: str | int | None


class Index(NamedTuple):
    keys: tuple["Kind | Constant | Reference", ...]


class Root(NamedTuple):
    scope: Scope
    name: str
    helper: "Reference | None" = None  # whose variable it is, if not the task's own


class Reference(NamedTuple):
    root: Root
    steps: tuple[str | Index | Step, ...] = ()  # a string is an attribute

    def then(self, step: str | Index | Step) -> "Reference":
        if len(self.steps) >= _MOST_STEPS:  # as after `node = node.next` in a loop
            return Reference(self.root, (*self.steps[: _MOST_STEPS - 1], Step.PART))
        return Reference(self.root, (*self.steps, step))

    @property
    def path(self) -> tuple[str, ...]:
        """The attributes before the first step of another kind."""
        names = []
        for step in self.steps:
            if not isinstance(step, str) or step == "__self__" or step.startswith(DEFAULT_OF):
                break
            names.append(step)
        return tuple(names)

    @property
    def attributes(self) -> list[str]:
        return [step for step in self.steps if isinstance(step, str)]

    @property
    def is_fixed(self) -> bool:
        """Whether it can be looked up with no call at hand."""
        scope, _, helper = self.root
        plain = all(isinstance(step, str) or step is Step.BASES for step in self.steps)
        return plain and scope is not Scope.PARAMETER and (helper is None or helper.is_fixed)

    @property
    def is_plain(self) -> bool:
        return all(isinstance(step, str) for step in self.steps)


# The name of a global or an attribute, where the code computes it.
ANY_NAME = "*"
# With a parameter's name, a function's attribute that stands for its default.
DEFAULT_OF = "default of "

_MOST_STEPS = 6


def module_named(name: str) -> Reference:
    is_users = libraries.is_users_module(name)
    return Reference(Root(Scope.IMPORT if is_users else Scope.LIBRARY, name))
