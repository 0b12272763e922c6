"""Why two views do or do not overlap."""

from typing import Literal, NamedTuple

from tensormap._native import layout

_DISJOINT = {
    "empty": "one of them is empty",
    "storage": "they lie in different storages",
    "bounds": "their byte bounds do not meet",
    "history": "their bounds at step {step} of their histories do not meet",
    "lattice": "their bytes never meet modulo the gcd of their strides",
    "search": "they interleave, but no two elements share a byte",
}
_UNKNOWN = {
    "bounds": "their byte bounds meet",
    "history": "their histories differ or end at step {step}",
    "lattice": "their bounds meet, and so do their bytes modulo the gcd of their strides",
    "budget": "the search ran out of work; a larger max_work may decide it",
}


class Explanation(NamedTuple):
    """What `explain` found. It prints as a sentence."""

    verdict: Literal["disjoint", "overlap", "unknown"]
    decided_by: str
    step: int | None  # where the walk of the "hbb" method ended
    index_a: tuple[int, ...] | None  # for an overlap, two elements that share a byte
    index_b: tuple[int, ...] | None

    def __str__(self) -> str:
        if self.verdict == "overlap":
            a, b = (", ".join(map(str, i)) if i else "()" for i in (self.index_a, self.index_b))
            return f"The views overlap: a[{a}] and b[{b}] share a byte."
        if self.verdict == "disjoint":
            return f"The views are disjoint: {_DISJOINT[self.decided_by].format(step=self.step)}."
        return f"The views may overlap: {_UNKNOWN[self.decided_by].format(step=self.step)}."


def explain(
    a: object, b: object, method: str = "exact", max_work: int | None = None
) -> Explanation:
    """The answer of `overlaps`, with its reason.

    `verdict` is "disjoint", "overlap" or "unknown" (which `overlaps` reports as True), and
    `decided_by` names the test that gave it. For an overlap, `index_a` and `index_b` are two
    elements that share a byte.

    >>> a = np.zeros((4, 4))
    >>> print(tm.explain(a[:, 2], a[3]))
    The views overlap: a[3] and b[2] share a byte.
    >>> tm.explain(a[:, ::2], a[:, 1::2]).decided_by
    'lattice'
    """
    return Explanation(*layout.explain(a, b, method, max_work))
