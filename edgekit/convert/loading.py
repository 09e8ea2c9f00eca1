"""Open model files. None may run code of its own unless the user trusts it."""

import json
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from edgekit.errors import EdgekitError, gist, listing
from edgekit.importers import keras2
from edgekit.importers.networks import mixed_precision_layers
from edgekit.importers.tflite_model import TfliteModel
from edgekit.inputs.limits import check_size
from edgekit.quiet import import_keras

_KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
_TRUST = "if you trust the file, pass --trust-pickle"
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


def is_keras(source: object) -> bool:
    return any(kind.__module__.partition(".")[0] in ("keras", "tf_keras") for kind in type(source).__mro__)


def is_network(source: object) -> bool:
    return isinstance(source, TfliteModel) or is_keras(source)


def holds_keras(source: Any) -> bool:
    """Without opening it."""
    if not is_path(source):
        return is_keras(source)
    return Path(source).suffix.lower() in _KERAS_SUFFIXES or any(Path(source).glob("*.keras"))


def _keras(path: Path, trusted: bool) -> Any:
    old = keras2.architecture(path)
    if old and not trusted and (part := keras2.unsafe_part(old)):
        raise EdgekitError(f"{path} has a part of the kind {part!r}, whose code would run on loading; {_TRUST}")
    try:
        if old:
            return keras2.load(path, trusted)
        model = import_keras().models.load_model(path, compile=False, safe_mode=not trusted)
    except (TypeError, ValueError) as error:
        if "safe_mode" in str(error):
            raise EdgekitError(f"{path} has a Lambda layer, whose code would run on loading; {_TRUST}") from None
        if "Could not locate" in str(error) or re.search("Unknown (layer|activation)", str(error)):
            raise EdgekitError(
                f"{path} has a custom layer or function; load it in Python and pass the model to "
                "edgekit.convert.convert()"
            ) from None
        raise
    for layer in mixed_precision_layers(model):  # their weights are float32 already
        layer.dtype_policy = "float32"
    return model


def _skops(path: Path, trusted: bool) -> Any:
    import skops.io

    unusual = skops.io.get_untrusted_types(file=path)
    if not trusted and (unknown := [name for name in unusual if name not in _SKOPS_TYPES]):
        raise EdgekitError(f"{path} holds {listing(unknown)}, which edgekit does not know to be safe; {_TRUST}")
    return skops.io.load(path, trusted=unusual)


def _xgboost(path: Path, trusted: bool) -> Any:
    """A file that a scikit-learn wrapper saved predicts as that wrapper does: up to the best round."""
    import xgboost

    if not path.stat().st_size:  # XGBoost reads past the end of an empty file
        raise ValueError("it is empty")
    booster = xgboost.Booster(model_file=bytearray(path.read_bytes()))
    saved_by = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
    wrappers = {"classifier": xgboost.XGBClassifier, "regressor": xgboost.XGBRegressor}
    if saved_by not in wrappers:
        return booster
    wrapper = wrappers[saved_by]()
    wrapper.load_model(booster.save_raw())
    return wrapper


def _pickle(path: Path, trusted: bool) -> Any:
    if not trusted:
        raise EdgekitError(f"{path} is a pickle, and loading one runs its code; {_TRUST}")
    import joblib

    return joblib.load(path)


_LOADERS: dict[str, Callable[[Path, bool], Any]] = {
    **dict.fromkeys(_KERAS_SUFFIXES, _keras),
    ".tflite": lambda path, trusted: TfliteModel.read(path),
    ".skops": _skops,
    **dict.fromkeys((".json", ".ubj"), _xgboost),
    **dict.fromkeys((".pkl", ".pickle", ".joblib"), _pickle),
}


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
    if path.suffix.lower() not in _LOADERS:
        raise EdgekitError(f"{path}: a model is a run folder or a file ending in {listing(_LOADERS)}")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            check_size(path, "a model")
            return _LOADERS[path.suffix.lower()](path, trusted)
        except EdgekitError:
            raise
        except Exception as error:  # each library has its own exceptions for a damaged file
            if versions := _other_release(caught):
                raise EdgekitError(f"{path} cannot be read: {versions}") from error
            if isinstance(error, ImportError):
                raise
            raise EdgekitError(f"{path} cannot be read as a {path.suffix} model: {gist(error)}") from error
