"""The scripted strategies by name, in each model."""

import math
from collections.abc import Callable
from functools import partial
from itertools import combinations_with_replacement

from privgym.baselines import noisy, strategies
from privgym.baselines.combs import Comb
from privgym.baselines.planner import planned
from privgym.core.axes import Product
from privgym.core.problem import Problem
from privgym.core.strategy import Strategy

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
NAMES = tuple(STRATEGIES | _NOISY)


def strategies_for(problem: Problem) -> dict[str, Maker]:
    return _NOISY if problem.noise else _MULTI if problem.dimensions > 1 else STRATEGIES


def two_phase_queries(problem: Problem) -> int:
    """What the best published strategy needs: the default budget of every search."""
    return strategies_for(problem)["two-phase"](problem).planned_queries or 0
