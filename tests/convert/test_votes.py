"""Votes: weights, ties, stopping early, and a precision for each member."""

from dataclasses import replace

import numpy as np
import pytest

from edgekit import InputError
from edgekit.convert import convert
from edgekit.inputs.schema import Vote
from edgekit.ir.pipeline import joined
from tests.helpers import emitted, lowered


def voters(keras, count, width=6):
    k = keras.layers
    return [keras.Sequential([keras.Input((width,)), k.Dense(3, "softmax")]) for _ in range(count)]


@pytest.mark.parametrize(
    "vote", [Vote(), Vote((), 1e-3), Vote((), 1), Vote((3, 1, 1, 1)), Vote((0.7, 2.2, 0.4, 1.1), 1e-3)], ids=str
)
def test_stopping_early_never_changes_the_label(keras, workspace, rng, vote):
    members, x = voters(keras, 4), rng.normal(0, 3, (3000, 6)).astype(np.float32)
    graph, _ = joined([lowered(member).graph for member in members], list("abcd"), vote, 3)
    pipeline = replace(lowered(*members), graph=graph)
    model = workspace.open(pipeline, workspace.build(emitted(pipeline)), "native")
    answers = np.array([member(x) for member in members], float)
    cast = vote.softness * answers + (1 - vote.softness) * (answers == answers.max(axis=2, keepdims=True))
    shares = np.average(cast, axis=0, weights=vote.weights or None)
    np.testing.assert_allclose(model(x), shares, atol=1e-5)
    np.testing.assert_array_equal(model.predict(x), model(x).argmax(axis=1))
    assert [model.predict(row) for row in x[:200]] == model.predict(x[:200]).tolist()
    stopped = (model.runner.run(x, early=True)[0] != model(x)).any(axis=1)
    assert 0.02 < stopped.mean() < 0.98
    with pytest.raises(InputError, match="infinite"):
        model.predict(np.r_[x[stopped][0, :5], np.inf])


def test_the_cheapest_member_votes_first_and_a_fragile_one_keeps_its_precision(keras, rng, tmp_path):
    """The last member's answer is the small difference of large products, which int8 weights lose."""
    k = keras.layers
    sturdy = keras.Sequential([keras.Input((6,)), k.Dense(900), k.Dense(100), k.Dense(3, "softmax")])
    fragile = keras.Sequential([keras.Input((6,)), k.Dense(400), k.Dense(3, "softmax")])
    first, _, second, _ = fragile.get_weights()
    first[:, 200:], loud = first[:, :200], rng.normal(0, 300, (200, 3))
    second += np.vstack([loud, -loud])
    fragile.set_weights([first, np.zeros(400), second, np.zeros(3)])
    x = rng.normal(0, 3, (1200, 6)).astype(np.float32)
    manifest = convert(sturdy, fragile, data=x, output=tmp_path / "b", engine="litert", objective="size")
    assert manifest.program.voters == ("member 2", "member 1") and manifest.chosen.precision == "per member"
    fine, coarse = (network.tflite.precision for network in manifest.program.networks)
    assert fine == "float32" and coarse != "float32"


def test_of_two_forms_that_are_as_fast_a_vote_tries_the_smaller_first(keras, rng, tmp_path):
    """LiteRT runs float16 at the speed of float32. No quantized form meets this limit, so the vote climbs."""
    k = keras.layers
    members = [keras.Sequential([keras.Input((64,)), k.Dense(300, "relu"), k.Dense(3, "softmax")]) for _ in range(2)]
    x = rng.normal(0, 3, (1200, 64)).astype(np.float32)
    manifest = convert(*members, data=x, output=tmp_path / "b", engine="litert", max_probability_error=1e-9)
    forms = [candidate.variant for candidate in manifest.candidates if candidate.precision == "per member"]
    first = next(form for form in forms if "float" in form)
    assert "float16" in first and "float32" not in first
