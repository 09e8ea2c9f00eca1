"""One file is enough to add an estimator, and no import changes the caller's model."""

import sys

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import edgekit
from edgekit import EdgekitError, importers
from edgekit.convert import convert
from edgekit.importers import protocol
from edgekit.importers.keras import models
from edgekit.importers.keras.twins import change, twin_of
from tests.helpers import firmware_answers, needs


@pytest.fixture
def linear_models(pytestconfig, tmp_path, monkeypatch):
    """The manual's example, as one more file of the package."""
    manual = (pytestconfig.rootpath / "docs/architecture.md").read_text()
    (tmp_path / "linear_example.py").write_text(manual.split("```python\n")[1].split("```")[0])
    monkeypatch.setattr(importers, "__path__", [*importers.__path__, str(tmp_path)])
    protocol.all_importers.cache_clear()
    yield
    protocol.all_importers.cache_clear()
    del sys.modules["edgekit.importers.linear_example"]


def fitted(rng):
    x = rng.normal(5, 3, (400, 6))
    return x, make_pipeline(StandardScaler(), LogisticRegression()).fit(x, np.array(list("abc"))[x[:, :3].argmax(1)])


def test_an_estimator_without_an_importer_is_refused_with_those_that_have_one(rng, tmp_path):
    with pytest.raises(EdgekitError, match=r"LogisticRegression cannot be converted.*RandomForestClassifier"):
        convert(fitted(rng)[1], output=tmp_path / "b")


@needs("gcc")
def test_one_file_adds_an_estimator_for_computers_boards_and_votes(linear_models, rng, tmp_path):
    x, source = fitted(rng)
    convert(source, data=x, output=tmp_path / "host")
    np.testing.assert_allclose(edgekit.load(tmp_path / "host")(x), source.predict_proba(x), atol=1e-5)
    convert(source, data=x, device="pico", output=tmp_path / "board")
    np.testing.assert_allclose(firmware_answers(tmp_path / "board", x), source.predict_proba(x), atol=1e-5)
    forest = RandomForestClassifier(5, random_state=0).fit(x, source.predict(x))
    convert(source, source, forest, data=x, output=tmp_path / "vote")
    np.testing.assert_array_equal(edgekit.load(tmp_path / "vote").predict(x), source.predict(x))


def test_a_twin_can_be_changed_at_any_depth_and_the_callers_model_stays(keras, rng):
    k = keras.layers

    class Subclassed(keras.Model):
        def __init__(self):
            super().__init__()
            self.parts = {"both": [k.Bidirectional(k.GRU(3)), keras.Sequential([keras.Input((6,)), k.Dense(2)])]}

        def call(self, x):
            first, second = self.parts["both"]
            return second(first(x))

    source, x = Subclassed(), [rng.normal(size=(5, 4, 2)).astype(np.float32)]
    (expected,) = models.answers(source, x)
    before = [dict(vars(layer)) for layer in models.layers_of(source)]
    twin, called = twin_of(source), []
    np.testing.assert_array_equal(models.answers(twin, x)[0], expected)
    for layer in (layer for layer in models.layers_of(twin) if isinstance(layer, k.GRU | k.Dense)):
        change(layer, call=lambda x, *_, call=layer.call, **__: called.append(x) or 0 * call(x))
    assert not models.answers(twin, x)[0].any() and len(called) == 3
    assert [vars(layer) for layer in models.layers_of(source)] == before
    np.testing.assert_array_equal(models.answers(source, x)[0], expected)
