"""What the evaluation of a function has found: all that it names, and what it does to each."""

import enum
from collections.abc import Iterable
from types import CodeType
from typing import Any

from tensormap._calls import conventions
from tensormap._calls.aliases import Frame, Things, inside, outermost, tracked
from tensormap._calls.references import ANY_NAME, Constant, Reference, Scope, Step
from tensormap._calls.values import Found, Values, is_private, summary


class Effect(enum.IntEnum):
    """As in rules.h. Of the first three, each includes those before it."""

    READ = 0
    EXPOSE = 1  # it is given to code that cannot be read, which may write its arrays
    WRITE = 2
    REBIND = 3  # the variable itself is assigned


class Guess(enum.Enum):
    """Why a call of an unknown object's method is taken to write that object."""

    NONE = enum.auto()  # the object is known
    NAME = enum.auto()
    DISCARDED = enum.auto()  # nothing is done with the result


class Findings:
    """With `of_call`, they hold only for the calls whose values give the same `facts`."""

    def __init__(self, values: Values, of_call: bool) -> None:
        self.of_call = of_call
        self.effects: dict[Reference, Effect] = {}
        self.rebound: set[Reference] = set()
        self.called: set[Reference] = set()
        self.members: set[Reference] = set()  # all the attributes that are taken
        self.attributes: dict[str, Effect] = {}  # by their names alone, whatever the object
        # Of those, the ones that are surely written; and the ones that a guess says are, or that
        # reach code which is not followed.
        self.surely_written: set[str] = set()
        self.perhaps_written: set[str] = set()
        self.doubts: set[Reference] = set()
        self.followed: dict[CodeType, bool] = {}  # for each helper, whether all its calls were
        self.changed_variables: set[str] = set()  # the helpers' own among them
        self.facts: dict[Reference, list[object]] = {}  # summaries of the values looked at
        self._values: Values | None = values
        self._found: dict[Reference, list[Any]] = {}
        self._certain: set[Reference] = set()

    def look(self, reference: Reference, concerned: Iterable[Reference] = ()) -> list[Any]:
        """What is there now. If a call is needed to tell, those concerned become doubts."""
        if not self.of_call and not reference.is_fixed:
            self.doubts.update(concerned)
            return [Found.UNKNOWN]
        if reference not in self._found:
            assert self._values is not None
            self._found[reference] = self._values.at(reference)
            if tracked([reference]):
                self.facts[reference] = list(map(summary, self._found[reference]))
        return self._found[reference]

    def texts(self, things: Things, concerned: Iterable[Reference]) -> set[str]:
        """The strings that an expression may be, with ANY_NAME for one that is not known."""
        found = [
            self.look(thing.then(Step.TEXT), concerned)[0]
            if isinstance(thing, Reference) and thing.is_plain
            else thing
            for thing in things
        ]
        values = (each.value if isinstance(each, Constant) else None for each in found)
        return {value if isinstance(value, str) else ANY_NAME for value in values}

    def read(self, references: Iterable[Reference]) -> None:
        for reference in references:
            self.effects.setdefault(reference, Effect.READ)

    def use_attribute(self, name: str, effect: Effect = Effect.READ) -> None:
        self.attributes[name] = max(effect, self.attributes.get(name, effect))

    def escape(self, things: Things) -> None:
        for reference in inside(things):
            # In `self.options.dt` it is the last that escapes, and most likely a number.
            self.perhaps_written.update(reference.attributes[-1:])

    def write(
        self, frame: Frame, things: Things, augmented: bool = False, guess: Guess = Guess.NONE
    ) -> None:
        for reference in tracked(things):
            if augmented and not conventions.DESCRIPTIONS.isdisjoint(reference.steps):
                continue
            through_parameter = reference.root.scope is Scope.PARAMETER and reference.steps
            if reference.is_plain and not (augmented and through_parameter):
                self._certain.update([reference] if guess is Guess.NONE else ())
            elif self._is_private(reference):
                continue
            is_weak = augmented or guess is Guess.DISCARDED  # `x += 1` may make a new number
            names = {*reference.attributes, *[ANY_NAME] * (Step.PART in reference.steps)}
            (self.perhaps_written if is_weak else self.surely_written).update(names)
            self._change(frame, reference, Effect.WRITE)

    def expose(self, frame: Frame, things: Things) -> None:
        for reference in inside(things):
            is_description = not conventions.DESCRIPTIONS.isdisjoint(reference.steps)
            if not is_description and (reference.is_plain or not self._is_private(reference)):
                self._change(frame, reference, Effect.EXPOSE)

    def close(self) -> None:
        """It lies in a cycle with the evaluation, which must not keep the user's arrays alive."""
        self._values, self._found = None, {}
        settled = set(map(_place, self._certain))
        self.doubts = {doubt for doubt in self.doubts if _place(doubt) not in settled}

    def _is_private(self, reference: Reference) -> bool:
        found = self.look(reference, [reference])
        is_copy = Step.COPY in reference.steps and found[0] is Found.UNKNOWN
        return is_copy or all(map(is_private, found))

    def _change(self, frame: Frame, reference: Reference, effect: Effect) -> None:
        self.changed_variables.add(reference.root.name)
        for step in reference.steps:
            # `type(self).u[0] = 1` changes u, and `type(self).n = 1` the class.
            if isinstance(step, str) and (step != "__class__" or step is reference.steps[-1]):
                self.use_attribute(step, effect)
            elif step is Step.PART and ANY_NAME in self.attributes:
                self.use_attribute(ANY_NAME, effect)
        helper = reference.root.helper
        # A helper's own rule tells of what it does to its own variables.
        if helper is None or all(caller.helper != helper for caller in frame.callers()):
            own = outermost(reference)
            self.effects[own] = max(effect, self.effects.get(own, effect))


def _place(reference: Reference) -> tuple[object, tuple[str, ...]]:
    """What a rule can tell apart: a whole parameter, or an attribute of a variable."""
    return reference.root, () if reference.root.scope is Scope.PARAMETER else reference.path
