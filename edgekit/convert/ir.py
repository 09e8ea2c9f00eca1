"""The IR: tensors without a batch axis, and the few operations that every layer is lowered to."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgekit.formats.preprocessing import Preprocessing
from edgekit.formats.schema import Schema, Shape, Task
from edgekit.sources.chain import Head


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def width(self) -> int:
        return self.shape[-1] if self.shape else 1

    @property
    def rows(self) -> int:
        return self.size // self.width


@dataclass(frozen=True)
class Conv:
    """A 1-D convolution; with one tap, a dense layer on the last axis."""

    kernel: np.ndarray  # (taps, channels, outputs)
    bias: np.ndarray
    stride: int = 1
    before: int = 0  # steps of zero padding
    relu: bool = False


@dataclass(frozen=True)
class Recurrent:
    """Weights have Keras' gate order."""

    cell: Literal["lstm", "gru", "gru_reset_before"]
    kernel: np.ndarray
    recurrent: np.ndarray
    bias: np.ndarray  # (2, gates * units): of the input and of the state
    activation: str
    gate: str
    backwards: bool
    realign: bool  # write a backward sequence in the input's order


@dataclass(frozen=True)
class Affine:
    scale: np.ndarray  # per channel
    shift: np.ndarray


@dataclass(frozen=True)
class LayerNorm:
    scale: np.ndarray
    shift: np.ndarray
    epsilon: float


@dataclass(frozen=True)
class Activation:
    kind: str  # one of ACTIVATIONS
    alpha: float = 0.0


@dataclass(frozen=True)
class Pool:
    average: bool
    size: int
    stride: int
    before: int


@dataclass(frozen=True)
class Merge:
    kind: Literal["add", "subtract", "multiply", "maximum", "minimum"]


@dataclass(frozen=True)
class Concatenate:
    axis: int


@dataclass(frozen=True)
class Shift:
    """Output step i is input step `start + i * stride`, or zero outside the input: padding, cropping, repeating."""

    start: int
    stride: int = 1


@dataclass(frozen=True)
class Reshape:
    pass


Op = Conv | Recurrent | Affine | LayerNorm | Activation | Pool | Merge | Concatenate | Shift | Reshape
ACTIVATIONS = (
    *("linear", "relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "softplus", "softsign"),
    *("exponential", "hard_sigmoid", "hard_silu", "sigmoid", "tanh", "softmax"),
)


@dataclass(frozen=True)
class Node:
    op: Op
    inputs: tuple[Tensor, ...]
    output: Tensor


@dataclass(frozen=True)
class Graph:
    """A network. `nodes` is None where only LiteRT can run it, and `obstacle` says why."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...] | None
    obstacle: str = ""


@dataclass(frozen=True)
class Member:
    """Preprocessing and a network, a tree head, or all three. Several members make a vote."""

    preprocessing: Preprocessing | None = None
    graph: Graph | None = None
    head: Head | None = None


@dataclass(frozen=True)
class Pipeline:
    schema: Schema
    task: Task
    members: tuple[Member, ...]

    @property
    def graphs(self) -> list[Graph]:
        return [member.graph for member in self.members if member.graph]

    @property
    def heads(self) -> list[Head]:
        return [member.head for member in self.members if member.head]

    def describe(self) -> tuple[str, ...]:
        stages = []
        for i, member in enumerate(self.members):
            parts = []
            front = member.preprocessing or (member.head.preprocessing if member.head and not member.graph else None)
            steps = (step for feature in front.features for step in feature.steps) if front else ()
            if front and any(not step.operation.startswith(("to_", "require_")) for step in steps):
                parts.append(f"preprocessing ({front.width} columns to {len(front.features)} features)")
            if member.graph:
                ends = ("+".join(_extent(t.shape) for t in end) for end in (member.graph.inputs, member.graph.outputs))
                parts.append(f"network ({' to '.join(ends)})")
            if member.head:
                parts.append(f"{len(member.head.trees.roots)} trees ({member.head.trees.nodes:,} nodes)")
            stages.append((f"member {i + 1}: " if len(self.members) > 1 else "") + " -> ".join(parts))
        return (*stages, "majority vote") if len(self.members) > 1 else tuple(stages)


def _extent(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "1"
