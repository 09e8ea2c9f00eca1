"""Choose the channels of a Keras network that matter least, and remove them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from edgekit.convert.passes.channels import FIXED
from edgekit.convert.tflite.narrowing import narrowed
from edgekit.convert.tflite.wiring import Wiring, is_product, wiring_of
from edgekit.errors import EdgekitError
from edgekit.importers.keras import models
from edgekit.importers.keras.twins import watching

_LEAST_WIDTH = 16  # a narrower layer fits one or two vectors already, and has the least to spare


def _removable(wiring: Wiring, layer: Any) -> np.ndarray:
    """The groups among a layer's outputs that need not stay."""
    return np.setdiff1d(wiring[layer].outputs, [FIXED])


def _importance(network: Any, wiring: Wiring, samples: Sequence[np.ndarray]) -> np.ndarray:
    """Of each group: its share of the variance that goes into a layer's sums, added over the layers that read it."""
    importance = np.zeros(1 + max(ends.outputs.max() for ends in wiring.values()))

    def note(layer: Any, x: Any, y: Any) -> Any:
        width = x.shape[-1]
        kernel = np.moveaxis(np.asarray(layer.weights[0], float), -2, 0).reshape(width, -1)
        variance = np.asarray(x).reshape(-1, width).var(axis=0, dtype=float) * (kernel**2).sum(axis=1)
        np.add.at(importance, wiring[layer].inputs, variance / (variance.sum() or 1))
        return y

    def reads_removable(layer: Any) -> bool:
        return layer in wiring and is_product(layer) and bool((wiring[layer].inputs != FIXED).any())

    models.answers(watching(network, reads_removable, note), samples)
    return importance


class Pruner:
    """Each cut replaces `network` by a narrower one."""

    def __init__(self, network: Any, share: float) -> None:
        wiring = wiring_of(network)
        self.network = network
        # Both are by the layers of the present network, and tell of the first one.
        self._places = {layer: np.arange(len(ends.outputs)) for layer, ends in wiring.items()}  # of the channels left
        self._groups = {
            layer: len(_removable(wiring, layer))
            for layer, ends in wiring.items()
            if is_product(layer) and len(ends.outputs) >= _LEAST_WIDTH
        }
        if not wiring:
            raise EdgekitError(
                f"--prune cannot follow the channels of the subclassed model {network.name!r}; "
                "build it as a Sequential or Functional model, or leave --prune out"
            )
        if not any(self._to_remove(count, share) for count in self._groups.values()):
            raise EdgekitError(
                f"--prune {share:g} finds nothing to remove in {network.name!r}: that takes a dense, convolutional or "
                f"recurrent layer of {_LEAST_WIDTH} channels or more, whose width is not fixed by the model's inputs, "
                "its outputs or a custom layer, and a share that comes to one channel at least"
            )

    @staticmethod
    def _to_remove(count: int, share: float) -> int:
        """One always stays."""
        return min(round(share * count), max(count - 1, 0))

    def cut(self, share: float, samples: Sequence[np.ndarray]) -> None:
        """Until each layer has lost this share of what it had at first."""
        wiring = wiring_of(self.network)
        importance = _importance(self.network, wiring, samples)
        kept = np.ones(len(importance), bool)
        for layer, count in self._groups.items():
            left = _removable(wiring, layer)
            left = left[kept[left]]  # a layer that is tied to this one may have had its turn
            excess = len(left) - (count - self._to_remove(count, share))
            kept[left[np.argsort(importance[left], kind="stable")[: max(excess, 0)]]] = False
        for ends in wiring.values():
            if not kept[ends.outputs].any():  # a layer that is tied to a part of a wider one
                kept[ends.outputs[importance[ends.outputs].argmax()]] = True
        self.network, copies = narrowed(self.network, wiring, kept)
        self._groups = {copies.get(layer, layer): count for layer, count in self._groups.items()}
        self._places = {
            copies.get(layer, layer): places[kept[wiring[layer].outputs]]
            for layer, places in self._places.items()
            if layer in wiring
        }

    def comparable(self, theirs: list[tuple[Any, Any]], ours: list[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
        """Pairs of inner values of the first network and the present one, in the channels that both have."""
        import tensorflow as tf

        calls = Counter(layer for layer, _ in ours)
        for (_, expected), (layer, found) in zip(theirs, ours, strict=True):
            if expected.shape == found.shape:
                yield expected, found
            elif calls[layer] == 1:  # each call of a shared activation has other channels
                yield tf.gather(expected, self._places[layer], axis=-1), found
