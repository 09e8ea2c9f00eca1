"""Metrics in NumPy alone, so that a device computes them exactly as training does."""

import math
from typing import Any

import numpy as np

from edgekit.inputs.schema import Task

_Z = 1.959964  # 95%


def wilson(hits: int, count: int) -> tuple[float, float]:
    """The 95% interval of a proportion."""
    if not count:
        return 0.0, 1.0
    centre = (hits + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def mean_interval(values: np.ndarray) -> tuple[float, float]:
    half = _Z * float(values.std()) / math.sqrt(len(values))
    return float(values.mean()) - half, float(values.mean()) + half


def roc_auc(score: np.ndarray, positive: np.ndarray) -> float | None:
    """The chance that a positive outscores a negative; None without both."""
    negatives = np.sort(score[~positive])
    if not len(negatives) or not positive.any():
        return None
    below = np.searchsorted(negatives, score[positive], "left") + np.searchsorted(negatives, score[positive], "right")
    return float(below.mean() / 2 / len(negatives))


def confusion(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Rows are true classes."""
    return np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes)


def curves(score: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """False-positive rate, recall and precision at each distinct score, from the highest down."""
    order = np.argsort(-score, kind="stable")
    last = np.flatnonzero(np.r_[np.diff(score[order]) != 0, True])
    hits = np.cumsum(positive[order])[last]
    return (last + 1 - hits) / max((~positive).sum(), 1), hits / max(positive.sum(), 1), hits / (last + 1)


def _binary(matrix: np.ndarray, score: np.ndarray, positive: np.ndarray) -> dict[str, float | None]:
    (tn, fp), (fn, tp) = matrix.tolist()
    spread = math.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
    _, recall, precision = curves(score, positive)
    return {
        "pr_auc": float(np.diff(recall, prepend=0) @ precision) if tp + fn else None,
        "mcc": (tp * tn - fp * fn) / spread if spread else 0.0,
        "fpr": fp / (fp + tn) if fp + tn else None,
        "fnr": fn / (fn + tp) if fn + tp else None,
    }


def scores(task: Task, outputs: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    """With two classes, precision, recall, F1 and ROC-AUC are the second's; with more, means over classes."""
    if not task.classes:
        errors = outputs - truth
        variance = truth.var(axis=0).mean()
        squared = float(np.mean(errors**2))
        r2 = float(1 - squared / variance) if variance else None
        return {"samples": len(truth), "rmse": math.sqrt(squared), "mae": float(np.abs(errors).mean()), "r2": r2}
    matrix = confusion(truth, task.decide(outputs), len(task.classes))
    hits, actual, predicted = matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0)
    counted = [1] if len(task.classes) == 2 else np.flatnonzero(actual + predicted).tolist()
    probabilities = task.probabilities(outputs)
    areas = [area for c in counted if (area := roc_auc(probabilities[:, c], truth == c)) is not None]
    binary = _binary(matrix, probabilities[:, 1], truth == 1) if len(task.classes) == 2 else {}
    return {
        "samples": len(truth),
        "accuracy": float(hits.sum() / len(truth)),
        "precision": float((hits / np.maximum(predicted, 1))[counted].mean()),
        "recall": float((hits / np.maximum(actual, 1))[counted].mean()),
        "f1": float((2 * hits / np.maximum(actual + predicted, 1))[counted].mean()),
        "roc_auc": float(np.mean(areas)) if areas else None,
        **binary,
        "classes": list(task.classes),
        "confusion": matrix.tolist(),
    }


def with_intervals(result: dict[str, Any]) -> dict[str, Any]:
    """`scores`, with the accuracy and each class's recall as (value, low, high) at 95%."""
    matrix = np.array(result["confusion"])
    counts = [(matrix.trace(), matrix.sum()), *zip(matrix.diagonal(), matrix.sum(axis=1), strict=True)]
    accuracy, *recalls = ([float(hits / max(n, 1)), *wilson(int(hits), int(n))] for hits, n in counts)
    return result | {"intervals": {"accuracy": accuracy, "recall": recalls}}
