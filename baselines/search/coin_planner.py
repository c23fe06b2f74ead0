"""The planner with coins.

It is the dynamic program of planner.py, in which a region may also get a comb with coins (see coin_combs.py).
Such a region leaks its width divided by the teeth that it keeps. So one plan can have regions of any widths,
some with short or long teeth and no coins, and others with random teeth and coupled decoys.

A tooth is halved a number of times, which leaves a piece of a few cells. If that is more than one, the decoys
go their own ways within their pieces. Neighbouring teeth must still end δ apart, so a tooth has to be wider
than δ by all but one cell of its piece. Where δ divides a region exactly, that costs a tooth.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from privgym.auditing.auditor import Auditor
from privgym.baselines.search.coin_combs import coin_comb, dropping_queries, halving_queries
from privgym.baselines.search.combs import Comb, Plan
from privgym.baselines.search.planner import TIE, Choice, Planner, best_plan, planned, planned_comb
from privgym.core.numbers import MOST_ROUNDING, Floats
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy
from privgym.search.units import in_units, unscaled

NAME = "planned-with-coins"

_MOST_CELLS = 63  # In the piece at which the decoys part. More would save under a query for every 60 teeth.
_HEAD_START = 3  # The search starts so many queries below the cheapest comb with coins that keeps L teeth.


class _CoinDesign(NamedTuple):
    """A comb with coins, whose teeth stretch to fit the region."""

    teeth: int
    kept: int
    cells: int
    """In each tooth."""

    def plan_for(self, width: int) -> Plan:
        """The comb for a region of this width, in units."""
        return coin_comb(*self, cell=width // (self.teeth * self.cells))


class _CoinPlanner(Planner):
    """The dynamic program, with combs of both kinds."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        level = problem.level
        # By the teeth that are kept, then by a region's width: the fewest queries, and the comb with those.
        self._cheapest = {kept: self._cheapest_combs(kept) for kept in range(max(2, level - 2), level + 3)}
        least, _ = self._cheapest[level]
        self.fewest = max(0, int(least.min()) - _HEAD_START)

    def _step(self, span: Fraction) -> Fraction:
        """The steps fill the span exactly, since a comb with coins cannot be cut short at the end of it."""
        return span / (span // super()._step(span))

    def _divisor(self) -> int:
        """A length must also stay whole when a tooth is cut into cells."""
        return super()._divisor() * math.lcm(*range(1, _MOST_CELLS + 1)) << self.tooth_rounds + 2

    def _cheapest_combs(self, kept: int) -> tuple[Floats, NDArray[np.int64]]:
        """By width, the queries of the cheapest comb that keeps so many teeth, and its `_CoinDesign`."""
        least = np.full(self.steps + 1, np.inf)
        designs = np.zeros((self.steps + 1, 3), np.int64)
        for queries, cells, narrowest, widest in sorted(self._tooth_searches(kept)):
            for teeth in range(kept, min(2 * kept, 2 * self.problem.level + 3) + 1):
                first = -(-teeth * narrowest.numerator // narrowest.denominator)
                last = teeth * widest.numerator // widest.denominator
                total = kept - 1 + dropping_queries(frozenset([teeth]), teeth - kept) + queries
                if first <= last and (better := least[first : last + 1] > total).any():
                    least[first : last + 1][better] = total
                    designs[first : last + 1][better] = teeth, kept, cells
        return least, designs

    def _tooth_searches(self, kept: int) -> Iterator[tuple[int, int, Fraction, Fraction]]:
        """Each way to search so many teeth: its queries, and a tooth's cells and range of widths."""
        for piece in range(1, _MOST_CELLS + 1, 2):  # The cells that are left after the halvings.
            for rounds in range(self.tooth_rounds + 3):
                cells = piece << rounds
                if cells > 1 and self.window <= cells * self.cell <= 4 * self.window:
                    queries = kept * rounds + halving_queries(((piece, kept),))
                    narrowest = Fraction(self.window * cells, self.step * (cells - piece + 1))
                    yield queries, cells, narrowest, Fraction(cells * self.cell, self.step)

    def _best_combs(self, queries: int) -> tuple[Floats, list[Choice]]:
        leaks, choices = super()._best_combs(queries)
        widths = np.arange(self.steps + 1)
        for kept, (least, designs) in self._cheapest.items():
            for width in np.flatnonzero((least <= queries) & (widths / kept < leaks - TIE)).tolist():
                leaks[width] = width / kept
                choices[width] = _CoinDesign(*designs[width].tolist())
        return leaks, choices


def planned_with_coins(problem: Problem) -> Strategy:
    """The private strategy with the fewest queries that the planner finds, if it may use coins.

    Args:
        problem: the plan is for its ε, δ and L, and its prior.

    Returns:
        A strategy named "planned-with-coins". It is that of `planned` wherever coins are not found to save a
            query, and so under a prior, and if L is 1 or above 128.
    """
    strategy = planned(problem) if problem.prior else in_units(planned_comb_with_coins(problem.unit), problem)
    strategy.name = unscaled(strategy).name = NAME
    return strategy


def planned_comb_with_coins(problem: Problem) -> Comb:
    """`planned_with_coins` for a target that is uniform on [0, 1)."""
    without = planned_comb(problem)
    without.name = NAME
    found = best_plan(_CoinPlanner, problem.basic, without.planned_queries - 1)
    return comb if found and _floats_hold(comb := Comb(NAME, problem, *found)) else without


def _floats_hold(comb: Comb) -> bool:
    """Whether the floats of the problem's range are fine enough for a verdict on this comb."""
    proof = Auditor(in_units(comb, comb.problem.stated)).certificate()
    return proof is not None and proof.rounding <= MOST_ROUNDING
