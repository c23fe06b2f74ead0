"""The planner: a search for a private strategy with fewer queries than two-phase.

A plan first splits [0, 1) into regions with queries in the open, so the adversary learns the target's region.
Each region then gets a comb (see combs.py): it is cut into teeth, and the same offsets are asked in all of
them. The teeth start at least δ apart, so no window holds the same offset of two. A region therefore adds the
length of its longest tooth to the leak, and the plan is private if those lengths add up to at most 1/L.

Two-phase gives every region the same width and L equal teeth. The planner may mix widths, and these combs:

    any number of teeth    [=====|=====|=====|=====)    a region with more than L pays for one with fewer
    a short last tooth     [=====|=====|=====|==)       it is asked only while the offsets are small
    some longer teeth      [=======|=====|=====)        each costs one more query

A dynamic program finds the least leak of a region of each width with q queries. That is the better of the
best comb that q queries can finish, and the best split into two regions that have q − 1 queries each. It
raises q until the whole width is private. The program compares floats, so a plan is returned only once the
audit's certificate, which is exact, has passed it.
"""

import copy
import math
from collections.abc import Iterator
from fractions import Fraction
from functools import cache, lru_cache
from itertools import accumulate
from typing import NamedTuple, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from privgym.auditing.certificate import certify
from privgym.baselines.bounds import sharper_lower
from privgym.baselines.search.combs import Comb, Plan, Split, Teeth, halvings
from privgym.baselines.search.prior_planner import plan_under_prior
from privgym.baselines.search.strategies import TwoPhase
from privgym.core.numbers import Floats, ceil_log2, floor_log2
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy
from privgym.search.units import in_units

MOST_LEVEL = 128
"""Above this L there is no search, and the plan is two-phase."""

_MOST_STEPS = 1024  # Regions meet at multiples of a step, of which the planned width has about this many.
_HEAD_START = 12  # The search starts about this many queries below the cheapest private comb.
TIE = 1e-9  # Leaks that are this close count as equal.
_REMEMBERED = 32  # A comparison asks for the same plans again for its figure, and for the planner with coins.


class _Stretchable(Protocol):
    """A comb that fits regions of several widths."""

    def plan_for(self, width: int) -> Plan:
        """The comb for a region of this width, in units."""


Choice = _Stretchable | int
"""What a region gets: a comb, or an open split, which is given by the width of its left side."""


class _Design(NamedTuple):
    """A comb whose first teeth stretch to fit the region. Lengths are in units."""

    stretching: int
    """The number of teeth that stretch. They all have one length, from `shortest` to `longest`."""
    shortest: int
    longest: int
    fixed: tuple[int, ...]
    """The lengths of the teeth that follow them."""
    plan: Plan
    """What to ask once the teeth are cut."""

    def plan_for(self, width: int) -> Plan:
        """The comb for a region of this width, in units."""
        tooth = max(self.shortest, (width - sum(self.fixed)) // self.stretching)
        ends = tuple(accumulate((tooth,) * self.stretching + self.fixed))
        return Teeth(ends[:-1], self.plan)


class Planner:
    """The dynamic program for one problem. Lengths are whole numbers of units, and widths of steps."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        epsilon, delta, level = problem.epsilon, problem.delta, problem.level
        self.tooth_rounds = ceil_log2(delta / epsilon)  # The halvings that take δ down to ε.
        # Where δ is tiny, open bisections come first, and the program plans only the span that they leave.
        self.open_rounds = max(0, floor_log2(1 / delta) - max(8, (4 * level).bit_length()))
        span = Fraction(1, 2**self.open_rounds)
        step = self._step(span)
        self.steps = math.ceil(span / step)
        self.fewest = max(0, level * (self.tooth_rounds + 1) - _HEAD_START)  # The first queries to try.

        denominator = math.lcm(step.denominator, span.denominator, epsilon.denominator, delta.denominator)
        self.units = self._divisor() * denominator
        self.cell = int(epsilon * self.units)
        self.window = int(delta * self.units)
        self.step = int(step * self.units)
        self.span = int(span * self.units)

        self._halvings = cache(halvings)  # Most designs are made of the same few.

        # By queries, then by a region's width: its least leak, and the comb or the split that attains it.
        self._leaks: dict[int, Floats] = {}
        self._choices: dict[int, list[Choice]] = {}

    def _step(self, span: Fraction) -> Fraction:
        """A fraction of ε if that divides δ and is not too fine, and otherwise a fraction of δ."""
        epsilon, delta = self.problem.epsilon, self.problem.delta
        is_coarse = delta / epsilon % 1 or span / epsilon > _MOST_STEPS
        step = delta if is_coarse else epsilon
        subdivisions = max(1, _MOST_STEPS * step // span)
        return step / (subdivisions if is_coarse else min(subdivisions, 6))

    def _divisor(self) -> int:
        """Every length is a multiple of this, so that it can be shared among up to 2L + 3 teeth."""
        return math.lcm(*range(1, 2 * self.problem.level + 4))

    def _widen(self, length: int, plan: Plan, cost: int, teeth: int, queries: int) -> tuple[int, Plan]:
        """Widen each tooth as far as the remaining queries allow, and return its new length and plan.

        `plan` finishes teeth of this `length` with `cost` of the `queries`. One more cut in each of the
        `teeth`, asked before it, adds a block on their right. The queries that remain after that cut can
        halve the block down to ε, so each earlier cut adds a block twice as long:

            [ length | block |  2 blocks  |        4 blocks        )
                  3rd cut  2nd cut     1st cut
        """
        most_rounds = self.problem.bisections
        remaining_after_cuts = range(cost + (queries - cost) % teeth, queries, teeth)
        for remaining in remaining_after_cuts[-most_rounds - 1 :]:
            rounds = min(remaining // teeth, most_rounds)
            block = self.cell << rounds
            plan = Split(length, plan, self._halvings(block, rounds))
            length += block
        return length, plan

    def _designs(self, queries: int) -> Iterator[_Design]:
        """The combs worth trying that take at most so many queries."""
        level = self.problem.level
        rounds = self.tooth_rounds
        full_tooth = self.cell << rounds
        most_teeth = min(2 * level + 3, (queries + 2) // (rounds + 1) + 1)
        # A stub is a short last tooth. It is given by the halvings that take it down to ε.
        stubs = {each for each in (0, 1, 2, 3, rounds - 3, rounds - 2, rounds - 1) if 0 <= each < rounds}
        for teeth in {1, *range(max(1, level - 3), most_teeth + 1)}:
            for stub in (None, *stubs):
                stub_rounds = stub or 0
                stub_length = self.cell << stub_rounds
                fixed = () if stub is None else (stub_length,)
                remaining = queries - (teeth - 1) - len(fixed)  # After the cuts between the teeth.

                # All the teeth stretch, from the length at which the stub is asked along with them.
                cost = (teeth + 1) * stub_rounds
                if cost > remaining:
                    continue
                plan = self._halvings(stub_length, stub_rounds)
                longest, plan = self._widen(stub_length, plan, cost, teeth, remaining)
                shortest = max([self.window if teeth + len(fixed) > 1 else 0, *fixed])
                if shortest <= longest:
                    yield _Design(teeth, shortest, longest, fixed, plan)

                # Or all are full teeth, and each query to spare lets one of them stretch.
                cost = teeth * rounds + stub_rounds
                spare = remaining - cost
                if 0 < spare < teeth:
                    plan = self._halvings(full_tooth, rounds)
                    longest, plan = self._widen(full_tooth, plan, cost, spare, remaining)
                    yield _Design(spare, full_tooth, longest, (full_tooth,) * (teeth - spare) + fixed, plan)

    def _best_combs(self, queries: int) -> tuple[Floats, list[Choice]]:
        """For a region of each width, the least leak of a single comb, in steps, and that comb."""
        widths = np.arange(self.steps + 1)
        leaks: Floats = np.where(widths, np.inf, 0)
        choices: list[Choice] = [0] * len(widths)
        for design in self._designs(queries):
            fixed = sum(design.fixed)
            tooth = np.maximum((widths - fixed / self.step) / design.stretching, design.shortest / self.step)
            fits = widths <= min((design.stretching * design.longest + fixed) // self.step, self.steps)
            for width in np.flatnonzero(fits & (tooth < leaks - TIE)).tolist():
                leaks[width] = tooth[width]
                choices[width] = design
        return leaks, choices

    def _solve(self, queries: int) -> None:
        """Work out the least leak, in steps, of a region of each width: by one comb, or by an open split."""
        leaks, choices = self._best_combs(queries)
        if (side_leaks := self._leaks.get(queries - 1)) is not None:
            # Each width has a row of splits, from the most even to the least. It takes the first best one.
            widths = np.arange(len(leaks))
            most = len(leaks) // 2
            padded = np.concatenate([np.full(most + 1, np.inf), side_leaks[1:], np.full(most, np.inf)])
            runs = sliding_window_view(padded, most)  # Row w + most starts at the width w.
            sums = runs[widths // 2 + 1, ::-1] + runs[(widths + 1) // 2 + most]
            best = (sums <= sums.min(axis=1, keepdims=True) + TIE).argmax(axis=1)
            least = sums[widths, best]
            for width in np.flatnonzero(least < leaks - TIE).tolist():
                leaks[width] = least[width]
                choices[width] = width // 2 - int(best[width])
        self._leaks[queries] = leaks
        self._choices[queries] = choices

    def _plan(self, queries: int, width: int, known: dict[tuple[int, int], Plan]) -> Plan:
        """The plan that `_solve` chose for a region. Equal regions share one, which `known` holds."""
        if (queries, width) not in known:
            choice = self._choices[queries][width]
            if isinstance(choice, int):
                left = self._plan(queries - 1, choice, known)
                right = self._plan(queries - 1, width - choice, known)
                known[queries, width] = Split(choice * self.step, left, right)
            else:
                known[queries, width] = choice.plan_for(width * self.step)
        return known[queries, width]

    def best(self, most_queries: int) -> tuple[int, Plan, int] | None:
        """The units, plan and queries of the cheapest certified comb, or None if that is too dear."""
        level = self.problem.level
        for queries in range(self.fewest, most_queries - self.open_rounds + 1):
            self._solve(queries)
            if self._leaks[queries][-1] * level <= self.span / self.step + 1e-6:
                plan = halvings(self.units, self.open_rounds, then=self._plan(queries, self.steps, {}))
                comb = Comb("planned", self.problem, self.units, plan, self.open_rounds + queries)
                if (proof := certify(comb, 100_000)) and proof.passed and proof.queries <= most_queries:
                    return self.units, plan, proof.queries
        return None


def planned(problem: Problem) -> Strategy:
    """The private strategy with the fewest queries that the planner finds.

    Args:
        problem: the plan is for its ε, δ and L, and its prior.

    Returns:
        A strategy named "planned". It is two-phase if nothing better is found, or if L is 1 or above 128.
            Under a prior it is that of `prior_planner`.
    """
    if problem.prior is None:
        return in_units(planned_comb(problem.unit), problem)
    strategy = copy.copy(_under_prior(problem))
    strategy.problem = problem.unit
    return in_units(strategy, problem)


@lru_cache(_REMEMBERED)
def _under_prior(problem: Problem) -> Strategy:
    return plan_under_prior(problem.unit)


def planned_comb(problem: Problem) -> Comb:
    """`planned` for a target that is uniform on [0, 1)."""
    two_phase = TwoPhase(problem)
    two_phase.name = "planned"
    found = best_plan(Planner, problem.basic, two_phase.planned_queries - 1)
    return Comb("planned", problem, *found) if found else two_phase


@lru_cache(_REMEMBERED)
def best_plan(kind: type[Planner], problem: Problem, most_queries: int) -> tuple[int, Plan, int] | None:
    """`Planner.best`, for a planner of this kind. It does not search below the lower bound."""
    if not 1 < problem.level <= MOST_LEVEL or most_queries < (sharper_lower(problem) or 0):
        return None
    return kind(problem).best(most_queries)
