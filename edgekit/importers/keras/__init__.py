"""Keras models. One of Keras 2 answers in tf_keras, which wrote it, and is lowered from a copy in Keras 3."""

import functools
from typing import Any

from edgekit.importers import networks
from edgekit.importers.flow import Flow
from edgekit.importers.keras import files, keras2, layers, models
from edgekit.importers.protocol import Importer, Role, Signature


def is_keras(model: object) -> bool:
    return any(kind.__module__.partition(".")[0] in ("keras", "tf_keras") for kind in type(model).__mro__)


def in_keras3(model: Any) -> Any:
    return keras2.in_keras3(model) if models.is_keras2(model) else model


def _signature(model: Any) -> Signature:
    """A subclassed model declares nothing."""
    graph = model if models.is_keras2(model) else models.functional(model)
    return Signature([tuple(symbol.shape[1:]) for symbol in getattr(graph, "inputs", None) or ()])


def _lower(model: Any, flow: Flow) -> Flow:
    model = in_keras3(model)
    models.check_convertible(model)
    shapes = networks.input_shapes(model.name, _signature(model), flow)
    outputs = networks.trial_outputs(functools.partial(models.answers, model), shapes)
    network = layers.lower(model, shapes, [y.shape[1:] for y in outputs])
    task = networks.likely_task(outputs, models.ends_in_sigmoid(model))
    return flow.giving(networks.add_network(flow, network), task)


IMPORTER = Importer(
    Role.NETWORK,
    matches=is_keras,
    lower=_lower,
    answer=models.answers,
    signature=_signature,
    weights=lambda model: model.get_weights(),
    readers=dict.fromkeys(files.SUFFIXES, files.read),
)
