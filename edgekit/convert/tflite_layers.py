"""Lower a float32 or int8 .tflite model to the IR, with one rule per operator."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from edgekit.convert import ir
from edgekit.convert.ir import Graph, Node, Tensor
from edgekit.convert.passes import fuse
from edgekit.edge_runtime.litert import open_interpreter
from edgekit.errors import UnsupportedError
from edgekit.formats import tflite_file
from edgekit.formats.program import Tflite

_RANGES = {"NONE": (-np.inf, np.inf), "RELU": (0, np.inf), "RELU6": (0, 6)}
_INT16 = (-32768, 32767)


class _NoKernel(Exception):
    pass


def _need(condition: Any, otherwise: str) -> None:
    if not condition:
        raise _NoKernel(f" with {otherwise}")


def _rounded(values: Any) -> np.ndarray:
    return np.trunc(values + np.copysign(0.5, values))


@dataclass
class _Reader:
    model: Any
    nodes: list[Node] = field(default_factory=list)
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
        _need(self.raw(index).sparsity is None and self.type_of(index) in np.sctypeDict, "sparse or packed weights")
        return np.frombuffer(bytes(data), self.type_of(index)).reshape(self.shape(index))

    def constant(self, index: int) -> np.ndarray:
        values = self.values(index)
        _need(values is not None, "an input that is not constant")
        return np.asarray(values)

    def shape(self, index: int) -> tuple[int, ...]:
        return () if self.raw(index).shape is None else tuple(map(int, self.raw(index).shape))

    def scales(self, index: int) -> np.ndarray:
        quantization = self.raw(index).quantization
        _need(
            quantization and quantization.scale is not None and not np.any(quantization.zeroPoint), "asymmetric weights"
        )
        return np.array(quantization.scale, float)

    def describe(self, index: int, name: str) -> Tensor:
        shape, quantization = self.shape(index), self.raw(index).quantization
        shape = shape[1:] if shape[:1] == (1,) else shape
        if self.type_of(index) == "float32":
            return Tensor(name, shape)
        _need(
            self.type_of(index) == "int8" and quantization and np.size(quantization.scale) == 1,
            f"{self.type_of(index)} values",
        )
        _need(quantization.scale is not None and quantization.scale[0] > 0, "int8 values without a scale")
        return Tensor(name, shape, float(quantization.scale[0]), int(quantization.zeroPoint[0]))

    def tensor(self, index: int) -> Tensor:
        if index not in self.known:
            self.known[index] = self.add(ir.Constant(self.constant(index)), [], self.describe(index, "constant"))
        return self.known[index]

    def add(self, op: ir.Op, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        _need(all(x.dtype == output.dtype for x in inputs), "float and int8 values together")
        self.nodes.append(Node(op, tuple(inputs), output, output.name.upper()))
        return output

    def reshaped(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return x if x.shape == shape else self.add(ir.Reshape(), [x], replace(x, shape=shape))

    def activated(self, options: Any, y: Tensor) -> Tensor:
        kind = _fused(options)
        return y if kind == "NONE" or y.scale else self.add(ir.Activation(kind.lower()), [y], replace(y))


def _fused(options: Any) -> str:
    kind = tflite_file.enum_name("ActivationFunctionType", getattr(options, "fusedActivationFunction", 0))
    _need(kind in _RANGES, f"a fused {kind}")
    return kind


def _limits(options: Any, y: Tensor) -> tuple[int, int]:
    low, high = np.clip(_rounded(np.array(_RANGES[_fused(options)], float) / (y.scale or 1)) + y.zero, -128, 127)
    return int(low), int(high)


def _product(r: _Reader, op: Any, x: Tensor, kernel: np.ndarray, window: ir.Window | None, y: Tensor) -> Tensor:
    """A convolution or, without a window, a dense layer."""
    has_bias = len(op.inputs) > 2 and op.inputs[2] >= 0
    bias = r.constant(op.inputs[2]).ravel() if has_bias else np.zeros(y.width, np.int32)
    _need(kernel.dtype == x.dtype, "int8 weights on float values")
    if x.scale:
        limits, scales = _limits(op.builtinOptions, y), r.scales(op.inputs[1])
        return r.add(ir.IntegerConv(kernel, scales, bias, window or ir.Window(), limits, dense=not window), [x], y)
    conv = ir.Conv2D(kernel, bias, window) if window else ir.Conv(kernel[0], bias)
    return r.activated(op.builtinOptions, r.add(conv, [x], y))


def _dense(r: _Reader, op: Any, y: Tensor) -> Tensor:
    weights, x = r.constant(op.inputs[1]), r.tensor(op.inputs[0])
    _need(not op.builtinOptions or not op.builtinOptions.weightsFormat, "shuffled weights")
    x = r.reshaped(x, (x.size // weights.shape[1], weights.shape[1]))
    return _product(r, op, x, weights.T[None, None], None, y)


def _window(r: _Reader, op: Any, size: Sequence[int]) -> ir.Window:
    options, shape = op.builtinOptions, r.shape(op.inputs[0])
    _need(len(shape) == 4 and shape[0] == 1, "a batch")
    _need(getattr(options, "dilationHFactor", 1) == getattr(options, "dilationWFactor", 1) == 1, "dilation")
    return ir.Window.over(shape[1:], size, (options.strideH, options.strideW), same=options.padding == 0)


def _conv(r: _Reader, op: Any, y: Tensor) -> Tensor:
    kernel, x = r.constant(op.inputs[1]).transpose(1, 2, 3, 0), r.tensor(op.inputs[0])
    _need(kernel.shape[2] == x.width, "groups")
    return _product(r, op, x, kernel, _window(r, op, kernel.shape[:2]), y)


def _depthwise(r: _Reader, op: Any, y: Tensor) -> Tensor:
    (kernel,), x = r.constant(op.inputs[1]), r.tensor(op.inputs[0])
    full = ir.dense_kernel(kernel.reshape(*kernel.shape[:2], x.width, -1))
    return _product(r, op, x, full, _window(r, op, kernel.shape[:2]), y)


def _pool(average: bool, r: _Reader, op: Any, y: Tensor) -> Tensor:
    options = op.builtinOptions
    pool = ir.Pool(average, _window(r, op, (options.filterHeight, options.filterWidth)), _limits(options, y))
    return r.activated(options, r.add(pool, [r.tensor(op.inputs[0])], y))


def _mean(r: _Reader, op: Any, y: Tensor) -> Tensor:
    x, shape = r.tensor(op.inputs[0]), r.shape(op.inputs[0])
    axes = sorted({int(axis) % len(shape) - (len(shape) - len(x.shape)) for axis in r.constant(op.inputs[1]).ravel()})
    _need(axes and axes[0] >= 0 and axes[-1] - axes[0] == len(axes) - 1, f"axes {axes}")
    if x.scale:
        return r.add(ir.IntegerMean(axes[0], axes[-1]), [x], y)
    outer, count = math.prod(x.shape[: axes[0]]), x.size // y.size
    image = r.reshaped(x, (outer, count, y.size // outer))
    return r.reshaped(
        r.add(ir.Pool(True, ir.Window((1, count))), [image], replace(y, shape=(outer, 1, image.width))), y.shape
    )


def _merge(kind: Any, r: _Reader, op: Any, y: Tensor) -> Tensor:
    constants = [r.values(index) for index in op.inputs]
    if (
        not y.scale
        and constants[1] is not None
        and constants[1].size in (1, y.width)
        and constants[1].shape[-1:] in ((), (constants[1].size,))
    ):
        values, ones = np.broadcast_to(constants[1].ravel(), y.width), np.ones(y.width)
        affine = (
            ir.Affine(values, 0 * ones) if kind == "multiply" else ir.Affine(ones, values if kind == "add" else -values)
        )
        _need(r.tensor(op.inputs[0]).size == y.size, "broadcasting")
        return r.activated(op.builtinOptions, r.add(affine, [r.tensor(op.inputs[0])], y))
    xs = list(map(r.tensor, op.inputs))
    if y.scale:
        _need(all(x.rows in (1, y.rows) and x.width in (1, y.width) for x in xs), "this broadcasting")
        return r.add(ir.IntegerMerge(kind, _limits(op.builtinOptions, y)), xs, y)
    _need(all(x.size == y.size for x in xs) and constants[0] is None, "broadcasting")
    return r.activated(op.builtinOptions, r.add(ir.Merge(kind), xs, y))


def _unary(kind: str | None, function: Callable[[np.ndarray], np.ndarray], r: _Reader, op: Any, y: Tensor) -> Tensor:
    """`kind` is its float kernel, if it has one. In int8 any function is a table."""
    x = r.tensor(op.inputs[0])
    if not (x.scale and y.scale):
        _need(kind, "float values")
        return r.add(ir.Activation(str(kind)), [x], y)
    _need(r.values(op.inputs[0]) is None, "a constant")
    with np.errstate(all="ignore"):
        steps = np.nan_to_num(function((np.arange(-128, 128) - x.zero) * x.scale) / y.scale, nan=1e9, posinf=1e9)
    return r.add(ir.Lookup(np.clip(_rounded(steps) + y.zero, -128, 127).astype(np.int8)), [x], y)


def _softmax(r: _Reader, op: Any, y: Tensor) -> Tensor:
    beta = op.builtinOptions.beta
    _need((y.scale, y.zero) == (1 / 256, -128) if y.scale else beta == 1, "this scale")
    return r.add(ir.IntegerSoftmax(beta) if y.scale else ir.Activation("softmax"), [r.tensor(op.inputs[0])], y)


def _reshape(r: _Reader, op: Any, y: Tensor) -> Tensor:
    return r.add(ir.Reshape(), [r.tensor(op.inputs[0])], y)


def _pad(r: _Reader, op: Any, y: Tensor) -> Tensor:
    x, pads = r.tensor(op.inputs[0]), r.constant(op.inputs[1]).tolist()
    _need(
        len(pads) in (3, 4) and len(x.shape) == len(pads) - 1 and not any(pads[0] + pads[-1]), "padding of the channels"
    )
    if len(pads) == 3:
        return r.add(ir.Shift(-pads[1][0]), [x], y)
    return r.add(ir.Pad2D((pads[1][0], pads[2][0]), (max(pads[1]), max(pads[2]))), [x], y)


def _concatenate(r: _Reader, op: Any, y: Tensor) -> Tensor:
    xs, rank = list(map(r.tensor, op.inputs)), len(r.shape(op.outputs[0]))
    axis = op.builtinOptions.axis % rank - (rank - len(y.shape))
    _need(axis >= 0 and all((x.scale, x.zero) == (y.scale, y.zero) for x in xs), "different scales")
    return r.add(ir.Concatenate(axis), xs, y)


def _strided_slice(r: _Reader, op: Any, y: Tensor) -> Tensor:
    """Whole steps of a sequence, such as an LSTM's last."""
    x, options = r.tensor(op.inputs[0]), op.builtinOptions
    _need(not options.ellipsisMask and not options.newAxisMask and not options.offset, "these masks")
    picks: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(*(r.constant(index).tolist() for index in op.inputs[1:]), strict=True)):
        whole = slice(None if options.beginMask >> i & 1 else start, None if options.endMask >> i & 1 else stop, step)
        picks.append((whole.start or 0) if options.shrinkAxisMask >> i & 1 else whole)
    taken = np.arange(x.size).reshape(r.shape(op.inputs[0]))[tuple(picks)].ravel()
    start, stride = int(taken[0]) // x.width, int(taken[x.width] - taken[0]) // x.width if len(taken) > x.width else 1
    rows = start + stride * np.arange(y.rows)
    _need(np.array_equal(taken, (rows[:, None] * x.width + np.arange(x.width)).ravel()), "part of a step")
    return r.add(ir.Shift(start, stride), [x], y)


def _lstm(r: _Reader, op: Any, y: Tensor) -> Tensor:
    options, inputs, x = op.builtinOptions, list(op.inputs), r.tensor(op.inputs[0])
    extras = [*inputs[9:12], *inputs[16:18], *inputs[20:]]
    _need(min(inputs[1:9]) >= 0 and max(extras) < 0, "peepholes, a projection, layer norm or coupled gates")
    _need(tflite_file.enum_name("ActivationFunctionType", options.fusedActivationFunction) == "TANH", "this activation")
    _need(r.shape(inputs[0])[int(options.timeMajor)] == 1, "a batch")
    kernel, recurrent = (np.concatenate(list(map(r.constant, inputs[at : at + 4]))).T for at in (1, 5))
    bias = np.concatenate(list(map(r.constant, inputs[12:16])))
    _need(kernel.dtype == x.dtype, "int8 weights on float values")
    x, sequence = r.reshaped(x, (x.rows, x.width)), replace(y, shape=(y.rows, y.width))
    if not x.scale:
        cell: ir.Op = ir.Recurrent(
            "lstm", kernel, recurrent, np.stack([bias, 0 * bias]), "tanh", "sigmoid", False, False, options.cellClip
        )
    else:
        _need(op.intermediates is not None and len(op.intermediates) == 5, "this integer scheme")
        hidden = r.raw(op.intermediates[4]).quantization
        parts = [
            ir.IntegerConv(
                w[None, None], np.repeat([r.scales(i)[0] for i in inputs[at : at + 4]], y.width), b, ir.Window(), _INT16
            )
            for w, at, b in ((kernel, 1, bias), (recurrent, 5, 0 * bias))
        ]
        state, hidden = (
            r.describe(inputs[18], "state"),
            Tensor("hidden", (), float(hidden.scale[0]), int(hidden.zeroPoint[0])),
        )
        cell = ir.IntegerLstm(parts[0], parts[1], state, hidden, r.scales(inputs[19])[0], options.cellClip)
        _need(-15 <= math.log2(cell.cell_scale) <= -9, "this range of the cell")
    return r.reshaped(r.add(cell, [x], sequence), y.shape)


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
    "LOGISTIC": functools.partial(_unary, "sigmoid", lambda x: 1 / (1 + np.exp(-x))),
    "TANH": functools.partial(_unary, "tanh", np.tanh),
    "RELU": functools.partial(_unary, "relu", lambda x: np.maximum(x, 0)),
    "RELU6": functools.partial(_unary, "relu6", lambda x: np.clip(x, 0, 6)),
    "HARD_SWISH": functools.partial(_unary, "hard_silu", lambda x: x * np.clip(x + 3, 0, 6) / 6),
    "ABS": functools.partial(_unary, None, np.abs),
    "RSQRT": functools.partial(_unary, None, lambda x: x**-0.5),
    "QUANTIZE": functools.partial(_unary, None, lambda x: x),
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
            raise _NoKernel
    except _NoKernel as detail:
        raise UnsupportedError(f"the TFLite operator {name}{detail} has no C kernel") from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:  # LiteRT lets odd options and sizes pass
        raise UnsupportedError(f"the TFLite operator {name} is malformed, and so has no C kernel") from error


def lower(content: bytes, ours: Tflite | None = None) -> Graph:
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
    ends = tuple(r.known[index] for index in inputs)
    try:
        for op in operators:
            _lower_operator(r, op)
        if any(index not in r.known or r.values(index) is not None for index in outputs):
            raise UnsupportedError("a constant output has no C kernel")
    except UnsupportedError as obstacle:
        return Graph(ends, tuple(r.describe(index, "output") for index in outputs), None, str(obstacle))
    return fuse(Graph(ends, tuple(r.known[index] for index in outputs), tuple(r.nodes)))
