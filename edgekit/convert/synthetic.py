"""Synthetic samples: in the range that the preprocessing expects, and on the trees' thresholds."""

import math

import numpy as np

from edgekit.inputs.schema import join
from edgekit.ir import ops
from edgekit.ir.columns import Preprocessing, raw_values
from edgekit.ir.pipeline import Pipeline, fronts
from edgekit.ir.trees import Ensemble

_RANDOM_VALUES = 5_000_000


def _split_values(trees: Ensemble, feature: int) -> np.ndarray:
    splits = (trees.left >= 0) & (trees.feature == feature)
    if (trees.category_set[splits] >= 0).any():
        return np.arange(trees.category_sets.shape[1] + 1.0)
    bars = np.unique(trees.threshold[splits])
    return np.concatenate([np.nextafter(bars, -np.inf), bars, np.nextafter(bars, np.inf)]).astype(float)


def probe_rows(preprocessing: Preprocessing, trees: Ensemble | None, count: int) -> np.ndarray:
    """float64 rows. For trees, one in ten has a missing value, which the pipeline may refuse."""
    generator = np.random.default_rng(0)
    pools: list[list[np.ndarray]] = [[np.empty(0)] for _ in range(preprocessing.width)]
    with np.errstate(all="ignore"):
        for i, feature in enumerate(preprocessing.features):
            wanted = _split_values(trees, i) if trees else generator.standard_normal(count)
            pools[feature.source].append(raw_values(feature, wanted if len(wanted) else np.zeros(1)))
    columns = (np.concatenate(pool) for pool in pools)
    rows = np.column_stack([generator.choice(c, count) if len(c) else np.zeros(count) for c in columns])
    if trees:
        gaps = np.arange(0, count, 10)
        rows[gaps, generator.integers(preprocessing.width, size=len(gaps))] = np.nan
    return rows


def synthetic_samples(pipeline: Pipeline) -> np.ndarray:
    schema, first = pipeline.schema, pipeline.members[0]
    count = max(8, min(1000, _RANDOM_VALUES // schema.size))
    front = fronts(first)[0]
    if not first.networks:
        return probe_rows(front, next((op.ensemble for op in first.ops_of(ops.Trees)), None), count)
    if not front.only_casts:
        return probe_rows(front, None, count * schema.size // front.width).reshape(count, -1)
    generator = np.random.default_rng(0)
    if schema.image:
        return generator.uniform(0, 255, (count, schema.size)).astype(np.float32)
    if schema.quantization:  # from faint to loud, since loud inputs alone would saturate the outputs
        noise = [
            generator.normal(size=(count, math.prod(shape))) * generator.uniform(2, 50, (count, 1))
            for shape in schema.shapes
        ]
        scaled = zip(noise, schema.quantization, strict=True)
        return join(
            [(np.clip(np.rint(x) + zero / 2, -128, 127).round() - zero) * scale for x, (scale, zero) in scaled]
        ).astype(np.float32)
    return generator.standard_normal((count, schema.size), np.float32)


def typical_samples(real: np.ndarray, channels: int, count: int, reach: float) -> np.ndarray:
    """Each value is drawn on its own from its column's quantiles within `reach` of the median, so none is a row."""
    columns = real.reshape(-1, channels)[:: max(1, real.size // _RANDOM_VALUES)]
    columns = np.where(np.isfinite(columns), columns, np.nan)
    columns[0] = np.nan_to_num(columns[0])
    quantiles = np.nanquantile(columns, 0.5 + reach * np.linspace(-1, 1, 9), axis=0, method="nearest")
    picks = np.random.default_rng(0).integers(len(quantiles), size=(count * real.shape[1] // channels, channels))
    return np.take_along_axis(quantiles, picks, axis=0).reshape(count, -1)
