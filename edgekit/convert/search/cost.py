"""What one sample costs on a computer's core, in modelled cycles.

Candidates are ranked by this and not by a clock, so that the same one wins on every run and for the core that will
run it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from edgekit.convert.codegen.scheduler import round_up
from edgekit.convert.codegen.scheduling import fused_relu6
from edgekit.convert.quantize.dynamic import schemes_by_matrix
from edgekit.convert.quantize.schemes import Scheme
from edgekit.convert.search.rates import Rates, rates_of
from edgekit.convert.search.spec import Spec
from edgekit.convert.tflite.forms import Form, Remedy
from edgekit.formats import tflite_file
from edgekit.formats.bundle import Device
from edgekit.formats.program import Program, Tflite
from edgekit.ir import ops
from edgekit.ir.graph import Graph
from edgekit.ir.ops import Node
from edgekit.ir.pipeline import Pipeline
from edgekit.ir.tensor import Weights

FILE_BYTES = {"float32": 4, "float16": 2, "dynamic": 1, "int8": 1, "int16": 1}  # of a weight
_STEP_OPERATORS = 8  # that LiteRT runs for one step of a recurrent layer, at least
_CACHE_BYTES, _BYTES_A_CYCLE = 24_576, 48  # weights beyond the first cache come this fast, each time they are used
_NATIVE_CALL, _LITERT_CALL, _LITERT_OPERATOR = 4000, 12_000, 200  # cycles, from Python
_REFERENCE_RATE, _REFERENCE_VALUE = 0.7, 15  # of LiteRT's plain kernels, which also run int16 and a fused LSTM in int8
_PANEL = 16  # LiteRT computes outputs in whole vectors
_DEPTHWISE_SHARE = 0.4  # of the peak rate
_TREE = 25  # cycles


def _fetching(weight_bytes: float) -> float:
    return max(weight_bytes - _CACHE_BYTES, 0) / _BYTES_A_CYCLE


def _product(rates: Rates, scheme: Scheme | None, rows: int, depth: int, width: int) -> float:
    weights, rate = depth * round_up(width, rates.lanes), (rates.tiles if rows > 1 else rates.rows)[scheme]
    rescaling = rows * width * rates.rescaling if scheme else 0
    return rows * weights / rate + rescaling + _fetching(weights * (scheme.weight_bytes if scheme else 4))


def _conv(node: Node, op: ops.Conv, scheme: Scheme | None, rates: Rates) -> float:
    (x,), y, depth = node.inputs, node.output, op.kernel.depth
    if op.depthwise:
        return y.rows * op.kernel.values.size * (rates.value if y.quantization else 1 / (_DEPTHWISE_SHARE * rates.peak))
    if y.quantization:
        return _product(rates, Scheme.W8A16, y.rows, depth, y.width) + 8 * y.size * rates.value
    if op.window and len(x.shape) == 3:
        copying = 0 if op.window == ops.Window() else rates.value / 4
        rounding = rates.value / 4 if scheme else 0
        return _product(rates, scheme, y.rows, depth, y.width) + y.rows * depth * (copying + rounding)
    is_padded = op.window and any(op.window.before)
    if scheme is Scheme.W7A7 and rates.is_arm and is_padded:  # Arm's shortcut is for whole rows
        scheme = Scheme.W8A8
    return _product(rates, scheme, y.rows, min(depth, x.size), y.width)  # padding is skipped


def _recurrent(node: Node, op: ops.Recurrent, schemes: dict[Weights, Scheme | None], rates: Rates) -> float:
    steps, units = node.inputs[0].rows, node.output.width
    if node.output.quantization:
        return steps * ((op.kernel.values.size + op.recurrent.values.size) / rates.rows[Scheme.W8A16] + 300 * units)
    gates = op.kernel.outputs // units * round_up(units, rates.lanes)
    step = _product(rates, schemes[op.recurrent], 1, units, gates) + (gates + units) * rates.value
    return _product(rates, schemes[op.kernel], steps, op.kernel.depth, gates) + steps * step


def _native(graph: Graph, scheme: Scheme | None, rates: Rates) -> float:
    schemes, cycles = schemes_by_matrix(graph, scheme, rates.is_arm), 0.0
    fused = set(fused_relu6(graph).values())
    for node in graph.nodes:
        if isinstance(node.op, ops.Recurrent):
            cycles += _recurrent(node, node.op, schemes, rates)
        elif isinstance(node.op, ops.Conv):
            cycles += _conv(node, node.op, schemes[node.op.kernel], rates)
        elif not isinstance(node.op, ops.Reshape | ops.Constant) and node not in fused:
            cycles += node.output.size * rates.value * (8 if node.output.quantization else 0.5)
    return cycles


def _around_networks(pipeline: Pipeline, rates: Rates) -> float:
    trees = sum(len(ensemble.roots) for ensemble in pipeline.ensembles)
    return _TREE * trees * max(rates.value, 1) + pipeline.schema.size * rates.value


def _operator(model: Any, graph: Any, operator: Any, reference: bool, rates: Rates) -> float:
    name, (x, *others) = tflite_file.operator_name(model, operator), (graph.tensors[i] for i in operator.inputs)
    y = graph.tensors[operator.outputs[0]]
    shape = [] if y.shape is None else y.shape.tolist()
    types = [tflite_file.enum_name("TensorType", tensor.type) for tensor in (x, *others[:1])]
    if name == "DEQUANTIZE" and model.buffers[x.buffer].data is not None:
        return 0  # done once, on loading
    values, plain = math.prod(shape), reference or types[0] == "INT16"
    if name not in ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "UNIDIRECTIONAL_SEQUENCE_LSTM"):
        return _LITERT_OPERATOR + values * (_REFERENCE_VALUE if plain else rates.value / 2)
    kind = "int8" if types[0] != "FLOAT32" else "dynamic" if types[1] == "INT8" else "float32"
    cycles = _LITERT_OPERATOR + values * rates.value * (2 if kind == "float32" else 2.7)
    weights = sum(math.prod(tensor.shape.tolist()) for tensor in others[: 8 if "LSTM" in name else 1])
    plain |= "LSTM" in name and kind == "int8"
    rate = _REFERENCE_RATE if plain else rates.litert[kind]
    if not plain and name in ("FULLY_CONNECTED", "CONV_2D"):
        weights = weights // shape[-1] * round_up(shape[-1], _PANEL)
    return cycles + math.prod(shape[:-1]) * weights / rate + _fetching(weights * FILE_BYTES[kind])


def of_file(tflite: Tflite, content: bytes, steps: int, device: Device) -> float:
    """`steps` is how often a loop is taken to run."""
    model, rates = tflite_file.parse(content), rates_of(device)
    return sum(
        (steps if index else 1) * _operator(model, graph, operator, tflite.reference, rates)
        for index, graph in enumerate(model.subgraphs)
        for operator in graph.operators or ()
        if operator.inputs is not None and len(operator.inputs)
    )


def _layers(network: ops.Network | ops.External) -> Sequence[Node]:
    return network.body.nodes if isinstance(network, ops.Network) else ()


def _recurrent_steps(network: ops.Network | ops.External) -> list[int]:
    return [node.inputs[0].rows for node in _layers(network) if isinstance(node.op, ops.Recurrent)]


def steps_of(network: ops.Network | ops.External) -> int:
    return max(_recurrent_steps(network), default=network.inputs[0].rows)


def _uses(network: ops.Network | ops.External) -> Iterator[tuple[int, int]]:
    """Of each matrix, the weights that a .tflite file must hold too, and how often it must use them.

    The graph spells groups out with zeros, and the converter may fold a recurrent layer's first step away.
    """
    for node in _layers(network):
        rows = node.inputs[0].rows - 1 if isinstance(node.op, ops.Recurrent) else node.output.rows
        yield from ((weights.nonzero, rows) for weights in ops.weights_of(node.op))


def _least_on_litert(network: ops.Network | ops.External, form: Form, rates: Rates) -> float:
    kinds = {"dynamic": ["dynamic", "float32"], "int8": ["int8"]}.get(form.precision, ["float32"])
    kinds = {Remedy.WEIGHTS: ["float32"], Remedy.MIXED: ["int8", "float32"]}.get(form.remedy, kinds)  # type: ignore[arg-type]
    rate = _REFERENCE_RATE if form.precision == "int16" or form.reference else max(rates.litert[kind] for kind in kinds)
    width = min(FILE_BYTES[kind] for kind in kinds)
    products = sum(weights * rows / rate + _fetching(weights * width) for weights, rows in _uses(network))
    steps = 0 if not form.recurrence or form.recurrence == "fused" else sum(_recurrent_steps(network))
    values = sum(node.output.size for node in _layers(network) if isinstance(node.op, ops.Conv))
    return _LITERT_CALL + products + 2 * values * rates.value + steps * _STEP_OPERATORS * _LITERT_OPERATOR


def least_cycles(pipeline: Pipeline, spec: Spec, device: Device) -> float:
    """Before it is built: the cost of a native form, and one that a .tflite file cannot get below."""
    rates = rates_of(device)
    if spec.engine == "litert":
        networks = sum(_least_on_litert(*pair, rates) for pair in zip(pipeline.networks, spec.files, strict=True))
    else:
        networks = _NATIVE_CALL + sum(_native(op.body, spec.scheme, rates) for op in pipeline.graph.ops_of(ops.Network))
    return _around_networks(pipeline, rates) + networks


def of_program(pipeline: Pipeline, spec: Spec, program: Program, read: Callable[[str], bytes], device: Device) -> float:
    if spec.engine == "native":
        return least_cycles(pipeline, spec, device)
    files = [network.tflite for network in program.networks if network.tflite]
    pairs = zip(files, pipeline.networks, strict=True)
    networks = sum(_LITERT_CALL + of_file(file, read(file.path), steps_of(network), device) for file, network in pairs)
    return _around_networks(pipeline, rates_of(device)) + networks


def microseconds(cycles: float, device: Device) -> float:
    """An estimate, for a device whose profile gives its clock and its peak rate."""
    assert device.mhz and device.macs_per_cycle
    return cycles * rates_of(device).peak / device.macs_per_cycle / device.mhz
