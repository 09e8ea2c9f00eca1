"""Synthetic samples: in the range that the preprocessing expects, and on the trees' thresholds."""

import numpy as np

from edgekit.formats.preprocessing import Feature, Preprocessing
from edgekit.formats.trees import Ensemble

_LOGARITHMS = {"log1p": np.expm1, "arcsinh": np.sinh}
_INVERSES = {"subtract": np.add, "divide": np.multiply, "multiply": np.divide, "add": np.subtract}


def _raw_values(feature: Feature, wanted: np.ndarray) -> np.ndarray:
    """Raw values that bring a feature to about `wanted`, or that are its categories."""
    for step in reversed(feature.steps):
        if step.operation in _INVERSES:
            wanted = _INVERSES[step.operation](wanted, step.constants[0])
        elif step.operation in _LOGARITHMS:
            # Two logarithms can differ in the last bit, so nothing is promised on the threshold itself.
            wanted = _LOGARITHMS[step.operation](wanted + 1e-4 * (1 + np.abs(wanted)))
        elif step.operation in ("equals", "require_known", "lookup"):
            wanted = np.array(step.constants[2 * (step.operation == "lookup") :])
        elif step.operation == "is_missing":
            wanted = np.empty(0)
    return wanted[np.abs(wanted) < 1e30]


def _split_values(trees: Ensemble, feature: int) -> np.ndarray:
    own = (trees.left >= 0) & (trees.feature == feature)
    if (trees.category_set[own] >= 0).any():
        return np.arange(trees.category_sets.shape[1] + 1.0)
    bars = np.unique(trees.threshold[own])
    return np.concatenate([np.nextafter(bars, -np.inf), bars, np.nextafter(bars, np.inf)]).astype(float)


def probe_rows(preprocessing: Preprocessing, trees: Ensemble | None, count: int) -> np.ndarray:
    """float64 rows. For trees, one in ten has a missing value, which the pipeline may refuse."""
    generator = np.random.default_rng(0)
    pools: list[list[np.ndarray]] = [[np.empty(0)] for _ in range(preprocessing.width)]
    with np.errstate(all="ignore"):
        for i, feature in enumerate(preprocessing.features):
            wanted = _split_values(trees, i) if trees else generator.standard_normal(count)
            pools[feature.source].append(_raw_values(feature, wanted if len(wanted) else np.zeros(1)))
    columns = (np.concatenate(pool) for pool in pools)
    rows = np.column_stack([generator.choice(c, count) if len(c) else np.zeros(count) for c in columns])
    if trees:
        gaps = np.arange(0, count, 10)
        rows[gaps, generator.integers(preprocessing.width, size=len(gaps))] = np.nan
    return rows
