"""Each limit of the gate passes on one side and fails on the other."""

import numpy as np
import pytest

from edgekit.convert import gate
from edgekit.convert.options import Options
from edgekit.convert.trials import Trial, best
from edgekit.formats.bundle import Candidate
from edgekit.formats.schema import Task

BINARY, LENIENT = Task("sigmoid", ((1,),), ("benign", "attack")), Options(max_probability_error=1)


def failed(expected, found, truth=None, options=LENIENT):
    return [figure.name for figure in gate.labels(BINARY, expected, found, truth, options) if not figure.passed]


def flipped(expected, rows):
    found = expected.copy()
    found[rows] = 1 - found[rows]
    return found


@pytest.fixture
def expected():
    return np.repeat([0.9, 0.1], [100, 900])[:, None]


def test_agreement_may_fall_to_99_percent(expected):
    assert failed(expected, flipped(expected, range(10))) == []
    assert failed(expected, flipped(expected, range(11))) == ["label agreement"]


def test_near_ties_do_not_count(expected):
    expected[:50] = 0.515
    assert failed(expected, flipped(expected, range(50))) == []
    expected[:50] = 0.525
    assert failed(expected, flipped(expected, range(50))) == ["label agreement"]


def test_probabilities_count_even_where_labels_agree(expected):
    assert failed(expected, expected + 0.009, options=Options()) == []
    assert failed(expected, expected + 0.011, options=Options()) == ["probability error"]


def test_a_small_class_may_lose_two_samples_and_no_more(expected):
    truth = BINARY.decide(expected)
    assert failed(expected, flipped(expected, range(2)), truth) == []
    assert failed(expected, flipped(expected, range(3)), truth) == ["recall drop of 'attack'"]
    assert failed(expected, flipped(expected, range(100, 106)), truth) == ["accuracy drop"]


def test_a_large_output_hides_no_small_one(rng):
    task, expected = Task("values", ((1,), (1,))), rng.normal(size=(500, 2)) * [1000, 1]
    assert gate.values(task, expected, expected + np.array([5, 0.005]), Options()).passed
    assert not gate.values(task, expected, expected + np.array([0, 0.02]), Options()).passed
    assert gate.float_network("n", task.shapes, expected, expected + 1e-4, Options()).passed
    assert not gate.float_network("n", task.shapes, expected, expected + 1e-3, Options()).passed


def test_nan_never_passes(expected):
    found = np.where(np.arange(1000)[:, None] == 5, np.nan, expected)
    assert not gate.exact("tree", expected, found, Options()).passed
    assert not gate.float_network("network", [(1,)], expected, found, Options()).passed
    assert "probability error" in failed(expected, found)


def test_data_that_could_not_expose_a_fault_allows_no_quantizing(expected):
    assert gate.too_weak(BINARY, expected, Options()) == ""
    assert "needs 300 check samples and there are 299" in gate.too_weak(BINARY, expected[:299], Options())
    assert "same class" in gate.too_weak(BINARY, expected[95:], Options())
    assert "no clear one" in gate.too_weak(BINARY, 0.5 + (expected - 0.5) / 100, Options())


def test_the_smaller_candidate_wins_within_ten_percent_of_the_fastest():
    def trial(name, latency, size, rejected=""):
        return Trial(Candidate("native", name, "", size, latency, rejected=rejected))

    trials = [trial("fast", 10, 90), trial("close", 10.9, 50), trial("tiny", 11.5, 10), trial("wrong", 1, 1, "no")]
    assert [best(trials, objective).candidate.precision for objective in ("latency", "size")] == ["close", "tiny"]
