"""The tables of an mpox run."""

from typing import Any

from edgekit.report.tables import Section, confusion_table, interval_table, score_table
from edgekit.train.runs import Recipe


def _sections(metrics: dict[str, Any]) -> list[Section]:
    tests = {name: model["test"] for name, model in metrics["models"].items()}
    sections = [
        ("Test sets", score_table("Model", tests)),
        ("Accuracy and recall, with 95% intervals", interval_table("Model", tests)),
        *((f"Confusion matrix: {name}", confusion_table(scores)) for name, scores in tests.items()),
    ]
    if conflicts := metrics["duplicates"]["conflicts"]:
        sections.append(("The same photograph under two labels", [("Image", "Its twin"), *map(tuple, conflicts)]))
    return sections


MPOX = Recipe("mpox", _sections)
