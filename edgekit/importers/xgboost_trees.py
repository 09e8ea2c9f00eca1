"""Lower XGBoost models from their JSON form, and ask them for their own answers."""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.errors import UnsupportedError, listing
from edgekit.importers import estimators
from edgekit.importers.flow import Flow
from edgekit.importers.protocol import Importer, Role, Signature, fitted_signature, kind_of
from edgekit.ir.trees import Link, Tree, assemble

KINDS = ("Booster", "XGBClassifier", "XGBRegressor", "XGBRFClassifier", "XGBRFRegressor", "XGBRanker")
_OBJECTIVES: dict[Link, tuple[str, ...]] = {
    "identity": (
        *("reg:squarederror", "reg:squaredlogerror", "reg:pseudohubererror", "reg:absoluteerror"),
        *("reg:quantileerror", "rank:pairwise", "rank:ndcg", "rank:map"),
    ),
    "exp": ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"),
    "sigmoid": ("reg:logistic",),
    "logistic": ("binary:logistic",),
    "step": ("binary:hinge",),
    "softmax": ("multi:softprob", "multi:softmax"),
}


def booster_of(model: Any) -> Any:
    return model.get_booster() if hasattr(model, "get_booster") else model


def _learner(model: Any) -> dict[str, Any]:
    """The trees that the model itself predicts with: a wrapper stops at the best round, a Booster does not."""
    booster = booster_of(model)
    if booster is not model and booster.attr("best_iteration") is not None:
        booster = booster[: booster.best_iteration + 1]
    return json.loads(booster.save_raw("json"))["learner"]


def _link(objective: str, model: Any) -> Link:
    for link, objectives in _OBJECTIVES.items():
        if objective in objectives:
            is_regressor = booster_of(model) is not model and not hasattr(model, "predict_proba")
            if link == "sigmoid" and hasattr(model, "predict_proba"):
                return "logistic"
            return "sigmoid" if link == "logistic" and is_regressor else link
    known = listing(itertools.chain(*_OBJECTIVES.values()))
    raise UnsupportedError(f"the XGBoost objective {objective!r} cannot be converted; these can: {known}")


def _tree(tree: dict[str, Any], weight: float) -> Tree:
    left, split = np.array(tree["left_children"]), np.array(tree["split_conditions"], np.float32)
    right, width = np.array(tree["right_children"]), int(tree["tree_param"]["size_leaf_vector"])
    value = split[:, None]
    if width > 1:  # a vector leaf keeps its row of `leaf_weights` in place of a right child
        value = np.array(tree["leaf_weights"], np.float32).reshape(-1, width)[np.where(left < 0, right, 0)]
    spans = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True)
    return Tree(
        left=left,
        right=right,
        feature=np.array(tree["split_indices"]),
        threshold=np.nextafter(split, np.float32(-np.inf)),  # XGBoost goes right at the threshold itself
        missing_left=np.array(tree["default_left"]),
        value=value * np.float32(weight),
        categories={node: tuple(tree["categories"][at : at + n]) for node, at, n in spans if left[node] >= 0},
    )


def _forest(learner: dict[str, Any]) -> dict[str, Any]:
    booster = learner["gradient_booster"]
    if booster["name"] == "gblinear":
        raise UnsupportedError("XGBoost's gblinear booster has no trees and cannot be converted; use gbtree")
    return booster["model"]


def _category_name(stored: bytes, column: int) -> str:
    try:
        return stored.decode()
    except UnicodeDecodeError:
        raise UnsupportedError(
            f"an earlier XGBoost cut the non-ASCII category names of column {column} short; fit the model again"
        ) from None


def _categories(learner: dict[str, Any]) -> dict[int, list[Any]]:
    """The values behind the codes of each column that was a pandas category in training."""
    found = {}
    for i, column in enumerate(_forest(learner).get("cats", {}).get("enc", [])):
        values = column.get("values")
        if offsets := column.get("offsets"):
            values = [_category_name(bytes(column["utf8_bytes"][a:b]), i) for a, b in itertools.pairwise(offsets)]
        if values:
            found[i] = values
    return found


def _lower(model: Any, flow: Flow) -> Flow:
    learner = _learner(model)
    forest, parameters = _forest(learner), learner["learner_model_param"]
    link = _link(learner["objective"]["name"], model)
    scores = max(int(parameters["num_class"]), int(parameters["num_target"]))
    if scores > 1 and link in ("logistic", "step"):
        raise UnsupportedError("a multi-label XGBoost classifier cannot be converted; fit one per label")
    if not forest["trees"]:
        raise UnsupportedError("the XGBoost model has no trees")

    weights = forest.get("weight_drop") or [1.0] * len(forest["trees"])
    by_score: dict[int, list[Tree]] = {}
    for tree, weight, score in zip(forest["trees"], weights, forest["tree_info"], strict=True):
        by_score.setdefault(score, []).append(_tree(tree, weight))
    trees = [tree for turn in zip(*by_score.values(), strict=True) for tree in turn]

    base = np.broadcast_to(np.array(json.loads(parameters["base_score"]), np.float32), scores)
    if link in ("logistic", "sigmoid"):
        base = -np.log((1 / base - 1).astype(np.float64))
    elif link == "exp":
        base = np.log(base.astype(np.float64))

    features = list(flow.features)
    for i, values in _categories(learner).items():
        codes = [flow.vocabulary.code(features[i], value) for value in values]
        features[i] = features[i].then("require_known", *codes).then("lookup", np.nan, np.nan, *codes)
    flow = flow.having(features).each("to_float32")
    if flow.sparse:  # what a sparse matrix leaves out is missing to XGBoost, not zero
        flow = flow.each("blank", 0)
    missing = getattr(model, "missing", None)
    if missing is not None and not np.isnan(missing):
        flow = flow.each("blank", missing, cast=True)
    return estimators.ending_in(flow, model, assemble(trees, base, int(parameters["num_feature"]), link))


def _answer(model: Any, x: Any) -> np.ndarray:
    """Class probabilities or predicted values, by XGBoost."""
    import pandas as pd

    learner = _learner(model)
    if categories := _categories(learner):
        x = pd.DataFrame(x).copy()
        for i, values in categories.items():
            x.isetitem(i, pd.Categorical(x.iloc[:, i], categories=values))
    if booster_of(model) is not model:
        return estimators.predictions(model, x, validate_features=False)
    link = _link(learner["objective"]["name"], model)
    found = model.inplace_predict(x, predict_type="margin" if link == "softmax" else "value", validate_features=False)
    if link == "softmax":  # multi:softmax would give labels
        from scipy.special import softmax

        return softmax(found, axis=1)
    return np.column_stack([1 - found, found]) if link in ("logistic", "step") else found


def _signature(model: Any) -> Signature:
    if kind_of(model) != "Booster":
        return fitted_signature(model)
    return Signature([(model.num_features(),)], model.feature_names or ())


def _read(path: Path, trusted: bool) -> Any:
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


IMPORTER = Importer(
    Role.ESTIMATOR,
    matches=lambda step: kind_of(step) in KINDS,
    lower=_lower,
    answer=_answer,
    signature=_signature,
    kinds=KINDS,
    readers={".json": _read, ".ubj": _read},
)
