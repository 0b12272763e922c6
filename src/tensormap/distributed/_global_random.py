"""Finding code that draws from a global random generator, of which each worker has its own."""

import inspect
import random
import sys
from collections.abc import Iterable
from functools import lru_cache
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType

from tensormap._calls.bytecode import Op, flow_of, with_nested
from tensormap._calls.libraries import is_library


def global_draw(functions: Iterable[FunctionType]) -> str | None:
    """Such as "np.random.rand", unless the same code seeds the generator."""
    used, seeds = [], False
    for fn in functions:
        for first, *rest in _dotted_names(fn.__code__):
            found = fn.__globals__.get(first)
            for name in rest:
                found = vars(found).get(name) if isinstance(found, ModuleType) else None
            if isinstance(found, MethodType | BuiltinMethodType) and _is_global(found.__self__):
                used.append(".".join([first, *rest]))
            seeds |= [first, *rest][-1] == "seed" and callable(found)
    return None if seeds else min(used, default=None)


def _is_global(generator: object) -> bool:
    """NumPy's counts only once the program has seeded it. Python's does not tell."""
    legacy = sys.modules.get("numpy.random")
    if legacy and generator is legacy.rand.__self__:
        return legacy.get_bit_generator().seed_seq is None
    return generator is getattr(random.random, "__self__", None)


@lru_cache(1024)
def _dotted_names(code: CodeType) -> set[tuple[str, ...]]:
    """Each global that the user's code reads, with the attributes that follow it."""
    # Not the bodies of classes, where a name may be the class's own.
    functions = (each for each in with_nested(code) if each.co_flags & inspect.CO_OPTIMIZED)
    uses = (use for each in functions if not is_library(each) for use in flow_of(each).uses)
    return {(node.detail, *attributes) for node, attributes in uses if node.op is Op.GLOBAL}
