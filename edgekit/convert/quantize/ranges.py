"""How far each tensor's values spread, and what follows for its int8 range and for the scale of its channels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

Key = TypeVar("Key")
_DRAWN = 100_000
_HEADROOM = 1.25  # for samples that calibration has not seen
_MOST_GAIN = 16
_UNEVEN = 3
_NOISE_KEPT = 0.25  # of all the rounding noise, in a mixed form


@dataclass(frozen=True)
class Spread:
    low: np.ndarray  # of each channel, and never above zero
    high: np.ndarray
    drawn: np.ndarray

    @property
    def extremes(self) -> tuple[float, float]:
        return float(self.low.min()), float(self.high.max())

    def clipped(self) -> tuple[float, float]:
        """The range with the least squared error, which gives up a rare outlier to keep the common values fine."""
        low, high = self.extremes

        def error(share: float) -> float:
            step = share * (high - low) / 255 + 1e-20
            stored = np.clip(np.rint(self.drawn / step) * step, share * low, share * high)
            return float(np.mean((stored - self.drawn) ** 2))

        share = min(np.geomspace(1, 0.1, 25).tolist(), key=error)
        return share * low, share * high

    def gains(self) -> np.ndarray:
        """For cross-layer equalization, in which one layer amplifies its faint channels and the next undoes it.

        None grows past the loudest, so a ReLU6 clips only what lies well beyond the calibration data.
        """
        reach = np.maximum(self.high, -self.low)
        return np.clip(reach.max() / (_HEADROOM * reach + 1e-20), 1, _MOST_GAIN)


def spreads(samples: Iterable[Mapping[Key, np.ndarray]], count: int) -> dict[Key, Spread]:
    """From the tensors' values on each of `count` samples."""
    generator, share = np.random.default_rng(0), _DRAWN // count
    found: dict[Key, list[tuple[np.ndarray, ...]]] = {}
    for seen in samples:
        for key, x in seen.items():
            rows = x.reshape(-1, x.shape[-1] if x.ndim else 1)
            drawn = rows.ravel() if x.size <= share else generator.choice(rows.ravel(), share)
            found.setdefault(key, []).append((rows.min(axis=0, initial=0), rows.max(axis=0, initial=0), drawn))
    columns = {key: zip(*records, strict=True) for key, records in found.items()}
    return {
        key: Spread(np.stack(lows).min(axis=0), np.stack(highs).max(axis=0), np.concatenate(drawn))
        for key, (lows, highs, drawn) in columns.items()
    }


def quietest(noise: np.ndarray) -> np.ndarray:
    """Of tensors whose rounding disturbs the outputs this much, the indices of those that a mixed form rounds."""
    return np.argsort(noise)[np.cumsum(np.sort(noise)) <= _NOISE_KEPT * noise.sum()]


def input_gains(matrix: np.ndarray) -> np.ndarray | None:
    """Where a normalization was folded into a dense layer, its inputs weigh very differently, and int8 loses the small
    weights. These factors take that scale out again. They are whole numbers, which int8 holds exactly."""
    sizes = np.sqrt(np.mean(matrix**2, axis=1))
    return np.ceil(255 * sizes / sizes.max()).clip(1, 255) if sizes.max() > _UNEVEN * np.median(sizes) else None
