"""The certificate: a public strategy's queries, accuracy and leak at any ε, in exact arithmetic.

States of the same shape have the same future, so each is walked once and counted. docs/theory.md has the
proof.
"""

import math
from collections.abc import Hashable
from fractions import Fraction
from typing import NamedTuple

from privgym.core.errors import PrivgymError
from privgym.core.numbers import MOST_ROUNDING, SPACING
from privgym.search.problem import Problem
from privgym.search.public_strategy import Pieces, PublicStrategy, stopped
from privgym.search.windows import Density

Length = int | Fraction


class Certificate(NamedTuple):
    queries: int
    accuracy: Fraction
    leak: Fraction
    passed: bool
    leaves: int
    """The size of the tree that it stands for."""
    states: int
    rounding: float
    """The most that rounding its queries and estimates to floats can move the accuracy or the leak."""

    def check_floats(self, problem: Problem) -> None:
        """Fail unless the figures hold for the floats that the strategy really sends."""
        if self.rounding > MOST_ROUNDING:
            raise PrivgymError(
                f"floats are too coarse for {problem}: rounding the queries could move the accuracy or the "
                f"leak by {self.rounding:.2g}, and a verdict allows {MOST_ROUNDING:.2g}. Raise epsilon, or "
                "make epsilon, delta and level powers of two, whose queries floats hold exactly"
            )


def certify(strategy: PublicStrategy, most_states: int) -> Certificate | None:
    """The strategy's certificate, or None if that takes more than so many states."""
    problem, units = strategy.problem, strategy.units
    cell, window = (
        each.numerator if each.denominator == 1 else each
        for each in (problem.epsilon * units, problem.delta * units)
    )
    hit: Length = 0
    leaked: Length = 0
    queries = leaves = states = 0
    step = units  # Every query is a multiple of it.
    # For each state, the number of transcripts that reach it, and the longest of them.
    level: dict[tuple[Pieces, Hashable], tuple[int, int]] = {(((0, units),), strategy.first_memory): (1, 0)}
    while level:
        states += len(level)
        if states > most_states:
            return None
        before, level = level, {}
        for (pieces, memory), (count, asked) in before.items():
            branches = strategy.branches(pieces, memory)
            if ended := stopped(pieces, branches):
                hit += count * sum(min(high - low, cell) for low, high in ended)
                leaked += count * Density((*piece, 1) for piece in ended).heaviest_window(window)[0]
                queries, leaves = max(queries, asked), leaves + count * len(ended)
            for branch in branches:
                if branch.cuts:
                    step = math.gcd(step, *(offset for _, offset in branch.cuts))
                    state = strategy.shape(branch.after(pieces)), branch.memory
                    others, longest = level.get(state, (0, 0))
                    level[state] = others + count, max(longest, asked + len(branch.cuts))
    passed = hit == units and leaked * problem.level <= units
    floats_hold_all = 2**52 % (units // step) == 0
    rounding = 0.0 if floats_hold_all else leaves * SPACING
    return Certificate(
        queries, Fraction(hit) / units, Fraction(leaked) / units, passed, leaves, states, rounding
    )
