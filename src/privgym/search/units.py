"""Strategies in the user's units.

privgym's own strategies are written for [0, 1). `Rescaled` makes one of them play a problem with another
range, by moving each query and the estimate there. What it sends is a function of what the strategy inside
would send, so it leaks no more, and the audit can judge the one inside, with all its shortcuts.
`auditing.floats` allows for the rounding to the range's floats.

A user's function is not rescaled. It asks in the problem's own units, and is audited on just those floats.
"""

from collections.abc import Callable
from functools import wraps

from privgym.search.coins import Coins
from privgym.search.oracles import Ask
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy, Wrapper

Maker = Callable[[Problem], Strategy]


class Rescaled(Wrapper):
    """A strategy for `problem.unit`, which plays `problem`. Make one with `in_units`."""

    def play(self, ask: Ask, coins: Coins) -> float:
        point = self.problem.point_at
        return point(self.inner.play(lambda query, axis=0: ask(point(query), axis), coins))


def in_units(strategy: Strategy, problem: Problem) -> Strategy:
    """A strategy for `problem.unit` as one for `problem`."""
    return strategy if strategy.problem == problem else Rescaled(strategy, problem)


def unscaled(strategy: Strategy) -> Strategy:
    """The strategy inside a rescaled one. Any other is returned as it is."""
    return strategy.inner if isinstance(strategy, Rescaled) else strategy


def for_problem(strategy: Strategy, problem: Problem | None) -> Strategy:
    """A strategy as one for `problem`, if that is given. It raises the errors of `Strategy.transfer`."""
    if problem is None or problem == strategy.problem:
        return strategy
    inner = unscaled(strategy)
    return in_units(inner if inner.problem == problem.unit else inner.transfer(problem.unit), problem)


def for_any_range(make: Maker) -> Maker:
    """Turn a function that makes a strategy on [0, 1) into one that takes a problem with any range."""

    @wraps(make, updated=())
    def make_in_units(problem: Problem) -> Strategy:
        return in_units(make(problem.unit), problem)

    return make_in_units
