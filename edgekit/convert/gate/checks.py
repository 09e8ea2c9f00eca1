"""The gate's rules. Each compares a form's answers with the source's and gives a figure with its limit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import bdtr

from edgekit.convert.gate import evidence
from edgekit.convert.options import Options
from edgekit.formats.bundle import Check
from edgekit.inputs.schema import Shape, Task, split
from edgekit.report.metrics import mean_interval, wilson
from edgekit.report.text import AGREEMENT

REFUSALS = "samples without an answer"
PROBE_SLACK = 3  # probes lie where a model is least sure, so their mean errors may be this many times the limit
_FREE_SAMPLES = 2  # a loss of this many samples is noise, whatever its share
_SAMPLES_FOR_A_FREE_ONE = 20  # of a class, for its agreement
_RESOLUTION = 4 * float(np.finfo(np.float32).eps)  # two correct float32 programs differ by this much
_ACTIVATION_ERROR = 4e-6  # absolute, of a float32 tanh or sigmoid that has saturated


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def _at_most(name: str, value: float, options: Options, option: str, samples: int, *interval: float) -> Check:
    value, limit = float(np.nan_to_num(value, nan=1e30, posinf=1e30)), getattr(options, option)
    return Check(name, value, limit, value <= limit, _flag(option), interval, samples)


def with_limit(figure: Check, factor: float) -> Check:
    return replace(figure, limit=factor * figure.limit, passed=figure.value <= factor * figure.limit)


def refusals(refused: np.ndarray) -> list[Check]:
    count = int(refused.sum())
    return [Check(REFUSALS, count, 0, False, samples=len(refused))] if count else []


def exact(name: str, expected: np.ndarray, found: np.ndarray, options: Options) -> Check:
    """Of probabilities and features: a wrong leaf or step shows far above rounding, which is all that this allows."""
    error = np.abs(found - expected) / np.maximum(np.abs(expected), np.abs(expected).mean() + 1e-30)
    return _at_most(f"{name} error", error.max(), options, "max_tree_error", len(expected))


def trees(task: Task, expected: np.ndarray, found: np.ndarray, options: Options) -> Check:
    """Values are held to their column's range, since a large offset would hide another leaf."""
    if task.classes:
        return exact("tree", expected, found, options)
    expected = expected.astype(float)
    beyond = np.maximum(np.abs(found - expected) - _RESOLUTION * np.abs(expected), 0)
    spread = np.ptp(expected, axis=0)
    error = beyond / np.where(spread > 0, spread, np.abs(expected[0]) + 1e-30)
    return _at_most("tree error", error.max(), options, "max_tree_error", len(expected))


def float_network(name: str, shapes: list[Shape], expected: np.ndarray, found: np.ndarray, options: Options) -> Check:
    errors = [
        np.maximum(np.abs(b - a).max() - _RESOLUTION * np.abs(a).max(), 0) / max(np.ptp(a), 1e-30)
        for a, b in zip(split(expected.astype(float), shapes), split(found, shapes), strict=True)
    ]
    return _at_most(f"{name} error", np.max(errors), options, "max_float_error", len(expected))


def steps(scales: Sequence[float], expected: np.ndarray, found: np.ndarray) -> Check:
    """A model that came quantized may differ from LiteRT's reference kernels by one int8 step."""
    worst = float(np.round(np.abs(found - expected) / np.array(scales, float)).max())
    return Check("int8 steps from the reference", worst, 1, worst <= 1, samples=len(expected))


def values(expected: np.ndarray, found: np.ndarray, options: Options, usual: np.ndarray | None = None) -> Check:
    """Each column against its own spread, so that a large one hides no small one.

    The spread is that of the `usual` answers, if given. A sample whose answer lies beyond it counts by its own size.
    """
    expected, spread_of = expected.astype(float), (expected if usual is None else usual).astype(float)
    size = np.abs(spread_of).max(axis=0)
    noise = _RESOLUTION * np.abs(expected) + _ACTIVATION_ERROR * min(size.max(), 1)
    spread = spread_of.std(axis=0)
    spread = np.where(spread > 0, spread, max(spread.max(), 1e-30))  # a constant column has none of its own
    errors = np.maximum(np.abs(found - expected) - noise, 0) / spread
    if usual is not None:
        errors /= np.maximum((np.abs(expected - spread_of.mean(axis=0)) / spread).max(axis=1, keepdims=True), 1)
    return _at_most("RMS error", np.sqrt(np.mean(errors**2, axis=0)).max(), options, "max_rms_error", len(expected))


def probabilities(task: Task, expected: np.ndarray, found: np.ndarray, options: Options) -> Check:
    errors = np.abs(task.probabilities(found) - task.probabilities(expected)).max(axis=1)
    interval = mean_interval(np.nan_to_num(errors, nan=1))
    return _at_most("probability error", errors.mean(), options, "max_probability_error", len(errors), *interval)


def _share(name: str, same: np.ndarray, limit: float, passed: bool) -> Check:
    share, interval = float(same.mean()) if len(same) else 1.0, wilson(int(same.sum()), len(same))
    return Check(name, share, limit, bool(passed), _flag("min_agreement"), interval, len(same))


def _reaches(same: np.ndarray, options: Options) -> bool:
    return not len(same) or bool(same.mean() >= options.min_agreement)


def agreement(
    task: Task, expected: np.ndarray, found: np.ndarray, distinct: np.ndarray, options: Options, candidates: int
) -> list[Check]:
    """In all and for each class of the source's answers, near-ties aside.

    Where this is one of several approximate `candidates`, its distinct samples must also rule out luck.
    """
    theirs, clear = task.decide(expected), task.margins(expected) > options.near_tie
    same = theirs == task.decide(found)
    figures = [_share(AGREEMENT, same[clear], options.min_agreement, _reaches(same[clear], options))]
    if candidates and len(apart := same[clear & distinct]):
        allowed = max(evidence.allowed_disagreements(len(apart), candidates, options), 0)
        passed = bool((~apart).sum() <= allowed)
        figures.append(_share(f"{AGREEMENT} of distinct samples", apart, 1 - allowed / len(apart), passed))
    for index in np.unique(theirs[clear]).tolist():
        of_class = same[clear & distinct & (theirs == index)]
        passed = _reaches(of_class, options) or (~of_class).sum() <= min(
            _FREE_SAMPLES, len(of_class) // _SAMPLES_FOR_A_FREE_ONE
        )
        figures.append(_share(f"{AGREEMENT} of {task.classes[index]!r}", of_class, options.min_agreement, passed))
    return figures


def probe_agreement(task: Task, expected: np.ndarray, found: np.ndarray, options: Options) -> Check:
    """Probes promise nothing about fresh data, so a form fails on them only if it is clearly below the limit."""
    same = (task.decide(expected) == task.decide(found))[task.margins(expected) > options.near_tie]
    by_chance = bdtr(int(same.sum()), len(same), options.min_agreement) if len(same) else 1
    return _share(AGREEMENT, same, options.min_agreement, by_chance > evidence.RISK)


def against_truth(
    task: Task,
    expected: np.ndarray,
    found: np.ndarray,
    truth: np.ndarray,
    families: np.ndarray | None,
    options: Options,
) -> list[Check]:
    ours = task.decide(found)
    lost = (task.decide(expected) == truth).astype(float) - (ours == truth)
    figures = [_drop("accuracy drop", lost, options, "max_accuracy_drop")]
    groups = {task.classes[index]: truth == index for index in np.unique(truth).tolist()}
    if families is not None:
        groups |= {name: families == name for name in np.unique(families[truth > 0]).tolist()}
    figures += [_drop(f"recall drop of {n!r}", lost[rows], options, "max_recall_drop") for n, rows in groups.items()]
    if task.max_fpr is not None and len(alarms := ours[truth == 0]):
        rate, interval = float(alarms.mean()), wilson(int(alarms.sum()), len(alarms))
        figures.append(
            Check("false-positive rate", rate, task.max_fpr, rate <= task.max_fpr, "", interval, len(alarms))
        )
    return figures


def _drop(name: str, lost: np.ndarray, options: Options, option: str) -> Check:
    limit = getattr(options, option)
    passed = bool(lost.mean() <= limit or lost.sum() <= _FREE_SAMPLES)
    return Check(name, float(lost.mean()), limit, passed, _flag(option), mean_interval(lost), len(lost))
