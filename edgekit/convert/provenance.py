"""Record what it takes to build a bundle again."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Iterable, Iterator
from importlib import metadata
from typing import Any

import numpy as np

from edgekit.convert.options import Options
from edgekit.convert.source import Source
from edgekit.formats.bundle import Build
from edgekit.importers.protocol import importer_of
from edgekit.ir import ops
from edgekit.ir.tensor import Weights
from edgekit.ir.trees import Ensemble

_PACKAGES = ("numpy", "scikit-learn", "xgboost", "keras", "tf-keras", "tensorflow", "ai-edge-litert", "ziglang")


def _digest(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        is_numbers = isinstance(part, np.ndarray) and part.dtype != object
        digest.update(np.ascontiguousarray(part).data if is_numbers else repr(part).encode())
    return digest.hexdigest()


def _model_parts(source: Source) -> Iterator[Any]:
    """A network's weights come from its importer, since an external one has none in the graph."""
    for network in source.networks:
        importer = importer_of(network)
        yield from importer.weights(network) if importer else ()
    for node in source.pipeline.graph.nodes:
        for part in () if isinstance(node.op, ops.Network | ops.External) else vars(node.op).values():
            yield from vars(part).values() if isinstance(part, Weights | Ensemble) else [part]


def build_of(source: Source, options: Options, device: str) -> Build:
    data, versions = source.data, {}
    for name in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    inputs = {
        "model": _digest(_model_parts(source)),
        "data": _digest([data.calibration, data.check, data.truth]),
    }
    return Build(dataclasses.asdict(options) | {"device": device}, inputs, versions)
