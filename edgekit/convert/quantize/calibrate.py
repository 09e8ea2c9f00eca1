"""The samples that a network's integer ranges are calibrated on, and the limits beyond which it gives no answer."""

import math
from dataclasses import dataclass

import numpy as np

from edgekit.convert.source import Source
from edgekit.inputs.schema import split
from edgekit.ir import ops
from edgekit.ir.pipeline import fronts

_SAMPLES = (48, 300)  # the least and the most
_WORK = 300 * 10**9  # multiply-adds, beyond which a large network gets fewer samples
_HEADROOM = 1.2  # for fresh samples that go a little further than any so far
_STRETCHED = 30  # samples that carry the headroom through the inner layers
_AT_A_WALL = 0.01  # where this share of the samples reaches the same extreme, none will go beyond it


@dataclass(frozen=True)
class Calibration:
    samples: list[np.ndarray]  # for each input
    limits: tuple[tuple[float, ...], ...]


def _peaks(x: np.ndarray) -> np.ndarray:
    """Each sample's lowest and highest value."""
    flat = x.reshape(len(x), -1)
    return np.stack([flat.min(axis=1), flat.max(axis=1)])


def _walls(peaks: np.ndarray) -> list[float]:
    """Extremes that no sample will pass, such as black, white or a clip; infinite where there is none."""
    often = max(2, _AT_A_WALL * peaks.shape[1])
    sides = ((peaks[0], peaks[0].min(), -np.inf), (peaks[1], peaks[1].max(), np.inf))
    return [end if np.count_nonzero(ends == end) > often else beyond for ends, end, beyond in sides]


def _stretched(x: np.ndarray, centre: np.ndarray, walls: list[float]) -> np.ndarray:
    return (centre + _HEADROOM * (x - centre)).clip(*walls).astype(np.float32)


def _of_network(network: ops.Network | ops.External, calibrating: np.ndarray, checking: np.ndarray) -> Calibration:
    """The ranges cover the check samples' extremes too, so a fresh sample lies beyond them only if it is further out
    than all of those."""
    work = network.body.multiply_adds if isinstance(network, ops.Network) else 0
    shapes, count = [x.shape for x in network.inputs], np.clip(_WORK // (work + 1), *_SAMPLES)
    samples, others = split(calibrating[:: math.ceil(len(calibrating) / count)], shapes), split(checking, shapes)
    if isinstance(network, ops.External) and any(x.ndim < 4 and (x == np.rint(x)).all() for x in samples):
        return Calibration(samples, ())  # perhaps indices, which have no range and must not be stretched

    def extremes(parts: list[np.ndarray]) -> list[int]:
        return [int(at) for lows, highs in map(_peaks, parts) for at in (lows.argmin(), highs.argmax())]

    outermost = extremes(others)
    samples = [np.concatenate([x, other[outermost]]) for x, other in zip(samples, others, strict=True)]
    walls = [_walls(_peaks(other)) for other in others]
    if not np.isfinite(walls).all():
        copied = [*range(min(_STRETCHED, len(samples[0]))), *extremes(samples)]
        centres = (x.reshape(-1, x.shape[-1] if x.ndim > 1 else 1).mean(axis=0) for x in samples)
        samples = [
            np.concatenate([x, _stretched(x[copied], centre, bounds)])
            for x, centre, bounds in zip(samples, centres, walls, strict=True)
        ]
    return Calibration(samples, tuple((min(float(x.min()), 0.0), max(float(x.max()), 0.0)) for x in samples))


def network_inputs(source: Source, rows: np.ndarray) -> list[np.ndarray]:
    """Flat, for each network. Pixels that nothing changes stay bytes."""
    steps = [front for member in source.pipeline.members if member.networks for front in fronts(member)]
    if all(front.only_casts for front in steps):
        return [rows.astype(np.float32) if rows.dtype == np.float64 else rows] * len(source.pipeline.networks)
    return [inputs for inputs, _ in source.screen.runner.trace(rows, source.samples.narrow)]


def calibrations(source: Source) -> list[Calibration]:
    calibrating, checking = (network_inputs(source, x) for x in (source.data.calibration, source.data.check))
    return list(map(_of_network, source.pipeline.networks, calibrating, checking))
