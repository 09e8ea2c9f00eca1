"""What an importer is, and how the one for an object is found."""

import enum
import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgekit import importers
from edgekit.errors import EdgekitError
from edgekit.importers.flow import Flow


class Role(enum.Enum):
    """What `answer` takes and gives."""

    TRANSFORMER = "a table, as the step before gave it, to a table"
    ESTIMATOR = "such a table to probabilities or values"
    NETWORK = "a list of float32 tensors to another"


@dataclass(frozen=True)
class Signature:
    """What a step says of its inputs."""

    shapes: Sequence[tuple[int | None, ...]] = ()  # of one sample, with None for a free axis; empty if it takes any
    names: Sequence[str] = ()  # of the columns


def kind_of(step: object) -> str:
    """A library class by name. A user's subclass may behave differently, so it gets a name that no rule has."""
    library, name = type(step).__module__.partition(".")[0], type(step).__name__
    return name if library in ("sklearn", "xgboost", "imblearn") else f"{type(step).__module__}.{name}"


def fitted_signature(step: Any) -> Signature:
    """By scikit-learn's conventions, which other libraries follow."""
    names = list(map(str, getattr(step, "feature_names_in_", ())))
    if hasattr(step, "n_features_in_"):
        return Signature([(int(step.n_features_in_),)], names)
    if kind_of(step) != "FunctionTransformer":
        raise EdgekitError(f"{kind_of(step)} is not a fitted scikit-learn or XGBoost object")
    return Signature(names=names)


@dataclass(frozen=True)
class Importer:
    """A module that defines one must not import its framework until one of these is called."""

    role: Role
    matches: Callable[[Any], bool]
    lower: Callable[[Any, Flow], Flow]  # adds the step to the graph
    answer: Callable[[Any, Any], Any]  # runs the step in its own framework
    signature: Callable[[Any], Signature] = fitted_signature
    weights: Callable[[Any], Sequence[Any]] = lambda _: ()  # of a network, for the digest in a bundle's manifest
    kinds: Sequence[str] = ()  # what it takes, for the message about an object that nothing takes
    readers: Mapping[str, Callable[[Path, bool], Any]] = field(default_factory=dict)  # by suffix; given the trust


@functools.cache
def all_importers() -> list[Importer]:
    found = pkgutil.iter_modules(importers.__path__, f"{importers.__name__}.")
    modules = (importlib.import_module(module.name) for module in found)
    return [module.IMPORTER for module in modules if hasattr(module, "IMPORTER")]


def importer_of(step: object) -> Importer | None:
    return next((importer for importer in all_importers() if importer.matches(step)), None)


def is_network(step: object) -> bool:
    importer = importer_of(step)
    return importer is not None and importer.role is Role.NETWORK


def signature_of(step: object) -> Signature:
    importer = importer_of(step)
    return importer.signature(step) if importer else fitted_signature(step)
