"""What torch's autograd adds to a call that reaches tensors."""

import sys
from collections.abc import Iterable
from typing import Any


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
