"""Lower a Keras 3 model to the graph, with one rule per layer class."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from edgekit.importers.keras.keras2 import hard_sigmoid
from edgekit.importers.keras.models import functional
from edgekit.importers.networks import NoKernel, need
from edgekit.inputs.schema import Shape
from edgekit.ir import activations, ops
from edgekit.ir.graph import Builder
from edgekit.ir.tensor import Tensor, Weights

_DEFAULT_ALPHA = {"leaky_relu": 0.2, "elu": 1.0}


def _activate(b: Builder, function: Any, x: Tensor) -> Tensor:
    kind = _activation_kind(function)
    if kind == "softmax":
        need(x.shape, "a softmax over the batch")
        return b.add(ops.Softmax(), [x])
    return x if kind == "linear" else b.add(ops.Activation(kind, _DEFAULT_ALPHA.get(kind, 0.0)), [x])


def _activation_kind(function: Any) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    known = name in activations.IN_FLOAT or name == "softmax"
    need(known and (function.__module__.startswith("keras.") or function is hard_sigmoid()), f"the activation {name}")
    return name


def _array(variable: Any, otherwise: float = 0.0, size: int = 1) -> np.ndarray:
    return np.full(size, otherwise) if variable is None else np.asarray(variable, np.float64)


def _is_last_axis(axis: Any, x: Tensor) -> bool:
    return np.ravel(axis).tolist() in ([-1], [len(x.shape)])


def _dense(b: Builder, layer: Any, xs: list[Tensor], shape: Shape) -> Tensor:
    conv = ops.Conv(Weights(_array(layer.kernel)[None, None]), _array(layer.bias, size=layer.units))
    return _activate(b, layer.activation, b.add(conv, xs, shape))


def _conv1d(b: Builder, layer: Any, xs: list[Tensor], shape: Shape) -> Tensor:
    (x,), (stride,), (dilation,) = xs, layer.strides, layer.dilation_rate
    grouped, bias = _array(layer.kernel), _array(layer.bias, size=layer.filters)
    taps, channels, filters = grouped.shape
    kernel, share = np.zeros((taps, x.width, filters)), filters // layer.groups
    for g in range(layer.groups):
        outputs = slice(g * share, (g + 1) * share)
        kernel[:, g * channels : (g + 1) * channels, outputs] = grouped[:, :, outputs]
    span = (taps - 1) * dilation + 1
    before = (
        span - 1
        if layer.padding == "causal"
        else ops.Window.over(x.shape, [span], [stride], layer.padding == "same").before[1]
    )
    if dilation == 1 or taps == 1:
        conv = ops.Conv(Weights(kernel[None]), bias, ops.Window((1, taps), (1, stride), (0, before)))
        return _activate(b, layer.activation, b.add(conv, xs, shape))
    shifted = [b.add(ops.Shift(tap * dilation - before, stride), xs, (shape[0], x.width)) for tap in range(taps)]
    side_by_side = b.add(ops.Concatenate(1), shifted, (shape[0], taps * x.width))
    dense = ops.Conv(Weights(kernel.reshape(1, 1, -1, filters)), bias)
    return _activate(b, layer.activation, b.add(dense, [side_by_side], shape))


def _affine(b: Builder, x: Tensor, scale: Any, shift: Any) -> Tensor:
    need(
        all(np.size(v) in (1, x.width) and np.shape(v)[-1:] in ((), (np.size(v),)) for v in (scale, shift)), "this axis"
    )
    return b.add(ops.Affine(*(np.broadcast_to(np.ravel(v), x.width).astype(float) for v in (scale, shift))), [x])


def _batch_norm(b: Builder, layer: Any, xs: list[Tensor], shape: Shape) -> Tensor:
    need(_is_last_axis(layer.axis, xs[0]), f"axis={layer.axis}")
    scale = _array(layer.gamma, 1.0) / np.sqrt(_array(layer.moving_variance) + layer.epsilon)
    return _affine(b, xs[0], scale, _array(layer.beta) - _array(layer.moving_mean) * scale)


def _normalization(b: Builder, layer: Any, xs: list[Tensor], shape: Shape) -> Tensor:
    mean, deviation = _array(layer.mean), np.maximum(np.sqrt(_array(layer.variance)), 1e-7)
    if layer.invert:
        return _affine(b, xs[0], deviation, mean)
    return _affine(b, _affine(b, xs[0], 1.0, -mean), 1 / deviation, 0.0)  # in one step, a large mean would cancel


def _layer_norm(b: Builder, layer: Any, xs: list[Tensor], shape: Shape) -> Tensor:
    need(_is_last_axis(layer.axis, xs[0]), f"axis={layer.axis}")
    need(not getattr(layer, "rms_scaling", False), "rms_scaling")
    width = xs[0].width
    return b.add(ops.LayerNorm(_array(layer.gamma, 1.0, width), _array(layer.beta, 0.0, width), layer.epsilon), xs)


def _window(layer: Any, x: Tensor, size: Sequence[int]) -> ops.Window:
    need(set(getattr(layer, "dilation_rate", [1])) == {1} and getattr(layer, "groups", 1) == 1, "dilation or groups")
    return ops.Window.over(x.shape, size, layer.strides, layer.padding == "same")


def _conv2d(b: Builder, layer: Any, xs: list[Tensor], shape: Shape) -> Tensor:
    kernel = ops.depthwise_kernel(_array(layer.kernel)) if "Depthwise" in type(layer).__name__ else _array(layer.kernel)
    conv = ops.Conv(Weights(kernel), _array(layer.bias, size=shape[-1]), _window(layer, xs[0], layer.kernel_size))
    return _activate(b, layer.activation, b.add(conv, xs, shape))


def _separable(b: Builder, layer: Any, xs: list[Tensor], shape: Shape) -> Tensor:
    kernel = ops.depthwise_kernel(_array(layer.depthwise_kernel))
    depthwise = ops.Conv(Weights(kernel), np.zeros(kernel.shape[-1]), _window(layer, xs[0], layer.kernel_size))
    pointwise = ops.Conv(Weights(_array(layer.pointwise_kernel)), _array(layer.bias, size=shape[-1]), ops.Window())
    return _activate(
        b, layer.activation, b.add(pointwise, [b.add(depthwise, xs, (*shape[:-1], kernel.shape[-1]))], shape)
    )


def _pad2d(b: Builder, layer: Any, xs: list[Tensor], shape: Shape) -> Tensor:
    rows, columns = layer.padding
    return b.add(ops.Pad2D((rows[0], columns[0]), (max(rows), max(columns))), xs, shape)


def _pool(b: Builder, layer: Any, xs: list[Tensor], shape: Shape) -> Tensor:
    return b.add(ops.Pool(layer.pool_mode == "average", _window(layer, xs[0], layer.pool_size)), xs, shape)


def _global_pool(b: Builder, layer: Any, xs: list[Tensor], shape: Shape) -> Tensor:
    (x,) = xs
    if "Average" in type(layer).__name__:
        return b.add(ops.Mean(0, len(x.shape) - 2), xs, shape)
    sequence = b.add(ops.Reshape(), xs, (x.rows, x.width))
    return b.add(ops.Pool(False, ops.Window((1, x.rows))), [sequence], shape)


def _recurrent(b: Builder, layer: Any, xs: list[Tensor], shape: Shape, realign: bool = False) -> Tensor:
    need(class_name(layer) in ("LSTM", "GRU"), f"a {type(layer).__name__} inside")
    need(len(xs) == 1, "an initial state or a mask")
    cell, units = layer.cell, layer.units
    kinds = [_activation_kind(cell.activation), _activation_kind(cell.recurrent_activation)]
    need(not set(kinds) & {"softmax", *_DEFAULT_ALPHA}, f"the activations {kinds}")
    kernel = _array(cell.kernel)
    bias = np.zeros((2, kernel.shape[1]))
    if cell.bias is not None:
        given = _array(cell.bias).reshape(-1, kernel.shape[1])
        bias[: len(given)] = given
    op = ops.Recurrent(
        cell="lstm" if class_name(layer) == "LSTM" else "gru" if cell.reset_after else "gru_reset_before",
        kernel=Weights(kernel),
        recurrent=Weights(_array(cell.recurrent_kernel)),
        bias=bias,
        activation=kinds[0],
        gate=kinds[1],
        backwards=layer.go_backwards,
        realign=realign,
    )
    return b.add(op, xs, (xs[0].rows, units) if layer.return_sequences else (units,))


def _bidirectional(b: Builder, layer: Any, xs: list[Tensor], shape: Shape) -> Tensor:
    ways = [_recurrent(b, layer.forward_layer, xs, shape), _recurrent(b, layer.backward_layer, xs, shape, True)]
    if layer.merge_mode == "concat":
        return b.add(ops.Concatenate(len(shape) - 1), ways, shape)
    return _merge({"sum": "add", "mul": "multiply", "ave": "average"}[layer.merge_mode], b, layer, ways, shape)


def _merge(kind: Any, b: Builder, layer: Any, xs: list[Tensor], shape: Shape) -> Tensor:
    need(len(xs) > 1, "a constant")
    if len(shape) == 2:  # a value per channel, as in squeeze-and-excitation, is repeated over the steps
        xs = [b.add(ops.Shift(0, 0), [x], shape) if x.shape in (shape[1:], (1, shape[1])) else x for x in xs]
    need(all(x.shape == shape for x in xs), "broadcasting")
    merged = functools.reduce(lambda a, x: b.add(ops.Merge("add" if kind == "average" else kind), [a, x]), xs)
    return _affine(b, merged, 1 / len(xs), 0.0) if kind == "average" else merged


def _concatenate(b: Builder, layer: Any, xs: list[Tensor], shape: Shape) -> Tensor:
    axis = layer.axis % (len(shape) + 1) - 1
    need(axis >= 0 and sum(x.size for x in xs) == math.prod(shape), "a constant or the batch axis")
    return b.add(ops.Concatenate(axis), xs, shape)


def _relu(b: Builder, layer: Any, xs: list[Tensor], shape: Shape) -> Tensor:
    need(not layer.threshold, "a threshold")
    need(layer.max_value is None or (layer.max_value == 6 and not layer.negative_slope), "this max_value")
    kind = "leaky_relu" if layer.negative_slope else "relu6" if layer.max_value else "relu"
    return b.add(ops.Activation(kind, float(layer.negative_slope)), xs)


def _softmax(b: Builder, layer: Any, xs: list[Tensor], shape: Shape) -> Tensor:
    need(len(xs) == 1 and _is_last_axis(layer.axis, xs[0]), f"a mask or axis={layer.axis}")
    return b.add(ops.Softmax(), xs)


def _time_distributed(b: Builder, layer: Any, xs: list[Tensor], shape: Shape) -> Tensor:
    need(class_name(layer.layer) == "Dense", f"a {type(layer.layer).__name__} inside")
    return _dense(b, layer.layer, xs, shape)


def _reshape(b: Builder, layer: Any, xs: list[Tensor], shape: Shape) -> Tensor:
    return b.add(ops.Reshape(), xs, shape)


MERGES = ("Add", "Subtract", "Multiply", "Maximum", "Minimum", "Average")
IDLE_AT_INFERENCE = (
    *("Dropout", "SpatialDropout1D", "SpatialDropout2D", "AlphaDropout", "GaussianDropout", "GaussianNoise"),
    *("ActivityRegularization", "Identity"),
)
RULES: dict[str, Callable[[Builder, Any, list[Tensor], Shape], Tensor]] = {
    "Dense": _dense,
    "TimeDistributed": _time_distributed,
    "Conv1D": _conv1d,
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "Normalization": _normalization,
    "Rescaling": lambda b, layer, xs, shape: _affine(b, xs[0], layer.scale, layer.offset),
    "Conv2D": _conv2d,
    "DepthwiseConv2D": _conv2d,
    "SeparableConv2D": _separable,
    "ZeroPadding2D": _pad2d,
    **{f"{kind}Pooling{rank}D": _pool for kind in ("Max", "Average") for rank in (1, 2)},
    **{f"Global{kind}Pooling{rank}D": _global_pool for kind in ("Max", "Average") for rank in (1, 2)},
    "LSTM": _recurrent,
    "GRU": _recurrent,
    "Bidirectional": _bidirectional,
    "Concatenate": _concatenate,
    "Activation": lambda b, layer, xs, shape: _activate(b, layer.activation, xs[0]),
    "ReLU": _relu,
    "LeakyReLU": lambda b, layer, xs, shape: b.add(ops.Activation("leaky_relu", float(layer.negative_slope)), xs),
    "ELU": lambda b, layer, xs, shape: b.add(ops.Activation("elu", float(layer.alpha)), xs),
    "Softmax": _softmax,
    "Flatten": _reshape,
    "Reshape": _reshape,
    "ZeroPadding1D": lambda b, layer, xs, shape: b.add(ops.Shift(-layer.padding[0]), xs, shape),
    "Cropping1D": lambda b, layer, xs, shape: b.add(ops.Shift(layer.cropping[0]), xs, shape),
    "RepeatVector": lambda b, layer, xs, shape: b.add(ops.Shift(0, 0), xs, shape),
    **{name: functools.partial(_merge, name.lower()) for name in MERGES},
    **dict.fromkeys(IDLE_AT_INFERENCE, lambda b, layer, xs, shape: xs[0]),
}
_OPERATORS = {"Add", "Subtract", "Multiply", "Maximum", "Minimum", "Concatenate"}  # of keras.ops, as in `a + b`


def class_name(layer: Any) -> str:
    """The key of a layer's rule. A user's class matches none, whatever its name."""
    name, module = type(layer).__name__, type(layer).__module__
    is_builtin = module.startswith("keras.src.layers") or (module.startswith("keras.src.ops") and name in _OPERATORS)
    return name if is_builtin else f"{module}.{name}"


def _lower_layer(b: Builder, node: Any, xs: list[Tensor]) -> list[Tensor]:
    layer = node.operation
    if inner := functional(layer):
        return _lower_model(b, inner, xs)
    b.name, b.layer = layer.name, f"{layer.name!r} ({type(layer).__name__})"
    try:
        if class_name(layer) not in RULES:
            raise NoKernel
        need(len(node.outputs) == 1, "several outputs")
        need(not node.arguments.kwargs.get("training"), "training=True")
        need(getattr(layer, "data_format", "channels_last") == "channels_last", "channels first")
        need(getattr(layer, "compute_dtype", "float32") == "float32", "a type other than float32")
        need(not getattr(layer, "quantization_mode", None), "weights that Keras has quantized")
        shape = node.outputs[0].shape[1:]
        if None in shape:  # the input's length was free, and the data has fixed it
            need(hasattr(layer, "compute_output_shape"), "a free axis")
            given = [(1, *x.shape) for x in xs]
            shape = layer.compute_output_shape(given if len(xs) > 1 else given[0])[1:]
        return [RULES[class_name(layer)](b, layer, xs, tuple(shape))]
    except NoKernel as missing:
        raise missing.at(f"layer {b.layer}") from None


def calls(model: Any) -> list[Any]:
    """The nodes of a functional model that call a layer, in an order in which they can run."""
    by_depth = model._nodes_by_depth
    return [node for depth in sorted(by_depth, reverse=True) for node in by_depth[depth] if not node.is_input]


def _lower_model(b: Builder, model: Any, inputs: Sequence[Tensor]) -> list[Tensor]:
    known = {id(symbol): tensor for symbol, tensor in zip(model.inputs, inputs, strict=False)}
    for node in calls(model):
        outputs = _lower_layer(b, node, [known[id(symbol)] for symbol in node.input_tensors])
        known.update(zip(map(id, node.outputs), outputs, strict=True))
    return [known[id(symbol)] for symbol in model.outputs]


def lower(model: Any, input_shapes: Sequence[Shape], output_shapes: Sequence[Shape]) -> ops.Network | ops.External:
    inputs = tuple(Tensor("input", shape) for shape in input_shapes)
    builder = Builder(inputs)
    try:
        if not (inner := functional(model)):
            raise NoKernel(layer=f"the subclassed model {model.name!r}")
        if any(symbol.dtype != "float32" for symbol in inner.inputs):
            raise NoKernel(layer="an input that is not float32")
        return ops.Network(builder.graph(_lower_model(builder, inner, inputs)))
    except NoKernel as missing:
        return ops.External(inputs, tuple(Tensor("output", shape) for shape in output_shapes), missing.obstacle)
