"""The operations of a graph. Each is the same for float and int8; the tensors say which it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from edgekit.inputs import schema
from edgekit.inputs.schema import Shape
from edgekit.ir.columns import Preprocessing
from edgekit.ir.tensor import Quantization, Tensor, Weights
from edgekit.ir.trees import Ensemble

if TYPE_CHECKING:
    from edgekit.ir.graph import Graph


@dataclass(frozen=True)
class Window:
    """Each is (rows, columns). A sequence is an image of one row."""

    size: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    before: tuple[int, int] = (0, 0)  # zero padding

    @staticmethod
    def over(shape: Shape, size: Sequence[int], stride: Sequence[int], same: bool) -> "Window":
        """With TensorFlow's padding, for a sequence or an image of `shape`."""
        extents, size, stride = ((1, *axes)[-2:] for axes in (shape[:-1], size, stride))
        spare = [max((-(-n // step) - 1) * step + k - n, 0) for n, k, step in zip(extents, size, stride, strict=True)]
        before = (spare[0] // 2, spare[1] // 2) if same else (0, 0)
        return Window((size[0], size[1]), (stride[0], stride[1]), before)


@dataclass(frozen=True, eq=False)
class Conv:
    """A convolution over a sequence or an image. Without a window, it is a dense layer on the last axis."""

    kernel: Weights  # (rows, columns, channels, outputs), or (rows, columns, channels) if depthwise
    bias: np.ndarray
    window: Window | None = None
    relu: bool = False

    @property
    def depthwise(self) -> bool:
        return self.kernel.values.ndim == 3


@dataclass(frozen=True)
class TfliteLstm:
    """The inner types of TFLite's integer LSTM, which is followed to the bit."""

    state: Quantization
    hidden: Quantization
    cell_scale: float


@dataclass(frozen=True, eq=False)
class Recurrent:
    """Weights have Keras' gate order. The output is the last state, or all of them if it has two axes."""

    cell: Literal["lstm", "gru", "gru_reset_before"]
    kernel: Weights
    recurrent: Weights
    bias: np.ndarray  # (2, gates * units): of the input and of the state
    activation: str = "tanh"
    gate: str = "sigmoid"
    backwards: bool = False
    realign: bool = False  # write a backward sequence in the input's order
    clip: float = 0.0  # of an LSTM's cell state
    tflite: TfliteLstm | None = None


@dataclass(frozen=True, eq=False)
class Affine:
    scale: np.ndarray  # per channel
    shift: np.ndarray


@dataclass(frozen=True, eq=False)
class LayerNorm:
    scale: np.ndarray
    shift: np.ndarray
    epsilon: float


@dataclass(frozen=True)
class Activation:
    kind: str  # one of activations.FUNCTIONS
    alpha: float = 0.0


@dataclass(frozen=True)
class Softmax:
    beta: float = 1.0


SOFTMAX_OUTPUT = Quantization(1 / 256, -128)  # in int8


@dataclass(frozen=True)
class Pool:
    average: bool
    window: Window


@dataclass(frozen=True)
class Mean:
    first: int  # of the neighbouring axes that it is taken over
    last: int


@dataclass(frozen=True)
class Merge:
    """In int8, an input may repeat along the rows, the last axis or both."""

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
class Pad2D:
    before: tuple[int, int]
    most: tuple[int, int]  # on either side


@dataclass(frozen=True)
class Reshape:
    pass


@dataclass(frozen=True)
class Cast:
    """Quantizes or dequantizes, between layers of different precision."""


@dataclass(frozen=True, eq=False)
class Constant:
    values: np.ndarray


@dataclass(frozen=True)
class Columns:
    """Per-column steps on the last axis. They may refuse the sample."""

    preprocessing: Preprocessing


@dataclass(frozen=True, eq=False)
class Trees:
    ensemble: Ensemble


@dataclass(frozen=True)
class Network:
    """Layers that one engine runs as a whole. The node takes and gives float32, whatever the ends of its body are."""

    body: "Graph"

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.body.inputs

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self.body.outputs


@dataclass(frozen=True)
class Obstacle:
    """Why a network has no C form."""

    layer: str  # as in "layer 'x' (Lambda)"
    setting: str = ""  # if the layer has a kernel otherwise

    def __str__(self) -> str:
        return f"{self.layer} with {self.setting} has no C kernel" if self.setting else f"{self.layer} has no C kernel"


@dataclass(frozen=True)
class External:
    """A network that LiteRT runs, between these two ends."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    obstacle: Obstacle | None = None  # None if it is so by choice


@dataclass(frozen=True)
class Vote:
    """Each input is the scores of one member."""

    rule: schema.Vote
    names: tuple[str, ...]


Op = (
    Conv
    | Recurrent
    | Affine
    | LayerNorm
    | Activation
    | Softmax
    | Pool
    | Mean
    | Merge
    | Concatenate
    | Shift
    | Pad2D
    | Reshape
    | Cast
    | Constant
    | Columns
    | Trees
    | Network
    | External
    | Vote
)
MOVES = (Concatenate, Shift, Pad2D, Reshape, Pool)  # in int8, their inputs and output share one scale


@dataclass(frozen=True, eq=False)
class Node:
    op: Op
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    layer: str = ""  # its name and class in the source

    @property
    def output(self) -> Tensor:
        (only,) = self.outputs
        return only


def weights_of(op: Op) -> tuple[Weights, ...]:
    if isinstance(op, Recurrent):
        return op.kernel, op.recurrent
    return (op.kernel,) if isinstance(op, Conv) else ()


def depthwise_kernel(kernel: np.ndarray) -> np.ndarray:
    """From (rows, columns, channels, multiplier) to a Conv's: depthwise if the multiplier is 1, else a full one."""
    *size, channels, multiplier = kernel.shape
    if multiplier == 1:
        return kernel[..., 0]
    return (kernel[..., None, :] * np.eye(channels, dtype=kernel.dtype)[..., None]).reshape(*size, channels, -1)
