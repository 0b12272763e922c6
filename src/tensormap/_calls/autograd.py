"""What torch's autograd adds to a call that reaches tensors."""

import functools
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np


def leaves_of(tensors: Iterable[Any]) -> list[Any]:
    """The tensors whose gradients a `backward()` through these may write."""
    leaves, nodes, seen = {}, [], set()
    for tensor in tensors:
        if tensor.grad_fn is None:
            leaves[id(tensor)] = tensor
        else:
            nodes.append(tensor.grad_fn)
    while nodes:
        node = nodes.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if (leaf := getattr(node, "variable", None)) is not None:
            leaves[id(leaf)] = leaf
        nodes += [earlier for earlier, _ in node.next_functions]
    return list(leaves.values())


def announce_write(value: Any) -> None:
    """After a write behind torch's back, so that autograd notices if it saved the old contents."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor) and not value.is_inference():
        torch.autograd.graph.increment_version(value)


def only_holders_of_base(view: Any, views: int, references: int) -> bool:
    """Whether nothing holds a tensor's base but so many of its views and Python's references.

    The counts for one view and no reference vary with the release, so they are measured.
    """
    (in_python, in_torch), (least_in_python, least_in_torch) = _holders(view), _least_holders()
    return in_python - least_in_python <= references and in_torch - least_in_torch < views


def _holders(view: Any) -> tuple[int, int]:
    return sys.getrefcount(view._base), view._base._use_count()


@functools.cache
def _least_holders() -> tuple[int, int]:
    torch = sys.modules["torch"]
    with torch.inference_mode(False):  # in which a view has no base
        return _holders(torch.from_numpy(np.empty(2))[1:])
