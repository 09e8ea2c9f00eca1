"""A pipeline in its own frameworks: the oracle of every check."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from edgekit.formats.run_folder import Trace
from edgekit.importers import networks
from edgekit.importers import steps as chain
from edgekit.inputs.schema import Column, Schema, Shape, join, split


@dataclass(frozen=True)
class Samples:
    """Flat raw rows, and what else is known of the form in which the user has them."""

    rows: np.ndarray
    narrow: np.ndarray | None = None  # which columns of a DataFrame are computed in float32
    frame: Any = None  # the user's own, in the model's column order


class Oracle(Protocol):
    """One member's answers, to judge a conversion by."""

    def answer(self, samples: Samples, schema: Schema, shapes: Sequence[Shape]) -> Trace: ...

    def head_answers(self, samples: Samples, columns: Sequence[Column]) -> np.ndarray: ...

    def with_network(self, network: Any) -> "Oracle": ...


def _given_to(steps: Sequence[Any], samples: Samples, columns: Sequence[Column]) -> Any:
    if samples.frame is not None:
        return samples.frame.copy()  # a scaler may work in place
    width = chain.input_width(steps) or samples.rows.shape[-1]
    return chain.as_fitted(steps, samples.rows.reshape(-1, width), columns[:width], samples.narrow)


@dataclass(frozen=True)
class Chain:
    """One member: transformers, a Keras model, more steps that end in trees. With no network, all are `head`."""

    front: Sequence[Any] = ()
    network: Any = None
    head: Sequence[Any] = ()
    coded: bool = False  # it was fitted on the codes of text columns, not on their text
    keras2: Any = None  # the user's model, if `network` is only its copy in Keras 3

    def features(self, rows: np.ndarray, schema: Schema) -> np.ndarray:
        """The network's flat inputs, from flat raw samples."""
        return self._features(Samples(rows), schema)

    def _features(self, samples: Samples, schema: Schema) -> np.ndarray:
        if not self.front:
            return samples.rows.astype(np.float32, copy=False)
        by_row = replace(samples, rows=samples.rows.reshape(-1, schema.width))
        found = chain.transformed(self.front, _given_to(self.front, by_row, () if self.coded else schema.columns))
        return found.reshape(len(samples.rows), -1).astype(np.float32, copy=False)

    def head_answers(self, samples: Samples, columns: Sequence[Column] = ()) -> np.ndarray:
        return chain.answers(self.head, _given_to(self.head, samples, () if self.coded else columns))

    def answer(self, samples: Samples, schema: Schema, shapes: Sequence[Shape] = ()) -> Trace:
        """`shapes` are the network's inputs, where it leaves an axis free."""
        if self.network is None:
            return Trace(self.head_answers(samples, schema.columns))
        features, declared = self._features(samples, schema), shapes or [x.shape[1:] for x in self.network.inputs]
        embedding = join(networks.answers(self.keras2 or self.network, split(features, declared)))
        outputs = self.head_answers(Samples(embedding)) if self.head else embedding
        return Trace(outputs, features if self.front else None, embedding)

    def trace(self, rows: np.ndarray, schema: Schema) -> Trace:
        return self.answer(Samples(rows), schema)

    def with_network(self, network: Any) -> "Chain":
        return replace(self, network=network, keras2=None)
