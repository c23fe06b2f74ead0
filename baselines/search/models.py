"""The table of search models, which gives each its scripted strategies, its bounds and its audit.

A model is the basic problem, or one way to make it harder. `Problem.model` is its key here.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

from privgym.auditing.auditor import Auditor
from privgym.auditing.dimensions import ProductAuditor
from privgym.auditing.noise import NoisyAuditor
from privgym.auditing.watching import WatchedAuditor
from privgym.baselines import bounds
from privgym.baselines.search import noisy, strategies
from privgym.baselines.search.coin_planner import planned_comb_with_coins, planned_with_coins
from privgym.baselines.search.combs import Comb
from privgym.baselines.search.guessing import GuessingBisection
from privgym.baselines.search.planner import planned, planned_comb
from privgym.baselines.search.quantiles import QuantileReplication
from privgym.core.errors import PrivgymError
from privgym.search.problem import Problem
from privgym.search.product import Product
from privgym.search.strategy import Strategy
from privgym.search.units import Maker, for_any_range

STRATEGIES: dict[str, Maker] = {
    "bisection": for_any_range(strategies.Bisection),
    "replicated-bisection": for_any_range(strategies.ReplicatedBisection),
    "two-phase": for_any_range(strategies.TwoPhase),
    "opportunistic": for_any_range(strategies.OpportunisticBisection),
    "guessing-bisection": for_any_range(GuessingBisection),
    "dense": for_any_range(strategies.Dense),
    "planned": planned,
    "planned-with-coins": planned_with_coins,
}
"""The basic model's scripted strategies, by name. They serve under partial watching too."""

_COMBS: dict[str, Callable[[Problem], Comb]] = {
    "bisection": strategies.Bisection,
    "replicated-bisection": strategies.ReplicatedBisection,
    "two-phase": strategies.TwoPhase,
    "planned": planned_comb,
    "planned-with-coins": planned_comb_with_coins,
}


def _with_votes(make: Maker, problem: Problem) -> Strategy:
    """The noiseless strategy, with a majority vote on each query."""
    return noisy.Votes(make(problem.basic), problem)


def _on_each_axis(make: Callable[[Problem], Comb], problem: Problem) -> Strategy:
    """The strategy on one axis after another, at the cheapest whole levels whose product is at least L."""
    most_level = math.floor(1 / problem.delta)
    # All axes but the last try a dozen levels, up to just above an equal share. The last makes up the rest.
    tried = range(1, min(problem.axis_level + 2, most_level + 1))[-12:]
    options = []
    for others in combinations_with_replacement(tried, problem.dimensions - 1):
        last = math.ceil(problem.level / math.prod(others))
        if last <= most_level:
            options.append((*others, last))
    combs = {level: make(Problem(problem.epsilon, problem.delta, level)) for level in set().union(*options)}
    levels = min(
        options, key=lambda option: (sum(combs[level].planned_queries for level in option), max(option))
    )
    factors = [combs[level] for level in levels]
    description = "" if make is strategies.Bisection else "levels " + " × ".join(map(str, levels))
    return Product(factors[0].name, problem, factors, description)


_NOISY: dict[str, Maker] = {
    **{
        name: partial(_with_votes, _COMBS[name])
        for name in ("bisection", "replicated-bisection", "two-phase")
    },
    "probabilistic-bisection": noisy.ProbabilisticBisection,
    "replicated-probabilistic-bisection": noisy.replicated_probabilistic_bisection,
    "two-stage-probabilistic-bisection": noisy.two_stage_probabilistic_bisection,
}
_MULTI: dict[str, Maker] = {name: partial(_on_each_axis, make) for name, make in _COMBS.items()}


class Model(NamedTuple):
    """What differs from one search model to another."""

    strategies: dict[str, Maker]
    bounds: dict[str, bounds.Bound]
    caveat: str
    """A note that is printed with its bounds."""
    auditor: type[Auditor]


MODELS = {
    "basic": Model(
        STRATEGIES,
        bounds.BASIC,
        "L·log(1/ε) is the asymptote as ε → 0, and no bound at this ε. Cover bounds are for a cover of L.",
        Auditor,
    ),
    "noise": Model(
        _NOISY,
        bounds.NOISY,
        "* For a learner whose mean error is at most ε/2, which is not this accuracy criterion.",
        NoisyAuditor,
    ),
    "prior": Model(
        STRATEGIES | {QuantileReplication.NAME: for_any_range(QuantileReplication)},
        bounds.UNDER_PRIOR,
        "The published bounds assume a uniform prior, and so does every script but planned, "
        "planned-with-coins, replicated-quantiles and one-line-rule.",
        Auditor,
    ),
    "watched": Model(STRATEGIES, bounds.WATCHED, "The watched model is our own.", WatchedAuditor),
    "dimensions": Model(
        _MULTI, bounds.SEVERAL_DIMENSIONS, "* For learners that treat the axes separately.", ProductAuditor
    ),
}


def model_of(problem: Problem) -> Model:
    """The problem's row of `MODELS`.

    Raises:
        PrivgymError: if its model has no row.
    """
    if problem.model not in MODELS:
        raise PrivgymError(f"the model {problem.model!r} is missing from the table of search models")
    return MODELS[problem.model]


def strategies_for(problem: Problem) -> dict[str, Maker]:
    """The scripted strategies that suit a problem.

    Args:
        problem: only its model matters.

    Returns:
        By name, a function that takes a problem and makes the strategy for it.

    Raises:
        PrivgymError: if its model has no row in `MODELS`.
    """
    return model_of(problem).strategies


def least_queries(problem: Problem) -> int:
    """The best lower bound on the queries of an accurate and private strategy."""
    lower = [
        bound.value(problem) or 0 for bound in model_of(problem).bounds.values() if bound.kind == "lower"
    ]
    return math.ceil(max(bounds.support_lower(problem) if problem.accuracy == 1 else 0, *lower))


def two_phase_queries(problem: Problem) -> int:
    """The queries of two-phase, which are the default in every search environment."""
    return strategies_for(problem)["two-phase"](problem).planned_queries or 0
