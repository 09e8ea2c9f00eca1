"""The samples that a network's integer ranges are calibrated on, and the limits beyond which it gives no answer."""

import math
from dataclasses import dataclass

import numpy as np

from edgekit.convert.ir import Graph
from edgekit.convert.subject import Subject
from edgekit.inputs.schema import split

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
    return [end if np.count_nonzero(own == end) > often else beyond for own, end, beyond in sides]


def _stretched(x: np.ndarray, centre: np.ndarray, walls: list[float]) -> np.ndarray:
    return (centre + _HEADROOM * (x - centre)).clip(*walls).astype(np.float32)


def _of_network(graph: Graph, calibrating: np.ndarray, checking: np.ndarray) -> Calibration:
    """The ranges cover the check samples' extremes too, so a fresh sample lies beyond them only if it is further out
    than all of those."""
    shapes, count = [x.shape for x in graph.inputs], np.clip(_WORK // (graph.multiply_adds + 1), *_SAMPLES)
    samples, others = split(calibrating[:: math.ceil(len(calibrating) / count)], shapes), split(checking, shapes)
    if graph.nodes is None and any(x.ndim < 4 and (x == np.rint(x)).all() for x in samples):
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
            np.concatenate([x, _stretched(x[copied], centre, own)])
            for x, centre, own in zip(samples, centres, walls, strict=True)
        ]
    return Calibration(samples, tuple((min(float(x.min()), 0.0), max(float(x.max()), 0.0)) for x in samples))


def network_inputs(subject: Subject, rows: np.ndarray) -> list[np.ndarray]:
    """Flat, for each network."""
    members = [member for member in subject.pipeline.members if member.graph]
    if not any(member.preprocessing for member in members):
        return [rows.astype(np.float32, copy=False)] * len(members)
    return [inputs for inputs, _ in subject.screen.runner.trace(rows, subject.samples.narrow)]


def calibrations(subject: Subject) -> list[Calibration]:
    calibrating, checking = (network_inputs(subject, x) for x in (subject.evidence.calibration, subject.evidence.check))
    return list(map(_of_network, subject.pipeline.graphs, calibrating, checking))
