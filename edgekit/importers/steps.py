"""A chain of fitted steps (transformers, then perhaps a tree model): its plain form and its own answers."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from edgekit.errors import EdgekitError, UnsupportedError, listing
from edgekit.importers import sklearn_trees, transformers, xgboost_trees
from edgekit.importers.transformers import Flow, Vocabulary, kind_of
from edgekit.inputs.schema import Column, Task
from edgekit.ir.columns import Preprocessing
from edgekit.ir.trees import Ensemble


@dataclass(frozen=True)
class Head:
    """Trees, with the preprocessing and input checks that lead up to them."""

    preprocessing: Preprocessing
    trees: Ensemble


def steps_of(*objects: Any) -> list[Any]:
    """Open pipelines and parameter searches into one list of steps."""
    steps = []
    for obj in objects:
        if kind_of(obj) == "Pipeline":
            steps += steps_of(*(step for _, step in obj.steps))
        elif kind_of(obj).endswith("SearchCV") and hasattr(obj, "best_estimator_"):
            steps += steps_of(obj.best_estimator_)
        elif obj is not None and obj != "passthrough" and not hasattr(obj, "fit_resample"):
            steps.append(obj)
    return steps


def input_width(steps: Sequence[Any]) -> int | None:
    for step in steps:
        if kind_of(step) == "Booster":
            return step.num_features()
        if hasattr(step, "n_features_in_"):
            return int(step.n_features_in_)
        if kind_of(step) != "FunctionTransformer":
            raise EdgekitError(f"{kind_of(step)} is not a fitted scikit-learn or XGBoost object")
    return None


def input_names(steps: Sequence[Any]) -> list[str] | None:
    if not steps:
        return None
    names = getattr(steps[0], "feature_names" if kind_of(steps[0]) == "Booster" else "feature_names_in_", None)
    return None if names is None else list(map(str, names))


def _lower_steps(steps: Sequence[Any], width: int, vocabulary: Vocabulary) -> Flow:
    flow = Flow(Preprocessing.identity(width).features, vocabulary, type_rules=[] if input_names(steps) else None)
    for step in steps:
        _check_width(step, flow)
        flow = transformers.lower(step, flow)
    return flow


def _check_width(step: Any, flow: Flow) -> None:
    if (width := input_width([step])) not in (None, len(flow.features)):
        raise EdgekitError(f"{kind_of(step)} takes {width} features but is given {len(flow.features)}")


def lower_preprocessing(steps: Sequence[Any], width: int, vocabulary: Vocabulary | None = None) -> Preprocessing:
    return _lower_steps(steps, width, vocabulary or Vocabulary()).preprocessing(width)


def lower_head(steps: Sequence[Any], width: int, vocabulary: Vocabulary | None = None) -> tuple[Head, Task]:
    *front, model = steps
    rules = sklearn_trees.RULES | dict.fromkeys(xgboost_trees.KINDS, xgboost_trees.lower)
    if kind_of(model) not in rules:
        raise UnsupportedError(f"{kind_of(model)} cannot be converted; Keras models and these can: {listing(rules)}")
    flow = _lower_steps(front, width, vocabulary or Vocabulary())
    _check_width(model, flow)
    flow, trees = rules[kind_of(model)](model, flow)
    if hasattr(model, "predict_proba"):
        task = Task("probabilities", ((trees.outputs,),), tuple(model.classes_.tolist()))
    elif trees.link in ("logistic", "step", "softmax"):
        task = Task("probabilities", ((trees.outputs,),), tuple(range(trees.outputs)))
    else:
        task = Task("values", ((trees.outputs,) if trees.outputs > 1 else (),))
    if task.classes and len(task.classes) != trees.outputs:
        raise UnsupportedError(f"{kind_of(model)} has {len(task.classes)} classes but gives {trees.outputs} score(s)")
    if len(task.classes) == 1:
        raise UnsupportedError(f"{kind_of(model)} was fitted on one class only, {task.classes[0]!r}")
    return Head(flow.preprocessing(width), trees), task


def as_fitted(
    steps: Sequence[Any], rows: np.ndarray, columns: Sequence[Column] = (), narrow: np.ndarray | None = None
) -> Any:
    """Rows in the form that the first step was fitted on: with its column names, and text in place of codes.

    `narrow` marks columns that are float32 in a DataFrame.
    """
    frame, names = pd.DataFrame(rows.copy(), columns=input_names(steps)), input_names(steps)
    if names and narrow is not None:
        with np.errstate(over="ignore"):
            frame = frame.astype(dict(zip(names, np.where(narrow, "float32", "float64"), strict=True)))
    for i, column in enumerate(columns):
        if column.categories is not None:
            words = np.array([*column.categories, np.nan, "\0unseen"], dtype=object)  # UNSEEN is -1
            frame.isetitem(i, words[np.nan_to_num(rows[:, i], nan=-2).astype(int)])
    return frame if names else frame.to_numpy(copy=True)


def _transform(steps: Sequence[Any], x: Any) -> Any:
    for step in steps:
        x = step.transform(x)
    return x


def transformed(steps: Sequence[Any], x: Any) -> np.ndarray:
    """What the source's transformers make of `x`."""
    with warnings.catch_warnings(action="ignore"):
        x = _transform(steps, x)
    return np.asarray(x.toarray() if hasattr(x, "toarray") else x)


def answers(steps: Sequence[Any], rows: Any) -> np.ndarray:
    """The source's probabilities or values for `rows`, one flat row each."""
    *front, model = steps
    with warnings.catch_warnings(action="ignore"):
        x = _transform(front, rows)
        if kind_of(model) in xgboost_trees.KINDS:
            found = xgboost_trees.answers(model, x)
        else:
            found = getattr(model, "predict_proba", model.predict)(x)
    return np.asarray(found).reshape(len(rows), -1)
