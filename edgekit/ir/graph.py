"""A graph, the questions that are asked of one, and the builder that makes and rewrites them."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from edgekit.inputs.schema import Shape
from edgekit.ir import ops
from edgekit.ir.ops import Node, Op
from edgekit.ir.tensor import Tensor
from edgekit.ir.verify import verify

AnOp = TypeVar("AnOp", bound=Op)


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in the order in which they run. Making one verifies it, so no importer or pass can return a broken one."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]

    def __post_init__(self) -> None:
        verify(self.inputs, self.outputs, self.nodes)

    @functools.cached_property
    def producers(self) -> dict[Tensor, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    @functools.cached_property
    def reads(self) -> Counter[Tensor]:
        """How often each tensor is read. Being an output counts."""
        return Counter([*self.outputs, *(tensor for node in self.nodes for tensor in node.inputs)])

    def only_reader(self, tensor: Tensor) -> Node | None:
        readers = (node for node in self.nodes if tensor in node.inputs)
        return next(readers, None) if self.reads[tensor] == 1 else None

    def ops_of(self, kind: type[AnOp]) -> list[AnOp]:
        return [node.op for node in self.nodes if isinstance(node.op, kind)]

    @property
    def networks(self) -> list[ops.Network | ops.External]:
        return [node.op for node in self.nodes if isinstance(node.op, ops.Network | ops.External)]

    @property
    def layers(self) -> list[Node]:
        """Every node, with those inside each network in place of it."""
        return [
            layer
            for node in self.nodes
            for layer in (node.op.body.nodes if isinstance(node.op, ops.Network) else [node])
        ]

    @property
    def multiply_adds(self) -> int:
        """Of its products. Those of an external network are unknown."""
        return sum(
            (node.inputs[0] if isinstance(node.op, ops.Recurrent) else node.output).rows * weights.values.size
            for node in self.layers
            for weights in ops.weights_of(node.op)
        )

    def upstream(self, outputs: Sequence[Tensor]) -> "Graph":
        """The part that computes these."""
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                nodes.append(node)
        return Graph(self.inputs, tuple(outputs), tuple(reversed(nodes)))

    def with_ops(self, change: Callable[[Node], Op]) -> "Graph":
        """The same tensors, with each node's operation exchanged."""
        return replace(self, nodes=tuple(replace(node, op=change(node)) for node in self.nodes))

    def with_networks(self, networks: Sequence[ops.Network | ops.External]) -> "Graph":
        others = iter(networks)
        return self.with_ops(lambda node: next(others) if isinstance(node.op, ops.Network | ops.External) else node.op)


class Builder:
    """Collects a graph node by node. `name` and `layer` go on whatever is added next."""

    def __init__(self, inputs: Sequence[Tensor] = ()) -> None:
        self.inputs = list(inputs)
        self.nodes: list[Node] = []
        self.name = self.layer = ""

    def input(self, shape: Shape) -> Tensor:
        """One of the caller's."""
        self.inputs.append(Tensor("sample", shape, "raw"))
        return self.inputs[-1]

    def add(self, op: Op, inputs: Sequence[Tensor], output: Tensor | Shape | None = None) -> Tensor:
        """By default the output is float32, in the shape of the first input."""
        if not isinstance(output, Tensor):
            output = Tensor(self.name, inputs[0].shape if output is None else output)
        self.nodes.append(Node(op, tuple(inputs), (output,), self.layer))
        return output

    def network(self, op: ops.Network | ops.External, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        outputs = tuple(Tensor("output", y.shape) for y in op.outputs)
        self.nodes.append(Node(op, tuple(inputs), outputs))
        return outputs

    def inline(self, graph: Graph, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Add the nodes of another graph, reading `inputs` in place of its own."""
        given = dict(zip(graph.inputs, inputs, strict=True))
        self.nodes += [replace(node, inputs=tuple(given.get(x, x) for x in node.inputs)) for node in graph.nodes]
        return tuple(given.get(y, y) for y in graph.outputs)

    def graph(self, outputs: Sequence[Tensor]) -> Graph:
        return Graph(tuple(self.inputs), tuple(outputs), tuple(self.nodes))
