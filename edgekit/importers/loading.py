"""Open model files. None may run code of its own unless the user trusts it."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from edgekit.errors import EdgekitError, gist, listing
from edgekit.importers.protocol import all_importers
from edgekit.inputs.limits import check_size

TRUST = "if you trust the file, pass --trust-pickle"
# Parts of the supported estimators that skops does not trust by itself. None calls anything while loading.
_SKOPS_TYPES = {
    *("builtins.object", "functools.partial", "numpy.dtype"),
    *("sklearn.tree._tree.Tree", "sklearn.utils.validation.check_array"),
    "sklearn.ensemble._hist_gradient_boosting.binning._BinMapper",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    *(f"sklearn.feature_selection._univariate_selection.{name}" for name in ("f_classif", "f_regression", "chi2")),
    *(f"sklearn.feature_selection._mutual_info.mutual_info_{name}" for name in ("classif", "regression")),
    "xgboost.core.Booster",
    *(f"xgboost.sklearn.XGB{name}" for name in ("Classifier", "Regressor", "RFClassifier", "RFRegressor", "Ranker")),
}


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _skops(path: Path, trusted: bool) -> Any:
    import skops.io

    unusual = skops.io.get_untrusted_types(file=path)
    if not trusted and (unknown := [name for name in unusual if name not in _SKOPS_TYPES]):
        raise EdgekitError(f"{path} holds {listing(unknown)}, which edgekit does not know to be safe; {TRUST}")
    return skops.io.load(path, trusted=unusual)


def _pickle(path: Path, trusted: bool) -> Any:
    if not trusted:
        raise EdgekitError(f"{path} is a pickle, and loading one runs its code; {TRUST}")
    import joblib

    return joblib.load(path)


def _readers() -> dict[str, Callable[[Path, bool], Any]]:
    """By suffix. skops files and pickles may hold an object of any library."""
    readers = {suffix: read for importer in all_importers() for suffix, read in importer.readers.items()}
    return readers | {".skops": _skops} | dict.fromkeys((".pkl", ".pickle", ".joblib"), _pickle)


def _other_release(caught: list[warnings.WarningMessage]) -> str:
    """What scikit-learn warned of while it read an object that another release had saved."""
    for warning in caught:
        if saved := getattr(warning.message, "original_sklearn_version", None):
            current = warning.message.current_sklearn_version  # type: ignore[union-attr]
            return f"scikit-learn {saved} saved it, and {current} is installed; fit or save it again with {current}"
    return ""


def load_object(source: Any, trusted: bool) -> Any:
    """The object in a file; anything that is not a path is already one."""
    if not is_path(source):
        return source
    path = Path(source)
    if not path.exists():
        raise EdgekitError(f"{path} does not exist")
    if path.suffix.lower() not in _readers():
        raise EdgekitError(f"{path}: a model is a run folder or a file ending in {listing(_readers())}")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            check_size(path, "a model")
            return _readers()[path.suffix.lower()](path, trusted)
        except EdgekitError:
            raise
        except Exception as error:  # each library has its own exceptions for a damaged file
            if versions := _other_release(caught):
                raise EdgekitError(f"{path} cannot be read: {versions}") from error
            if isinstance(error, ImportError):
                raise
            raise EdgekitError(f"{path} cannot be read as a {path.suffix} model: {gist(error)}") from error
