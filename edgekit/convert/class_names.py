"""A network's outputs have no names, so its classes come from the labels or from `--classes`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgekit.errors import InputError, listing
from edgekit.formats.schema import Label, Task, match_labels, plain_label
from edgekit.report.metrics import confusion

_CLEARLY_BETTER = 0.2  # mean recall that another order must gain before the sorted one is doubted


def _as_classifier(task: Task, outputs: np.ndarray) -> Task:
    """Scores without a softmax, which only their labels show to be classes."""
    if task.classes or len(task.shapes) > 1 or len(task.shapes[0]) != 1 or task.size < 2:
        return task
    kind = "probabilities" if outputs.min() >= 0 and outputs.max() <= 1 else "logits"
    return Task(kind, task.shapes, tuple(range(task.size)))  # type: ignore[arg-type]


def name_classes(task: Task, outputs: np.ndarray, labels: np.ndarray | None, given: Sequence[Label] | None) -> Task:
    if given:
        task = _as_classifier(task, outputs)
        if len(set(given)) != len(given) or len(given) != len(task.classes):
            raise InputError(f"--classes needs {len(task.classes)} different names, one for each class of the model")
        return replace(task, classes=tuple(given))
    if labels is None or labels.size != len(labels):
        return task
    task = _as_classifier(task, outputs)
    spellings = {plain_label(text): text.strip() for text in np.unique(labels.astype(str)).tolist()}
    if not task.classes or (match_labels(list(spellings), task.classes) >= 0).all():
        return task
    if task.kind == "sigmoid" and any(isinstance(label, float) for label in spellings):
        return Task("values", task.shapes)  # a regressor between 0 and 1
    numeric = not any(isinstance(label, str) for label in spellings)
    names = sorted(spellings if numeric else spellings.values())
    if len(names) != len(task.classes):
        raise InputError(
            f"the data has {len(names)} labels ({listing(names, 8)}) and the model {len(task.classes)} classes; "
            "name them, in the model's order, with --classes"
        )
    task = replace(task, classes=tuple(names))
    _check_order(task, outputs, labels)
    return task


def _check_order(task: Task, outputs: np.ndarray, labels: np.ndarray) -> None:
    """Sorted order is that of Keras' and scikit-learn's loaders, but a mapping by hand may be any."""
    from scipy.optimize import linear_sum_assignment

    counts = confusion(task.truth(labels), task.decide(outputs), len(task.classes))
    recall = counts / counts.sum(axis=1, keepdims=True)
    _, best = linear_sum_assignment(recall.T, maximize=True)
    if recall[best, np.arange(len(best))].mean() > recall.diagonal().mean() + _CLEARLY_BETTER:
        likely = ",".join(str(task.classes[i]) for i in best)
        raise InputError(f"the model's outputs are not in the labels' sorted order; it looks like --classes {likely}")
