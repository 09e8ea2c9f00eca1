"""Turn a trained pipeline into a verified bundle: `convert(model, data=..., output=...)`."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgekit.convert.options import Options
from edgekit.errors import EdgekitError

if TYPE_CHECKING:
    from edgekit.formats.bundle import Manifest

__all__ = ["Options", "convert"]
log = logging.getLogger(__name__)


def convert(
    *models: Any,
    output: str | os.PathLike[str],
    preprocess: Any = None,
    head: Any = None,
    data: Any = None,
    label: str | None = None,
    classes: Sequence[Any] | None = None,
    trust_pickle: bool = False,
    **choices: Any,
) -> "Manifest":
    """Write a bundle and return its manifest. Several models make a majority vote.

    Models, `preprocess` and `head` are paths or live objects. `data` is a path, `x` or `(x, y)`, in raw form.
    `choices` are the fields of `Options`.
    """
    # Imported here so that `--help` and the converter's child process do not pay for them.
    from edgekit.convert import bundling, source
    from edgekit.convert.data import Data
    from edgekit.convert.search.search import Search
    from edgekit.convert.tflite.converter import Converter
    from edgekit.convert.workspace import Workspace
    from edgekit.formats.bundle import BUNDLE
    from edgekit.formats.records import parse
    from edgekit.importers import loading, lowering

    try:
        options = parse(Options, choices)
    except ValueError as error:
        raise EdgekitError(str(error)) from None
    if len(models) == 1 and isinstance(models[0], list | tuple):
        models = tuple(models[0])
    if not models:
        raise EdgekitError("there is no model to convert")
    runs = [Path(model) for model in models if loading.is_path(model) and Path(model).is_dir()]
    if runs and (len(models) > 1 or any(given is not None for given in (preprocess, head, data, label, classes))):
        raise EdgekitError("a run folder brings its own preprocessing, head and data; convert it alone")
    BUNDLE.check_replaceable(Path(output))

    with (
        tempfile.TemporaryDirectory(prefix="edgekit-", ignore_cleanup_errors=True) as scratch,
        contextlib.closing(Converter()) as converter,
    ):
        workspace = Workspace(Path(scratch), options.device)
        converter.start_for(models)
        log.info("Reading the model")
        if runs:
            imported = source.from_run_folder(runs[0], workspace)
        else:
            *loaded, preprocess, head = (
                loading.load_object(part, trust_pickle) for part in (*models, preprocess, head)
            )
            members, given = lowering.chains(loaded, preprocess, head), None if data is None else Data.of(data, label)
            imported = source.from_objects(members, given, classes, options, workspace)
        with contextlib.closing(Search(imported, options, workspace, converter)) as search:
            return bundling.write_bundle(search, Path(output))
