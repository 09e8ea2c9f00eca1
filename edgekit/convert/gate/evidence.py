"""How much the check samples can show: whether they are enough to rule out luck, and cover every class."""

import math

import numpy as np
from scipy.special import bdtr

from edgekit.convert.options import Options
from edgekit.errors import listing
from edgekit.inputs.schema import Task

RISK = 0.05  # that a conversion lets a form through which disagrees twice as often as the limit allows
_MIN_MINORITY = 10
_MIN_OF_A_CLASS = 5


def _doubted_rate(options: Options) -> float:
    return min(2 * (1 - options.min_agreement), 1.0)


def allowed_disagreements(samples: int, candidates: int, options: Options) -> int:
    """The most with which a form still shows that it is not one of the doubted rate; -1 if none at all would.

    The candidates share the risk equally, so trying more of them does not make a lucky one likelier.
    """
    by_luck = bdtr(np.arange(samples + 1), samples, _doubted_rate(options))
    return int(np.count_nonzero(by_luck < RISK / candidates)) - 1


def _samples_needed(candidates: int, options: Options) -> int:
    """For a form without any disagreement to pass. Whoever asks for fewer than usual takes the risk."""
    rate = _doubted_rate(options)
    needed = math.floor(math.log(RISK / candidates) / math.log1p(-rate)) + 1 if 0 < rate < 1 else 0
    return needed if options.min_check_samples >= Options.min_check_samples else 0


def _clear_labels(task: Task, expected: np.ndarray, options: Options) -> np.ndarray:
    """How many samples the source clearly gives to each class."""
    return np.bincount(task.decide(expected)[task.margins(expected) > options.near_tie], minlength=len(task.classes))


def too_weak(task: Task, expected: np.ndarray, options: Options, candidates: int = 1) -> str:
    """Why distinct check samples with these answers could not expose a bad quantization; empty if they could."""
    if len(expected) < options.min_check_samples:
        return f"quantizing needs {options.min_check_samples} distinct check samples and there are {len(expected)}"
    if task.classes and options.min_check_samples:
        counts = _clear_labels(task, expected, options)
        minority = counts.sum() - counts.max()
        if minority < _MIN_MINORITY or minority <= (1 - options.min_agreement) * counts.sum():
            return "the source gives nearly all check samples the same class, or no clear one"
        if counts.sum() < (needed := _samples_needed(candidates, options)):
            return (
                f"quantizing needs {needed} distinct check samples that are no near-ties, and there are {counts.sum()}"
            )
    return ""


def uncalibratable(task: Task, expected: np.ndarray, options: Options) -> str:
    """Why ranges that were calibrated on such samples could lose a whole class; empty if they could not."""
    if not task.classes or not options.min_check_samples:
        return ""
    counts = _clear_labels(task, expected, options)
    if rare := [name for name, count in zip(task.classes, counts, strict=True) if count < _MIN_OF_A_CLASS]:
        return f"the source gives {listing(rare, 5)} to fewer than {_MIN_OF_A_CLASS} check samples"
    return ""
