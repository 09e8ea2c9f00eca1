"""Copies of real samples as the field makes them: with a glitch, at another amplitude, or between two others."""

from collections.abc import Iterator

import numpy as np

from edgekit.inputs.schema import Schema

GLITCHES = ("spiked", "stuck")
_SPIKES = (3, 3e4)  # the least and the most, in standard deviations of the column
_GAINS = (1.5, 4)  # up or down
_STUCK_SHARE = 0.5  # of a window's rows, at least


def _log_uniform(generator: np.random.Generator, ends: tuple[float, float], count: int) -> np.ndarray:
    return np.exp(generator.uniform(np.log(ends[0]), np.log(ends[1]), count))


def probes(samples: np.ndarray, schema: Schema, count: int) -> Iterator[tuple[str, np.ndarray]]:
    """`count` flat rows of each kind, with a name. The cells that change hold float32 values."""
    generator, channels = np.random.default_rng(0), schema.channels
    first, second = (
        samples[generator.permutation(np.resize(np.arange(len(samples)), max(count, len(samples))))[:count]]
        .reshape(count, -1, channels)
        .astype(np.float64)
        for _ in range(2)
    )
    each, steps = np.arange(count), first.shape[1]
    numeric = np.array([c.categories is None and not c.unused for c in schema.columns] or [True] * channels)
    if not numeric.any():
        return
    finite = np.where(np.isfinite(first), first, np.nan).reshape(-1, channels)
    finite[0] = np.nan_to_num(finite[0])  # no column is all empty
    centre, low, high = (reduce(finite, axis=0) for reduce in (np.nanmedian, np.nanmin, np.nanmax))
    spread = np.nanstd(finite, axis=0)
    spread = np.where(spread > 0, spread, np.maximum(np.abs(centre), 1))

    def finished(changed: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            changed = (changed.clip(0, 255) if schema.image else changed).astype(np.float32)
            untouched = changed == first.astype(np.float32)
        return np.where(untouched, first, changed).reshape(count, -1).astype(np.result_type(samples, np.float32))

    spiked, column = first.copy(), generator.choice(np.flatnonzero(numeric), count)
    height = _log_uniform(generator, _SPIKES, count) * generator.choice([-1, 1], count)
    spiked[each, generator.integers(steps, size=count), column] = centre[column] + height * spread[column]
    yield "spiked", finished(spiked)

    stuck, column = first.copy(), generator.choice(np.flatnonzero(numeric), count)
    start = generator.integers(1 + int(steps * (1 - _STUCK_SHARE)), size=count)
    readings = np.stack([first[each, start, column], low[column], high[column], np.zeros(count)])
    reading = readings[generator.integers(0 if steps > 1 else 1, len(readings), count), each]
    stuck[each, :, column] = np.where(np.arange(steps) >= start[:, None], reading[:, None], first[each, :, column])
    yield "stuck", finished(stuck)

    gain = _log_uniform(generator, _GAINS, count) ** generator.choice([-1, 1], count)
    yield "scaled", finished(np.where(numeric, centre + gain[:, None, None] * (first - centre), first))

    share = generator.uniform(0.1, 0.9, (count, 1, 1))
    either = np.where(generator.random(first.shape) < share, second, first)
    with np.errstate(invalid="ignore"):
        blended = first + share * (second - first)
    yield "mixed", finished(np.where(numeric, blended, either))
