""".tflite files, in float32 or already quantized."""

import numpy as np

from edgekit.importers import networks
from edgekit.importers.flow import Flow
from edgekit.importers.protocol import Importer, Role, Signature
from edgekit.importers.tflite import operators
from edgekit.importers.tflite.model import TfliteModel


def _lower(model: TfliteModel, flow: Flow) -> Flow:
    outputs, last = networks.trial_outputs(model.answers, model.shapes), model.last_operator
    task = networks.likely_task(outputs, ends_in_sigmoid=last == "LOGISTIC", ends_in_softmax=last == "SOFTMAX")
    return flow.giving(networks.add_network(flow, operators.lower(model.content)), task)


IMPORTER = Importer(
    Role.NETWORK,
    matches=lambda step: isinstance(step, TfliteModel),
    lower=_lower,
    answer=TfliteModel.answers,
    signature=lambda model: Signature(model.shapes),
    weights=lambda model: [np.frombuffer(model.content, np.uint8)],
    readers={".tflite": lambda path, trusted: TfliteModel.read(path)},
)
