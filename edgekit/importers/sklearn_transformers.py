"""One rule per scikit-learn transformer. Each repeats the source's operations in its order and types."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from edgekit.errors import UnsupportedError, listing
from edgekit.importers.flow import Flow
from edgekit.importers.protocol import Importer, Role, kind_of
from edgekit.ir.columns import Feature


def _gives_frames(transformer: Any) -> bool:
    from sklearn.utils._set_output import _get_output_config

    return _get_output_config("transform", transformer)["dense"] != "default"


def _is_idle(transformer: Any) -> bool:
    """imbalanced-learn's samplers act only while fitting."""
    return transformer is None or transformer == "passthrough" or hasattr(transformer, "fit_resample")


def _is_selector(transformer: Any) -> bool:
    return hasattr(transformer, "get_support") and "." not in kind_of(transformer)


def lower(transformer: Any, flow: Flow) -> Flow:
    if _is_idle(transformer):
        return flow
    if kind_of(transformer) in RULES:
        return RULES[kind_of(transformer)](transformer, flow)
    if _is_selector(transformer):
        flow = flow if _gives_frames(transformer) else flow.as_array()
        return flow.having([flow.features[i] for i in transformer.get_support(indices=True)])
    raise UnsupportedError(
        f"the preprocessing step {kind_of(transformer)} cannot be converted; "
        f"use {listing(RULES)} or a feature selector, or apply it before calling the model"
    )


def steps_of(*objects: Any) -> list[Any]:
    """Open pipelines and parameter searches into one list of steps."""
    steps = []
    for step in objects:
        if kind_of(step) == "Pipeline":
            steps += steps_of(*(inner for _, inner in step.steps))
        elif kind_of(step).endswith("SearchCV") and hasattr(step, "best_estimator_"):
            steps += steps_of(step.best_estimator_)
        elif not _is_idle(step):
            steps.append(step)
    return steps


def _scale_down(flow: Flow, scale: np.ndarray, cast: bool = False) -> Flow:
    return flow.each("multiply", 1 / scale) if flow.sparse else flow.each("divide", scale, cast=cast)


def _standard(scaler: Any, flow: Flow) -> Flow:
    flow = flow.as_array().each("require_bounded")
    if scaler.with_mean:
        flow = flow.each("subtract", scaler.mean_, cast=True)
    return _scale_down(flow, scaler.scale_, cast=True) if scaler.with_std else flow


def _min_max(scaler: Any, flow: Flow) -> Flow:
    flow = flow.as_array().each("require_bounded").each("multiply", scaler.scale_).each("add", scaler.min_)
    return flow.each("clip", *scaler.feature_range, cast=True) if scaler.clip else flow


def _robust(scaler: Any, flow: Flow) -> Flow:
    flow = flow.as_array().each("require_bounded")
    if scaler.with_centering:
        flow = flow.each("subtract", scaler.center_)
    return _scale_down(flow, scaler.scale_) if scaler.with_scaling else flow


def _max_abs(scaler: Any, flow: Flow) -> Flow:
    flow = _scale_down(flow.as_array().each("require_bounded"), scaler.scale_)
    return flow.each("clip", -1, 1) if scaler.clip else flow


def _imputer(imputer: Any, flow: Flow) -> Flow:
    import pandas as pd

    flow, code = flow.as_array(), flow.vocabulary.code
    if imputer.statistics_.dtype != object:
        flow = flow.each("require_bounded")
    if not pd.isna(imputer.missing_values):
        flow = flow.each("require_present")
        flow = flow.each("blank", [code(f, imputer.missing_values) for f in flow.features], cast=True)
    fills = imputer.statistics_
    kept = np.flatnonzero(~pd.isna(fills) | imputer.keep_empty_features)
    filled = zip((flow.features[i] for i in kept), fills[kept].astype(imputer._fill_dtype).tolist(), strict=True)
    features = [feature.then("fill", code(feature, fill), cast=True) for feature, fill in filled]
    if imputer.add_indicator:
        features += [flow.features[i].then("is_missing") for i in imputer.indicator_.features_]
    return flow.having(features)


def _function(transformer: Any, flow: Flow) -> Flow:
    flow = flow.as_array() if transformer.validate else flow
    if transformer.func is None:
        return flow
    flow = flow.having([flow.having([feature]).as_array().features[0] for feature in flow.features])  # column by column
    if transformer.func in (np.log1p, np.arcsinh) and not transformer.kw_args:
        return flow.each(transformer.func.__name__)
    if transformer.func is np.clip and set(transformer.kw_args or ()) == {"a_min", "a_max"}:
        low, high = transformer.kw_args["a_min"], transformer.kw_args["a_max"]
        if np.result_type(np.float32, *(bound for bound in (low, high) if bound is not None)) == np.float64:
            flow = flow.each("to_float64")
        return flow.each("clip", -np.inf if low is None else low, np.inf if high is None else high, cast=True)
    name = getattr(transformer.func, "__name__", repr(transformer.func))
    raise UnsupportedError(f"FunctionTransformer({name}) cannot be converted; only NumPy's log1p, arcsinh and clip can")


def _category_codes(encoder: Any, flow: Flow) -> list[np.ndarray]:
    if any(rare is not None for rare in getattr(encoder, "infrequent_categories_", ())):
        raise UnsupportedError(
            f"{kind_of(encoder)} with infrequent categories cannot be converted; "
            "fit it without min_frequency and max_categories"
        )
    pairs = zip(flow.features, encoder.categories_, strict=True)
    return [np.array([flow.vocabulary.code(f, value) for value in known.tolist()]) for f, known in pairs]


def _strict(feature: Feature, codes: np.ndarray) -> Feature:
    feature = feature.then("require_known", *codes[~np.isnan(codes)])
    return feature if np.isnan(codes).any() else feature.then("require_present")


def _cast(flow: Flow, dtype: Any) -> Flow:
    return flow.each("to_float32" if np.dtype(dtype) == np.float32 else "to_float64")


def _one_hot(encoder: Any, flow: Flow) -> Flow:
    features = []
    for i, codes in enumerate(_category_codes(encoder, flow)):
        dropped = None if encoder.drop_idx_ is None else encoder.drop_idx_[i]
        for n, code in enumerate(code for j, code in enumerate(codes) if j != dropped):
            feature = flow.features[i]
            if n == 0 and encoder.handle_unknown == "error":
                feature = _strict(feature, codes)
            features.append(feature.then("is_missing") if np.isnan(code) else feature.then("equals", code))
    return _cast(replace(flow, features=tuple(features), sparse=encoder.sparse_output), encoder.dtype)


def _ordinal(encoder: Any, flow: Flow) -> Flow:
    strict = encoder.handle_unknown == "error"
    unknown = np.nan if strict else encoder.unknown_value
    features = []
    for feature, codes in zip(flow.features, _category_codes(encoder, flow), strict=True):
        missing = encoder.encoded_missing_value if np.isnan(codes).any() else unknown
        feature = _strict(feature, codes) if strict else feature
        features.append(feature.then("lookup", unknown, missing, *codes[~np.isnan(codes)]))
    return _cast(flow.having(features), encoder.dtype)


def _pipeline(pipeline: Any, flow: Flow) -> Flow:
    for _, step in pipeline.steps:
        flow = lower(step, flow)
    return flow


def _columns(transformer: Any, flow: Flow) -> Flow:
    features: list[Feature] = []
    for name, step, _ in transformer.transformers_:
        chosen = [flow.features[i] for i in transformer._transformer_to_input_indices[name]]
        if step == "drop" or not chosen:
            continue
        part = lower(step, flow.having(chosen))
        weight = (transformer.transformer_weights or {}).get(name)
        features += (part if weight is None else part.as_array().each("multiply", weight, cast=True)).features
    joined = replace(flow, features=tuple(features), sparse=transformer.sparse_output_)
    return joined if _gives_frames(transformer) else joined.as_array()


RULES: dict[str, Callable[[Any, Flow], Flow]] = {
    "StandardScaler": _standard,
    "MinMaxScaler": _min_max,
    "RobustScaler": _robust,
    "MaxAbsScaler": _max_abs,
    "SimpleImputer": _imputer,
    "FunctionTransformer": _function,
    "OneHotEncoder": _one_hot,
    "OrdinalEncoder": _ordinal,
    "Pipeline": _pipeline,
    "ColumnTransformer": _columns,
}
IMPORTER = Importer(
    Role.TRANSFORMER,
    matches=lambda step: kind_of(step) in RULES or _is_selector(step),
    lower=lower,
    answer=lambda transformer, x: transformer.transform(x),
)
