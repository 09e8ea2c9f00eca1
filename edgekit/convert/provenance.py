"""Record what it takes to build a bundle again."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Iterable, Iterator
from importlib import metadata
from typing import Any

import numpy as np

from edgekit.convert.options import Options
from edgekit.convert.subject import Subject
from edgekit.formats.bundle import Build
from edgekit.importers.tflite_model import TfliteModel

_PACKAGES = ("numpy", "scikit-learn", "xgboost", "keras", "tf-keras", "tensorflow", "ai-edge-litert", "ziglang")


def _digest(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        is_numbers = isinstance(part, np.ndarray) and part.dtype != object
        digest.update(np.ascontiguousarray(part).data if is_numbers else repr(part).encode())
    return digest.hexdigest()


def _model_parts(subject: Subject) -> Iterator[Any]:
    for network in subject.networks:
        yield from (
            [np.frombuffer(network.content, np.uint8)] if isinstance(network, TfliteModel) else network.get_weights()
        )
    for member in subject.pipeline.members:
        yield member.preprocessing
        if member.head:
            yield from (member.head.preprocessing, *vars(member.head.trees).values())


def build_of(subject: Subject, options: Options, device: str) -> Build:
    evidence, versions = subject.evidence, {}
    for name in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    inputs = {
        "model": _digest(_model_parts(subject)),
        "data": _digest([evidence.calibration, evidence.check, evidence.truth]),
    }
    return Build(dataclasses.asdict(options) | {"device": device}, inputs, versions)
