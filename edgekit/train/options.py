"""The choices of each recipe, shared by the commands and the Python functions."""

from dataclasses import dataclass

from edgekit.formats.records import option


@dataclass(frozen=True)
class StressOptions:
    label: str = option("label", "The label column.")
    window: int = option(30, "Rows in one sample.", least=2)
    epochs: int = option(20, "At most; training stops early.", least=1)
    seed: int = option(0, "Of the split and of training.")
