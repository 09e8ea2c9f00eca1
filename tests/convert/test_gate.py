"""Each limit of the gate passes on one side and fails on the other."""

import numpy as np
import pytest

from edgekit.convert.distinct import disjoint_windows
from edgekit.convert.gate import checks, evidence
from edgekit.convert.options import Options
from edgekit.convert.search.result import Result, select
from edgekit.convert.search.spec import Spec
from edgekit.formats.bundle import Candidate
from edgekit.inputs.schema import Schema, Task

BINARY, VALUES, OPTIONS = Task("sigmoid", ((1,),), ("benign", "attack")), Task("values", ((2,),)), Options()


def failed(figures):
    return [figure.name for figure in figures if not figure.passed]


def disagreements(expected, found, candidates=0, distinct=None):
    distinct = np.ones(len(expected), bool) if distinct is None else distinct
    return failed(checks.agreement(BINARY, expected, found, distinct, OPTIONS, candidates))


def flipped(expected, rows):
    found = expected.copy()
    found[rows] = 1 - found[rows]
    return found


@pytest.fixture
def expected():
    return np.repeat([0.9, 0.1], [100, 900])[:, None]


def test_agreement_may_fall_to_99_percent(expected):
    assert disagreements(expected, flipped(expected, range(99, 109))) == []
    assert disagreements(expected, flipped(expected, range(98, 109))) == ["label agreement"]


def test_agreement_holds_for_each_class_of_the_sources_answers(expected):
    assert disagreements(expected, flipped(expected, range(2))) == []
    assert disagreements(expected, flipped(expected, range(3))) == ["label agreement of 'attack'"]
    assert disagreements(expected[98:], flipped(expected[98:], [0])) == ["label agreement of 'attack'"]


def test_near_ties_do_not_count(expected):
    expected[:50] = 0.515
    assert disagreements(expected, flipped(expected, range(50))) == []
    expected[:50] = 0.525
    assert "label agreement" in disagreements(expected, flipped(expected, range(50)))


def test_repeats_are_no_evidence_but_a_common_sample_counts_each_time(expected):
    few = np.arange(1000) % 3 == 0
    assert disagreements(expected, flipped(expected, [300, 303]), 12) == []
    assert disagreements(expected, flipped(expected, [300, 303]), 12, few) == ["label agreement of distinct samples"]
    assert disagreements(expected, flipped(expected, ~few), 12, few) == ["label agreement"]


@pytest.mark.parametrize(("samples", "candidates"), [(300, 1), (300, 12), (600, 12), (1000, 30), (3000, 30)])
def test_a_form_that_agrees_on_98_percent_passes_under_5_percent_of_conversions(rng, samples, candidates):
    """Simulated: every candidate truly agrees on 98%, and one that passes is enough."""
    expected = np.resize([0.9, 0.1], (samples, 1))
    passes = [not disagreements(expected, flipped(expected, range(n)), candidates) for n in range(samples // 10)]

    def share_passing(agreement):
        return np.array(passes)[rng.binomial(samples, 1 - agreement, (20_000, candidates))].any(axis=1).mean()

    assert share_passing(0.98) < 0.05 and share_passing(0.999) > 0.9


def test_a_samples_largest_error_counts_and_not_the_mean_over_classes(expected):
    assert checks.probabilities(BINARY, expected, expected + 0.009, OPTIONS).passed
    assert not checks.probabilities(BINARY, expected, expected + 0.011, OPTIONS).passed
    many, certain = Task("probabilities", ((200,),), tuple(range(200))), np.eye(200)
    assert not checks.probabilities(many, certain, 0.4 * certain + 0.6 / 200, OPTIONS).passed


def test_a_small_class_may_lose_two_samples_and_no_more(expected):
    def losses(rows):
        truth = BINARY.decide(expected)
        return failed(checks.against_truth(BINARY, expected, flipped(expected, rows), truth, None, OPTIONS))

    assert (losses(range(2)), losses(range(3))) == ([], ["recall drop of 'attack'"])
    assert losses(range(100, 106)) == ["accuracy drop"]


def test_a_large_column_hides_no_small_one(rng):
    expected = rng.normal(size=(500, 2)) * [1000, 1]
    assert checks.values(expected, expected + np.array([5, 0.005]), OPTIONS).passed
    assert not checks.values(expected, expected + np.array([0, 0.02]), OPTIONS).passed
    assert checks.float_network("n", [(1,), (1,)], expected, expected + 1e-4, OPTIONS).passed
    assert not checks.float_network("n", [(1,), (1,)], expected, expected + 1e-3, OPTIONS).passed


def test_a_large_offset_hides_no_wrong_leaf(rng):
    expected = 1e6 + rng.normal(size=(500, 2))
    assert checks.trees(VALUES, expected, expected.astype(np.float32), OPTIONS).passed
    assert not checks.trees(VALUES, expected, rng.permutation(expected), OPTIONS).passed


def test_nan_never_passes(expected):
    found = np.where(np.arange(1000)[:, None] == 5, np.nan, expected)
    assert not checks.trees(BINARY, expected, found, OPTIONS).passed
    assert not checks.trees(VALUES, expected, found, OPTIONS).passed
    assert not checks.float_network("network", [(1,)], expected, found, OPTIONS).passed
    assert not checks.values(expected, found, OPTIONS).passed
    assert not checks.probabilities(BINARY, expected, found, OPTIONS).passed


def test_data_that_could_not_expose_a_fault_allows_no_quantizing(expected):
    assert evidence.too_weak(BINARY, expected, OPTIONS) == ""
    assert "needs 300 distinct check samples and there are 299" in evidence.too_weak(BINARY, expected[:299], OPTIONS)
    assert "same class" in evidence.too_weak(BINARY, expected[95:], OPTIONS)
    assert "no clear one" in evidence.too_weak(BINARY, 0.5 + (expected - 0.5) / 100, OPTIONS)
    expected[250:] = 0.5
    assert "needs 272 distinct check samples that are no near-ties" in evidence.too_weak(BINARY, expected, OPTIONS, 12)


def test_windows_that_overlap_are_fewer_independent_ones(rng):
    windows = np.lib.stride_tricks.sliding_window_view(rng.normal(size=(1000, 3)), (10, 3)).reshape(-1, 30)
    assert disjoint_windows(windows[::10], Schema(((10, 3),), window=10)) == 100
    assert 100 <= disjoint_windows(windows, Schema(((10, 3),), window=10)) <= 111


def test_the_smaller_candidate_wins_within_ten_percent_of_the_cheapest_whatever_the_clock_says():
    def trial(name, cost, size, rejected=""):
        return Result(
            Spec("native", name), Candidate("native", name, "", size, latency_us=1 / cost, rejected=rejected, cost=cost)
        )

    trials = [trial("fast", 10, 90), trial("close", 10.9, 50), trial("tiny", 11.5, 10), trial("wrong", 1, 1, "no")]
    assert [select(trials, objective).candidate.precision for objective in ("latency", "size")] == ["close", "tiny"]
    assert select([trial("fast", 10, 52), trial("close", 10.9, 50)], "latency").candidate.precision == "fast"
