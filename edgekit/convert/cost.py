"""What one sample costs on a computer's core, in modelled cycles.

Candidates are ranked by this and not by a clock, so that the same one wins on every run and for the core that will
run it. The AVX2 rates are fitted to timings on a Zen 3, the AVX-512 ones to a Zen 5, and Arm's to counts under
emulation.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from edgekit.convert import ir
from edgekit.convert.codegen.network import precisions_for
from edgekit.convert.codegen.writer import round_up
from edgekit.convert.workshop import host_levels
from edgekit.device_profiles.devices import levels_for
from edgekit.formats import tflite_file
from edgekit.formats.bundle import Device
from edgekit.formats.program import Tflite


@dataclass(frozen=True)
class Rates:
    """Multiply-adds a cycle, by the type of the weights."""

    peak: float  # of float32
    tiles: dict[str, float]  # native, where rows share the weights
    rows: dict[str, float]  # native, one row at a time
    litert: dict[str, float]
    value: float  # cycles for one activation, or one value that another layer writes


def _rates(peak: float, tiles: Sequence[float], rows: Sequence[float], litert: Sequence[float], value: float) -> Rates:
    native = (dict(zip(("float32", "int16", "int8", "bytes"), own, strict=True)) for own in (tiles, rows))
    return Rates(
        peak, next(native), next(native), dict(zip(("float32", "dynamic", "int8"), litert, strict=True)), value
    )


_RATES = {
    "avx512": _rates(32, (30, 56, 56, 100), (24, 56, 48, 96), (30, 80, 100), 0.5),
    "avx2": _rates(16, (15, 23, 23, 19), (12, 32, 24, 24), (14, 16, 13), 1.2),
    "dotprod": _rates(8, (7, 7, 9, 15), (5, 6, 7, 13), (6, 16, 16), 2),
    "neon": _rates(4, (3.8, 4, 4, 4.2), (3, 3.2, 3, 3.4), (3.4, 5, 5), 4),
    "plain": _rates(2, (1.5, 1, 1, 1), (1.2, 1, 1, 1), (3, 3, 3), 8),
}
_BYTES = {"float32": 4, "int16": 2, "int8": 1, "bytes": 1, "dynamic": 1}
_CACHE_BYTES, _BYTES_A_CYCLE = 24_576, 48  # weights beyond the first cache come this fast, each time they are used
_NATIVE_CALL, _LITERT_CALL, _LITERT_OPERATOR = 4000, 12_000, 200  # cycles, from Python
_REFERENCE_RATE, _REFERENCE_VALUE = 0.7, 15  # of LiteRT's plain kernels, which also run int16 and a fused LSTM in int8
_PANEL = 16  # both engines compute outputs in whole vectors
_TREE = 25  # cycles
_WITH_DOT_PRODUCT = re.compile(r"(?i)a(5[15]|7[5-9]|7\d\d)|apple|neoverse")


def _rates_of(device: Device) -> Rates:
    if not device.mhz:
        level = host_levels()[0]
        return _RATES.get("dotprod" if level.platform == "darwin-aarch64" else level.name, _RATES["plain"])
    names = [level.name for level in levels_for(device)]
    name = "avx2" if "avx2" in names else "dotprod" if _WITH_DOT_PRODUCT.search(device.core) else "neon"
    return _RATES[name if name in names else "neon"]


def _fetching(weights: int, kind: str) -> float:
    return max(weights * _BYTES[kind] - _CACHE_BYTES, 0) / _BYTES_A_CYCLE


def _product(rates: Rates, kind: str, rows: int, depth: int, width: int) -> float:
    weights = depth * round_up(width, _PANEL)
    return rows * weights / (rates.tiles if rows > 1 else rates.rows)[kind] + _fetching(weights, kind)


def _graph(graph: ir.Graph, precision: str, rates: Rates) -> float:
    kind_of, cycles = precisions_for(graph, precision), 0.0
    for node in graph.nodes or ():
        op, y = node.op, node.output
        if isinstance(op, ir.Recurrent):
            steps, (inputs, gates), units = node.inputs[0].rows, op.kernel.shape, y.width
            gates = gates // units * round_up(units, _PANEL)
            cycles += _product(rates, kind_of(inputs), steps, inputs, gates)
            cycles += steps * (_product(rates, kind_of(units), 1, units, gates) + (gates + units) * rates.value)
        elif isinstance(op, ir.Conv):
            taps, channels, _ = op.kernel.shape
            read = min(taps, node.inputs[0].rows) * channels  # padding is skipped
            cycles += _product(rates, kind_of(taps * channels), y.rows, read, y.width)
        elif isinstance(op, ir.Conv2D) and op.kernel.ndim == 4:
            depth = op.kernel.size // y.width
            cycles += _product(rates, kind_of(depth), y.rows, depth, y.width) + y.rows * depth * rates.value
        elif isinstance(op, ir.IntegerConv) and op.kernel.ndim == 4:
            depth = op.kernel.size // y.width
            cycles += _product(rates, "int8", y.rows, depth, y.width) + 8 * y.size * rates.value
        elif isinstance(op, ir.Conv2D | ir.IntegerConv):
            cycles += y.rows * op.kernel.size * rates.value
        elif isinstance(op, ir.IntegerLstm):
            cycles += y.rows * (op.input.kernel.size + op.recurrent.kernel.size) / rates.rows["int8"] + 300 * y.size
        elif not isinstance(op, ir.Reshape | ir.Constant):
            cycles += y.size * rates.value * (8 if y.scale else 0.5)
    return cycles


def _around_networks(pipeline: ir.Pipeline, rates: Rates) -> float:
    trees = sum(len(head.trees.roots) for head in pipeline.heads)
    return _TREE * trees * max(rates.value, 1) + pipeline.schema.size * rates.value


def native(pipeline: ir.Pipeline, precision: str, device: Device) -> float:
    rates = _rates_of(device)
    networks = sum(_graph(graph, precision, rates) for graph in pipeline.graphs)
    return _NATIVE_CALL + _around_networks(pipeline, rates) + networks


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
    return cycles + math.prod(shape[:-1]) * weights / rate + _fetching(weights, kind)


def of_file(tflite: Tflite, content: bytes, steps: int, device: Device) -> float:
    """`steps` is how often a loop is taken to run."""
    model, rates = tflite_file.parse(content), _rates_of(device)
    return sum(
        (steps if index else 1) * _operator(model, graph, operator, tflite.reference, rates)
        for index, graph in enumerate(model.subgraphs)
        for operator in graph.operators or ()
        if operator.inputs is not None and len(operator.inputs)
    )


def steps_of(graph: ir.Graph) -> int:
    recurrent = (node.inputs[0].rows for node in graph.nodes or () if isinstance(node.op, ir.Recurrent))
    return max(recurrent, default=graph.inputs[0].rows)


def litert(pipeline: ir.Pipeline, files: Sequence[tuple[Tflite, bytes]], device: Device) -> float:
    pairs = zip(files, pipeline.graphs, strict=True)
    networks = sum(_LITERT_CALL + of_file(*file, steps_of(graph), device) for file, graph in pairs)
    return _around_networks(pipeline, _rates_of(device)) + networks


def microseconds(cycles: float, device: Device) -> float:
    """An estimate, for a device whose profile gives its clock and its peak rate."""
    assert device.mhz and device.macs_per_cycle
    return cycles * _rates_of(device).peak / device.macs_per_cycle / device.mhz
