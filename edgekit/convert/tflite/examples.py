"""What a network is fine-tuned on. The source labels whatever it is shown, so a few samples make many."""

from collections.abc import Iterator, Sequence

import numpy as np

from edgekit.convert.gate.probes import GLITCHES, probes
from edgekit.convert.source import Source

_MOST_COPIES, _MOST_VALUES = 20_000, 4_000_000  # of each kind
_JITTER = 0.3  # at most, as a share of the difference between two other samples
_DOUBTFUL = 0.7  # the share of examples that are drawn by the source's doubt about them


def batches(samples: Sequence[np.ndarray], size: int, blends: bool, image: bool) -> Iterator[list[np.ndarray]]:
    """Images are also mirrored and shifted."""
    generator = np.random.default_rng(0)
    while True:
        first, second = generator.integers(len(samples[0]), size=(2, size))
        share = np.where(blends, generator.beta(0.3, 0.3, size), 0).astype(np.float32)
        batch = [(x[first].T * (1 - share) + x[second].T * share).T for x in samples]
        if image:
            shift = generator.integers(-1, 2, 2) * generator.integers(1 + batch[0].shape[1] // 8)
            batch = [np.roll(batch[0][:, :, :: generator.choice([-1, 1])], shift, (1, 2))]
        yield batch


def with_copies(source: Source) -> np.ndarray:
    """The calibration rows, with scaled and mixed copies of them: a pruned network must follow the source there too."""
    rows, schema = source.data.calibration, source.pipeline.schema
    count = min(_MOST_COPIES, max(_MOST_VALUES // schema.size, len(rows)))
    copies = [made for kind, made in probes(rows, schema, count) if kind not in GLITCHES]
    rows = np.concatenate([np.resize(rows, (count, schema.size)), *copies])
    return rows[~source.refuses(rows)]


def jittered(samples: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Moved a little, in the directions in which the data varies."""
    generator, count = np.random.default_rng(0), len(samples[0])
    first, second = generator.integers(count, size=(2, count))
    share = _JITTER * generator.random(count, np.float32)
    return [x + ((x[first] - x[second]).T * share).T for x in samples]


def by_doubt(samples: Sequence[np.ndarray], probabilities: np.ndarray) -> list[np.ndarray]:
    """Drawn anew, mostly from near the boundaries between classes, where a small error changes the label."""
    p, count = probabilities.reshape(len(probabilities), -1).astype(float), len(probabilities)
    doubt = np.sqrt(np.nan_to_num(p * (1 - p)).clip(1e-12).sum(axis=1))
    chosen = np.random.default_rng(0).choice(count, count, p=_DOUBTFUL * doubt / doubt.sum() + (1 - _DOUBTFUL) / count)
    return [x[chosen] for x in samples]
