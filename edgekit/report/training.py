"""The report of a training run."""

from typing import Any

import numpy as np

from edgekit.report import pages
from edgekit.report.charts import Axis, Series, chart
from edgekit.report.metrics import curves


def page(name: str, metrics: dict[str, Any], score: np.ndarray | None, truth: np.ndarray | None) -> str:
    """`score` is the probability of the second class on the test set."""
    charts = []
    if score is not None and truth is not None and 0 < truth.sum() < len(truth):
        alarms, recall, precision = curves(score, truth == 1)
        roc = Series("", np.r_[0, alarms], np.r_[0, recall])
        charts.append(chart("ROC, test set", Axis("False-positive rate"), Axis("Recall"), [roc]))
        charts.append(
            chart("Precision and recall, test set", Axis("Recall"), Axis("Precision"), [Series("", recall, precision)])
        )
    if history := metrics.get("history"):
        epochs = np.arange(1, len(history["loss"]) + 1)
        lines = [Series(text, epochs, history[key]) for text, key in (("training", "loss"), ("validation", "val_loss"))]
        charts.append(chart("Learning", Axis("Epoch or round"), Axis("Loss"), lines))
    return pages.render("training", name=name, metrics=metrics, charts=charts)
