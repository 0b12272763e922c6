"""Schedule a `torch.export` graph onto streams, as a compiler's back end would.

The graph has views and in-place operations, so its arrows do not give the order: the map does. Each
overlap method yields a valid schedule, and its false alarms show as a longer one.

    python examples/map/export_streams.py [STREAMS]
"""

import math
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

import tensormap as tm

aten = torch.ops.aten


class Block(torch.nn.Module):
    """Updates one buffer in place: by rows in two shapes, by heads, and by pairs of columns."""

    def forward(self, x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        y = x.clone()
        for row in range(0, 32, 8):
            y[row : row + 8].tanh_()
        for quarter in range(4):
            y.view(4, -1)[quarter].mul_(quarter + 1)
        for head in range(4):
            columns = y[:, 16 * head : 16 * head + 16]
            columns.copy_(columns @ weights[head])
        for phase in range(4):
            y.view(-1)[phase::4].add_(phase)
        return y


@dataclass
class Kernel:
    node: Node
    reads: list[tm.LogicalTensor]
    writes: list[tm.LogicalTensor]


def is_view(node: Node) -> bool:
    """Whether the result lies in its first argument's storage, which it does not write."""
    inputs = node.all_input_nodes
    return bool(inputs) and not written_by(node) and shares_storage(node, inputs[0])


def shares_storage(a: Node, b: Node) -> bool:
    return a.meta["val"].untyped_storage() is b.meta["val"].untyped_storage()


def written_by(node: Node) -> list[Node]:
    given = zip(node.target._schema.arguments, node.args, strict=False)
    return [value for spec, value in given if spec.alias_info and spec.alias_info.is_write]


def layout_of(node: Node, parent: tm.LogicalTensor | None) -> tm.LogicalTensor:
    """Slices and reshapes are repeated on the parent, so that "hbb" has their history."""
    fake = node.meta["val"]
    if parent is None:
        parent = tm.LogicalTensor(fake.untyped_storage().nbytes() // fake.itemsize, fake.dtype)
    elif node.target is aten.slice.Tensor:
        return parent[(slice(None),) * (node.args[1] % parent.ndim) + (slice(*bounds(node)),)]
    elif node.target is aten.select.int:
        return parent[(slice(None),) * (node.args[1] % parent.ndim) + (node.args[2],)]
    if fake.is_contiguous() and parent.is_contiguous and fake.numel() == parent.size:
        return parent.reshape(tuple(fake.shape))
    strides = [stride * fake.itemsize for stride in fake.stride()]
    return parent.as_strided(tuple(fake.shape), strides, fake.storage_offset() * fake.itemsize)


def bounds(node: Node) -> tuple[Any, ...]:
    """The start, stop and step of a slice."""
    return (*node.args[2:], None, None, None)[:3]


def kernels_of(module: GraphModule) -> list[Kernel]:
    """The operations that move data. Views cost nothing, and only shape the accesses."""
    layouts: dict[Node, tm.LogicalTensor] = {}
    kernels = []
    for node in module.graph.nodes:
        if node.op == "placeholder":
            layouts[node] = layout_of(node, None)
        elif node.op == "call_function" and is_view(node):
            layouts[node] = layout_of(node, layouts[node.all_input_nodes[0]])
        elif node.op == "call_function":
            changed = [layouts[each] for each in written_by(node)]
            layouts[node] = changed[0] if changed else layout_of(node, None)
            reads = [layouts[each] for each in node.all_input_nodes]
            kernels.append(Kernel(node, reads, changed or [layouts[node]]))
    return kernels


def schedule(
    kernels: list[Kernel], streams: int, method: str
) -> tuple[list[int], list[list[int]], int]:
    """Each kernel's stream and predecessors, and the time at the end if each takes one unit."""
    deps = tm.TensorMap(method=method)
    free, ends, placed, before = [0] * streams, [], [], []
    for task, kernel in enumerate(kernels):
        before.append(deps.add_task(task, kernel.reads, kernel.writes))
        ready = max((ends[earlier] for earlier in before[task]), default=0)
        # The stream that can start it first, and of those the one that idles least.
        stream = min(range(streams), key=lambda each: (max(free[each], ready), -free[each]))
        free[stream] = max(free[stream], ready) + 1
        ends.append(free[stream])
        placed.append(stream)
    return placed, before, max(free)


def run(module: GraphModule, inputs: tuple[torch.Tensor, ...], streams: int, method: str) -> Any:
    """A stream is a thread that runs its kernels in order, and a future is an event."""
    kernels = kernels_of(module)
    placed, before, _ = schedule(kernels, streams, method)
    values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))

    def value_of(node: Node) -> torch.Tensor:
        if node in values:
            return values[node]
        return call(node) if is_view(node) else value_of(written_by(node)[0])

    def call(node: Node) -> torch.Tensor:
        return node.target(*map_arg(node.args, value_of), **map_arg(node.kwargs, value_of))

    def launch(node: Node, events: list[Future[None]]) -> None:
        for event in events:
            event.result()
        values[node] = call(node)

    pools = [ThreadPoolExecutor(1) for _ in range(streams)]
    events: list[Future[None]] = []
    for kernel, stream, earlier in zip(kernels, placed, before, strict=True):
        events.append(pools[stream].submit(launch, kernel.node, [events[i] for i in earlier]))
    for pool in pools:
        pool.shutdown()
    for event in events:
        event.result()
    return map_arg(module.graph.output_node().args[0], value_of)[0]


def main(streams: int = 4) -> None:
    torch.manual_seed(0)
    inputs = torch.randn(32, 64), torch.randn(4, 16, 16)
    module = torch.export.export(Block(), inputs).graph_module
    kernels, expected = kernels_of(module), Block()(*inputs)
    print(
        f"{len(kernels)} kernels on {streams} streams, {math.ceil(len(kernels) / streams)} at best"
    )
    print("method  edges  time")
    for method in "exact", "gcd", "bbox", "hbb":
        _, before, time = schedule(kernels, streams, method)
        assert torch.equal(run(module, inputs, streams, method), expected)
        print(f"{method:6}  {sum(map(len, before)):5}  {time:4}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
