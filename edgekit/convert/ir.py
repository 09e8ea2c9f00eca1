"""The IR: tensors without a batch axis, and the few operations that every layer is lowered to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from edgekit.convert.row_types import RowTypes
from edgekit.importers.steps import Head
from edgekit.inputs.schema import Schema, Shape, Task, TypeRule, Vote
from edgekit.ir.columns import Preprocessing

_WORK_OF_A_VALUE, _WORK_OF_A_TREE, _WORK_OF_AN_UNKNOWN_VALUE = 20, 400, 5000  # multiply-adds that take as long


@dataclass(frozen=True, eq=False)
class Tensor:
    """float32, or int8 if it has a scale: then a value is `scale * (stored - zero)`."""

    name: str
    shape: Shape
    scale: float | None = None
    zero: int = 0
    limits: tuple[float, ...] = ()  # of a calibrated network's input: a sample beyond them gets no answer

    @property
    def dtype(self) -> Literal["float32", "int8"]:
        return "float32" if self.scale is None else "int8"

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
    clip: float = 0.0  # of an LSTM's cell state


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
class Window:
    """Each is (rows, columns). A sequence is an image of one row."""

    size: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    before: tuple[int, int] = (0, 0)  # zero padding

    @staticmethod
    def over(shape: Shape, size: Sequence[int], stride: Sequence[int], same: bool) -> "Window":
        """With TensorFlow's padding, for a sequence or an image of `shape`."""
        extents, size, stride = (((1, *own)[-2:]) for own in (shape[:-1], size, stride))
        spare = [max((-(-n // step) - 1) * step + k - n, 0) for n, k, step in zip(extents, size, stride, strict=True)]
        return Window((size[0], size[1]), (stride[0], stride[1]), (spare[0] // 2, spare[1] // 2) if same else (0, 0))


@dataclass(frozen=True)
class Conv2D:
    kernel: np.ndarray  # (rows, columns, channels, outputs), or without the last axis if depthwise
    bias: np.ndarray
    window: Window
    relu: bool = False


@dataclass(frozen=True)
class Pad2D:
    before: tuple[int, int]
    most: tuple[int, int]  # on either side


@dataclass(frozen=True)
class Pool:
    average: bool
    window: Window
    limits: tuple[int, int] = (-128, 127)  # of an int8 output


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


# TFLite's integer form. `limits` are those of the stored output, which is how it fuses an activation.


@dataclass(frozen=True)
class IntegerConv:
    kernel: np.ndarray  # int8, shaped as Conv2D's
    scales: np.ndarray  # of the kernel, per output
    bias: np.ndarray  # int32
    window: Window
    limits: tuple[int, int]
    dense: bool = False  # rounds once where a convolution rounds twice


@dataclass(frozen=True)
class IntegerLstm:
    input: IntegerConv  # to the gates: input, forget, candidate, output
    recurrent: IntegerConv
    state: Tensor
    hidden: Tensor
    cell_scale: float
    clip: float


@dataclass(frozen=True)
class IntegerMerge:
    """An input may repeat along the rows, the last axis or both."""

    kind: Literal["add", "subtract", "multiply"]
    limits: tuple[int, int]


@dataclass(frozen=True)
class IntegerMean:
    first: int  # of the neighbouring axes that it is taken over
    last: int


@dataclass(frozen=True)
class IntegerSoftmax:
    beta: float


@dataclass(frozen=True)
class Lookup:
    table: np.ndarray  # the int8 output for each int8 input, from -128 up


@dataclass(frozen=True)
class Constant:
    values: np.ndarray


Op = (
    Conv
    | Conv2D
    | Recurrent
    | Affine
    | LayerNorm
    | Activation
    | Pool
    | Merge
    | Concatenate
    | Shift
    | Pad2D
    | Reshape
    | IntegerConv
    | IntegerLstm
    | IntegerMerge
    | IntegerMean
    | IntegerSoftmax
    | Lookup
    | Constant
)
ACTIVATIONS = (
    *("linear", "relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "softplus", "softsign"),
    *("exponential", "hard_sigmoid", "hard_silu", "sigmoid", "tanh", "softmax", "keras2_hard_sigmoid"),
)


@dataclass(frozen=True)
class Node:
    op: Op
    inputs: tuple[Tensor, ...]
    output: Tensor
    layer: str = ""  # its name and class in the source


@dataclass(frozen=True)
class Graph:
    """A network. `nodes` is None where only LiteRT can run it, and `obstacle` says why."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...] | None
    obstacle: str = ""

    @property
    def is_integer(self) -> bool:
        return any(node.output.scale for node in self.nodes or ()) or any(t.scale for t in self.inputs + self.outputs)

    @property
    def multiply_adds(self) -> int:
        """Of its products; 0 where its nodes are unknown."""

        def count(op: Op, node: Node) -> int:
            if isinstance(op, Recurrent):
                return node.inputs[0].rows * (op.kernel.size + op.recurrent.size)
            if isinstance(op, IntegerLstm):
                return node.inputs[0].rows * (op.input.kernel.size + op.recurrent.kernel.size)
            return node.output.rows * op.kernel.size if isinstance(op, Conv | Conv2D | IntegerConv) else 0

        return sum(count(node.op, node) for node in self.nodes or ())


@dataclass(frozen=True)
class Member:
    """Preprocessing and a network, a tree head, or all three. Several members make a vote."""

    preprocessing: Preprocessing | None = None
    graph: Graph | None = None
    head: Head | None = None
    name: str = ""  # in a vote

    @property
    def front(self) -> Preprocessing | None:
        """The preprocessing that reads raw rows."""
        return self.head.preprocessing if self.head and not self.graph else self.preprocessing

    @property
    def work(self) -> int:
        """A network without known nodes is taken to be large for its input."""
        guess = _WORK_OF_AN_UNKNOWN_VALUE * sum(x.size for x in self.graph.inputs) if self.graph else 0
        network = self.graph.multiply_adds if self.graph and self.graph.nodes is not None else guess
        return network + (_WORK_OF_A_TREE * len(self.head.trees.roots) if self.head else 0)


@dataclass(frozen=True)
class Pipeline:
    schema: Schema
    task: Task
    members: tuple[Member, ...]
    vote: Vote = field(default_factory=Vote)
    row_types: RowTypes | None = None  # of the user's rows; None is float64

    @property
    def graphs(self) -> list[Graph]:
        return [member.graph for member in self.members if member.graph]

    @property
    def heads(self) -> list[Head]:
        return [member.head for member in self.members if member.head]

    @property
    def type_rules(self) -> tuple[TypeRule, ...]:
        return tuple(dict.fromkeys(rule for m in self.members if m.front for rule in m.front.type_rules))

    @property
    def work(self) -> int:
        """Of one sample, roughly, in multiply-adds."""
        return sum(member.work for member in self.members) + _WORK_OF_A_VALUE * self.schema.size

    def describe(self) -> tuple[str, ...]:
        stages = []
        for member in self.members:
            parts = []
            front = member.front
            steps = (step for feature in front.features for step in feature.steps) if front else ()
            if front and any(not step.operation.startswith(("to_", "require_")) for step in steps):
                parts.append(f"preprocessing ({front.width} columns to {len(front.features)} features)")
            if member.graph:
                ends = ("+".join(_extent(t.shape) for t in end) for end in (member.graph.inputs, member.graph.outputs))
                parts.append(f"network ({' to '.join(ends)})")
            if member.head:
                parts.append(f"{len(member.head.trees.roots)} trees ({member.head.trees.nodes:,} nodes)")
            stages.append((f"{member.name}: " if len(self.members) > 1 else "") + " -> ".join(parts))
        return (*stages, self.vote.name) if len(self.members) > 1 else tuple(stages)


def _extent(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "1"


def dense_kernel(kernel: np.ndarray) -> np.ndarray:
    """A depthwise kernel (rows, columns, channels, multiplier) as it is if the multiplier is 1, else as a full one."""
    *size, channels, multiplier = kernel.shape
    if multiplier == 1:
        return kernel[..., 0]
    return (kernel[..., None, :] * np.eye(channels, dtype=kernel.dtype)[..., None]).reshape(*size, channels, -1)
