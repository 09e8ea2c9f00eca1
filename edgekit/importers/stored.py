"""Members as a run folder holds them: how they are stored, lowered again, and asked for answers to probes.

Their scikit-learn objects are gone, so NumPy follows the tables. On the check samples the oracle is still the source
itself, whose answers the run folder recorded.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from edgekit.formats.folder import Folder
from edgekit.formats.run_folder import Run, StoredMember, Trace
from edgekit.importers import chain, estimators, networks
from edgekit.importers.chain import Chain, Samples
from edgekit.importers.flow import Flow
from edgekit.importers.keras import layers
from edgekit.importers.loading import load_object
from edgekit.inputs.schema import Column, Schema, Shape, join, split
from edgekit.ir import ops
from edgekit.ir.columns import Preprocessing, evaluate
from edgekit.ir.graph import Graph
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


def store(member: Chain, width: int, folder: Path, suffix: str) -> StoredMember:
    """`suffix` tells the files of a vote's members apart."""
    stored = StoredMember()
    if member.network is not None:
        file = f"network{suffix}.keras"
        member.network.save(folder / file)
        front = chain.lower_front(member.front, width, Flow()).preprocessing if member.front else None
        stored = StoredMember(front, file, name=member.network.name if suffix else "")
        width = member.network.outputs[0].shape[-1]
    if member.head:
        flow, file = chain.lower_head(member.head, width, Flow()), f"trees{suffix}.npz"
        graph = flow.builder.graph(flow.tensors)
        (columns,), (trees,) = graph.ops_of(ops.Columns), graph.ops_of(ops.Trees)
        trees.ensemble.save(folder / file)
        stored = replace(stored, head_preprocessing=columns.preprocessing, trees=file)
    return stored


@dataclass(frozen=True)
class Stored:
    record: StoredMember
    network: Any
    trees: Ensemble | None

    @staticmethod
    def read(run: Folder[Run], record: StoredMember) -> "Stored":
        network = load_object(run.file(record.network), trusted=False) if record.network else None
        return Stored(record, network, Ensemble.load(run.file(record.trees)) if record.trees else None)

    def lower(self) -> Graph:
        flow, front = Flow(), self.record.preprocessing
        outputs = flow.tensors
        if self.network is not None:
            ends = ([x.shape[1:] for x in end] for end in (self.network.inputs, self.network.outputs))
            outputs = networks.add_network(flow.reading(front) if front else flow, layers.lower(self.network, *ends))
        if self.trees and self.record.head_preprocessing:
            head = Flow(flow.builder, outputs).reading(self.record.head_preprocessing)
            outputs = (estimators.add_trees(head, self.trees),)
        return flow.builder.graph(outputs)

    def head_answers(self, samples: Samples, columns: Sequence[Column] = ()) -> np.ndarray:
        assert self.trees and self.record.head_preprocessing
        return _walk(self.trees, _features(self.record.head_preprocessing, samples.rows))

    def answer(self, samples: Samples, schema: Schema, shapes: Sequence[Shape]) -> Trace:
        if self.network is None:
            return Trace(self.head_answers(samples))
        front = self.record.preprocessing
        features = _features(front, samples.rows).astype(np.float32, copy=False) if front else samples.rows
        embedding = join(chain.network_answers(self.network, split(features, shapes)))
        outputs = self.head_answers(Samples(embedding)) if self.trees else embedding
        return Trace(outputs, features if front else None, embedding)

    def with_network(self, network: Any) -> "Stored":
        return replace(self, network=network)
