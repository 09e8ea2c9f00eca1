"""A pipeline in its own frameworks: the oracle of every check."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgekit.formats.run_folder import Trace
from edgekit.formats.schema import Schema, Shape, join, split
from edgekit.sources import chain, networks


@dataclass(frozen=True)
class Original:
    """One member: transformers, a Keras model, more steps that end in trees. With no network, all are `head`."""

    front: Sequence[Any] = ()
    network: Any = None
    head: Sequence[Any] = ()
    coded: bool = False  # it was fitted on the codes of text columns, not on their text

    def features(self, rows: np.ndarray, schema: Schema) -> np.ndarray:
        """The network's flat inputs, from flat raw samples."""
        if not self.front:
            return rows.astype(np.float32, copy=False)
        width = chain.input_width(self.front) or schema.width
        found = chain.transformed(self.front, rows.reshape(-1, width), () if self.coded else schema.columns[:width])
        return found.reshape(len(rows), -1).astype(np.float32, copy=False)

    def trace(self, rows: np.ndarray, schema: Schema, shapes: Sequence[Shape] = ()) -> Trace:
        """`shapes` are the network's inputs, where it leaves an axis free."""
        if self.network is None:
            return Trace(chain.answers(self.head, rows, () if self.coded else schema.columns))
        features, declared = self.features(rows, schema), shapes or [x.shape[1:] for x in self.network.inputs]
        embedding = join(networks.answers(self.network, split(features, declared)))
        outputs = chain.answers(self.head, embedding) if self.head else embedding
        return Trace(outputs, features if self.front else None, embedding)
