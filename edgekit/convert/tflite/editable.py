"""A float .tflite network whose weights can be changed and whose inner tensors can be watched."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgekit.edge_runtime.litert import open_interpreter
from edgekit.edge_runtime.machine import cores
from edgekit.formats import tflite_file

Samples = Sequence[Sequence[np.ndarray]]  # in the order of the graph's inputs
_PRODUCTS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


def tensor_name(index: int) -> str:
    """TensorFlow's quantizer finds layers by name, but not by the long names of fused ones."""
    return f"t{index}"


@dataclass(frozen=True)
class Layer:
    """A product with constant weights of its own. Its arrays are views into the network."""

    operator: Any
    kind: str
    kernel: np.ndarray  # shaped as a Conv's
    bias: np.ndarray | None

    @property
    def input(self) -> int:
        return int(self.operator.inputs[0])

    @property
    def output(self) -> int:
        return int(self.operator.outputs[0])

    @property
    def depthwise(self) -> bool:
        return self.kind == "DEPTHWISE_CONV_2D"

    @property
    def activation(self) -> str:
        return tflite_file.enum_name("ActivationFunctionType", self.operator.builtinOptions.fusedActivationFunction)


class Editable:
    def __init__(self, content: bytes) -> None:
        self.model = tflite_file.parse(content)
        self.graph = self.model.subgraphs[0]
        self.readers = Counter(int(i) for op in self.graph.operators for i in op.inputs)
        self.readers.update(map(int, self.graph.outputs))
        self.layers = [layer for op in self.graph.operators if (layer := self._layer(op))]
        for i, tensor in enumerate(self.graph.tensors):
            tensor.name = tensor_name(i)

    @property
    def activations(self) -> list[int]:
        computed = (i for op in self.graph.operators for i in op.outputs)
        return [int(i) for i in (*self.graph.inputs, *computed) if self.is_float(i)]

    def name(self, operator: Any) -> str:
        return tflite_file.operator_name(self.model, operator)

    def is_constant(self, tensor: int) -> bool:
        return self.model.buffers[self.graph.tensors[tensor].buffer].data is not None

    def is_float(self, tensor: int) -> bool:
        return bool(self.graph.tensors[tensor].type == tflite_file.schema().TensorType.FLOAT32)

    def add_operator(self, at: int, name: str, version: int, inputs: list[int], output: int) -> Any:
        schema = tflite_file.schema()
        code = getattr(schema.BuiltinOperator, name)
        self.model.operatorCodes.append(schema.OperatorCodeT(code, version=version, builtinCode=code))
        self.graph.operators.insert(at, schema.OperatorT(len(self.model.operatorCodes) - 1, inputs, [output]))
        return self.graph.operators[at]

    def add_tensor(self, shape: Any, kind: str = "float32", buffer: int = 0) -> int:
        schema, name = tflite_file.schema(), tensor_name(len(self.graph.tensors))
        self.graph.tensors.append(
            schema.TensorT(shape, getattr(schema.TensorType, kind.upper()), buffer, name, hasRank=True)
        )
        return len(self.graph.tensors) - 1

    def add_constant(self, values: np.ndarray) -> int:
        self.model.buffers.append(tflite_file.schema().BufferT(data=values.reshape(-1).view(np.uint8)))
        return self.add_tensor(values.shape, values.dtype.name, len(self.model.buffers) - 1)

    def _copied(self, operator: Any, at: int) -> np.ndarray:
        """The converter shares equal constants, such as biases of zero, so each layer gets a copy."""
        tensor = self.graph.tensors[operator.inputs[at]]
        values = np.frombuffer(self.model.buffers[tensor.buffer].data, np.float32).reshape(tensor.shape).copy()
        operator.inputs = np.array(operator.inputs)
        operator.inputs[at] = self.add_constant(values)
        return values

    def _layer(self, operator: Any) -> Layer | None:
        kind, constants = self.name(operator), [int(i) for i in operator.inputs[1:] if i >= 0]
        if kind not in _PRODUCTS or not all(self.is_constant(i) and self.is_float(i) for i in constants):
            return None
        channels, shape = self.graph.tensors[operator.inputs[0]].shape[-1], self.graph.tensors[constants[0]].shape
        if shape[-1] != channels or self.readers[constants[0]] > 1:  # groups, a depth multiplier or an unrolled step
            return None
        stored = self._copied(operator, 1)
        if kind == "DEPTHWISE_CONV_2D":
            kernel = stored[0]
        else:
            kernel = stored.T[None, None] if stored.ndim == 2 else stored.transpose(1, 2, 3, 0)
        return Layer(operator, kind, kernel, self._copied(operator, 2) if len(constants) > 1 else None)

    def content(self) -> bytes:
        used = {entry.buffer for entry in self.model.metadata or ()}
        for graph in self.model.subgraphs:
            read = [*graph.outputs, *(i for op in graph.operators or () for i in op.inputs if i >= 0)]
            used |= {graph.tensors[i].buffer for i in read}
        for i in set(range(len(self.model.buffers))) - used:
            self.model.buffers[i].data = None
        return tflite_file.serialize(self.model)

    def watch(self, tensors: Sequence[int], samples: Samples) -> Iterator[dict[int, np.ndarray]]:
        """The values of `tensors` on each sample. As outputs, they do not keep XNNPACK from the network."""
        outputs = self.graph.outputs
        self.graph.outputs = [i for i in dict.fromkeys([*outputs, *tensors]) if i not in self.graph.inputs]
        interpreter = open_interpreter(self.content(), cores())
        self.graph.outputs = outputs
        for arrays in samples:
            floats = (x.astype(np.float32, copy=False) for x in arrays)
            sample = dict(zip(map(int, self.graph.inputs), floats, strict=True))
            for index, values in sample.items():
                interpreter.set_tensor(index, values)
            interpreter.invoke()
            yield {i: sample[i] if i in sample else interpreter.get_tensor(i) for i in tensors}

    def outputs(self, samples: Samples) -> np.ndarray:
        """A flat row for each sample."""
        seen = self.watch(list(map(int, self.graph.outputs)), samples)
        return np.array([np.concatenate([y.ravel() for y in sample.values()]) for sample in seen])
