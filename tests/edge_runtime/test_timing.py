"""The clock loops, on a clock that only the timed functions move."""

import itertools
from types import SimpleNamespace

import pytest

from edgekit.edge_runtime import timing


@pytest.fixture
def spend(monkeypatch):
    """Takes as many microseconds as it is told to."""
    now = 0

    def advance(microseconds):
        nonlocal now
        now += 1000 * microseconds

    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: now / 1e9, perf_counter_ns=lambda: now))
    return advance


def test_each_workload_gets_its_seconds_and_moves_through_its_inputs(spend):
    fast, slow = timing.single_calls([(spend, [90, 110]), (spend, [1000])], seconds=0.1, rounds=4)
    assert set(fast) == {90, 110} and set(slow) == {1000}
    assert [fast.sum(), slow.sum()] == pytest.approx([1e5, 1e5], rel=0.05)


def test_laps_divide_a_call(spend):
    def parts(x, lap):
        spend(x)
        lap("ignored")
        spend(2 * x)

    assert timing.laps(parts, 5).tolist() == [5, 10]


@pytest.mark.parametrize(("at_least", "expected"), [(1, 3), (5, 5)])
def test_a_loop_ends_at_its_deadline_but_not_before_its_minimum(spend, at_least, expected):
    assert len([spend(x) for x in timing.within(0.001, itertools.repeat(400), at_least)]) == expected
