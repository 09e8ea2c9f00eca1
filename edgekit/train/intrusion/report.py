"""The tables of an intrusion detector's run."""

from typing import Any

from edgekit.report import text
from edgekit.report.tables import Rows, Section, confusion_table, score_table
from edgekit.train.runs import Recipe


def _family_table(families: dict[str, Any], models: dict[str, Any]) -> Rows:
    """A column for each model that was tested on just these families."""
    columns = {name: model["families"] for name, model in models.items() if model["families"].keys() == families.keys()}
    rows: Rows = [("Family", "Samples", *(name or "Detected" for name in columns))]
    for name, family in families.items():
        rates = [text.score(column[name]["detected"]) for column in columns.values()]
        rows.append((f"{name} (unknown)" if family["unknown"] else name, f"{family['samples']:,}", *rates))
    return rows


def _sections(metrics: dict[str, Any]) -> list[Section]:
    models = metrics.get("models", {"": metrics})
    test_sets = {}
    for name, model in models.items():
        for subset, scores in model.get("test_sets", {"": model["test"]}).items():
            test_sets[", ".join(filter(None, [name, subset]))] = scores
    return [
        ("Test sets", score_table("Model" if "models" in metrics else "", test_sets)),
        ("Detection rate by attack family", _family_table(metrics["families"], models)),
        ("Confusion matrix", confusion_table(metrics["test"])),
    ]


IDS = Recipe("ids", _sections)
TRIFUSION = Recipe("trifusion", _sections)
