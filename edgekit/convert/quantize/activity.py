"""Run a float network as compiled C, and record what its tensors and its weights get to see."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edgekit.convert.codegen.emitter import emit
from edgekit.convert.codegen.scheduling import schedule
from edgekit.convert.quantize import gptq, ranges
from edgekit.convert.quantize.calibrate import Calibration
from edgekit.convert.workspace import Workspace
from edgekit.edge_runtime.runner import Runner
from edgekit.inputs.schema import join, split
from edgekit.ir import ops
from edgekit.ir.graph import Builder, Graph
from edgekit.ir.ops import Node
from edgekit.ir.pipeline import around
from edgekit.ir.tensor import Tensor, Weights

Patches = dict[Weights, np.ndarray]  # what each kernel is multiplied with: (count, rows, columns, channels)


def compiled(graph: Graph, workspace: Workspace) -> Runner:
    """For this machine, whatever the target. It runs on a few hundred samples, so it is built for a short wait."""
    pipeline = around(graph)
    return workspace.open(pipeline, workspace.build(emit(schedule(pipeline)), optimize="-O1"), "native").runner


def variable_tensors(graph: Graph) -> list[Tensor]:
    """Those that depend on the input."""
    found = dict.fromkeys(graph.inputs)
    for node in graph.nodes:
        if any(x in found for x in node.inputs):
            found[node.output] = None
    return list(found)


class Activity:
    """Of one network on its calibration samples."""

    def __init__(self, graph: Graph, calibration: Calibration, workspace: Workspace) -> None:
        self.graph, self.calibration, self.samples = graph, calibration, calibration.samples
        builder = Builder(graph.inputs)
        builder.inline(graph, graph.inputs)
        self._states = {  # a recurrent layer may keep all but its last to itself
            node: builder.add(replace(node.op, realign=False), node.inputs, (node.inputs[0].rows, node.output.width))
            for node in graph.nodes
            if isinstance(node.op, ops.Recurrent)
        }
        self._tensors = [*variable_tensors(graph), *self._states.values()]
        self._runner = compiled(builder.graph(self._tensors), workspace)

    def values(self) -> Iterator[dict[Tensor, np.ndarray]]:
        """Sample by sample."""
        for sample in zip(*self.samples, strict=True):
            (outputs,), (refused,) = self._runner.run(join([np.asarray(x)[None] for x in sample]))
            if not refused:
                yield dict(zip(self._tensors, split(outputs, [x.shape for x in self._tensors]), strict=True))

    def spreads(self) -> dict[Tensor, ranges.Spread]:
        return ranges.spreads(self.values(), len(self.samples[0]))

    def _patches_of(self, node: Node, seen: dict[Tensor, np.ndarray]) -> Iterator[tuple[Weights, np.ndarray]]:
        window = getattr(node.op, "window", None) or ops.Window()
        inputs = [node.inputs[0], self._states[node]] if node in self._states else node.inputs
        for weights, x in zip(ops.weights_of(node.op), inputs, strict=False):
            image = seen[x] if len(x.shape) == 3 else seen[x].reshape(1, x.rows, x.width)
            padded = any(window.before) or any(k > n for k, n in zip(window.size, image.shape, strict=False))
            yield weights, gptq.patches(image, window.size, (1, 1), padded, len(self.samples[0]))

    def patches(self) -> Patches:
        found: dict[Weights, list[np.ndarray]] = {}
        for seen in self.values():
            for node in (node for node in self.graph.nodes if node.inputs and node.inputs[0] in seen):
                for weights, patches in self._patches_of(node, seen):
                    found.setdefault(weights, []).append(patches)
        return {weights: np.concatenate(parts) for weights, parts in found.items()}
