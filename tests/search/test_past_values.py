"""A plan under past values, against an attacker who has them and knows nothing of privgym's estimate."""

from collections import defaultdict
from itertools import cycle

import numpy as np
import pytest

import privgym
from privgym import PrivgymError, Problem, past_values

DELTA = 15


def smooth(random, count):
    return np.exp(random.normal(np.log(100), 0.5, count))


def rounded(step):
    return lambda random, count: ((smooth(random, count) / step).round() * step).round(2)


def partly(share, other):
    return lambda random, count: np.where(
        random.random(count) < share, other(random, count), smooth(random, count)
    )


SMOOTH = {"unrounded": smooth, "cents": rounded(0.01), "dollars": rounded(1)}
CLUSTERED = {
    "tens": rounded(10),
    "threes": rounded(3),
    "x.99": lambda random, count: rounded(10)(random, count) - 0.01,
    "jittered tens": lambda random, count: rounded(10)(random, count) + random.normal(0, 0.5, count),
    "a fifth at tens": partly(0.2, rounded(10)),
    "one list price": partly(0.05, lambda random, count: 199.0),
}


def problem_of(values, epsilon=2, delta=DELTA):
    return Problem(epsilon, delta, 4, low=20, high=500, prior=past_values(values))


def caught(strategy, known, fresh):
    """For each transcript, the attacker takes the closed window that holds most of the known values."""
    pieces, low = defaultdict(list), 20.0
    while low < 500:
        run = strategy.run(lambda query, target=low: target >= query)
        pieces[run.queries].append(run.bracket)
        low = run.bracket[1]
    hits = total = 0
    for brackets in pieces.values():
        seen, targets = (
            np.concatenate([each[slice(*each.searchsorted(ends))] for ends in brackets])
            for each in (np.sort(known), np.sort(fresh))
        )
        starts = np.concatenate([[low for low, _ in brackets], seen])
        start = starts[(seen.searchsorted(starts + DELTA, "right") - seen.searchsorted(starts)).argmax()]
        hits += ((start <= targets) & (targets <= start + DELTA)).sum()
        total += len(targets)
    return hits / total


@pytest.mark.parametrize(
    ("kind", "count"), [*zip(SMOOTH | CLUSTERED, cycle([20_000, 600])), ("unrounded", 600), ("tens", 20_000)]
)
def test_a_plan_holds_on_fresh_targets(kind, count):
    draw, random = (SMOOTH | CLUSTERED)[kind], np.random.default_rng(count)
    known, fresh = draw(random, count), draw(random, 20_000)
    problem = problem_of(known)
    plan = privgym.load_strategy("planned", problem)
    assert ("clustered" in problem.prior_name) == (kind in CLUSTERED)
    assert privgym.audit(plan).passed and caught(plan, known, fresh) < 0.255
    assert plan.planned_queries <= (36 if kind in SMOOTH else 75)


@pytest.mark.parametrize("epsilon", [3, 0.7])
def test_round_prices_get_a_short_plan_though_epsilon_does_not_divide_them(epsilon):
    known, fresh = (CLUSTERED["tens"](np.random.default_rng(seed), 20_000) for seed in (0, 1))
    plan = privgym.load_strategy("planned", problem_of(known, epsilon))
    assert plan.planned_queries < 60 and caught(plan, known, fresh) < 0.255


def test_a_plan_for_the_smooth_prices_is_caught_on_round_ones_and_the_audit_says_so():
    known, fresh = (rounded(10)(np.random.default_rng(seed), 20_000) for seed in (0, 1))
    plan = privgym.load_strategy(
        "planned", Problem(2, DELTA, 4, low=20, high=500, prior="lognorm:0.5,scale=100")
    )
    found = privgym.audit(lambda ask: plan.run(ask).estimate, problem_of(known))
    assert found.private is False and 0.3 < caught(plan, known, fresh) < found.leak_interval[1] + 0.01


@pytest.mark.parametrize("kind", ["unrounded", "tens"])
@pytest.mark.parametrize("effort", [0, 10**7])
def test_quantiles_leave_no_room_for_what_the_values_do_not_show(kind, effort):
    problem = problem_of((SMOOTH | CLUSTERED)[kind](np.random.default_rng(0), 2000), epsilon=5)
    assert not privgym.audit("replicated-quantiles", problem, effort=effort, samples=100).private


def test_evenly_spaced_prices_are_seen_though_no_two_are_alike():
    random = np.random.default_rng(0)
    values = random.permutation(4000)[:150] * 25 + random.uniform(0, 1, 150)
    assert "clustered" in Problem(5, 2000, 4, low=0, high=10**5, prior=past_values(values)).prior_name


@pytest.mark.parametrize(
    ("step", "offset", "epsilon"), [(1, 0, 0.13), (1, -0.01, 0.3), (5, 0, 2), (0.5, 0, 0.1)]
)
def test_a_small_share_of_round_prices_is_seen(step, offset, epsilon):
    """Smoothing them away passed a plan with a leak of 0.257, to an attacker who bets on round prices."""
    for seed in range(3):
        random = np.random.default_rng(seed)
        plain = smooth(random, 300).round(2)
        mixed = np.r_[plain[:260], (rounded(step)(random, 40) + offset).round(2)]
        assert "clustered" in problem_of(mixed, epsilon, delta=5).prior_name
        assert "clustered" not in problem_of(plain, epsilon, delta=5).prior_name


def test_a_price_that_holds_most_of_a_wide_range_is_refused():
    values = np.r_[np.full(1200, 499.0), np.random.default_rng(0).uniform(0, 1e5, 800)]
    with pytest.raises(PrivgymError, match="gives the target away.* chance 0.6"):
        Problem(20, 20, 4, low=0, high=1e5, prior=past_values(values))


@pytest.mark.parametrize(
    ("values", "delta"),
    [
        (smooth(np.random.default_rng(0), 30), 5),
        (rounded(10)(np.random.default_rng(0), 5000), 20),  # One guess is within 10 of three round prices.
    ],
)
def test_values_that_are_too_few_or_too_clustered_get_no_plan(values, delta):
    with pytest.raises(PrivgymError, match="no search can be shown to be private.*give more values"):
        privgym.load_strategy("planned", problem_of(values, delta=delta))
