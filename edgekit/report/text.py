"""Single figures as text, the same in the terminal and on a page."""

from typing import Any

from edgekit.errors import listing
from edgekit.formats.bundle import Candidate, Check, Manifest

AGREEMENT = "label agreement"
SCORE_NAMES = {
    **{key: key.capitalize() for key in ("accuracy", "precision", "recall", "f1")},
    **{key: key.upper().replace("_", "-") for key in ("roc_auc", "pr_auc", "mcc", "fpr", "fnr", "rmse", "mae", "r2")},
}


def size(count: float | None) -> str:
    if count is None:
        return ""
    if count < 1e6:
        return f"{count / 1e3:.1f} kB"
    return f"{count / 1e6:,.{2 if count < 1e8 else 0}f} MB"


def duration(microseconds: float | None) -> str:
    if microseconds is None:
        return ""
    unit, scale = ("s", 1e6) if microseconds >= 1e6 else ("ms", 1e3) if microseconds >= 1e3 else ("us", 1)
    value = microseconds / scale
    decimals = 0 if value >= 100 else 1 if value >= 10 else 2
    return f"{value:.{decimals}f} {unit}"


def score(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"


def amount(check: Check, value: float) -> str:
    if check.name.startswith(AGREEMENT):
        return f"{value:.2%}"
    return f"{value:.2g}" if abs(value) < 10 else f"{value:.0f}"


def failure(check: Check) -> str:
    option = f", {check.option}" if check.option else ""
    return f"{check.name} {amount(check, check.value)} (limit {amount(check, check.limit)}{option})"


def agreement(candidate: Candidate) -> str:
    """The share of equal labels; for a model without classes, its error."""
    for check in candidate.figures:
        if check.name == AGREEMENT and check.samples:
            return amount(check, check.value)
    on_samples = [check for check in candidate.figures if not check.probe]
    return f"error {on_samples[-1].value:.1e}" if on_samples else ""


def checked_on(manifest: Manifest) -> str:
    text = f"{manifest.check_samples:,} {manifest.check_data}"
    if manifest.check_groups is not None:
        groups = "photographs" if manifest.schema.image else "disjoint windows"
        text += f" ({manifest.check_groups:,} {groups})"
    return text


def findings(manifest: Manifest) -> list[str]:
    """The task, the source's own score, and where the bundle's code has and has not run."""
    task = manifest.task
    lines = [f"Task: classifier of {listing(task.classes, 12)}." if task.classes else "Task: regressor."]
    if source := manifest.source_score:
        value = f"accuracy {source.value:.1%}" if source.metric == "accuracy" else f"R2 {source.value:.3f}"
        lines.append(f"The source itself: {value} on {source.samples:,} labelled samples.")
    emulated = [check for check in manifest.checks if check.emulated and check.engine == manifest.engine]
    for check in emulated:
        core = check.level if check.level == check.platform else f"{check.platform} core ({check.level})"
        part = "The C around LiteRT" if check.engine == "litert" else "Its code"
        lines.append(f"{part} ran on an emulated {core}, on {check.samples:,} samples and probes.")
    ran = {(check.platform, check.level) for check in manifest.checks}
    unrun = [
        f"{lib.platform} {lib.level}" for lib in manifest.program.libraries if (lib.platform, lib.level) not in ran
    ]
    if manifest.checks and unrun:
        lines.append(f"Not run here, and so checked only by the self-test on loading: {', '.join(unrun)}.")
    if emulated and manifest.device.flash_bytes and emulated[0].platform != manifest.device.target:
        lines.append(f"That core stands in for the {manifest.device.target}; run the self-test on the board.")
    return lines


def outcome(candidate: Candidate) -> str:
    if candidate.chosen:
        return "chosen"
    return f"rejected: {candidate.rejected}" if candidate.rejected else "passed"


def headline(scores: dict[str, Any]) -> str:
    keys = [key for key in ("accuracy", "f1", "roc_auc") if scores[key] is not None]
    return ", ".join(f"{SCORE_NAMES[key]} {scores[key]:.3f}" for key in keys)


def early_exit(times: dict[str, float]) -> str:
    mean, full, worst = (duration(times[f"{key}_us"]) for key in ("mean", "full", "worst"))
    return f"With early exit a label takes {mean} on average and {worst} at worst; the full vote takes {full}."


def run_name(result: dict[str, Any]) -> str:
    return f"{result['bundle']} ({result['engine']})"
