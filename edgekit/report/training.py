"""The page that reports a training run, and its charts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgekit.report import pages
from edgekit.report.charts import Axis, Chart, Series, chart
from edgekit.report.metrics import curves
from edgekit.report.tables import Section


def _roc(name: str, score: np.ndarray, positive: np.ndarray) -> Series:
    fpr, recall, _ = curves(score, positive)
    return Series(name, np.r_[0, fpr], np.r_[0, recall])


def binary_curves(score: np.ndarray, truth: np.ndarray) -> list[Chart]:
    """`score` is the probability of the second class on the test set."""
    if not 0 < truth.sum() < len(truth):
        return []
    _, recall, precision = curves(score, truth == 1)
    return [
        chart("ROC, test set", Axis("False-positive rate"), Axis("Recall"), [_roc("", score, truth == 1)]),
        chart("Precision and recall, test set", Axis("Recall"), Axis("Precision"), [Series("", recall, precision)]),
    ]


def class_curves(name: str, classes: Sequence[object], probabilities: np.ndarray, truth: np.ndarray) -> Chart:
    lines = [_roc(str(classes[i]), probabilities[:, i], truth == i) for i in np.unique(truth)]
    return chart(f"{name}: ROC of each class, test set", Axis("False-positive rate"), Axis("Recall"), lines)


def learning_curve(title: str, history: dict[str, list[float]]) -> Chart:
    epochs = np.arange(1, len(history["loss"]) + 1)
    lines = [Series("training", epochs, history["loss"]), Series("validation", epochs, history["val_loss"])]
    return chart(title, Axis("Epoch or round"), Axis("Loss"), lines)


def page(name: str, metrics: dict[str, Any], sections: Sequence[Section], charts: Sequence[Chart]) -> str:
    learning = [learning_curve("Learning", metrics["history"])] if metrics.get("history") else []
    return pages.render("training", name=name, metrics=metrics, sections=sections, charts=[*charts, *learning])
