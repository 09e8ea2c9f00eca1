"""A graph as text: node by node for developers, and in stages for users."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from edgekit.inputs.schema import Shape
from edgekit.ir import ops
from edgekit.ir.columns import Preprocessing
from edgekit.ir.graph import Graph
from edgekit.ir.pipeline import Pipeline, fronts
from edgekit.ir.tensor import Tensor, Weights
from edgekit.ir.trees import Ensemble


def _extent(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "1"


def _columns(steps: Preprocessing) -> str:
    return f"{steps.width} columns to {len(steps.features)} features"


def _trees(trees: Ensemble) -> str:
    return f"{len(trees.roots)} trees ({trees.nodes:,} nodes)"


def _setting(value: Any) -> str:
    """Constants show as their type and shape."""
    if isinstance(value, Weights):
        return f"{'float' if value.scales is None else value.values.dtype}[{_extent(value.values.shape)}]"
    if isinstance(value, np.ndarray):
        return f"[{_extent(value.shape)}]"
    if isinstance(value, Preprocessing):
        return _columns(value)
    return _trees(value) if isinstance(value, Ensemble) else str(value)


def _settings(op: ops.Op) -> Iterator[str]:
    for field in dataclasses.fields(op):
        value = getattr(op, field.name)
        is_default = not isinstance(value, np.ndarray) and value == field.default
        if not is_default and field.name not in ("body", "inputs", "outputs"):
            yield f"{field.name}={_setting(value)}"


def _lines(graph: Graph, numbers: dict[Tensor, int]) -> Iterator[str]:
    def defined(tensors: Sequence[Tensor]) -> str:
        texts = []
        for tensor in tensors:
            numbers[tensor] = len(numbers)
            scale = f"({tensor.scale:.3g}, {tensor.zero})" if tensor.quantization else ""
            texts.append(f"%{numbers[tensor]}: {tensor.dtype}{scale}[{_extent(tensor.shape)}]")
        return ", ".join(texts)

    yield f"input {defined(graph.inputs)}"
    for node in graph.nodes:
        arguments = ", ".join([*(f"%{numbers[x]}" for x in node.inputs), *_settings(node.op)])
        comment = f"  # {node.layer}" if node.layer else ""
        yield f"{defined(node.outputs)} = {type(node.op).__name__}({arguments}){comment}"
        if isinstance(node.op, ops.Network):
            yield from (f"    {line}" for line in _lines(node.op.body, numbers))
    yield f"output {', '.join(f'%{numbers[y]}' for y in graph.outputs)}"


def show(graph: Graph) -> str:
    return "\n".join(_lines(graph, {}))


def _stages_of(member: Graph) -> Iterator[str]:
    for front in fronts(member):
        operations = (step.operation for feature in front.features for step in feature.steps)
        if any(not operation.startswith(("to_", "require_")) for operation in operations):
            yield f"preprocessing ({_columns(front)})"
    for node in member.nodes:
        if isinstance(node.op, ops.Network | ops.External):
            ends = ("+".join(_extent(x.shape) for x in end) for end in (node.op.inputs, node.op.outputs))
            yield f"network ({' to '.join(ends)})"
        elif isinstance(node.op, ops.Trees):
            yield _trees(node.op.ensemble)
        elif isinstance(node.op, ops.Conv):
            yield node.layer


def stages(pipeline: Pipeline) -> tuple[str, ...]:
    """A line for each member, and one for their vote."""
    lines = [" -> ".join(_stages_of(member)) for member in pipeline.members]
    for vote in pipeline.graph.ops_of(ops.Vote):
        lines = [*(f"{name}: {line}" for name, line in zip(vote.names, lines, strict=True)), vote.rule.name]
    return tuple(lines)
