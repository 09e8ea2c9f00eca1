"""The int8 forms of one network, each of which adds a remedy to the one before."""

import functools
from collections.abc import Collection

import numpy as np

from edgekit.convert.quantize import gptq, ranges
from edgekit.convert.tflite import rescaling
from edgekit.convert.tflite.editable import Editable, Samples, tensor_name
from edgekit.formats import tflite_file

_GROUPS = 12  # of neighbouring layers, whose sensitivity is measured together
_LINKS = ("SOFTMAX", "LOGISTIC")


def _quantized(content: bytes, floats: Collection[int] = ()) -> bytes:
    """By the ranges in its tensors. `floats` are the outputs of the operators that stay float."""
    from tensorflow.lite.python.convert import mlir_quantize

    return mlir_quantize(content, denylisted_nodes=list(map(tensor_name, floats)))


def _with_stored_int8(content: bytes) -> bytes:
    """Float layers keep their weights as int8. XNNPACK widens them once, on loading."""
    network, schema = Editable(content), tflite_file.schema()
    for layer in network.layers:
        widened, scales = network.graph.tensors[layer.operator.inputs[1]], gptq.int8_scales(layer.kernel)
        steps = np.rint(layer.kernel / scales).astype(np.int8)
        steps = steps if layer.depthwise else steps.transpose(3, 0, 1, 2)
        stored = network.add_constant(np.ascontiguousarray(steps).reshape(widened.shape))
        network.graph.tensors[stored].quantization = schema.QuantizationParametersT(
            scale=scales, zeroPoint=np.zeros(len(scales), np.int64), quantizedDimension=3 if layer.depthwise else 0
        )
        widened.buffer = 0
        network.add_operator(0, "DEQUANTIZE", 5, [stored], layer.operator.inputs[1])
    return network.content()


class Remedies:
    """Each public method is one of forms.Remedy."""

    def __init__(self, content: bytes, samples: Samples) -> None:
        self._content = rescaling.balanced(content)
        self._samples, self._few = samples, samples[: max(16, len(samples) // 5)]

    @functools.cached_property
    def _equalized(self) -> bytes:
        network = Editable(self._content)
        rescaling.equalize(network, rescaling.measure(network, self._samples))
        for i, spread in rescaling.measure(network, self._samples).items():
            is_input = i in network.graph.inputs  # whose whole range gets an answer
            low, high = spread.extremes if is_input else spread.clipped()
            network.graph.tensors[i].quantization = tflite_file.schema().QuantizationParametersT([low], [high])
        return network.content()

    @functools.cached_property
    def _rounded(self) -> Editable:
        network = Editable(self._equalized)
        rescaling.round_weights(network, self._samples)
        return network

    @functools.cached_property
    def _headless(self) -> Editable:
        """Without a closing softmax or sigmoid, which would hide errors on the confident samples of training."""
        network = Editable(self._rounded.content())
        last = network.graph.operators[-1]
        if network.name(last) in _LINKS and list(network.graph.outputs) == list(last.outputs):
            network.graph.outputs, network.model.signatureDefs = network.graph.operators.pop().inputs, None
        return network

    def _errors(self, samples: Samples, floats: Collection[int] = ()) -> np.ndarray:
        return Editable(_quantized(self._headless.content(), floats)).outputs(samples) - self._exact[: len(samples)]

    @functools.cached_property
    def _exact(self) -> np.ndarray:
        return self._headless.outputs(self._samples)

    def _unbiased(self, floats: Collection[int] = ()) -> bytes:
        """The last layer's bias takes up the mean error that the rounded activations leave."""
        network = Editable(self._rounded.content())
        last = network.layers[-1] if network.layers else None
        ends = last and last.activation == "NONE" and [last.output] == list(self._headless.graph.outputs)
        if last and ends and last.bias is not None:
            last.bias[...] -= self._errors(self._samples, floats).reshape(-1, len(last.bias)).mean(axis=0)
        return _quantized(network.content(), floats)

    def equalized(self) -> bytes:
        return _quantized(self._equalized)

    def rounded(self) -> bytes:
        return self._unbiased()

    def mixed(self) -> bytes:
        """The layers whose rounded activations disturb the outputs most stay float."""
        inner = [int(op.outputs[0]) for op in self._headless.graph.operators]
        groups = [set(group.tolist()) for group in np.array_split(inner, min(_GROUPS, len(inner)))]
        noise = np.array([np.mean(self._errors(self._few, set(inner) - group) ** 2) for group in groups])
        quiet = ranges.quietest(noise)
        every = {int(op.outputs[0]) for op in self._rounded.graph.operators}
        content = self._unbiased(every.difference(*(groups[i] for i in quiet)))
        return _with_stored_int8(rescaling.balanced(content))  # the quantizer folds a float layer's scale back in

    def weights(self) -> bytes:
        """Every activation stays float, so there is nothing to equalize."""
        network = Editable(self._content)
        rescaling.round_weights(network, self._samples)
        return _with_stored_int8(network.content())
