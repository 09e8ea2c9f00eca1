"""Run a converted model: `edgekit.load(bundle)`. Importing this package imports nothing heavy."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from edgekit.errors import EdgekitError, InputError

if TYPE_CHECKING:
    from edgekit.edge_runtime.model import Model

__version__ = "0.2.0"
__all__ = ["EdgekitError", "InputError", "__version__", "load"]


def load(bundle: str | os.PathLike[str], engine: str | None = None, threads: int = 1) -> Model:
    """Open a bundle. `engine` ("native" or "litert") overrides the bundle's own choice.

    With more `threads`, the native engine shares out a batch and LiteRT shares out each sample.
    """
    from edgekit.edge_runtime.model import open_model

    return open_model(bundle, engine, threads)
