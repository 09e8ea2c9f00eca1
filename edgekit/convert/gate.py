"""The fidelity gate: compare a candidate's answers with the source's."""

from collections.abc import Sequence

import numpy as np

from edgekit.convert.options import Options
from edgekit.formats.bundle import Figure
from edgekit.formats.schema import Shape, Task, split
from edgekit.report.metrics import mean_interval, wilson
from edgekit.report.words import AGREEMENT

REFUSALS = "samples without an answer"
_FREE_SAMPLES = 2  # a drop in accuracy or recall of this many samples is noise, whatever its share
_MIN_MINORITY = 10
_RESOLUTION = 4 * float(np.finfo(np.float32).eps)  # two correct float32 programs differ by this much


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def _at_most(name: str, value: float, options: Options, option: str, samples: int, *interval: float) -> Figure:
    value, limit = float(np.nan_to_num(value, nan=1e30, posinf=1e30)), getattr(options, option)
    return Figure(name, value, limit, value <= limit, _flag(option), interval, samples)


def refusals(refused: np.ndarray) -> list[Figure]:
    count = int(refused.sum())
    return [Figure(REFUSALS, count, 0, False, samples=len(refused))] if count else []


def exact(name: str, expected: np.ndarray, found: np.ndarray, options: Options) -> Figure:
    """A wrong leaf or a wrong step shows far above the rounding of a link function, which is all this allows."""
    error = np.abs(found - expected) / np.maximum(np.abs(expected), np.abs(expected).mean() + 1e-30)
    return _at_most(f"{name} error", error.max(), options, "max_tree_error", len(expected))


def float_network(name: str, shapes: list[Shape], expected: np.ndarray, found: np.ndarray, options: Options) -> Figure:
    errors = [
        max(np.abs(b - a).max() - _RESOLUTION * np.abs(a).max(), 0) / max(np.ptp(a), 1e-30)
        for a, b in zip(split(expected.astype(float), shapes), split(found, shapes), strict=True)
    ]
    return _at_most(f"{name} error", np.max(errors), options, "max_float_error", len(expected))


def values(task: Task, expected: np.ndarray, found: np.ndarray, options: Options) -> Figure:
    """Each output is judged against its own spread over the samples, so that a large one hides no small one."""
    errors = [
        np.sqrt(np.mean((b - a) ** 2)) / max(np.sqrt(a.var(axis=0).mean()), _RESOLUTION * np.abs(a).max(), 1e-30)
        for a, b in zip(split(expected.astype(float), task.shapes), split(found, task.shapes), strict=True)
    ]
    return _at_most("RMS error", np.max(errors), options, "max_rms_error", len(expected))


def labels(
    task: Task,
    expected: np.ndarray,
    found: np.ndarray,
    truth: np.ndarray | None,
    options: Options,
    families: np.ndarray | None = None,
) -> list[Figure]:
    theirs, ours = task.decide(expected), task.decide(found)
    same = (theirs == ours)[task.margins(expected) > options.near_tie]
    share = float(same.mean()) if len(same) else 1.0
    interval = wilson(int(same.sum()), len(same))
    errors = np.abs(task.probabilities(found) - task.probabilities(expected)).mean(axis=1)
    figures = [
        Figure(
            AGREEMENT,
            share,
            options.min_agreement,
            share >= options.min_agreement,
            _flag("min_agreement"),
            interval,
            len(same),
        ),
        _at_most(
            "probability error", errors.mean(), options, "max_probability_error", len(errors), *mean_interval(errors)
        ),
    ]
    if truth is not None:
        lost = (theirs == truth).astype(float) - (ours == truth)
        figures.append(_drop("accuracy drop", lost, options, "max_accuracy_drop"))
        groups = {task.classes[index]: truth == index for index in np.unique(truth).tolist()}
        if families is not None:
            groups |= {name: families == name for name in np.unique(families[truth > 0]).tolist()}
        figures += [
            _drop(f"recall drop of {n!r}", lost[rows], options, "max_recall_drop") for n, rows in groups.items()
        ]
        if task.max_fpr is not None and len(alarms := ours[truth == 0]):
            rate, interval = float(alarms.mean()), wilson(int(alarms.sum()), len(alarms))
            figures.append(
                Figure("false-positive rate", rate, task.max_fpr, rate <= task.max_fpr, "", interval, len(alarms))
            )
    return figures


def _drop(name: str, lost: np.ndarray, options: Options, option: str) -> Figure:
    limit = getattr(options, option)
    passed = bool(lost.mean() <= limit or lost.sum() <= _FREE_SAMPLES)
    return Figure(name, float(lost.mean()), limit, passed, _flag(option), mean_interval(lost), len(lost))


def too_weak(task: Task, expected: np.ndarray, options: Options) -> str:
    """Why these check samples could not expose a bad quantization; empty if they could."""
    if len(expected) < options.min_check_samples:
        return f"quantizing needs {options.min_check_samples} check samples and there are {len(expected)}"
    if task.classes and options.min_check_samples:
        clear = task.decide(expected)[task.margins(expected) > options.near_tie]
        minority = len(clear) - np.bincount(clear, minlength=1).max()
        if minority < _MIN_MINORITY or minority <= (1 - options.min_agreement) * len(clear):
            return "the source gives nearly all check samples the same class, or no clear one"
    return ""


def steps(scales: Sequence[float | None], expected: np.ndarray, found: np.ndarray) -> Figure:
    """A model that came quantized may differ from LiteRT's reference kernels by one int8 step."""
    worst = float(np.round(np.abs(found - expected) / np.array(scales, float)).max())
    return Figure("int8 steps from the reference", worst, 1, worst <= 1, samples=len(expected))
