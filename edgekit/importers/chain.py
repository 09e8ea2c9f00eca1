"""One member of a model in its own frameworks: the steps that it is lowered from, and the oracle of every check."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from edgekit.errors import EdgekitError, UnsupportedError, listing
from edgekit.formats.run_folder import Trace
from edgekit.importers import networks, sklearn_transformers
from edgekit.importers.flow import Flow
from edgekit.importers.protocol import Importer, Role, all_importers, importer_of, kind_of, signature_of
from edgekit.inputs.schema import Column, Schema, Shape, join, split
from edgekit.ir.columns import Preprocessing


@dataclass(frozen=True)
class Samples:
    """Flat raw rows, and what else is known of the form in which the user has them."""

    rows: np.ndarray
    narrow: np.ndarray | None = None  # which columns of a DataFrame are computed in float32
    frame: Any = None  # the user's own, in the model's column order


class Oracle(Protocol):
    """One member's answers, to judge a conversion by."""

    @property
    def network(self) -> Any: ...

    def answer(self, samples: Samples, schema: Schema, shapes: Sequence[Shape]) -> Trace: ...

    def head_answers(self, samples: Samples, columns: Sequence[Column]) -> np.ndarray: ...

    def with_network(self, network: Any) -> "Oracle": ...


def _importer(step: Any) -> Importer:
    if importer := importer_of(step):
        return importer
    kinds = [kind for importer in all_importers() for kind in importer.kinds]
    raise UnsupportedError(f"{kind_of(step)} cannot be converted; Keras models and these can: {listing(kinds)}")


def input_width(steps: Sequence[Any]) -> int | None:
    """Of the first step that says."""
    return next((shapes[0][-1] for step in steps if (shapes := signature_of(step).shapes)), None)


def input_names(steps: Sequence[Any]) -> Sequence[str]:
    return signature_of(steps[0]).names if steps else ()


def _check_width(step: Any, flow: Flow) -> None:
    if (width := input_width([step])) not in (None, len(flow.features)):
        raise EdgekitError(f"{kind_of(step)} takes {width} features but is given {len(flow.features)}")


def _starting(steps: Sequence[Any], width: int, flow: Flow) -> Flow:
    return replace(flow.reading(Preprocessing.identity(width)), type_rules=[] if input_names(steps) else None)


def _through(transformers: Sequence[Any], flow: Flow) -> Flow:
    for step in transformers:
        _check_width(step, flow)
        importer = importer_of(step)
        if not importer or importer.role is not Role.TRANSFORMER:
            importer = sklearn_transformers.IMPORTER  # which names those that it takes
        flow = importer.lower(step, flow)
    return flow


def lower_front(transformers: Sequence[Any], width: int, flow: Flow) -> Flow:
    return _through(transformers, _starting(transformers, width, flow))


def lower_head(steps: Sequence[Any], width: int, flow: Flow) -> Flow:
    """Transformers, then an estimator."""
    *transformers, model = steps
    importer = _importer(model)
    if importer.role is not Role.ESTIMATOR:
        raise EdgekitError(f"{kind_of(model)} cannot be converted alone, since it is not a model")
    flow = _through(transformers, _starting(steps, width, flow))
    _check_width(model, flow)
    return importer.lower(model, flow)


def _as_fitted(steps: Sequence[Any], samples: Samples, columns: Sequence[Column]) -> Any:
    """Rows in the form that the first step was fitted on: with its column names, and text in place of codes."""
    if samples.frame is not None:
        return samples.frame.copy()  # a scaler may work in place
    width, names = input_width(steps) or samples.rows.shape[-1], input_names(steps)
    rows = samples.rows.reshape(-1, width)
    frame = pd.DataFrame(rows.astype(np.result_type(rows, np.float32)), columns=names or None)
    if names and samples.narrow is not None:
        with np.errstate(over="ignore"):
            frame = frame.astype(dict(zip(names, np.where(samples.narrow, "float32", "float64"), strict=True)))
    for i, column in enumerate(columns[:width]):
        if column.categories is not None:
            texts = np.array([*column.categories, np.nan, "\0unseen"], dtype=object)  # UNSEEN is -1
            frame.isetitem(i, texts[np.nan_to_num(rows[:, i], nan=-2).astype(int)])
    return frame if names else frame.to_numpy(copy=True)


def _run(steps: Sequence[Any], x: Any) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        for step in steps:
            importer = importer_of(step)
            x = importer.answer(step, x) if importer else step.transform(x)
    return np.asarray(x.toarray() if hasattr(x, "toarray") else x)


def network_answers(network: Any, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    return _importer(network).answer(network, inputs)


@dataclass(frozen=True)
class Chain:
    """Transformers, a network, and more steps that end in an estimator. With no network, all are `head`."""

    front: Sequence[Any] = ()
    network: Any = None
    head: Sequence[Any] = ()
    coded: bool = False  # it was fitted on the codes of text columns, not on their text

    @property
    def column_names(self) -> Sequence[str]:
        return input_names(self.head if self.network is None else self.front)

    def lower(self, flow: Flow) -> Flow:
        if self.network is None:
            if not (width := input_width(self.head)):
                raise EdgekitError(f"{kind_of(self.head[-1]) if self.head else None} is not a model")
            return lower_head(self.head, width, flow)
        if self.front:
            width = input_width(self.front)
            width = width or networks.input_shapes(self.network.name, signature_of(self.network), flow)[0][-1]
            flow = lower_front(self.front, width, flow)
        flow = _importer(self.network).lower(self.network, flow)
        return lower_head(self.head, sum(y.size for y in flow.tensors), flow) if self.head else flow

    def features(self, rows: np.ndarray, schema: Schema) -> np.ndarray:
        """The network's flat inputs, from flat raw samples."""
        return self._features(Samples(rows), schema).astype(np.float32, copy=False)

    def _features(self, samples: Samples, schema: Schema) -> np.ndarray:
        if not self.front:
            return samples.rows
        by_row = replace(samples, rows=samples.rows.reshape(-1, schema.width))
        found = _run(self.front, _as_fitted(self.front, by_row, () if self.coded else schema.columns))
        return found.reshape(len(samples.rows), -1).astype(np.float32, copy=False)

    def head_answers(self, samples: Samples, columns: Sequence[Column] = ()) -> np.ndarray:
        rows = _as_fitted(self.head, samples, () if self.coded else columns)
        return _run(self.head, rows).reshape(len(rows), -1)

    def answer(self, samples: Samples, schema: Schema, shapes: Sequence[Shape] = ()) -> Trace:
        """`shapes` are the network's inputs, where it leaves an axis free."""
        if self.network is None:
            return Trace(self.head_answers(samples, schema.columns))
        features = self._features(samples, schema)
        shapes = shapes or networks.input_shapes(self.network.name, signature_of(self.network), Flow())
        embedding = join(network_answers(self.network, split(features, shapes)))
        outputs = self.head_answers(Samples(embedding)) if self.head else embedding
        return Trace(outputs, features if self.front else None, embedding)

    def trace(self, rows: np.ndarray, schema: Schema) -> Trace:
        return self.answer(Samples(rows), schema)

    def with_network(self, network: Any) -> "Chain":
        return replace(self, network=network)
