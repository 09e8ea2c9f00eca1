"""The .tflite files that a network can become."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from edgekit.convert.tflite.tracing import recurrent_layers
from edgekit.importers.keras.models import layers_of
from edgekit.inputs.schema import Shape
from edgekit.quiet import import_keras

PRECISIONS = ("float32", "float16", "dynamic", "int8", "int16")
INTEGER = ("int8", "int16")
_MAX_UNROLLED_STEPS = 200  # over all layers; conversion time and file size grow with each


class Remedy(enum.Enum):
    """For int8. Each of the first three adds to the one before."""

    EQUALIZED = "equalized"
    ROUNDED = "rounded"
    MIXED = "mixed"
    WEIGHTS = "weights"  # float activations, which may be faster on a CPU without int8 dot products


@dataclass(frozen=True)
class Form:
    precision: str
    # Recurrent layers are `unrolled` (fastest), a `loop` (small, but int8 calibration crashes on it) or one `fused`
    # LSTM operator (smallest in int8, but it keeps its state from call to call).
    recurrence: str = ""
    remedy: Remedy | None = None
    reference: bool = False  # run on LiteRT's plain kernels, which round otherwise than its fast ones

    @property
    def calibrated(self) -> bool:
        return self.precision in INTEGER and self.remedy is not Remedy.WEIGHTS

    @property
    def stored_precision(self) -> str:
        """What the manifest says of the file."""
        return {Remedy.MIXED: "mixed", Remedy.WEIGHTS: "int8 weights"}.get(self.remedy, self.precision)  # type: ignore[arg-type]

    def remedies(self, on_board: bool) -> list["Form"]:
        """What to try if this fails. Unrolled steps share their weights, and a board needs integers throughout."""
        if self.precision != "int8" or self.recurrence:
            return []
        following = {
            None: [Remedy.EQUALIZED] if on_board else [Remedy.EQUALIZED, Remedy.WEIGHTS],
            Remedy.EQUALIZED: [Remedy.ROUNDED],
            Remedy.ROUNDED: [] if on_board else [Remedy.MIXED],
        }
        return [replace(self, remedy=remedy) for remedy in following.get(self.remedy, [])]


def _can_fuse(model: Any) -> bool:
    keras = import_keras()
    masked = any(type(layer).__name__ == "Masking" or getattr(layer, "mask_zero", False) for layer in layers_of(model))
    return not masked and all(
        type(layer) is keras.layers.LSTM
        and (layer.activation, layer.recurrent_activation) == (keras.activations.tanh, keras.activations.sigmoid)
        and layer.use_bias
        and not layer.return_state
        for layer in recurrent_layers(model)
    )


def _steps(layer: Any, otherwise: int) -> int:
    shape = (layer._build_shapes_dict or {}).get("sequences_shape", (None, None))
    return shape[1] or otherwise


def forms_of(model: Any, shapes: Sequence[Shape], precisions: Sequence[str], may_fuse: bool = False) -> list[Form]:
    """Those of a Keras model that are worth converting."""
    layers = recurrent_layers(model)
    recurrences: dict[str, Sequence[str]] = {"": PRECISIONS}
    if layers:
        short = sum(_steps(layer, shapes[0][0]) for layer in layers) <= _MAX_UNROLLED_STEPS
        fused = ("float32", "int8") if may_fuse and _can_fuse(model) else ()
        only_way = [p for p in INTEGER if list(precisions) == [p] and p not in fused]
        recurrences = {"unrolled": PRECISIONS if short else only_way, "loop": PRECISIONS[:3], "fused": fused}
    return [Form(p, recurrence) for recurrence, offered in recurrences.items() for p in offered if p in precisions]
