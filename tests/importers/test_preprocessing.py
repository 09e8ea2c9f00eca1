"""Generated preprocessing against scikit-learn, bit for bit."""

import numpy as np
import pandas as pd
import pytest
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from edgekit import InputError
from edgekit.errors import UnsupportedError
from tests.helpers import compiled, lowered


def through(workspace, keras, transformer, shape):
    identity = keras.Sequential([keras.Input(shape), keras.layers.Identity()])
    return compiled(workspace, identity, preprocess=transformer)


def dense(x):
    return np.asarray(x.toarray() if hasattr(x, "toarray") else x).astype(np.float32)


@pytest.mark.parametrize("fitted_on", [np.float32, np.float64])
@pytest.mark.parametrize(
    "transformer",
    [
        pre.StandardScaler(),
        pre.StandardScaler(with_mean=False),
        pre.MinMaxScaler((-1, 2), clip=True),
        pre.RobustScaler(),
        pre.MaxAbsScaler(),
        make_pipeline(pre.RobustScaler(), SelectKBest(k=4), pre.MinMaxScaler()),
        make_column_transformer((pre.StandardScaler(), [5, 0]), ("drop", [1]), remainder=pre.MaxAbsScaler()),
    ],
    ids=lambda transformer: type(transformer).__name__,
)
def test_scalers_apply_to_the_last_axis_of_a_window(workspace, keras, rng, transformer, fitted_on):
    x = rng.normal(40, 17, (600, 11))
    transformer.fit(x[:100].astype(fitted_on), x[:100, 0] > 40)
    model = through(workspace, keras, transformer, (3, transformer.transform(x).shape[1]))
    for rows in (x, x.astype(np.float32)):
        np.testing.assert_array_equal(
            model(rows.reshape(-1, 3, 11)).reshape(600, -1), dense(transformer.transform(rows))
        )


@pytest.mark.filterwarnings("ignore:Skipping features")
@pytest.mark.parametrize("missing", [np.nan, -1])
def test_imputer_with_an_indicator_and_an_empty_column(workspace, keras, rng, missing):
    x = np.where(rng.random((200, 5)) < 0.2, missing, rng.random((200, 5)))
    x[:, 3] = missing
    imputer = SimpleImputer(missing_values=missing, strategy="median", add_indicator=True).fit(x)
    np.testing.assert_array_equal(through(workspace, keras, imputer, (9,))(x), dense(imputer.transform(x)))


def flows(rng, count=200):
    return pd.DataFrame(
        {
            "id": [f"flow-{i}" for i in range(count)],
            "proto": rng.choice(np.array(["tcp", "udp", "arp", np.nan], object), count),
            "bytes": np.where(rng.random(count) < 0.1, np.nan, rng.integers(10**6, size=count)),
            "port": rng.choice([22, 80, 443], count),
            "state": rng.choice(["FIN", "CON"], count),
        }
    )


def flow_transformer(**one_hot):
    return make_column_transformer(
        (make_pipeline(SimpleImputer(), pre.FunctionTransformer(np.log1p), pre.StandardScaler()), ["bytes"]),
        (make_pipeline(SimpleImputer(strategy="constant", fill_value="none"), pre.OneHotEncoder(**one_hot)), ["proto"]),
        (pre.OneHotEncoder(drop="first"), ["port"]),
        (pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-5), ["state"]),
    )


def test_a_column_transformer_takes_named_columns_in_any_order(workspace, keras, rng):
    frame = flows(rng)
    transformer = flow_transformer(handle_unknown="ignore").fit(frame)
    model = through(workspace, keras, transformer, (8,))
    frame.loc[0, ["proto", "state"]] = "sctp", "RST"
    expected = dense(transformer.transform(frame))
    for given in (frame, frame.to_numpy(), frame[["state", "port", "bytes", "proto"]]):
        np.testing.assert_allclose(model(given), expected, rtol=2e-7)
    np.testing.assert_allclose(model(frame.iloc[3]), expected[3], rtol=2e-7)
    with pytest.raises(InputError, match=r"lacks the column.*'port'"):
        model(frame.drop(columns="port"))


def test_a_strict_encoder_refuses_a_new_category(workspace, keras, rng):
    frame = flows(rng)
    model = through(workspace, keras, flow_transformer().fit(frame), (8,))
    with pytest.raises(InputError, match="column 'proto' is none of"):
        model(frame.assign(proto="sctp"))
    with pytest.raises(InputError, match="a category that training never saw"):
        model(frame.assign(port=8080))


@pytest.mark.parametrize(
    ("transformer", "named"),
    [(PCA(), "PCA"), (pre.FunctionTransformer(np.sqrt), "sqrt"), (pre.OneHotEncoder(max_categories=2), "infrequent")],
)
def test_other_steps_are_refused_by_name(keras, rng, transformer, named):
    with pytest.raises(UnsupportedError, match=named):
        lowered(
            keras.Sequential([keras.Input((3,)), keras.layers.Identity()]),
            preprocess=transformer.fit(rng.random((9, 3))),
        )
