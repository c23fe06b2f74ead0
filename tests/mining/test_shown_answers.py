"""What a user is shown: among the intervals that are met, misses are rare, and an estimate is no midpoint."""

import numpy as np
import pytest
from scipy.stats import binom, laplace

from privgym.api.buying import buy_answers
from privgym.baselines.estimators import simulate
from privgym.core.tables.columns import as_column
from privgym.mining.intervals import COUNT_GUARD, TAIL_GUARD, confine, two_laplace_tail
from privgym.mining.mechanisms import SimulatedCurator
from privgym.mining.questions import read_questions
from privgym.mining.statistics import BlockFunction, Count, Mean, Quantile, Share

ROWS = 2000
BOUNDS = {"low": 0, "high": 1}


def sparse(cells, rows=ROWS):
    return as_column(np.r_[cells, np.full(rows - len(cells), np.nan)])


def shown_and_missed(answers, truth):
    met = [each for each in answers if each and each.met]
    return len(met), sum(not each.low <= truth <= each.high for each in met)


def is_rare(shown, missed):
    return missed <= binom.ppf(0.999, shown, 0.05)


def bought_once(question, column, action, runs):
    """The answers of an allocator that makes one purchase, and so often leaves a question unmet."""
    asked = read_questions([{"column": "x", **question}])

    def once(episode):
        return np.array([0 if episode.episodes[0].batches else action])

    for seed in range(runs):
        bought = buy_answers(
            asked, [column], once, SimulatedCurator(10**12, seed), 10**9, 0.95, lambda *_: True
        )
        yield bought.get("question 1")


def worst_miss_when_met(risk, count_guard, tail_guard):
    """The chance of a miss, given that the count's noise was high enough, for the worst mean and count."""
    noise = np.arange(-30, 40, 0.005) + 0.0025  # That of the count, in its own scales.
    tail = two_laplace_tail(risk) + tail_guard
    worst = 0.0
    for lean in np.linspace(0, 1, 11):  # Twice the mean's distance from 1/2.
        bias = lean * (noise - count_guard / 2)
        misses = laplace.sf(tail + bias) + laplace.sf(tail - bias)
        for chance_of_met in (0.999999, 0.9, 0.7, 0.5, 0.2, 0.05, 1 / 50):
            weights = laplace.pdf(noise) * (noise > laplace.isf(chance_of_met))
            worst = max(worst, misses @ weights / weights.sum())
    return worst


@pytest.mark.parametrize("risk", [0.45, 0.045, 0.0025, 1e-6])
def test_a_guarded_pass_keeps_its_risk_among_those_that_are_met(risk):
    assert worst_miss_when_met(risk, COUNT_GUARD, TAIL_GUARD) <= risk < worst_miss_when_met(risk, 0, 0) / 2


@pytest.mark.parametrize(("statistic", "cell", "truth"), [(Mean((0, 1)), 0.93, 0.93), (Share(above=1), 0, 0)])
def test_one_question_at_the_edge_of_its_allowance(statistic, cell, truth):
    counts = np.array(
        [
            shown_and_missed(
                (
                    simulate(sparse(np.full(filled, cell)), statistic, 0.02, spend=0.16, seed=seed)
                    for seed in range(300)
                ),
                truth,
            )
            for filled in (1845, 1860, 1875, 1910)
        ]
    )
    at_the_edge = counts[counts[:, 0] < 150].sum(axis=0)
    assert counts[-1, 0] > 150 and at_the_edge[0] > 50 and is_rare(*at_the_edge)


@pytest.mark.parametrize(
    ("question", "cell", "truth"), [(BOUNDS, 0.93, 0.93), ({"statistic": "share", "above": 1}, 0, 0)]
)
def test_a_purchase_on_a_column_with_just_too_few_cells(question, cell, truth):
    answers = bought_once({"tolerance": 0.02, **question}, sparse(np.full(1864, cell)), 2, 1000)
    shown, missed = shown_and_missed(answers, truth)
    assert 40 < shown < 300 and is_rare(shown, missed)


@pytest.mark.parametrize("action", [8, 14])
def test_a_sample_at_the_edge(action):
    column = sparse(np.arange(91_000) % 12 == 0, 100_000)
    question = {"statistic": "share", "above": 0.5, "tolerance": 0.05}
    shown, missed = shown_and_missed(bought_once(question, column, action, 150), 1 / 12)
    assert shown > 20 and is_rare(shown, missed)


def test_noise_that_pushes_an_interval_past_a_bound_does_not_meet_the_tolerance():
    column = sparse(np.full(400, 0.045))
    answers = list(bought_once({"tolerance": 0.02, **BOUNDS}, column, 2, 400))
    assert any(each.low == 0 for each in answers) and not any(each.met for each in answers)
    assert confine(-0.3, 0.01, 0.02) == (0, 0.31) and confine(-0.03, 0.01, 0.02) == (0, 0.01)


def test_a_median_of_few_cells():
    counts = []
    for filled in (20, 200, 900, 1900):
        column = sparse(np.linspace(0, 1, filled))
        question = {"statistic": "median", "tolerance": 0.1, **BOUNDS}
        counts.append(shown_and_missed(bought_once(question, column, 4, 200), 0.5))
        alone = (simulate(column, Quantile(0.5, (0, 1)), 0.1, spend=0.3, seed=seed) for seed in range(50))
        counts.append(shown_and_missed(alone, 0.5))
    assert all(is_rare(*each) for each in counts) and counts[0] == counts[2] == (0, 0)
    assert sum(0 < shown < 50 for shown, _ in counts) > 0 < counts[-1][0]


@pytest.mark.parametrize(
    ("statistic", "tolerance", "estimator", "spend", "truth"),
    [
        (Count(), 30, "whole-table", 0.124, 100),
        (BlockFunction(np.mean, (0, 1), 2), 0.1, "bpminer", 0.16, 0.05),
        (Share(above=0.5), 0.1, "gupt", 3, 0.05),
    ],
)
def test_the_other_statistics_with_barely_enough(statistic, tolerance, estimator, spend, truth):
    column = (np.arange(ROWS) < 100) * 1.0
    found = (
        simulate(column, statistic, tolerance, estimator=estimator, spend=spend, seed=s) for s in range(80)
    )
    shown, missed = shown_and_missed(found, truth)
    assert shown > 10 and is_rare(shown, missed)


def test_the_estimate_of_a_rare_share_is_the_noisy_value_and_not_the_middle():
    column = (np.arange(100_000) < 10) * 1.0
    alone = [
        simulate(column, Share(above=0.5), 0.005, estimator="whole-table", seed=seed) for seed in range(60)
    ]
    listed = list(
        bought_once({"statistic": "share", "above": 0.5, "tolerance": 0.005}, as_column(column), 3, 60)
    )
    sampled = [simulate(np.tile(column, 9), Share(above=0.5), 0.02, seed=seed) for seed in range(20)]
    for found in (alone, listed, sampled):
        assert all(each.low <= each.estimate <= each.high for each in found)
        assert np.mean([each.estimate for each in found]) < np.mean([each.high for each in found]) / 3


def test_there_is_no_estimate_where_nothing_was_bought_or_learned(monkeypatch):
    empty = simulate(np.full(ROWS, np.nan), Mean((0, 1)), 0.02, spend=0.25, seed=0)
    assert empty.to_json()["estimate"] is None and str(empty).startswith("No estimate, between 0")
    monkeypatch.setattr(SimulatedCurator, "_store", lambda self, units: False)
    for statistic in (Mean((0, 1)), Quantile(0.5, (0, 1)), BlockFunction(np.mean, (0, 1))):
        for estimator in ("bpminer", "gupt"):
            found = simulate(np.ones(200_000), statistic, 0.1, estimator=estimator)
            assert (found.estimate, found.privacy_spent, found.met) == (None, 0, False)
