"""What the importers of networks share."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from edgekit.errors import EdgekitError
from edgekit.importers.flow import Flow
from edgekit.importers.protocol import Signature
from edgekit.inputs.schema import Shape, Task
from edgekit.ir import ops
from edgekit.ir.columns import Preprocessing
from edgekit.ir.tensor import Tensor


class NoKernel(Exception):
    """Raised by a rule for a setting that has no C kernel. Its importer adds the layer, and returns an External."""

    def __init__(self, setting: str = "", layer: str = "") -> None:
        super().__init__(setting)
        self.obstacle = ops.Obstacle(layer, setting)

    def at(self, layer: str) -> "NoKernel":
        return NoKernel(self.obstacle.setting, layer)


def need(condition: Any, otherwise: str) -> None:
    if not condition:
        raise NoKernel(otherwise)


def input_shapes(name: str, signature: Signature, flow: Flow) -> list[Shape]:
    """The declared shapes, with free axes taken from the data and the preprocessing."""
    declared, seen = list(signature.shapes), flow.data_shapes
    if declared and not any(None in shape for shape in declared):
        return declared  # type: ignore[return-value]
    if not seen or (declared and list(map(len, declared)) != list(map(len, seen))):
        raise EdgekitError(
            f"the input shape of {name!r} is not fixed ({declared or 'it is subclassed or unbuilt'}); "
            "pass --data as arrays of the shape to deploy"
        )
    if flow.width:
        seen = [(*shape[:-1], len(flow.features)) for shape in seen]
    return [tuple(d or s for d, s in zip(*pair, strict=True)) for pair in zip(declared or seen, seen, strict=True)]


def add_network(flow: Flow, network: ops.Network | ops.External) -> tuple[Tensor, ...]:
    shapes = [x.shape for x in network.inputs]
    if not flow.width:
        unchanged = flow.reading(Preprocessing.identity(1)).each("to_float32")
        return flow.builder.network(network, [unchanged.columns(shape, shape) for shape in shapes])
    if len(shapes) > 1:
        raise EdgekitError("--preprocess applies to a model with one input; this one has several")
    (shape,), features = shapes, len(flow.features)
    if features not in (shape[-1], math.prod(shape)):
        raise EdgekitError(f"the preprocessing gives {features} features but the network takes shape {shape}")
    rows = shape[:-1] if features == shape[-1] else ()
    return flow.builder.network(network, [flow.each("to_float32").columns(shape, (*rows, flow.width))])


def trial_outputs(answer: Callable[[list[np.ndarray]], list[np.ndarray]], shapes: Sequence[Shape]) -> list[np.ndarray]:
    """On a few small inputs, which are valid as indices too."""
    generator = np.random.default_rng(0)
    return answer([generator.random((4, *shape)) for shape in shapes])


def likely_task(outputs: list[np.ndarray], ends_in_sigmoid: bool, ends_in_softmax: bool = False) -> Task:
    """A softmax shows in the outputs, unless they were rounded to int8."""
    shapes, y = tuple(y.shape[1:] for y in outputs), outputs[0]
    if len(outputs) == 1 and y.ndim == 2:
        if y.shape[1] == 1 and ends_in_sigmoid:
            return Task("sigmoid", shapes, (0, 1))
        if y.shape[1] > 1 and (ends_in_softmax or ((y >= 0).all() and np.allclose(y.sum(axis=1), 1, atol=1e-5))):
            return Task("probabilities", shapes, tuple(range(y.shape[1])))
    return Task("values", shapes)
