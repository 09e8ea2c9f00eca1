"""The choices of a conversion, shared by the command and the Python function."""

from dataclasses import dataclass
from typing import Literal

from edgekit.formats.records import option


@dataclass(frozen=True)
class Options:
    device: str = option("host", "A name from `edgekit devices`, or a .toml profile.")
    task: Literal["auto", "classifier", "regressor"] = option("auto", "What a network's outputs mean.")
    objective: Literal["latency", "size"] = option("latency", "What to choose by among candidates that pass.")
    engine: Literal["auto", "native", "litert"] = option("auto", "Generated C, or .tflite on LiteRT.")
    precision: Literal["auto", "float32", "float16", "dynamic", "int16", "int8"] = option("auto", "Of the networks.")
    trees: Literal["auto", "packed", "m2cgen"] = option("auto", "Node tables, or if/else C.")
    all_forms: bool = option(False, "Also build and check the forms that cannot win, to compare them.")
    max_flash: str | int | None = option(None, "For the model on a microcontroller, such as 200KB.")
    max_ram: str | int | None = option(None, "Likewise.")
    shrink: bool = option(False, "Drop trees until they fit, within the gate.")
    prune: float = option(0.0, "Remove this share of each layer's channels or units, such as 0.5, and fine-tune.")
    qat: bool = option(False, "Fine-tune the networks under int8 rounding, then convert to int8.")
    tune_steps: int = option(500, "Batches that --prune and --qat train on.", least=2)
    max_m2cgen_nodes: int = option(100_000, "The largest tree head that is also written as m2cgen C.")

    max_tree_error: float = option(1e-5, "Gate: of preprocessing and trees, over the spread of their outputs.")
    max_float_error: float = option(1e-4, "Gate: of a float32 network, over the range of its output.")
    min_agreement: float = option(0.99, "Gate: share of labels equal to the source's, near-ties aside.")
    near_tie: float = option(0.02, "Gate: the source's margin up to which a sample is a near-tie.")
    max_probability_error: float = option(0.01, "Gate: mean over samples of the largest error of a class.")
    max_accuracy_drop: float = option(0.005, "Gate: as a fraction; needs labels.")
    max_recall_drop: float = option(0.01, "Gate: of any class, as a fraction; needs labels.")
    max_rms_error: float = option(0.01, "Gate: of each output that is a value, over its standard deviation.")
    min_check_samples: int = option(300, "Gate: distinct samples needed to quantize; 0 accepts any.")
    allow_chance: bool = option(False, "Gate: go on even if the source is no better than chance on the labels.")
