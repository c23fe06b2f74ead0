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
from privgym.baselines.search.combs import Comb
from privgym.baselines.search.planner import planned
from privgym.core.errors import PrivgymError
from privgym.search.problem import Problem
from privgym.search.product import Product
from privgym.search.strategy import Strategy

Maker = Callable[[Problem], Strategy]

STRATEGIES: dict[str, Maker] = {
    "bisection": strategies.Bisection,
    "replicated-bisection": strategies.ReplicatedBisection,
    "two-phase": strategies.TwoPhase,
    "opportunistic": strategies.OpportunisticBisection,
    "dense": strategies.Dense,
    "planned": planned,
}
"""Those of the basic model, which serve under partial watching too."""

_COMBS: dict[str, Callable[[Problem], Comb]] = {
    "bisection": strategies.Bisection,
    "replicated-bisection": strategies.ReplicatedBisection,
    "two-phase": strategies.TwoPhase,
    "planned": planned,
}


def _voting(make: Maker, problem: Problem) -> Strategy:
    return noisy.Votes(make(problem.basic), problem)


def _sharing(make: Callable[[Problem], Comb], problem: Problem) -> Strategy:
    """The strategy on each axis, at the cheapest whole levels whose product is at least L."""
    most, level = math.floor(1 / problem.delta), problem.level
    others = combinations_with_replacement(
        range(1, min(problem.axis_level + 2, most + 1))[-12:], problem.dimensions - 1
    )
    options = [(*some, last) for some in others if (last := math.ceil(level / math.prod(some))) <= most]
    made = {each: make(Problem(problem.epsilon, problem.delta, each)) for each in set().union(*options)}
    levels = min(
        options, key=lambda option: (sum(made[each].planned_queries for each in option), max(option))
    )
    described = "" if make is strategies.Bisection else "levels " + " × ".join(map(str, levels))
    return Product(made[levels[0]].name, problem, [made[each] for each in levels], described)


_NOISY: dict[str, Maker] = {
    **{name: partial(_voting, _COMBS[name]) for name in ("bisection", "replicated-bisection", "two-phase")},
    "probabilistic-bisection": noisy.ProbabilisticBisection,
    "replicated-probabilistic-bisection": noisy.replicated_probabilistic_bisection,
    "two-stage-probabilistic-bisection": noisy.two_stage_probabilistic_bisection,
}
_MULTI: dict[str, Maker] = {name: partial(_sharing, make) for name, make in _COMBS.items()}


class Model(NamedTuple):
    """What differs from one search model to another."""

    strategies: dict[str, Maker]
    bounds: dict[str, bounds.Bound]
    caveat: str
    """What a reader of its bounds must know."""
    auditor: type[Auditor]


MODELS = {
    "basic": Model(
        STRATEGIES, bounds.BASIC, "L·log(1/ε) is the asymptote as ε → 0, and no bound at this ε.", Auditor
    ),
    "noise": Model(
        _NOISY,
        bounds.NOISY,
        "* XXY bound the mean number of queries, for an accuracy criterion that is not this one.",
        NoisyAuditor,
    ),
    "watched": Model(STRATEGIES, bounds.WATCHED, "The watched model is our own.", WatchedAuditor),
    "dimensions": Model(
        _MULTI, bounds.SEVERAL_DIMENSIONS, "* For learners that treat the axes separately.", ProductAuditor
    ),
}


def model_of(problem: Problem) -> Model:
    """The problem's row of the table. It is an error if there is none."""
    if problem.model not in MODELS:
        raise PrivgymError(f"the model {problem.model!r} is missing from the table of search models")
    return MODELS[problem.model]


def strategies_for(problem: Problem) -> dict[str, Maker]:
    """The scripted strategies of the problem's model, by name. Each is a function of the problem."""
    return model_of(problem).strategies


def least_queries(problem: Problem) -> int:
    """The best lower bound on the queries of an accurate and private strategy."""
    lower = [
        bound.value(problem) or 0 for bound in model_of(problem).bounds.values() if bound.kind == "lower"
    ]
    return math.ceil(max(problem.bisections if problem.accuracy == 1 else 0, *lower))


def two_phase_queries(problem: Problem) -> int:
    """What the best published strategy needs: the default budget of every search."""
    return strategies_for(problem)["two-phase"](problem).planned_queries or 0
