"""Lower a float32 or int8 .tflite model to the graph, with one rule per operator."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from edgekit.edge_runtime.litert import open_interpreter
from edgekit.formats import tflite_file
from edgekit.formats.program import Tflite
from edgekit.importers.networks import NoKernel, need
from edgekit.ir import activations, ops
from edgekit.ir.graph import Builder
from edgekit.ir.tensor import Quantization, Tensor, Weights
from edgekit.ir.verify import InvalidGraph

_FUSED = {"NONE": (-np.inf, np.inf), "RELU": (0, np.inf), "RELU6": (0, 6)}


@dataclass
class _Reader:
    model: Any
    builder: Builder = field(default_factory=Builder)
    known: dict[int, Tensor] = field(default_factory=dict)
    folded: dict[int, np.ndarray] = field(default_factory=dict)

    def raw(self, index: int) -> Any:
        return self.model.subgraphs[0].tensors[index]

    def type_of(self, index: int) -> str:
        return tflite_file.enum_name("TensorType", self.raw(index).type).lower()

    def values(self, index: int) -> np.ndarray | None:
        """Of a constant."""
        data = self.model.buffers[self.raw(index).buffer].data
        if data is None or not len(data):
            return self.folded.get(index)
        need(self.raw(index).sparsity is None and self.type_of(index) in np.sctypeDict, "sparse or packed weights")
        return np.frombuffer(bytes(data), self.type_of(index)).reshape(self.shape(index))

    def constant(self, index: int) -> np.ndarray:
        values = self.values(index)
        need(values is not None, "an input that is not constant")
        return np.asarray(values)

    def shape(self, index: int) -> tuple[int, ...]:
        return () if self.raw(index).shape is None else tuple(map(int, self.raw(index).shape))

    def scales(self, index: int) -> np.ndarray:
        quantization = self.raw(index).quantization
        need(
            quantization and quantization.scale is not None and not np.any(quantization.zeroPoint), "asymmetric weights"
        )
        return np.array(quantization.scale, float)

    def describe(self, index: int, name: str) -> Tensor:
        shape, quantization = self.shape(index), self.raw(index).quantization
        shape = shape[1:] if shape[:1] == (1,) else shape
        if self.type_of(index) == "float32":
            return Tensor(name, shape)
        need(
            self.type_of(index) == "int8" and quantization and np.size(quantization.scale) == 1,
            f"{self.type_of(index)} values",
        )
        need(quantization.scale is not None and quantization.scale[0] > 0, "int8 values without a scale")
        return Tensor(name, shape, "int8", _quantization(quantization))

    def tensor(self, index: int) -> Tensor:
        if index not in self.known:
            self.known[index] = self.add(ops.Constant(self.constant(index)), [], self.describe(index, "constant"))
        return self.known[index]

    def add(self, op: ops.Op, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        need(all(x.dtype == output.dtype for x in inputs), "float and int8 values together")
        self.builder.layer = output.name.upper()
        return self.builder.add(op, inputs, output)

    def reshaped(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return x if x.shape == shape else self.add(ops.Reshape(), [x], replace(x, shape=shape, limits=()))

    def activated(self, op: ops.Op, inputs: Sequence[Tensor], y: Tensor, options: Any) -> Tensor:
        """Add an operator with its fused activation."""
        kind = tflite_file.enum_name("ActivationFunctionType", getattr(options, "fusedActivationFunction", 0))
        need(kind in _FUSED, f"a fused {kind}")
        if y.quantization:
            return self.add(op, inputs, replace(y, quantization=y.quantization.clamped(*_FUSED[kind])))
        y = self.add(op, inputs, y)
        return y if kind == "NONE" else self.add(ops.Activation(kind.lower()), [y], replace(y))

    def weights(self, x: Tensor, values: np.ndarray, scales: Callable[[], np.ndarray]) -> Weights:
        need(values.dtype == x.dtype, "int8 weights on float values")
        return Weights(values, np.broadcast_to(scales(), values.shape[-1]) if x.quantization else None)


def _quantization(parameters: Any) -> Quantization:
    return Quantization(float(parameters.scale[0]), int(parameters.zeroPoint[0]))


def _real_bias(stored: np.ndarray, x: Tensor, kernel: Weights) -> np.ndarray:
    return stored if kernel.scales is None else stored * x.scale * kernel.scales


def _product(r: _Reader, op: Any, x: Tensor, values: np.ndarray, window: ops.Window | None, y: Tensor) -> Tensor:
    """A convolution or, without a window, a dense layer."""
    has_bias = len(op.inputs) > 2 and op.inputs[2] >= 0
    bias = r.constant(op.inputs[2]).ravel() if has_bias else np.zeros(y.width)
    kernel = r.weights(x, values, lambda: r.scales(op.inputs[1]))
    return r.activated(ops.Conv(kernel, _real_bias(bias, x, kernel), window), [x], y, op.builtinOptions)


def _dense(r: _Reader, op: Any, y: Tensor) -> Tensor:
    weights, x = r.constant(op.inputs[1]), r.tensor(op.inputs[0])
    need(not op.builtinOptions or not op.builtinOptions.weightsFormat, "shuffled weights")
    x = r.reshaped(x, (x.size // weights.shape[1], weights.shape[1]))
    return _product(r, op, x, weights.T[None, None], None, y)


def _window(r: _Reader, op: Any, size: Sequence[int]) -> ops.Window:
    options, shape = op.builtinOptions, r.shape(op.inputs[0])
    need(len(shape) == 4 and shape[0] == 1, "a batch")
    need(getattr(options, "dilationHFactor", 1) == getattr(options, "dilationWFactor", 1) == 1, "dilation")
    return ops.Window.over(shape[1:], size, (options.strideH, options.strideW), same=options.padding == 0)


def _conv(r: _Reader, op: Any, y: Tensor) -> Tensor:
    kernel, x = r.constant(op.inputs[1]).transpose(1, 2, 3, 0), r.tensor(op.inputs[0])
    need(kernel.shape[2] == x.width, "groups")
    return _product(r, op, x, kernel, _window(r, op, kernel.shape[:2]), y)


def _depthwise(r: _Reader, op: Any, y: Tensor) -> Tensor:
    (kernel,), x = r.constant(op.inputs[1]), r.tensor(op.inputs[0])
    full = ops.depthwise_kernel(kernel.reshape(*kernel.shape[:2], x.width, -1))
    return _product(r, op, x, full, _window(r, op, kernel.shape[:2]), y)


def _pool(average: bool, r: _Reader, op: Any, y: Tensor) -> Tensor:
    options = op.builtinOptions
    x, window = r.tensor(op.inputs[0]), _window(r, op, (options.filterHeight, options.filterWidth))
    need((x.scale, x.zero) == (y.scale, y.zero), "different scales")
    return r.activated(ops.Pool(average, window), [x], y, options)


def _mean(r: _Reader, op: Any, y: Tensor) -> Tensor:
    x, shape = r.tensor(op.inputs[0]), r.shape(op.inputs[0])
    axes = sorted({int(axis) % len(shape) - (len(shape) - len(x.shape)) for axis in r.constant(op.inputs[1]).ravel()})
    need(axes and axes[0] >= 0 and axes[-1] - axes[0] == len(axes) - 1, f"axes {axes}")
    return r.add(ops.Mean(axes[0], axes[-1]), [x], y)


def _is_per_channel(values: np.ndarray, y: Tensor) -> bool:
    return values.size in (1, y.width) and values.shape[-1:] in ((), (values.size,))


def _merge(kind: Any, r: _Reader, op: Any, y: Tensor) -> Tensor:
    first, second = map(r.values, op.inputs)
    if not y.quantization and second is not None and _is_per_channel(second, y):
        values, ones = np.broadcast_to(second.ravel(), y.width), np.ones(y.width)
        scale, shift = {"multiply": (values, 0 * ones), "add": (ones, values), "subtract": (ones, -values)}[kind]
        need(r.tensor(op.inputs[0]).size == y.size, "broadcasting")
        return r.activated(ops.Affine(scale, shift), [r.tensor(op.inputs[0])], y, op.builtinOptions)
    xs = list(map(r.tensor, op.inputs))
    if y.quantization:
        need(all(x.rows in (1, y.rows) and x.width in (1, y.width) for x in xs), "this broadcasting")
    else:
        need(all(x.size == y.size for x in xs) and first is None, "broadcasting")
    return r.activated(ops.Merge(kind), xs, y, op.builtinOptions)


def _unary(kind: str, r: _Reader, op: Any, y: Tensor) -> Tensor:
    x = r.tensor(op.inputs[0])
    need(x.quantization or kind in activations.IN_FLOAT - {"linear"}, "float values")
    need(r.values(op.inputs[0]) is None, "a constant")
    return r.add(ops.Activation(kind), [x], y)


def _softmax(r: _Reader, op: Any, y: Tensor) -> Tensor:
    beta = op.builtinOptions.beta
    need(y.quantization == ops.SOFTMAX_OUTPUT if y.quantization else beta == 1, "this scale")
    return r.add(ops.Softmax(beta), [r.tensor(op.inputs[0])], y)


def _reshape(r: _Reader, op: Any, y: Tensor) -> Tensor:
    return r.add(ops.Reshape(), [r.tensor(op.inputs[0])], y)


def _pad(r: _Reader, op: Any, y: Tensor) -> Tensor:
    x, pads = r.tensor(op.inputs[0]), r.constant(op.inputs[1]).tolist()
    need(
        len(pads) in (3, 4) and len(x.shape) == len(pads) - 1 and not any(pads[0] + pads[-1]), "padding of the channels"
    )
    if len(pads) == 3:
        return r.add(ops.Shift(-pads[1][0]), [x], y)
    return r.add(ops.Pad2D((pads[1][0], pads[2][0]), (max(pads[1]), max(pads[2]))), [x], y)


def _concatenate(r: _Reader, op: Any, y: Tensor) -> Tensor:
    xs, rank = list(map(r.tensor, op.inputs)), len(r.shape(op.outputs[0]))
    axis = op.builtinOptions.axis % rank - (rank - len(y.shape))
    need(axis >= 0 and all((x.scale, x.zero) == (y.scale, y.zero) for x in xs), "different scales")
    return r.add(ops.Concatenate(axis), xs, y)


def _strided_slice(r: _Reader, op: Any, y: Tensor) -> Tensor:
    """Whole steps of a sequence, such as an LSTM's last."""
    x, options = r.tensor(op.inputs[0]), op.builtinOptions
    need(not options.ellipsisMask and not options.newAxisMask and not options.offset, "these masks")
    picks: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(*(r.constant(index).tolist() for index in op.inputs[1:]), strict=True)):
        whole = slice(None if options.beginMask >> i & 1 else start, None if options.endMask >> i & 1 else stop, step)
        picks.append((whole.start or 0) if options.shrinkAxisMask >> i & 1 else whole)
    taken = np.arange(x.size).reshape(r.shape(op.inputs[0]))[tuple(picks)].ravel()
    start, stride = int(taken[0]) // x.width, int(taken[x.width] - taken[0]) // x.width if len(taken) > x.width else 1
    rows = start + stride * np.arange(y.rows)
    need(np.array_equal(taken, (rows[:, None] * x.width + np.arange(x.width)).ravel()), "part of a step")
    return r.add(ops.Shift(start, stride), [x], y)


def _lstm(r: _Reader, op: Any, y: Tensor) -> Tensor:
    options, inputs, x = op.builtinOptions, list(op.inputs), r.tensor(op.inputs[0])
    extras = [*inputs[9:12], *inputs[16:18], *inputs[20:]]
    need(min(inputs[1:9]) >= 0 and max(extras) < 0, "peepholes, a projection, layer norm or coupled gates")
    need(tflite_file.enum_name("ActivationFunctionType", options.fusedActivationFunction) == "TANH", "this activation")
    need(r.shape(inputs[0])[int(options.timeMajor)] == 1, "a batch")

    def gates(first: int) -> Weights:
        indices = inputs[first : first + 4]
        values = np.concatenate(list(map(r.constant, indices))).T
        return r.weights(x, values, lambda: np.repeat([r.scales(i)[0] for i in indices], y.width))

    kernel = gates(1)
    bias = _real_bias(np.concatenate(list(map(r.constant, inputs[12:16]))), x, kernel)
    cell = ops.Recurrent("lstm", kernel, gates(5), np.stack([bias, 0 * bias]), clip=options.cellClip)
    if x.quantization:
        need(op.intermediates is not None and len(op.intermediates) == 5, "this integer scheme")
        state, hidden = (_quantization(r.raw(index).quantization) for index in (inputs[18], op.intermediates[4]))
        cell_scale = r.scales(inputs[19])[0]
        need(-15 <= math.log2(cell_scale) <= -9, "this range of the cell")
        cell = replace(cell, tflite=ops.TfliteLstm(state, hidden, cell_scale))
    sequence = r.add(cell, [r.reshaped(x, (x.rows, x.width))], replace(y, shape=(y.rows, y.width)))
    return r.reshaped(sequence, y.shape)


_UNARY = {
    "LOGISTIC": "sigmoid",
    "TANH": "tanh",
    "RELU": "relu",
    "RELU6": "relu6",
    "HARD_SWISH": "hard_silu",
    "ABS": "abs",
    "RSQRT": "rsqrt",
    "QUANTIZE": "linear",
}
RULES: dict[str, Callable[[_Reader, Any, Tensor], Tensor]] = {
    "FULLY_CONNECTED": _dense,
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": _depthwise,
    "AVERAGE_POOL_2D": functools.partial(_pool, True),
    "MAX_POOL_2D": functools.partial(_pool, False),
    "MEAN": _mean,
    "ADD": functools.partial(_merge, "add"),
    "SUB": functools.partial(_merge, "subtract"),
    "MUL": functools.partial(_merge, "multiply"),
    "SOFTMAX": _softmax,
    "PAD": _pad,
    "CONCATENATION": _concatenate,
    "STRIDED_SLICE": _strided_slice,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS"), _reshape),
    **{name: functools.partial(_unary, kind) for name, kind in _UNARY.items()},
}


def _lower_operator(r: _Reader, op: Any) -> None:
    name = tflite_file.operator_name(r.model, op)
    try:
        first = int(op.outputs[0])
        if name == "DEQUANTIZE" and r.type_of(op.inputs[0]) == "float16":
            r.folded[first] = r.constant(op.inputs[0]).astype(np.float32)
        elif name in RULES:
            r.known[first] = RULES[name](r, op, r.describe(first, name.lower()))
        else:
            raise NoKernel
    except NoKernel as missing:
        raise missing.at(f"the TFLite operator {name}") from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:  # LiteRT lets odd options and sizes pass
        raise NoKernel("malformed options", f"the TFLite operator {name}") from error


def _lower_operators(r: _Reader, operators: Sequence[Any], outputs: Sequence[int]) -> ops.Network:
    for op in operators:
        _lower_operator(r, op)
    if any(index not in r.known or r.values(index) is not None for index in outputs):
        raise NoKernel(layer="a constant output")
    try:
        return ops.Network(r.builder.graph([r.known[index] for index in outputs]))
    except InvalidGraph as error:
        raise NoKernel(layer=f"a malformed operator ({error})") from error


def lower(content: bytes, ours: Tflite | None = None) -> ops.Network | ops.External:
    """A file of `ours` has its ends in another order, and conversions from and to float there, which are left out."""
    r = _Reader(tflite_file.parse(content))
    graph = r.model.subgraphs[0]
    for found in open_interpreter(content, reference=True).get_tensor_details():  # it overrules the stated shapes
        if found["index"] < len(graph.tensors):
            graph.tensors[found["index"]].shape = found["shape"]
    inputs, outputs = (list(map(int, end)) for end in ((ours or graph).inputs, (ours or graph).outputs))
    operators = list(graph.operators or ())
    for op in list(operators) if ours else ():
        name, source, target = tflite_file.operator_name(r.model, op), int(op.inputs[0]), int(op.outputs[0])
        if name == "QUANTIZE" and source in inputs and r.type_of(target) == "int8":
            inputs[inputs.index(source)] = target
        elif name == "DEQUANTIZE" and target in outputs and r.type_of(source) == "int8":
            outputs[outputs.index(target)] = source
        else:
            continue
        operators.remove(op)
    limits = dict(zip(inputs, ours.limits if ours else (), strict=False))
    r.known = {index: replace(r.describe(index, "input"), limits=limits.get(index, ())) for index in inputs}
    r.builder.inputs = [r.known[index] for index in inputs]
    try:
        return _lower_operators(r, operators, outputs)
    except NoKernel as missing:
        ends = tuple(r.describe(index, "output") for index in outputs)
        return ops.External(tuple(r.builder.inputs), ends, missing.obstacle)
