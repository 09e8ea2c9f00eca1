"""What a model's outputs mean, and whether the source itself is any good on the labels."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.preprocessing import StandardScaler

import edgekit
from edgekit import EdgekitError
from edgekit.convert import convert, tasks
from edgekit.convert.options import Options
from edgekit.inputs.schema import Task
from edgekit.ir.graph import Builder
from edgekit.ir.ops import Reshape
from edgekit.ir.pipeline import around
from edgekit.ir.tensor import Tensor
from tests.helpers import firmware_answers, needs


def settle(outputs, labels, kind="probabilities", names=None, **options):
    width = outputs.shape[1]
    task = Task(kind, ((width,),), () if kind == "values" else tuple(range(max(width, 2))))
    network = Builder([Tensor("x", (task.size,))])
    pipeline = replace(around(network.graph([network.add(Reshape(), network.inputs)])), task=task)
    return tasks.settle(pipeline, outputs, np.asarray(labels), names, Options(**options))


@pytest.fixture
def y():
    return np.arange(240) % 12


def test_sorted_labels_name_the_classes_unless_the_answers_say_otherwise(y):
    names = np.array(list("abcdefghijkl"))
    assert settle(np.eye(12)[y], names[y]).task.classes == tuple(names)
    names[[3, 7]] = names[[7, 3]]
    with pytest.raises(EdgekitError, match="--classes a,b,c,h,e,f,g,d,i,j,k,l"):
        settle(np.eye(12)[y], names[y])
    with pytest.raises(EdgekitError, match="--classes a,b,c,h"):
        settle(np.eye(12)[y], names[y], names=sorted(names))
    assert settle(np.eye(12)[y], names[y], names=list(names)).task.classes == tuple(names)
    with pytest.raises(EdgekitError, match="--classes normal,attack"):
        settle(np.array([[0.1], [0.9]] * 10), ["normal", "attack"] * 10, "sigmoid")


def test_labels_that_count_from_one_are_not_taken_for_class_numbers(y):
    assert settle(np.eye(12)[y], y + 1).task.classes == tuple(range(1, 13))
    with pytest.raises(EdgekitError, match=r"--classes 1,2,3,4,5,6,7,8,9,10,11,\?"):
        settle(np.eye(12)[y[y < 11]], y[y < 11] + 1)


def test_scores_without_a_softmax_are_classes_only_if_the_labels_agree(rng, y):
    scores = 5 * np.eye(12)[y] + rng.normal(size=(240, 12))
    for labels in (y, np.eye(12)[y]):
        assert settle(scores, labels, "values").task.kind == "logits"
    for outputs, labels in [(scores, y % 2), (scores, rng.permutation(y)), (scores[:, :1], y == 0)]:
        with pytest.raises(EdgekitError, match="--task"):
            settle(outputs, labels, "values")
    told = settle(scores, y % 2, "values", task="regressor")
    assert told.task.kind == "values" and "labels were not used" in told.notes[0]
    assert settle(scores, scores + 0.1, "values").task.kind == "values"


def test_a_weak_but_honest_model_is_not_called_chance(rng):
    y = rng.random(5000) < 0.02
    never_above_a_half = np.where(y ^ (rng.random(5000) < 0.05), 0.3, 0.002)[:, None]
    many_false_alarms = np.where(y | (rng.random(5000) < 0.4), 0.9, 0.1)[:, None]
    for outputs in (never_above_a_half, many_false_alarms):
        assert settle(outputs, y, "sigmoid").task.classes == (0, 1)
    for outputs in (np.zeros((5000, 1)), rng.random((5000, 1))):
        with pytest.raises(EdgekitError, match="no better than chance"):
            settle(outputs, y, "sigmoid")


@pytest.mark.parametrize("forest", [RandomForestClassifier, RandomForestRegressor])
def test_a_forgotten_scaler_stops_the_conversion_and_the_sources_score_is_printed(cli, rng, tmp_path, forest):
    x = rng.normal(50, 3, (400, 3))
    y, scaler = (x[:, 0] > 50).astype(int), StandardScaler().fit(x)
    source, options = forest(3, random_state=0).fit(scaler.transform(x), y), {"data": (x, y), "output": tmp_path / "b"}
    with pytest.raises(EdgekitError, match=r"no better than.*--preprocess.*another order.*pixels"):
        convert(source, **options)
    assert not (tmp_path / "b").exists()
    assert convert(source, allow_chance=True, **options).source_score.value == pytest.approx(source.score(x, y))
    convert(source, preprocess=scaler, **options)
    score = source.score(scaler.transform(x), y)
    task, shown = (
        ("classifier", f"accuracy {score:.1%}") if hasattr(source, "classes_") else ("regressor", f"R2 {score:.3f}")
    )
    for text in (cli("inspect", tmp_path / "b").stdout, (tmp_path / "b/report.html").read_text()):
        assert f"Task: {task}" in text and f"The source itself: {shown} on 400" in text
    with pytest.raises(EdgekitError, match=f"this model is a {task}"):
        convert(source, task=({"classifier", "regressor"} - {task}).pop(), **options)


@needs("gcc")
def test_one_logit_is_a_classifier_when_the_user_says_so(keras, rng, tmp_path):
    source, x = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)]), rng.normal(0, 3, (100, 3))
    logits = np.asarray(source(x))
    labels = np.where(logits[:, 0] > 0, "yes", "no")
    convert(source, data=(x, labels), task="classifier", device="stm32f411", output=tmp_path / "b")
    np.testing.assert_array_equal(edgekit.load(tmp_path / "b").predict(x), labels)
    np.testing.assert_allclose(firmware_answers(tmp_path / "b", x), logits, atol=1e-5)
    assert "return y[0] > 0;" in (tmp_path / "b/c/model.c").read_text()
