"""Both emitters against scikit-learn and XGBoost, on rows that sit on the source's own thresholds."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from sklearn import ensemble, tree
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, RobustScaler, StandardScaler

from edgekit import InputError
from edgekit.convert.workspace import host_levels
from edgekit.errors import UnsupportedError
from tests.helpers import compiled, emitted, lowered

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
emitters = pytest.mark.parametrize("emitter", ["packed", "m2cgen"])


def table(rng, target, nan=False, rows=300, width=5):
    x = rng.normal(size=(rows, width))
    x[:, 1] = np.round(x[:, 1] * 2)  # few distinct values, zero among them, like a quantized feature
    signal = x[:, 0] + x[:, 1] * x[:, 2] + 0.3 * rng.normal(size=rows)
    y = {
        "binary": (signal > 0.4).astype(int),
        "multi": np.digitize(signal, [-0.8, 0.1, 1.0]),
        "words": np.array(["low", "mid", "high"])[np.digitize(signal, [-0.5, 0.5])],
        "value": 100 + 30 * signal,
        "count": rng.poisson(np.exp(np.clip(signal, -2, 2))) + 0.1,
        "share": 1 / (1 + np.exp(-signal)),
        "two values": np.column_stack([signal, x[:, 3]]),
    }[target]
    if nan:
        x[rng.random(x.shape) < 0.1] = np.nan
    return x, y


def splits(model):
    """(feature, threshold) of every split, read from the source and not from the importer."""
    if hasattr(model, "get_booster"):
        booster = json.loads(model.get_booster().save_raw("json"))["learner"]["gradient_booster"]
        trees = booster.get("gbtree", booster)["model"]["trees"]
        found = [zip(t["split_indices"], t["split_conditions"], t["left_children"], strict=True) for t in trees]
        return [(f, np.float32(bar)) for tree in found for f, bar, left in tree if left >= 0]
    if hasattr(model, "_predictors"):
        nodes = np.concatenate([p.nodes for stage in model._predictors for p in stage])
        return [(n["feature_idx"], n["num_threshold"]) for n in nodes if not n["is_leaf"]]
    members = [m.tree_ for m in np.ravel(getattr(model, "estimators_", [model]))]
    return [(f, bar) for m in members for f, bar in zip(m.feature, m.threshold, strict=True) if f >= 0]


def edge_rows(model, x, rng, dtype, nan):
    """For every threshold: on it and a float32 and a float64 step to either side, among other such values."""
    pools = [[0.0, -0.0] for _ in range(x.shape[1])]
    for feature, bar in set(splits(model)):
        if np.isfinite(bar):
            pools[feature] += [np.nextafter(t(bar), t(way)) for t in (np.float32, np.float64) for way in (-9e9, 9e9)]
            pools[feature] += [bar, np.float32(bar)]
    count = 4 * max(map(len, pools))
    rows = np.column_stack([rng.permutation(np.resize(np.array(pool, float), count)) for pool in pools])
    if nan:
        rows = np.vstack([rows, np.where(rng.random(rows.shape) < 0.2, np.nan, rows)])
    return np.vstack([x, rows]).astype(dtype)


def assert_same(model, source, rows):
    expected = getattr(source, "predict_proba", source.predict)(rows)
    found = model(rows)
    assert found.dtype == np.float32 and found.shape == expected.shape
    np.testing.assert_array_equal(found, np.concatenate([model(rows[i : i + 50]) for i in range(0, len(rows), 50)]))
    np.testing.assert_allclose(found, expected, rtol=3e-6, atol=1e-6 * np.abs(expected).mean())
    if hasattr(source, "predict_proba"):
        np.testing.assert_array_equal(model.predict(rows), source.predict(rows))


def boosted(kind, **options):
    return kind(n_estimators=11, max_depth=4, n_jobs=1, **options)


CASES = {
    "tree": (tree.DecisionTreeClassifier(), "words", True),
    "stump without a split": (tree.DecisionTreeRegressor(min_samples_split=1000), "value", False),
    "forest": (ensemble.RandomForestClassifier(10), "binary", False),
    "forest trained with NaN": (ensemble.RandomForestClassifier(9, min_samples_leaf=3), "multi", True),
    "forest of two targets": (ensemble.RandomForestRegressor(5, max_depth=5), "two values", False),
    "extra trees": (ensemble.ExtraTreesRegressor(4, max_depth=7), "value", True),
    "boosting": (ensemble.GradientBoostingClassifier(n_estimators=9), "words", False),
    "boosting, exponential": (ensemble.GradientBoostingClassifier(n_estimators=9, loss="exponential"), "binary", False),
    "boosting, huber": (ensemble.GradientBoostingRegressor(n_estimators=9, loss="huber"), "value", False),
    "boosting from zero, stopped": (
        ensemble.GradientBoostingRegressor(init="zero", n_iter_no_change=1, tol=300),
        "value",
        False,
    ),
    "histogram": (ensemble.HistGradientBoostingClassifier(max_iter=9), "binary", True),
    "histogram, multiclass": (ensemble.HistGradientBoostingClassifier(max_iter=5, early_stopping=True), "words", False),
    "histogram, poisson": (ensemble.HistGradientBoostingRegressor(max_iter=9, loss="poisson"), "count", True),
    "xgb": (boosted(xgb.XGBClassifier), "binary", True),
    "xgb, multiclass": (boosted(xgb.XGBClassifier), "multi", True),
    "xgb, softmax": (boosted(xgb.XGBClassifier, objective="multi:softmax"), "multi", False),
    "xgb, hinge": (boosted(xgb.XGBClassifier, objective="binary:hinge"), "binary", False),
    "xgb, regressor": (boosted(xgb.XGBRegressor), "value", False),
    "xgb, own intercept": (boosted(xgb.XGBClassifier, base_score=0.1), "binary", False),
    "xgb, poisson": (boosted(xgb.XGBRegressor, objective="count:poisson"), "count", False),
    "xgb, tweedie": (boosted(xgb.XGBRegressor, objective="reg:tweedie"), "count", False),
    "xgb, logistic value": (boosted(xgb.XGBRegressor, objective="reg:logistic"), "share", False),
    "xgb, quantiles": (
        boosted(xgb.XGBRegressor, objective="reg:quantileerror", quantile_alpha=np.array([0.1, 0.9])),
        "value",
        False,
    ),
    "xgb, dart": (boosted(xgb.XGBClassifier, booster="dart", rate_drop=0.4), "multi", False),
    "xgb, forest": (boosted(xgb.XGBRFClassifier), "multi", False),
    "xgb, pruned": (boosted(xgb.XGBRegressor, tree_method="exact", gamma=5000), "value", True),
    "xgb, zero is missing": (boosted(xgb.XGBRegressor, missing=0.0), "value", False),
    "xgb, two targets": (boosted(xgb.XGBRegressor), "two values", False),
    "xgb, vector leaves": (boosted(xgb.XGBRegressor, multi_strategy="multi_output_tree"), "two values", True),
}


@emitters
@pytest.mark.parametrize("case", CASES)
def test_trees_match_on_every_threshold(workspace, rng, case, emitter):
    source, target, trained_with_nan = CASES[case]
    x, y = table(rng, target, trained_with_nan)
    source.set_params(random_state=0).fit(x, y)
    model = compiled(workspace, source, emitter=emitter)
    for dtype in (np.float32, np.float64):
        assert_same(model, source, edge_rows(source, x, rng, dtype, nan=not case.startswith("boosting")))


@emitters
@pytest.mark.parametrize("scaler", [StandardScaler, MinMaxScaler, RobustScaler])
@pytest.mark.parametrize("case", ["forest", "xgb", "histogram"])
def test_a_scaler_in_front_rounds_as_the_source_does(workspace, rng, case, scaler, emitter):
    x, y = table(rng, "binary")
    source = make_pipeline(scaler(), CASES[case][0].set_params(random_state=0)).fit(x * 37 + 5, y)
    model = compiled(workspace, source, emitter=emitter)
    raw = source[0].inverse_transform(edge_rows(source[1], x, rng, np.float64, nan=True))
    for rows in (raw, raw.astype(np.float32)):
        assert_same(model, source, np.vstack([rows, np.nextafter(rows, np.inf), np.nextafter(rows, -np.inf)]))


@pytest.mark.parametrize("depth", [1, 5, 8])
@pytest.mark.parametrize("kind", ["xgboost", "forest"])
def test_shallow_trees_in_byte_lanes_match_on_every_cpu_level(workspace, rng, kind, depth):
    """The forest has more than 255 thresholds on one feature, and NaN goes both ways in both."""
    x, y = table(rng, "multi", nan=True, rows=3000, width=4 if depth == 1 else 12)
    source = {"xgboost": xgb.XGBClassifier, "forest": ensemble.RandomForestClassifier}[kind]
    source = source(n_estimators=70, max_depth=depth, random_state=0).fit(x, y)
    assert "ek_walk_shallow" in emitted(lowered(source)).files["model.c"] or (kind, depth) == ("forest", 8)
    for level in host_levels():
        assert_same(
            compiled(workspace, source, levels=[level]), source, edge_rows(source, x, rng, np.float32, nan=True)
        )


@pytest.mark.parametrize("seed", range(10))
def test_random_forests_match(workspace, seed):
    rng = np.random.default_rng(seed)
    x, y = table(rng, rng.choice(["binary", "multi"]), rng.random() < 0.5, rng.integers(30, 600), rng.integers(4, 40))
    kind = [ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier][seed % 2]
    depth, leaf = [1, 3, 13, None][rng.integers(4)], int(rng.integers(1, 4))
    source = kind(int(rng.integers(1, 20)), max_depth=depth, min_samples_leaf=leaf, random_state=seed).fit(x, y)
    for emitter in ("packed", "m2cgen"):
        assert_same(
            compiled(workspace, source, emitter=emitter), source, edge_rows(source, x, rng, np.float32, nan=True)
        )


@emitters
def test_early_stopping_follows_the_wrapper_and_a_booster_uses_every_tree(workspace, rng, emitter):
    x, y = table(rng, "binary")
    source = xgb.XGBClassifier(early_stopping_rounds=8, learning_rate=0.9)
    source.fit(x[:200], y[:200], eval_set=[(x[200:], y[200:])], verbose=False)
    assert_same(compiled(workspace, source, emitter=emitter), source, x)
    whole = source.get_booster().predict(xgb.DMatrix(x))
    assert np.abs(whole - source.predict_proba(x)[:, 1]).max() > 0.01
    np.testing.assert_allclose(compiled(workspace, source.get_booster(), emitter=emitter)(x)[:, 1], whole, atol=1e-6)


@emitters
@pytest.mark.parametrize("kind", ["xgboost", "histogram"])
def test_categorical_splits(workspace, rng, kind, emitter):
    names = [f"p\u00f6rt{i}" for i in range(40)]
    frame = pd.DataFrame(
        {
            "size": rng.normal(size=900),
            "service": pd.Categorical(rng.choice([*names, None], 900), categories=names[::-1]),
            "code": pd.Categorical(rng.choice([3, 70, 1000], 900)),
        }
    )
    y = (frame.service.cat.codes % 3 + (frame.code == 70) + (frame["size"] > 0)).to_numpy()
    source = {
        "xgboost": boosted(xgb.XGBClassifier, enable_categorical=True),
        "histogram": ensemble.HistGradientBoostingClassifier(max_iter=6),
    }[kind].fit(frame, y)
    model = compiled(workspace, source, emitter=emitter)
    assert_same(model, source, frame)
    unseen = frame.assign(service=pd.Categorical(["new"] * 900))
    if kind == "histogram":
        assert_same(model, source, unseen)
    else:
        with pytest.raises(InputError, match="column 'service' is none of"):
            model(unseen)


def test_zeros_of_a_sparse_encoder_are_missing_to_xgboost(workspace, rng):
    x = rng.integers(6, size=(300, 3)).astype(float)
    source = make_pipeline(OneHotEncoder(), boosted(xgb.XGBRegressor)).fit(x, x[:, 0] * x[:, 1])
    assert_same(compiled(workspace, source), source, x)


@emitters
def test_500_trees_and_a_very_deep_one(workspace, rng, emitter):
    x, y = table(rng, "value")
    many = xgb.XGBRegressor(n_estimators=500, max_depth=2).fit(x, y)
    assert_same(compiled(workspace, many, emitter=emitter), many, x)
    stairs = np.arange(700.0)[:, None]
    deep = tree.DecisionTreeClassifier().fit(stairs, np.arange(700) % 2)
    assert deep.get_depth() > 600
    assert_same(compiled(workspace, deep, emitter=emitter), deep, stairs)


def test_a_tree_too_wide_for_16_bit_links(workspace):
    x = np.arange(140_000.0)[:, None]
    source = tree.DecisionTreeRegressor().fit(x, x[:, 0])
    assert_same(compiled(workspace, source), source, x)


def test_a_refused_row_spoils_no_other_of_its_block(workspace, rng):
    x, y = table(rng, "multi")
    source = ensemble.RandomForestClassifier(20, random_state=0).fit(x, y)
    bad = np.arange(len(x)) % 7 == 0
    found, refused = compiled(workspace, source).runner.run(np.where(bad[:, None], np.inf, x))
    np.testing.assert_array_equal(refused, bad)
    np.testing.assert_allclose(found[~bad], source.predict_proba(x[~bad]), atol=1e-6)


def test_inputs_that_the_source_refuses_are_refused(workspace, rng):
    x, y = table(rng, "binary")
    model = compiled(workspace, ensemble.GradientBoostingClassifier(n_estimators=2).fit(x, y))
    for bad, cause in [(np.nan, "value 2 is missing"), (np.inf, "value 2 is infinite"), (1e300, "too large")]:
        x[7, 2] = bad
        with pytest.raises(InputError, match=f"sample 7.*{cause}"):
            model(x)


@pytest.mark.parametrize(
    ("source", "target", "named"),
    [
        (LogisticRegression(), "binary", "LogisticRegression"),
        (xgb.XGBRegressor(booster="gblinear"), "value", "gblinear"),
        (boosted(xgb.XGBClassifier, objective="binary:logitraw"), "binary", "binary:logitraw"),
        (ensemble.GradientBoostingRegressor(init=LinearRegression()), "value", "init=LinearRegression"),
    ],
)
def test_what_cannot_be_exact_is_refused_by_name(rng, source, target, named):
    with pytest.raises(UnsupportedError, match=named):
        lowered(source.fit(*table(rng, target)))
