"""Seeded random pipelines on hard inputs: a host bundle, its Arm libraries and an exported board build against the
source."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier, XGBRegressor

import edgekit
from edgekit.convert import convert
from tests.helpers import arm_answers, firmware_answers, needs, trained

pytestmark = needs("gcc")
WORDS = ["icmp", "tcp", "udp"]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def random_table(rng, rows):
    """Counts, tenths and measurements, in the types that such columns come in. Tenths and counts lie on thresholds."""
    columns = {
        "count": rng.integers(12, size=rows).astype(pick(rng, "int64", "int16", "float32", "float64")),
        "tenths": (rng.integers(300, 420, rows) / 10).astype(pick(rng, "float32", "float64")),
        "level": rng.normal(5000, 3, rows).round(2).astype(pick(rng, "float32", "float64")),
        "bytes": rng.lognormal(5, 2, rows).round().astype(pick(rng, "int64", "float32", "float64")),
        "flag": (rng.random(rows) < 0.3).astype(pick(rng, "bool", "int8", "float32")),
    }
    table = pd.DataFrame(columns)
    parts = table.astype(float).assign(bytes=np.log1p(columns["bytes"].astype(float)))
    signal = ((parts - parts.mean()) / parts.std()).to_numpy() @ rng.uniform(0.5, 1, 5)
    table.loc[rng.random(rows) < 0.05, "tenths"] = np.nan
    return table.assign(proto=rng.choice(WORDS, rows)), signal + 0.3 * rng.normal(size=rows)


def random_front(rng, impute):
    def scaler():
        return pick(rng, pre.StandardScaler, pre.MinMaxScaler, pre.RobustScaler, pre.MaxAbsScaler)()

    names = rng.permutation(["count", "tenths", "level", "flag"]).tolist()
    cut = rng.integers(1, 4)
    logarithm = pre.FunctionTransformer(pick(rng, np.log1p, np.arcsinh))
    parts = [
        (make_pipeline(*[SimpleImputer()] * (impute or rng.random() < 0.5), scaler()), names[:cut]),
        (make_pipeline(SimpleImputer(), scaler()) if impute else pick(rng, "passthrough", scaler()), names[cut:]),
        (make_pipeline(logarithm, *[scaler()] * (impute or rng.random() < 0.5)), ["bytes"]),
        (pick(rng, pre.OneHotEncoder(dtype=np.float32, sparse_output=False), pre.OrdinalEncoder()), ["proto"]),
    ]
    front = make_column_transformer(*parts)
    if rng.random() < 0.3:
        front.set_output(transform="pandas")
    return make_pipeline(front, *[pre.StandardScaler()] * (impute or rng.random() < 0.4))


def spiked(table, rng):
    """One cell in ten rows is far out, by a number that float32 and every column's type hold."""
    table = table.copy()
    for name in ("count", "tenths", "level", "bytes"):
        table.loc[rng.random(len(table)) < 0.025, name] = pick(rng, 0, 127, 4095, 32767)
    return table


def as_numbers(table, bundle):
    codes = edgekit.load(bundle).schema.columns[-1].categories
    return table.assign(proto=table.proto.map(codes.index)).to_numpy(np.float32)


def everywhere(tmp_path, rng, table, *models, **options):
    """Each place's answers to `table`."""
    convert(*models, device=pick(rng, "rpi4", "rpi-32bit"), output=tmp_path / "pi", **options)
    convert(*models, device=pick(rng, "pico", "stm32f411", "esp32-c3"), output=tmp_path / "board", **options)
    found = {"host": edgekit.load(tmp_path / "pi")(table)}
    found |= arm_answers(tmp_path / "pi", table)
    return found | {"board": firmware_answers(tmp_path / "board", as_numbers(table, tmp_path / "board"))}


@pytest.mark.parametrize("seed", range(6))
def test_trees_reach_the_sources_leaves_everywhere(tmp_path, seed):
    rng = np.random.default_rng(seed)
    table, signal = random_table(rng, 2000)
    trees, y = [
        (XGBClassifier(n_estimators=20, max_depth=5), np.digitize(signal, [-0.5, 0.5])),
        (ensemble.RandomForestClassifier(8, max_depth=9), signal > 0),
        (XGBRegressor(n_estimators=20, max_depth=7), 1e6 + 10 * signal),
        (ensemble.HistGradientBoostingRegressor(max_iter=10), signal),
    ][seed % 4]
    source = make_pipeline(random_front(rng, impute=False), trees.set_params(random_state=0)).fit(
        table[:1000], y[:1000]
    )
    hard = spiked(table, rng)
    expected = getattr(source, "predict_proba", source.predict)(hard).reshape(len(hard), -1)
    for place, found in everywhere(tmp_path, rng, hard, source, data=(table[:1200], y[:1200])).items():
        np.testing.assert_allclose(found.reshape(expected.shape), expected, rtol=2e-7, atol=1e-6, err_msg=place)
    host, board = ((tmp_path / name / "c/model.c").read_text() for name in ("pi", "board"))
    assert not re.search(r"log1p|asinh", host + board) and not re.search(r"v\d [-+*/] ", board)


@pytest.mark.parametrize("seed", range(2))
def test_small_networks_give_the_sources_label_or_none_everywhere(keras, tmp_path, seed):
    rng = np.random.default_rng(seed)
    table, signal = random_table(rng, 3000)
    front, y = random_front(rng, impute=True).fit(table), np.digitize(signal, [-0.5, 0.5])
    x = np.asarray(front.transform(table), np.float32)
    layers = [keras.layers.Dense(int(rng.integers(8, 40)), pick(rng, "relu", "tanh")) for _ in range(2)]
    source = trained(
        keras, x.shape[1:], [*layers, keras.layers.Dense(3, "softmax")], "sparse_categorical_crossentropy", x, y
    )
    hard = spiked(table[2000:], rng)
    expected = np.asarray(source(np.asarray(front.transform(hard))))
    ordinary = (hard.fillna(0) == table[2000:].fillna(0)).all(axis=1).to_numpy()
    for place, found in everywhere(
        tmp_path, rng, hard, source, preprocess=front, data=(table[:2000], y[:2000])
    ).items():
        answered = ~np.isnan(found[:, 0])
        assert answered[ordinary].mean() > 0.995 and (answered.all() or place == "board")
        assert (found.argmax(axis=1) == expected.argmax(axis=1))[answered].mean() >= 0.99, place
        assert np.abs(found - expected)[answered].max(axis=1).mean() < 0.01, place
