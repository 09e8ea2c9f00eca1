"""Models that an earlier release of their library wrote, and that today's would misread."""

import copy
import pickle

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

import edgekit
from edgekit import EdgekitError
from edgekit.convert import convert
from edgekit.importers.keras import keras2
from tests.helpers import compiled, shaken


@pytest.fixture
def old(keras):
    import tf_keras

    tf_keras.utils.set_random_seed(0)
    return tf_keras


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_a_keras_2_file_is_judged_by_keras_2(old, rng, tmp_path, suffix):
    k = old.layers
    layers = [k.GRU(5, recurrent_activation="hard_sigmoid", input_shape=(4, 3)), k.Dense(4, "hard_sigmoid")]
    source, x = old.Sequential(layers), rng.normal(0, 2, (50, 4, 3)).astype(np.float32)
    source.save(tmp_path / f"m{suffix}")
    convert(tmp_path / f"m{suffix}", output=tmp_path / "b")
    for engine in ("native", "litert"):
        np.testing.assert_allclose(edgekit.load(tmp_path / "b", engine)(x), source(x), atol=1e-5)


def test_the_layers_of_keras_2_keep_their_meaning_in_c(old, workspace, rng):
    k, x = old.layers, old.Input((6, 5, 3))
    shared, inner = k.Dense(7, "swish"), old.Sequential([k.Dense(7), k.LeakyReLU(0.1), k.LayerNormalization()])
    y = k.BatchNormalization()(k.SeparableConv2D(4, 3, padding="same")(k.DepthwiseConv2D(2)(k.Rescaling(0.5)(x))))
    y = k.Conv1D(7, 2, dilation_rate=2)(k.Reshape((10, 2))(k.MaxPooling2D((1, 4))(k.Activation("hard_sigmoid")(y))))
    y = k.Bidirectional(k.LSTM(3, return_sequences=True))(k.Add()([shared(inner(y)), shared(y)]))
    source = shaken(old.Model(x, k.Flatten()(k.TimeDistributed(k.Dense(2))(k.Dropout(0.5)(y)))), rng)
    samples = rng.normal(0, 3, (20, 6, 5, 3)).astype(np.float32)
    np.testing.assert_allclose(compiled(workspace, source)(samples), source(samples), atol=1e-5)


def test_a_copy_that_differs_from_the_keras_2_model_fails(old, keras, tmp_path, monkeypatch):
    monkeypatch.setattr(keras2, "hard_sigmoid", lambda: keras.activations.hard_sigmoid)
    with pytest.raises(EdgekitError, match="network error"):
        convert(old.Sequential([old.layers.Dense(4, "hard_sigmoid", input_shape=(3,))]), output=tmp_path / "b")


def test_code_in_a_keras_2_file_runs_only_if_it_is_trusted(old, rng, tmp_path):
    x = old.Input((3,))
    source = old.Model(x, old.layers.Lambda(lambda t: t * t)(old.layers.Dense(2)(x)) + 1)
    source.save(tmp_path / "m.h5")
    with pytest.raises(EdgekitError, match="--trust-pickle"):
        convert(tmp_path / "m.h5", output=tmp_path / "b")
    convert(tmp_path / "m.h5", output=tmp_path / "b", trust_pickle=True)
    np.testing.assert_allclose(edgekit.load(tmp_path / "b")(x := rng.normal(size=(9, 3))), source(x), atol=1e-5)


def test_leaves_that_hold_counts_give_the_probabilities_of_their_own_release(rng, tmp_path):
    x = rng.normal(size=(600, 4))
    source = RandomForestClassifier(5, max_depth=4, random_state=0).fit(x, x[:, 0] + rng.normal(size=600) > 0)
    saved = copy.deepcopy(source)
    for member in saved.estimators_:  # as before scikit-learn 1.4
        member.tree_.value[...] *= member.tree_.weighted_n_node_samples[:, None, None]
    convert(saved, data=x, output=tmp_path / "b")
    np.testing.assert_allclose(edgekit.load(tmp_path / "b")(x), source.predict_proba(x), atol=1e-6)
    assert saved.estimators_[0].tree_.value.max() > 1


def test_a_file_that_another_release_cannot_read_names_both(rng, tmp_path):
    import sklearn

    content = pickle.dumps([RandomForestClassifier(2).fit(rng.random((9, 2)), np.arange(9) % 2), sklearn.clone], 2)
    version = sklearn.__version__.encode()
    (tmp_path / "m.pkl").write_bytes(content.replace(version, b"0" + version[1:]).replace(b"\nclone\n", b"\ngone\n"))
    with pytest.raises(EdgekitError, match=f"scikit-learn 0.* saved it, and {sklearn.__version__} is installed"):
        convert(tmp_path / "m.pkl", output=tmp_path / "b", trust_pickle=True)
