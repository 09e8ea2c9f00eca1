"""Find the tensors whose rounding to int8 disturbs a network's outputs most."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from edgekit.convert.quantize.activity import Activity, compiled
from edgekit.convert.quantize.integer import fused_clamps, sharing_groups
from edgekit.convert.quantize.ranges import quietest
from edgekit.convert.workspace import Workspace
from edgekit.inputs.schema import join
from edgekit.ir import ops
from edgekit.ir.graph import Builder, Graph
from edgekit.ir.tensor import Quantization, Tensor

_VALUES = 20_000_000  # that the samples of one trial may have in all


def _with_noise(graph: Graph, noisy: Sequence[Tensor]) -> Graph:
    """One more input for each of these tensors, which is added to it."""
    noises = {tensor: Tensor("noise", tensor.shape) for tensor in noisy}
    builder, disturbed = Builder([*graph.inputs, *noises.values()]), {}

    def disturb(tensor: Tensor) -> None:
        disturbed[tensor] = builder.add(ops.Merge("add"), [tensor, noises[tensor]]) if tensor in noises else tensor

    for x in graph.inputs:
        disturb(x)
    for node in graph.nodes:
        disturb(builder.add(node.op, [disturbed[x] for x in node.inputs], node.output))
    return builder.graph([disturbed[y] for y in graph.outputs])


def sensitive(activity: Activity, chosen: Mapping[Tensor, Quantization], workspace: Workspace) -> set[Tensor]:
    """Each tensor in turn gets its rounding error, in the compiled float network."""
    graph, unrounded = activity.graph, {node.output for node in fused_clamps(activity.graph)}
    made = (node.output for node in graph.nodes if not isinstance(node.op, ops.MOVES))
    rounded = [x for x in (*graph.inputs, *made) if x in chosen and x not in unrounded]
    runner = compiled(_with_noise(graph, rounded), workspace)
    seen = list(itertools.islice(activity.values(), max(_VALUES // sum(x.size for x in rounded), 16)))
    values = {x: np.array([sample[x] for sample in seen]) for x in (*graph.inputs, *rounded, *graph.outputs)}
    expected = join([values[y] for y in graph.outputs])

    def disturbance(tensor: Tensor) -> float:
        steps = chosen[tensor]
        error = (steps.stored(values[tensor]).astype(np.float32) - steps.zero) * steps.scale - values[tensor]
        noises = [error if x is tensor else np.zeros_like(values[x]) for x in rounded]
        found, _ = runner.run(join([*(values[x] for x in graph.inputs), *noises]))
        return float(np.mean((found - expected) ** 2 / (expected.var(axis=0) + 1e-30)))

    quiet, groups = quietest(np.array(list(map(disturbance, rounded)))), sharing_groups(graph)
    return set().union(*(groups[x] for i, x in enumerate(rounded) if i not in quiet))
