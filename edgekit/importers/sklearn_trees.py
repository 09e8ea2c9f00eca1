"""One rule per family of scikit-learn tree models."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from edgekit.errors import UnsupportedError
from edgekit.importers import estimators, sklearn_transformers
from edgekit.importers.flow import Flow
from edgekit.importers.protocol import Importer, Role, kind_of
from edgekit.ir.trees import Ensemble, Link, Tree, assemble

_LINKS: dict[str, Link] = {
    "IdentityLink": "identity",
    "LogLink": "exp",
    "LogitLink": "logistic",
    "HalfLogitLink": "logistic",
    "MultinomialLogit": "softmax",
}


def _corrected(model: Any) -> Any:
    """Before scikit-learn 1.4 a classifier's leaves held counts, which later releases take for probabilities.
    Such a model is copied, with the shares that its own release gave."""
    if RULES.get(kind_of(model)) is not _forest or not hasattr(model, "classes_"):
        return model
    if all(np.allclose(member.tree_.value[0].sum(axis=-1), 1) for member in getattr(model, "estimators_", [model])):
        return model
    model = copy.deepcopy(model)
    for member in getattr(model, "estimators_", [model]):
        totals = member.tree_.value.sum(axis=-1, keepdims=True)
        member.tree_.value[...] /= np.where(totals > 0, totals, 1)
    return model


def _tree(tree: Any, value: np.ndarray) -> Tree:
    # float32 features meet float64 thresholds, so the largest float32 that is not above one splits alike.
    threshold = tree.threshold.astype(np.float32)
    threshold = np.where(threshold > tree.threshold, np.nextafter(threshold, np.float32(-np.inf)), threshold)
    return Tree(tree.children_left, tree.children_right, tree.feature, threshold, tree.missing_go_to_left, value)


def _checked(model: Any, flow: Flow) -> Flow:
    flow = flow.each("to_float32").each("require_bounded")
    return flow if model.__sklearn_tags__().input_tags.allow_nan else flow.each("require_present")


def _forest(model: Any, flow: Flow) -> tuple[Flow, Ensemble]:
    if hasattr(model, "classes_") and model.n_outputs_ > 1:
        raise UnsupportedError(f"{kind_of(model)} with several targets cannot be converted; fit one per target")
    members = [member.tree_ for member in getattr(model, "estimators_", [model])]
    trees = [_tree(tree, tree.value.reshape(tree.node_count, -1)) for tree in members]
    base = np.zeros(trees[0].value.shape[1])
    return _checked(model, flow), assemble(trees, base, model.n_features_in_, "mean")


def _gradient_boosting(model: Any, flow: Flow) -> tuple[Flow, Ensemble]:
    constant = model.init_ == "zero" or kind_of(model.init_) in ("DummyClassifier", "DummyRegressor")
    if not constant or getattr(model.init_, "strategy", "") == "stratified":
        raise UnsupportedError(
            f"{kind_of(model)} with init={kind_of(model.init_)} cannot be converted; use the default or 'zero'"
        )
    link = type(model._loss.link).__name__
    gain = 2 if link == "HalfLogitLink" else 1
    members = [member.tree_ for member in model.estimators_.ravel()]
    trees = [_tree(tree, gain * model.learning_rate * tree.value[:, 0]) for tree in members]
    base = gain * model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))[0]
    return _checked(model, flow), assemble(trees, base, model.n_features_in_, _LINKS[link])


def _histogram_tree(predictor: Any) -> Tree:
    nodes = predictor.nodes
    left, right = nodes["left"].astype(np.int32), nodes["right"].astype(np.int32)
    # scikit-learn lists the categories that go left, so at those nodes the children change places.
    swap = nodes["is_categorical"].astype(bool) & ~nodes["is_leaf"].astype(bool)
    bits = np.unpackbits(predictor.raw_left_cat_bitsets.view(np.uint8), axis=1, bitorder="little")
    return Tree(
        left=np.where(nodes["is_leaf"], -1, np.where(swap, right, left)),
        right=np.where(swap, left, right),
        feature=nodes["feature_idx"],
        threshold=nodes["num_threshold"],
        missing_left=nodes["missing_go_to_left"].astype(bool) ^ swap,
        value=nodes["value"][:, None],
        categories={
            int(node): tuple(np.flatnonzero(bits[nodes["bitset_idx"][node]]).tolist()) for node in np.flatnonzero(swap)
        },
    )


def _histogram_boosting(model: Any, flow: Flow) -> tuple[Flow, Ensemble]:
    if model._preprocessor is not None:  # it codes the categorical columns and moves them to the front
        categorical = [flow.features[i] for i in np.flatnonzero(model.is_categorical_)]
        coded = sklearn_transformers.lower(model._preprocessor.named_transformers_["encoder"], flow.having(categorical))
        flow = flow.having([*coded.features, *(flow.features[i] for i in np.flatnonzero(~model.is_categorical_))])
    trees = [_histogram_tree(predictor) for stage in model._predictors for predictor in stage]
    link = _LINKS[type(model._loss.link).__name__]
    return flow.each("to_float64"), assemble(trees, model._baseline_prediction.ravel(), model.n_features_in_, link)


RULES: dict[str, Callable[[Any, Flow], tuple[Flow, Ensemble]]] = {
    family + task: rule
    for family, rule in {
        "DecisionTree": _forest,
        "ExtraTree": _forest,
        "RandomForest": _forest,
        "ExtraTrees": _forest,
        "GradientBoosting": _gradient_boosting,
        "HistGradientBoosting": _histogram_boosting,
    }.items()
    for task in ("Classifier", "Regressor")
}


def _lower(model: Any, flow: Flow) -> Flow:
    flow, trees = RULES[kind_of(model)](_corrected(model), flow)
    return estimators.ending_in(flow, model, trees)


IMPORTER = Importer(
    Role.ESTIMATOR,
    matches=lambda step: kind_of(step) in RULES,
    lower=_lower,
    answer=lambda model, x: estimators.predictions(_corrected(model), x),
    kinds=list(RULES),
)
