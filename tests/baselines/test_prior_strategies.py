import math

import numpy as np
import pytest
from scipy import stats

import privgym
from privgym import Problem, bin_weights
from privgym.auditing.auditor import exact_audit
from privgym.auditing.walk import Walk
from privgym.baselines.search.quantiles import QuantileReplication

QUANTILES = "replicated-quantiles"
TWO_PEAKS = stats.Mixture([stats.Normal(mu=20, sigma=4), stats.Normal(mu=70, sigma=6)])


@pytest.mark.parametrize(
    ("problem", "most"),
    [
        (Problem(2, 20, 4, low=20, high=500, prior=stats.lognorm(0.5, scale=100)), 35),
        (Problem("1/128", "1/32", 4, prior=stats.beta(2, 5)), 18),
        (Problem(1, 4, 3, low=0, high=100, prior=stats.norm(50, 15)), 14),
        (Problem(1, 4, 3, low=0, high=100, prior=TWO_PEAKS), 22),
        (Problem(1, 4, 3, low=0, high=100, prior=bin_weights([1, 0, 0, 5, 0, 2, 0, 0, 0, 3])), 20),
        (Problem(0.25, 1, 3, low=0, high=100, prior=stats.norm(50, 1.3)), 19),
        (Problem("1/128", "1/32", 4, prior=stats.beta(0.5, 0.5)), 27),
        (Problem("1/40", "1/10", 3, prior=bin_weights([1, 0, 0, 1, 0, 0, 0, 0, 1, 0])), 8),
    ],
    ids=str,
)
def test_both_strategies_pass_and_the_planner_needs_no_more(problem, most):
    planned, quantiles = (privgym.audit(name, problem) for name in ("planned", QUANTILES))
    assert planned.passed and quantiles.passed and quantiles.leak == pytest.approx(1 / problem.level)
    assert planned.queries <= min(most, quantiles.queries)


def random_problem(seed):
    """Bins, of which some are empty, at a level up to the greatest that they allow."""
    random = np.random.default_rng(seed)
    weights = random.integers(1, 6, random.integers(2, 40)) ** random.choice([1, 3])
    weights[1:][random.random(len(weights) - 1) < random.choice([0, 0.5])] = 0
    epsilon = int(random.integers(1, 6))
    problem = Problem(
        epsilon, epsilon * random.choice([1, 2, 3.5]), 1, low=-7, high=190, prior=bin_weights([*weights, 0])
    )
    most = math.floor(1 / problem.blind_guess.window_mass + 1e-9)
    return Problem(
        **problem.to_json() | {"level": int(random.choice([most if most < 20 else 5, min(most, 3)]))}
    )


@pytest.mark.parametrize("seed", range(12))
def test_they_pass_on_random_bins(seed):
    problem = random_problem(seed)
    strategies = [privgym.load_strategy(name, problem) for name in ("planned", QUANTILES)]
    assert strategies[0].planned_queries <= strategies[1].planned_queries
    for strategy in strategies:  # Walked as a user's function is, on the floats that are really sent.
        found = exact_audit(list(Walk(strategy, 10**8)), problem)
        assert found.passed and found.queries == strategy.planned_queries
    assert privgym.audit(QuantileReplication(problem.unit, halves_widest=True)).passed


def test_on_a_uniform_prior_quantiles_are_replicated_bisection():
    problem = Problem("1/64", "1/16", 4)
    runs = [
        each.run(lambda query: query <= 0.3)
        for each in (QuantileReplication(problem), privgym.load_strategy("replicated-bisection", problem))
    ]
    assert runs[0] == runs[1]
