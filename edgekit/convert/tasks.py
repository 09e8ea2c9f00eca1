"""Settle what a model's outputs mean, from the model, the options and the labels, and score it on those labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgekit.convert.options import Options
from edgekit.errors import EdgekitError, InputError, listing
from edgekit.formats.bundle import SourceScore
from edgekit.inputs.schema import Label, Task, match_labels, plain_label
from edgekit.ir import ops
from edgekit.ir.pipeline import Pipeline
from edgekit.report.metrics import confusion

_Z = 2.33  # one-sided, 1%
_ENOUGH_TO_TELL = 20  # samples
_CLEAR_KAPPA = 0.3  # which is not called chance, however few the samples
_LEAST_SKILL = 0.05  # of the mean recall, as a share of the way from chance to 1
_STRAY_ANSWERS = 0.2  # the share of a guessed classifier's answers that may be classes which no label names
_CAUSES = (
    "The usual causes are a scaler or encoder that was not passed as --preprocess, columns in another order than in "
    "training, pixels on another scale, and {last}. If it really is no better, pass --allow-chance"
)


@dataclass(frozen=True)
class Settled:
    task: Task
    truth: np.ndarray | None = None  # class indices, or targets
    notes: tuple[str, ...] = ()


def _as_classifier(task: Task, outputs: np.ndarray) -> Task:
    """Scores without a softmax or a sigmoid."""
    if task.classes:
        return task
    if len(task.shapes) > 1 or len(task.shapes[0]) != 1:
        raise EdgekitError(f"a classifier has one output with a score for each class, not the shapes {task.shapes}")
    classes = tuple(range(max(task.size, 2)))
    if outputs.min() < 0 or outputs.max() > 1:
        return Task("logits", task.shapes, classes)
    return Task("probabilities" if task.size > 1 else "sigmoid", task.shapes, classes)


def _spellings(labels: np.ndarray) -> dict[Label, str]:
    return {plain_label(text): text.strip() for text in np.unique(labels.astype(str)).tolist()}


def _are_classes(labels: np.ndarray, task: Task) -> bool:
    """Words, whole numbers or one-hot rows, as opposed to measurements."""
    if labels.size == len(labels):
        return not any(isinstance(label, float) for label in _spellings(labels))
    one_hot = labels.shape[1:] == (task.size,) and labels.dtype.kind in "biuf" and np.isin(labels, (0, 1)).all()
    return bool(one_hot and (labels.sum(axis=1) == 1).all())


def _named_by_labels(task: Task, labels: np.ndarray) -> Task:
    """Sorted order is that of Keras' and scikit-learn's loaders."""
    spellings = _spellings(labels)
    if labels.size != len(labels) or (match_labels(list(spellings), task.classes) >= 0).all():
        return task
    numeric = not any(isinstance(label, str) for label in spellings)
    names = sorted(spellings if numeric else spellings.values())
    if len(names) != len(task.classes):
        raise InputError(
            f"the data has {len(names)} labels ({listing(names, 8)}) and the model {len(task.classes)} classes; "
            "name them, in the model's order, with --classes, or pass --task regressor if its outputs are values"
        )
    return replace(task, classes=tuple(names))


def _likelier_order(task: Task, counts: np.ndarray) -> str:
    """An order of the classes under which those that move are clearly right far more often; empty if there is none."""
    from scipy.optimize import linear_sum_assignment

    _, best = linear_sum_assignment((counts + np.eye(len(counts)) / 2).T, maximize=True)
    moved = np.flatnonzero(best != np.arange(len(best)))
    then, now = counts[best[moved], moved].sum(), counts[moved, moved].sum()
    if then <= 3 * now or then - now <= _Z * math.sqrt(then + now):
        return ""
    return ",".join(str(task.classes[i]) if counts[i].any() else "?" for i in best)


def _at_chance(task: Task, outputs: np.ndarray, truth: np.ndarray, counts: np.ndarray) -> bool:
    """Whether neither its labels nor its probabilities tell more than the classes' shares would."""
    actual, called, present = counts.sum(axis=1) / len(truth), counts.sum(axis=0) / len(truth), counts.any(axis=1)
    if len(truth) < _ENOUGH_TO_TELL or present.sum() < 2:
        return False
    brier = np.mean(np.sum((task.probabilities(outputs) - np.eye(len(counts))[truth]) ** 2, axis=1))
    if brier < 0.99 * (1 - actual @ actual):
        return False
    luck = actual @ called
    kappa = (counts.trace() / len(truth) - luck) / (1 - luck)  # Cohen's, and its standard error under chance
    variance = float(luck + luck**2 - (actual * called) @ (actual + called)) / len(truth)
    error = math.sqrt(max(variance, 0)) / (1 - luck)
    recall, chance = (counts.diagonal()[present] / counts.sum(axis=1)[present]).mean(), 1 / present.sum()
    return bool(kappa < min(_Z * error, _CLEAR_KAPPA) or recall - chance < _LEAST_SKILL * (1 - chance))


def score(task: Task, outputs: np.ndarray, truth: np.ndarray | None) -> SourceScore | None:
    if truth is None:
        return None
    if task.classes:
        return SourceScore("accuracy", float(np.mean(task.decide(outputs) == truth)), len(truth))
    variance = truth.var(axis=0).mean()
    return SourceScore("r2", float(1 - np.mean((outputs - truth) ** 2) / variance), len(truth)) if variance else None


def _check_classifier(task: Task, outputs: np.ndarray, truth: np.ndarray, guessed: bool, options: Options) -> None:
    counts = confusion(truth, task.decide(outputs), len(task.classes))
    accuracy, order = counts.trace() / len(truth), _likelier_order(task, counts)
    at_chance, strays = _at_chance(task, outputs, truth, counts), counts[:, ~counts.any(axis=1)].sum() / len(truth)
    if guessed and (order or at_chance or strays > _STRAY_ANSWERS):
        raise InputError(
            f"the network ends in no softmax, and read as a classifier it gets {accuracy:.1%} of the labels right. "
            "Pass --task regressor if its outputs are values, as an autoencoder's are, or --task classifier"
            + (f" --classes {order}" if order else "")
        )
    if options.allow_chance:
        return
    if order:
        raise InputError(
            f"the model's classes are not in the order {listing(task.classes, 12)}; it looks like --classes {order}"
            + (", where ? is a class that the data lacks" if "?" in order.split(",") else "")
        )
    if at_chance:
        causes = _CAUSES.format(last="classes in another order (--classes)")
        raise InputError(f"the source itself is no better than chance on the data: accuracy {accuracy:.1%}. {causes}")


def _as_regressor(task: Task, outputs: np.ndarray, labels: np.ndarray, may_classify: bool, options: Options) -> Settled:
    hint = "; if its output is the score of a class, pass --task classifier" if may_classify else ""
    try:
        truth = task.truth(labels)
    except InputError as error:
        if may_classify:
            raise InputError(f"{error}{hint}, or else --task regressor") from None
        return Settled(task, notes=(f"The labels were not used: {error}.",))
    found = score(task, outputs, truth)
    if found and not found.value > 0 and len(truth) >= _ENOUGH_TO_TELL and not options.allow_chance:
        causes = _CAUSES.format(last="targets that were scaled for training")
        raise InputError(f"the source itself is no better than the targets' mean: R2 {found.value:.3g}. {causes}{hint}")
    return Settled(task, truth)


def settle(
    pipeline: Pipeline, outputs: np.ndarray, labels: np.ndarray | None, names: Sequence[Label] | None, options: Options
) -> Settled:
    """The task of an estimator and of a vote is fixed. A network's is only what its last layer suggests."""
    ends_in_network = [isinstance(member.nodes[-1].op, ops.Network | ops.External) for member in pipeline.members]
    task, fixed = pipeline.task, ends_in_network != [True]
    asked = "classifier" if names and options.task == "auto" else options.task
    if fixed and asked not in ("auto", "classifier" if task.classes else "regressor"):
        raise EdgekitError(f"this model is a {'classifier' if task.classes else 'regressor'}, and cannot be a {asked}")
    guessed, free = False, not fixed and asked == "auto" and labels is not None
    classlike = free and labels is not None and _are_classes(labels, task)
    one_vector = len(task.shapes) == 1 and len(task.shapes[0]) == 1
    if asked == "regressor" or (free and task.kind == "sigmoid" and not classlike):
        task = Task("values", task.shapes)
    elif asked == "classifier" or (guessed := classlike and not task.classes and one_vector and task.size > 1):
        task = _as_classifier(task, outputs)
    if names:
        if len(set(names)) != len(names) or len(names) != len(task.classes):
            raise InputError(f"--classes needs {len(task.classes)} different names, one for each class of the model")
        task = replace(task, classes=tuple(names))
    if labels is None:
        return Settled(task)
    if not task.classes:
        return _as_regressor(task, outputs, labels, classlike and one_vector and len(_spellings(labels)) == 2, options)
    if not names and all(ends_in_network):
        task = _named_by_labels(task, labels)
    _check_classifier(task, outputs, truth := task.truth(labels), guessed, options)
    return Settled(task, truth)
