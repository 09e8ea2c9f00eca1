"""Figures as people read them, the same in the terminal and on a page."""

from edgekit.formats.bundle import Candidate, Figure, Manifest

AGREEMENT = "label agreement"


def size(count: int | None) -> str:
    if count is None:
        return ""
    return f"{count / 1e6:.2f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def duration(microseconds: float | None) -> str:
    if microseconds is None:
        return ""
    unit, scale = ("s", 1e6) if microseconds >= 1e6 else ("ms", 1e3) if microseconds >= 1e3 else ("us", 1)
    value = microseconds / scale
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def amount(figure: Figure, value: float) -> str:
    return f"{value:.2%}" if figure.name == AGREEMENT else f"{value:.2g}" if abs(value) < 10 else f"{value:.0f}"


def failure(figure: Figure) -> str:
    limit = f"limit {amount(figure, figure.limit)}" + (f", {figure.option}" if figure.option else "")
    return f"{figure.name} {amount(figure, figure.value)} ({limit})"


def agreement(candidate: Candidate) -> str:
    """The share of equal labels; for a model without classes, its error."""
    for figure in candidate.figures:
        if figure.name == AGREEMENT and figure.samples:
            return amount(figure, figure.value)
    return f"error {candidate.figures[-1].value:.1e}" if candidate.figures else ""


def outcome(candidate: Candidate) -> str:
    return "chosen" if candidate.chosen else f"rejected: {candidate.rejected}" if candidate.rejected else "passed"


def candidate_table(manifest: Manifest) -> list[tuple[str, ...]]:
    """A heading, then a row for each candidate."""
    rows = [(c.name, size(c.size_bytes), duration(c.latency_us), agreement(c), outcome(c)) for c in manifest.candidates]
    return [("Candidate", "Size", f"Latency ({manifest.timing})", "Agreement", "Result"), *rows]
