"""The report of a training run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgekit.report import pages
from edgekit.report.charts import Axis, Series, chart
from edgekit.report.metrics import curves


def _roc(name: str, score: np.ndarray, positive: np.ndarray) -> Series:
    alarms, recall, _ = curves(score, positive)
    return Series(name, np.r_[0, alarms], np.r_[0, recall])


def binary_curves(score: np.ndarray, truth: np.ndarray) -> list[dict[str, Any]]:
    """`score` is the probability of the second class on the test set."""
    if not 0 < truth.sum() < len(truth):
        return []
    _, recall, precision = curves(score, truth == 1)
    return [
        chart("ROC, test set", Axis("False-positive rate"), Axis("Recall"), [_roc("", score, truth == 1)]),
        chart("Precision and recall, test set", Axis("Recall"), Axis("Precision"), [Series("", recall, precision)]),
    ]


def class_curves(name: str, classes: Sequence[Any], probabilities: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    lines = [_roc(str(classes[i]), probabilities[:, i], truth == i) for i in np.unique(truth)]
    return chart(f"{name}: ROC of each class, test set", Axis("False-positive rate"), Axis("Recall"), lines)


def learning_curve(title: str, history: dict[str, list[float]]) -> dict[str, Any]:
    epochs = np.arange(1, len(history["loss"]) + 1)
    lines = [Series(text, epochs, history[key]) for text, key in (("training", "loss"), ("validation", "val_loss"))]
    return chart(title, Axis("Epoch or round"), Axis("Loss"), lines)


def page(name: str, metrics: dict[str, Any], charts: Sequence[dict[str, Any]]) -> str:
    learning = [learning_curve("Learning", metrics["history"])] if metrics.get("history") else []
    return pages.render("training", name=name, metrics=metrics, charts=[*charts, *learning])
