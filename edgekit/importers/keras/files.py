"""Read a .keras or .h5 file. None may run code of its own unless the user trusts it."""

import re
from pathlib import Path
from typing import Any

from edgekit.errors import EdgekitError
from edgekit.importers.keras import keras2
from edgekit.importers.keras.models import mixed_precision_layers
from edgekit.importers.loading import TRUST
from edgekit.quiet import import_keras

SUFFIXES = (".keras", ".h5", ".hdf5")


def read(path: Path, trusted: bool) -> Any:
    old = keras2.architecture(path)
    if old and not trusted and (part := keras2.unsafe_part(old)):
        raise EdgekitError(f"{path} has a part of the kind {part!r}, whose code would run on loading; {TRUST}")
    try:
        if old:
            return keras2.load(path, trusted)
        model = import_keras().models.load_model(path, compile=False, safe_mode=not trusted)
    except (TypeError, ValueError) as error:
        if "safe_mode" in str(error):
            raise EdgekitError(f"{path} has a Lambda layer, whose code would run on loading; {TRUST}") from None
        if "Could not locate" in str(error) or re.search("Unknown (layer|activation)", str(error)):
            raise EdgekitError(
                f"{path} has a custom layer or function; load it in Python and pass the model to "
                "edgekit.convert.convert()"
            ) from None
        raise
    for layer in mixed_precision_layers(model):  # their weights are float32 already
        layer.dtype_policy = "float32"
    return model
