"""The tables of a stress run."""

from typing import Any

from edgekit.report.tables import Section, confusion_table, score_table
from edgekit.train.runs import Recipe


def _sections(metrics: dict[str, Any]) -> list[Section]:
    """Of a federation, of several models, or of one user."""
    test = metrics["test"]
    if not test:
        return []
    if "users" in metrics:
        return [("Users", score_table("User", metrics["users"] | {"mean": test}))]
    if "models" in metrics:
        return [("Test sets", score_table("Model", {name: model["test"] for name, model in metrics["models"].items()}))]
    return [("Test sets", score_table("", {"": test})), ("Confusion matrix", confusion_table(test))]


STRESS = Recipe("stress", _sections)
