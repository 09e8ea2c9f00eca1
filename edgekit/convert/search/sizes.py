"""How large a form will be, before it is built."""

from collections.abc import Iterator

from edgekit.convert.quantize.dynamic import schemes_by_matrix
from edgekit.convert.quantize.schemes import Scheme
from edgekit.convert.search.cost import FILE_BYTES, steps_of
from edgekit.convert.search.spec import Spec
from edgekit.convert.tflite.forms import Form
from edgekit.ir import ops
from edgekit.ir.pipeline import Pipeline
from edgekit.ir.tensor import Weights

_LEAST_DYNAMIC = 1024  # weights in a matrix; TensorFlow leaves smaller ones float
_CHANNEL_BYTES, _UNROLLED_STEP_BYTES = 16, 2000  # of a .tflite file
_UNKNOWN_WEIGHTS = 10**5  # of an external network
_LAST = 1e15


def _matrices(network: ops.Network | ops.External) -> Iterator[Weights]:
    for node in network.body.nodes if isinstance(network, ops.Network) else ():
        yield from ops.weights_of(node.op)


def least_bytes(pipeline: Pipeline, spec: Spec, on_arm: bool) -> int:
    """Of its weights alone."""
    if spec.files:
        pairs = zip(pipeline.networks, spec.files, strict=True)
        return sum(FILE_BYTES[form.precision] * each.nonzero for network, form in pairs for each in _matrices(network))
    bodies = (op.body for op in pipeline.graph.ops_of(ops.Network))
    schemes = [pair for body in bodies for pair in schemes_by_matrix(body, spec.scheme, on_arm).items()]

    def width(weights: Weights, scheme: Scheme | None) -> int:
        if weights.scales is not None or spec.scheme is Scheme.INTEGER:
            return 1
        return scheme.weight_bytes if scheme else 4

    return sum(width(weights, scheme) * weights.values.size for weights, scheme in schemes)


def _likely_bytes(network: ops.Network | ops.External, form: Form) -> float:
    matrices, width = list(_matrices(network)), FILE_BYTES[form.precision]
    counts = [weights.values.size for weights in matrices] or [_UNKNOWN_WEIGHTS]
    size = sum(n * (4 if form.precision == "dynamic" and n < _LEAST_DYNAMIC else width) for n in counts)
    if form.calibrated:  # int16 has wider biases
        size += (
            _CHANNEL_BYTES
            * (1 + sum(weights.outputs for weights in matrices))
            * (2 if form.precision == "int16" else 1)
        )
    return size + (_UNROLLED_STEP_BYTES * steps_of(network) if form.recurrence == "unrolled" else 0)


def file_rank(pipeline: Pipeline, spec: Spec) -> float:
    """The likely size of its .tflite files, except that float32 comes after every quantized one."""
    size = sum(_likely_bytes(*pair) for pair in zip(pipeline.networks, spec.files, strict=True))
    return size + (_LAST if spec.precision == "float32" else 0)
