"""Tables of scores, candidates and checks, the same in the terminal and on a page."""

from typing import Any

from edgekit.formats.bundle import Candidate, Manifest
from edgekit.report.text import SCORE_NAMES, agreement, amount, duration, outcome, score, size

Rows = list[tuple[str, ...]]  # the column headings, then the rows
Section = tuple[str, Rows]  # a table under its title


def candidate_table(manifest: Manifest) -> Rows:
    on_board = manifest.device.flash_bytes is not None
    size_headings = ("Flash", "RAM") if on_board else ("Size", "Compressed")
    rows: Rows = [("Candidate", *size_headings, f"Latency ({manifest.timing})", "Agreement", "Result")]
    for c in manifest.candidates:
        sizes = (c.size_bytes, c.ram_bytes if on_board else c.compressed_bytes)
        rows.append((c.name, *map(size, sizes), duration(c.latency_us), agreement(c), outcome(c)))
    return rows


def check_table(candidate: Candidate) -> Rows:
    rows: Rows = [("Check", "Value", "95% interval", "Samples", "Limit", "Result")]
    for check in candidate.figures:
        value, limit = amount(check, check.value), amount(check, check.limit)
        interval = " to ".join(amount(check, end) for end in check.interval)
        rows.append((check.name, value, interval, f"{check.samples:,}", limit, "passed" if check.passed else "failed"))
    return rows


def score_table(heading: str, results: dict[str, dict[str, Any]]) -> Rows:
    """A row for each result of `metrics.scores`, by name."""
    keys = [key for key in SCORE_NAMES if any(key in scores for scores in results.values())]
    rows: Rows = [(heading, "Samples", *(SCORE_NAMES[key] for key in keys))]
    for name, scores in results.items():
        rows.append((name, f"{scores['samples']:,}", *(score(scores.get(key)) for key in keys)))
    return rows


def interval_table(heading: str, results: dict[str, dict[str, Any]]) -> Rows:
    """A row for each result of `metrics.with_intervals`, by name."""
    classes = next(iter(results.values()))["classes"]
    rows: Rows = [(heading, "Accuracy", *map(str, classes))]
    for name, scores in results.items():
        cells = [scores["intervals"]["accuracy"], *scores["intervals"]["recall"]]
        rows.append((name, *(f"{value:.1%} ({low:.0%} to {high:.0%})" for value, low, high in cells)))
    return rows


def confusion_table(scores: dict[str, Any]) -> Rows:
    names = list(map(str, scores["classes"]))
    rows = [(name, *map(str, row)) for name, row in zip(names, scores["confusion"], strict=True)]
    return [("True \\ predicted", *names), *rows]
