"""A run folder's member as the oracle for probes. Its scikit-learn objects are gone, so NumPy follows their tables.

On the check samples the oracle is still the source itself, whose answers the run folder recorded.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from edgekit.formats.run_folder import Trace
from edgekit.importers import networks
from edgekit.importers.chain import Samples
from edgekit.importers.steps import Head
from edgekit.inputs.schema import Column, Schema, Shape, join, split
from edgekit.ir.columns import Preprocessing, evaluate
from edgekit.ir.trees import Ensemble, Link

_LINKS: dict[Link, Callable[[np.ndarray], np.ndarray]] = {
    "identity": lambda scores: scores,
    "exp": np.exp,
    "sigmoid": expit,
    "logistic": lambda scores: np.hstack([expit(-scores), expit(scores)]),
    "step": lambda scores: np.hstack([scores <= 0, scores > 0]).astype(float),
    "softmax": lambda scores: softmax(scores, axis=1),
}


def _features(preprocessing: Preprocessing, rows: np.ndarray) -> np.ndarray:
    x = rows.reshape(-1, preprocessing.width)
    typed = (feature.for_input(rows.dtype.name) for feature in preprocessing.features)
    return np.column_stack([evaluate(feature.steps, x[:, feature.source])[0] for feature in typed]).reshape(
        len(rows), -1
    )


def _walk(trees: Ensemble, x: np.ndarray) -> np.ndarray:
    """No recipe's trees have categorical splits."""
    nodes = np.tile(trees.roots, (len(x), 1))
    while (inner := trees.left[nodes] >= 0).any():
        values = np.take_along_axis(x, trees.feature[nodes], axis=1)
        left = np.where(np.isnan(values), trees.missing_left[nodes], values <= trees.threshold[nodes])
        nodes = np.where(inner, np.where(left, trees.left[nodes], trees.right[nodes]), nodes)
    rounds = trees.value[nodes].reshape(len(x), -1, len(trees.base))
    scores = sum(rounds.transpose(1, 0, 2), np.tile(trees.base, (len(x), 1))).astype(float)
    return scores / len(trees.roots) if trees.link == "mean" else _LINKS[trees.link](scores)


@dataclass(frozen=True)
class Stored:
    preprocessing: Preprocessing | None
    network: Any
    head: Head | None

    def head_answers(self, samples: Samples, columns: Sequence[Column] = ()) -> np.ndarray:
        assert self.head
        return _walk(self.head.trees, _features(self.head.preprocessing, samples.rows))

    def answer(self, samples: Samples, schema: Schema, shapes: Sequence[Shape]) -> Trace:
        if self.network is None:
            return Trace(self.head_answers(samples))
        features = _features(self.preprocessing, samples.rows) if self.preprocessing else samples.rows
        features = features.astype(np.float32, copy=False)
        embedding = join(networks.answers(self.network, split(features, shapes)))
        outputs = self.head_answers(Samples(embedding)) if self.head else embedding
        return Trace(outputs, features if self.preprocessing else None, embedding)

    def with_network(self, network: Any) -> "Stored":
        return replace(self, network=network)
