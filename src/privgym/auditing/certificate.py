"""The certificate: a public strategy's queries, accuracy and leak at any ε, in exact arithmetic.

No two branches of a public strategy's state start with the same query, which `CachedStrategy` checks. Each
transcript is therefore made by exactly the targets in one set of stopped pieces, and the posterior is uniform
on that set. The leak is the sum of those sets' heaviest windows.

An accurate strategy's tree has at least 1/ε leaves, which may be far too many to list. But states with the
same shape and memory have the same future. So the search goes breadth first, merges such states, and counts
the transcripts that reach each. For plain bisection, every round has just one state:

    [───────────────)   × 1
    [───────)           × 2
    [───)               × 4

`search.public_strategy` explains states and shapes, and docs/theory.md has the proof. Where a branch goes on
with coins, `coin_certificate` adds up the rest.
"""

import math
from abc import abstractmethod
from fractions import Fraction
from typing import NamedTuple

from privgym.auditing.coin_certificate import CoinCertifier, Length
from privgym.auditing.cover import cover_of
from privgym.core.errors import PrivgymError
from privgym.core.numbers import MOST_ROUNDING, SPACING
from privgym.search.leaves import TooLarge
from privgym.search.problem import Problem
from privgym.search.public_strategy import PublicStrategy, State, stopped
from privgym.search.strategy import Strategy
from privgym.search.windows import Density


class Certificate(NamedTuple):
    """A strategy's exact figures, for queries that are exact fractions."""

    queries: int
    """The most queries on any target."""
    accuracy: Fraction
    leak: Fraction
    passed: bool
    """Whether the accuracy is 1 and the leak is at most 1/L."""
    leaves: int
    """The size of the tree that it stands for. With coins, its mean size once they are fixed."""
    states: int
    """The states that were visited, after merging."""
    rounding: float
    """The most that rounding its queries and estimates to floats can move the accuracy or the leak."""
    cover: int | None = None
    """Its privacy in the worst case, as `auditing.cover` defines it, or None if that was not worked out."""
    coin_paths: int = 1
    """At least the number of ways in which its coins can fall, for any one target."""

    def check_floats(self, problem: Problem) -> None:
        """Raise PrivgymError unless the figures hold for the floats that the strategy really sends."""
        if self.rounding > MOST_ROUNDING:
            raise PrivgymError(
                f"floats are too coarse for {problem}: rounding the queries could move the accuracy or the "
                f"leak by {self.rounding:.2g}, and a verdict allows {MOST_ROUNDING:.2g}. Raise epsilon, or "
                "make epsilon, delta and level powers of two, whose queries floats hold exactly"
            )


class SelfCertifying(Strategy):
    """A strategy of another kind that can work out its own certificate. It may cache its moves for that."""

    @abstractmethod
    def certificate(self) -> Certificate:
        """Its exact figures."""


def rounding_of(leaves: int, grid: int) -> float:
    """A certificate's `rounding`, for a tree whose queries are all multiples of 1/grid."""
    return 0.0 if 2**52 % grid == 0 else leaves * SPACING


def certify(strategy: PublicStrategy, most_states: int) -> Certificate | None:
    """Work out a public strategy's certificate.

    Args:
        strategy: its branches are taken to be valid. Wrap it in `CachedStrategy` to have them checked.
        most_states: the most states to visit.

    Returns:
        The certificate, or None if it needs more states.

    Raises:
        StrategyError: if a round with coins is not valid.
    """
    problem = strategy.problem
    units = strategy.units
    epsilon = _int_if_whole(problem.epsilon * units)
    delta = _int_if_whole(problem.delta * units)
    found_length: Length = 0  # Of the targets that the learner finds.
    leaked_length: Length = 0  # Of the targets that the best adversary's window holds.
    leaves: Length = 0
    queries = states = 0
    covers = set()
    coin_paths = 1
    coins = CoinCertifier(strategy.name, epsilon, delta, most_states)
    step = units  # Every query is a multiple of it.
    start = ((0, units),), strategy.first_memory
    # For each state, the number of transcripts that reach it, and the queries in the longest of them.
    frontier: dict[State, tuple[int, int]] = {start: (1, 0)}
    while frontier:
        states += len(frontier)
        if states > most_states:
            return None
        previous, frontier = frontier, {}
        all_branches = strategy.branches_of_all(list(previous))
        for ((pieces, _), (count, asked)), branches in zip(previous.items(), all_branches, strict=True):
            if ended := stopped(pieces, branches):
                window_mass, _ = Density((*piece, 1) for piece in ended).heaviest_window(delta)
                leaked_length += count * window_mass
                found_length += count * sum(min(high - low, epsilon) for low, high in ended)
                queries = max(queries, asked)
                leaves += count * len(ended)
                covers.add(cover_of(ended, delta))
            for branch in branches:
                if branch.with_coins:
                    low, high = pieces[branch.pieces[0]]
                    try:
                        rest = coins.totals(branch.with_coins, high - low)
                    except TooLarge:
                        return None
                    leaked_length += count * rest.leaked
                    found_length += count * rest.found
                    queries = max(queries, asked + rest.queries)
                    leaves += count * rest.leaves
                    covers.add(rest.cover)
                    coin_paths = max(coin_paths, rest.coin_paths)
                if branch.cuts:
                    step = math.gcd(step, *(offset for _, offset in branch.cuts))
                    state = strategy.shape(branch.after(pieces)), branch.memory
                    others, longest = frontier.get(state, (0, 0))
                    frontier[state] = others + count, max(longest, asked + len(branch.cuts))
    return Certificate(
        queries=queries,
        accuracy=Fraction(found_length) / units,
        leak=Fraction(leaked_length) / units,
        passed=found_length == units and leaked_length * problem.level <= units,
        leaves=math.ceil(leaves),
        states=states + coins.states,
        rounding=rounding_of(math.ceil(leaves), units // math.gcd(step, coins.step)),
        cover=min(covers) or None,
        coin_paths=coin_paths,
    )


def _int_if_whole(length: Fraction) -> Length:
    """Arithmetic on ints is much faster than on fractions."""
    return length.numerator if length.denominator == 1 else length
