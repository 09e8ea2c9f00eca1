"""Figures as people read them, the same in the terminal and on a page."""

from typing import Any

from edgekit.errors import listing
from edgekit.formats.bundle import Candidate, Check, Manifest

AGREEMENT = "label agreement"
Rows = list[tuple[str, ...]]  # a heading, then the rows
_SCORES = {
    **{key: key.capitalize() for key in ("accuracy", "precision", "recall", "f1")},
    **{key: key.upper().replace("_", "-") for key in ("roc_auc", "pr_auc", "mcc", "fpr", "fnr", "rmse", "mae", "r2")},
}


def size(count: float | None) -> str:
    if count is None:
        return ""
    return f"{count / 1e6:,.{2 if count < 1e8 else 0}f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def duration(microseconds: float | None) -> str:
    if microseconds is None:
        return ""
    unit, scale = ("s", 1e6) if microseconds >= 1e6 else ("ms", 1e3) if microseconds >= 1e3 else ("us", 1)
    value = microseconds / scale
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def amount(figure: Check, value: float) -> str:
    return (
        f"{value:.2%}" if figure.name.startswith(AGREEMENT) else f"{value:.2g}" if abs(value) < 10 else f"{value:.0f}"
    )


def failure(figure: Check) -> str:
    limit = f"limit {amount(figure, figure.limit)}" + (f", {figure.option}" if figure.option else "")
    return f"{figure.name} {amount(figure, figure.value)} ({limit})"


def agreement(candidate: Candidate) -> str:
    """The share of equal labels; for a model without classes, its error."""
    for figure in candidate.figures:
        if figure.name == AGREEMENT and figure.samples:
            return amount(figure, figure.value)
    real = [figure for figure in candidate.figures if not figure.probe]
    return f"error {real[-1].value:.1e}" if real else ""


def checked_on(manifest: Manifest) -> str:
    text = f"{manifest.check_samples:,} {manifest.check_data}"
    if manifest.check_groups is not None:
        groups = "photographs" if manifest.schema.image else "disjoint windows"
        text += f" ({manifest.check_groups:,} {groups})"
    return text


def findings(manifest: Manifest) -> list[str]:
    """The task, the source's own score, and where the bundle's code has and has not run."""
    task, score = manifest.task, manifest.source_score
    lines = [f"Task: classifier of {listing(task.classes, 12)}." if task.classes else "Task: regressor."]
    if score:
        value = f"accuracy {score.value:.1%}" if score.metric == "accuracy" else f"R2 {score.value:.3f}"
        lines.append(f"The source itself: {value} on {score.samples:,} labelled samples.")
    emulated = [check for check in manifest.checks if check.emulated and check.engine == manifest.engine]
    for check in emulated:
        core = check.level if check.level == check.platform else f"{check.platform} core ({check.level})"
        part = "The C around LiteRT" if check.engine == "litert" else "Its code"
        lines.append(f"{part} ran on an emulated {core}, on {check.samples:,} samples and probes.")
    ran = {(check.platform, check.level) for check in manifest.checks}
    unrun = [
        f"{own.platform} {own.level}" for own in manifest.program.libraries if (own.platform, own.level) not in ran
    ]
    if manifest.checks and unrun:
        lines.append(f"Not run here, and so checked only by the self-test on loading: {', '.join(unrun)}.")
    if emulated and manifest.device.flash_bytes and emulated[0].platform != manifest.device.target:
        lines.append(f"That core stands in for the {manifest.device.target}; run the self-test on the board.")
    return lines


def outcome(candidate: Candidate) -> str:
    return "chosen" if candidate.chosen else f"rejected: {candidate.rejected}" if candidate.rejected else "passed"


def candidate_table(manifest: Manifest) -> Rows:
    sizes = {"Size": "size_bytes", "Compressed": "compressed_bytes"}
    if manifest.device.flash_bytes is not None:
        sizes = {"Flash": "size_bytes", "RAM": "ram_bytes"}
    rows = [
        (c.name, *(size(getattr(c, key)) for key in sizes.values()), duration(c.latency_us), agreement(c), outcome(c))
        for c in manifest.candidates
    ]
    return [("Candidate", *sizes, f"Latency ({manifest.timing})", "Agreement", "Result"), *rows]


def _score(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"


def headline(test: dict[str, Any]) -> str:
    return ", ".join(
        f"{_SCORES[key]} {test[key]:.3f}" for key in ("accuracy", "f1", "roc_auc") if test[key] is not None
    )


def score_table(heading: str, results: dict[str, dict[str, Any]]) -> Rows:
    keys = [key for key in _SCORES if any(key in result for result in results.values())]
    rows = [(name, f"{own['samples']:,}", *(_score(own.get(key)) for key in keys)) for name, own in results.items()]
    return [(heading, "Samples", *(_SCORES[key] for key in keys)), *rows]


def confusion_table(test: dict[str, Any]) -> Rows:
    names = list(map(str, test["classes"]))
    rows = [(name, *map(str, row)) for name, row in zip(names, test["confusion"], strict=True)]
    return [("True \\ predicted", *names), *rows]


def _interval_table(results: dict[str, dict[str, Any]]) -> Rows:
    rows: Rows = [("Model", "Accuracy", *map(str, next(iter(results.values()))["classes"]))]
    for name, own in results.items():
        cells = [own["intervals"]["accuracy"], *own["intervals"]["recall"]]
        rows.append((name, *(f"{value:.1%} ({low:.0%} to {high:.0%})" for value, low, high in cells)))
    return rows


def training_tables(metrics: dict[str, Any]) -> list[tuple[str, Rows]]:
    """What a run's metrics hold, under headings."""
    if not metrics["test"]:
        return []
    tables = []
    if "users" in metrics:
        tables.append(("Users", score_table("User", metrics["users"] | {"mean": metrics["test"]})))
    models = metrics.get("models", {"": metrics})
    sets = {
        ", ".join(filter(None, [name, own_set])): scores
        for name, own in models.items()
        for own_set, scores in own.get("test_sets", {"": own["test"]}).items()
    }
    if "models" in metrics or "users" not in metrics:
        tables.append(("Test sets", score_table("Model" if "models" in metrics else "", sets)))
    if families := metrics.get("families"):
        detectors = {
            name or "Detected": own["families"]
            for name, own in models.items()
            if own["families"].keys() == families.keys()
        }
        rows = [
            (
                name + " (unknown)" * own["unknown"],
                f"{own['samples']:,}",
                *(_score(d[name]["detected"]) for d in detectors.values()),
            )
            for name, own in families.items()
        ]
        tables.append(("Detection rate by attack family", [("Family", "Samples", *detectors), *rows]))
    if "intervals" in metrics["test"]:
        tables.append(("Accuracy and recall, with 95% intervals", _interval_table(sets)))
        tables += [(f"Confusion matrix: {name}", confusion_table(own)) for name, own in sets.items()]
        if conflicts := metrics["duplicates"]["conflicts"]:
            tables.append(("The same photograph under two labels", [("Image", "Its twin"), *map(tuple, conflicts)]))
    elif "confusion" in metrics["test"]:
        tables.append(("Confusion matrix", confusion_table(metrics["test"])))
    return tables


def figure_table(candidate: Candidate) -> Rows:
    rows: Rows = [("Check", "Value", "95% interval", "Samples", "Limit", "Result")]
    for f in candidate.figures:
        interval, result = " to ".join(amount(f, end) for end in f.interval), "passed" if f.passed else "failed"
        rows.append((f.name, amount(f, f.value), interval, f"{f.samples:,}", amount(f, f.limit), result))
    return rows


def early_exit(times: dict[str, float]) -> str:
    mean, full, worst = (duration(times[f"{key}_us"]) for key in ("mean", "full", "worst"))
    return f"With early exit a label takes {mean} on average and {worst} at worst; the full vote takes {full}."


def run_name(result: dict[str, Any]) -> str:
    return f"{result['bundle']} ({result['engine']})"
