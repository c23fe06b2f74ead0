"""`planned`: open splits into regions of any sizes, and in each region the comb that leaks least.

A comb cuts its region into teeth that are at least δ long, then asks the same offsets in all of them. No
window holds the same offset of two teeth, so the region leaks the length of its longest tooth. The planner
mixes combs so that these lengths add up to at most 1/L. docs/public.md describes the combs.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from privgym.auditing.certificate import certify
from privgym.baselines.search.combs import Comb, Plan, Split, Teeth, halvings
from privgym.baselines.search.strategies import TwoPhase
from privgym.core.numbers import Floats, ceil_log2, floor_log2
from privgym.search.problem import Problem

MOST_LEVEL = 128
"""Above this L there is no search, and the plan is two-phase."""

_MARKS = 1024  # The most places at which regions may meet.
_DEFICIT = 12  # How many queries below the cheapest private comb the search starts.


class _Design(NamedTuple):
    """A comb: `long` teeth that share a length from `least` to `most`, then teeth of the `fixed` lengths."""

    long: int
    least: int
    most: int
    fixed: tuple[int, ...]
    rounds: Plan


class _Planner:
    def __init__(self, problem: Problem) -> None:
        self.problem, level = problem, problem.level
        self.rounds = ceil_log2(problem.delta / problem.epsilon)
        self.opening = max(0, floor_log2(1 / problem.delta) - max(8, (4 * level).bit_length()))
        span = Fraction(1, 2**self.opening)
        coarse = problem.delta / problem.epsilon % 1 or span / problem.epsilon > _MARKS
        step = problem.delta if coarse else problem.epsilon
        finer = max(1, _MARKS * step // span)
        step /= finer if coarse else min(finer, 6)
        self.marks = math.ceil(span / step)
        dividers = math.lcm(*range(1, 2 * level + 4))
        self.units = dividers * math.lcm(
            *(each.denominator for each in (step, span, problem.epsilon, problem.delta))
        )
        self.cell, self.window, self.step, self.span = (
            int(each * self.units) for each in (problem.epsilon, problem.delta, step, span)
        )
        self._leaks: dict[int, Floats] = {}
        self._choices: dict[int, list[_Design | int]] = {}

    def _spine(self, inner: int, plan: Plan, cost: int, teeth: int, queries: int) -> tuple[int, Plan]:
        """The longest teeth, and their plan, that start with a part whose plan has the given length and cost.

        Each cut beyond that part adds a block on its right, which the queries left there halve down to ε.
        """
        for left in range(cost + (queries - cost) % teeth, queries, teeth)[-self.problem.bisections - 1 :]:
            rounds = min(left // teeth, self.problem.bisections)
            inner, plan = (
                inner + (self.cell << rounds),
                Split(inner, plan, halvings(self.cell << rounds, rounds)),
            )
        return inner, plan

    def _designs(self, queries: int) -> Iterator[_Design]:
        """The combs that take at most so many queries."""
        level, cell, rounds = self.problem.level, self.cell, self.rounds
        tooth = cell << rounds
        stubs = {each for each in (0, 1, 2, 3, rounds - 3, rounds - 2, rounds - 1) if 0 <= each < rounds}
        for teeth in {
            1,
            *range(max(1, level - 3), min(2 * level + 3, (queries + 2) // (rounds + 1) + 1) + 1),
        }:
            for stub in (None, *stubs):
                fixed = () if stub is None else (cell << stub,)
                left = queries - (teeth - 1) - len(fixed)
                first, inside = cell << (stub or 0), (teeth + 1) * (stub or 0)
                if inside > left:
                    continue
                most, plan = self._spine(first, halvings(first, stub or 0), inside, teeth, left)
                least = max([self.window if teeth + len(fixed) > 1 else 0, *fixed])
                if least <= most:
                    yield _Design(teeth, least, most, fixed, plan)
                cost = teeth * rounds + (stub or 0)
                if 0 < (long := left - cost) < teeth:  # Each query to spare lets one tooth grow.
                    most, plan = self._spine(tooth, halvings(tooth, rounds), cost, long, left)
                    yield _Design(long, tooth, most, (tooth,) * (teeth - long) + fixed, plan)

    def _solve(self, queries: int) -> None:
        """The least leak, in steps, of a region of each width: by one comb, or by an open split."""
        widths = np.arange(self.marks + 1)
        leaks: Floats = np.where(widths, np.inf, 0)
        choices: list[_Design | int] = [0] * len(widths)
        for design in self._designs(queries):
            length = np.maximum(
                (widths - sum(design.fixed) / self.step) / design.long, design.least / self.step
            )
            fits = widths <= min((design.long * design.most + sum(design.fixed)) // self.step, self.marks)
            for width in np.flatnonzero(fits & (length < leaks - 1e-9)).tolist():
                leaks[width], choices[width] = length[width], design
        if (fewer := self._leaks.get(queries - 1)) is not None:
            for width in range(2, len(widths)):
                sums = fewer[width // 2 : 0 : -1] + fewer[width - width // 2 : width]
                best = int((sums <= sums.min() + 1e-9).argmax())
                if sums[best] < leaks[width] - 1e-9:
                    leaks[width], choices[width] = sums[best], width // 2 - best
        self._leaks[queries], self._choices[queries] = leaks, choices

    def _plan(self, queries: int, width: int, made: dict[tuple[int, int], Plan]) -> Plan:
        if (queries, width) not in made:
            choice = self._choices[queries][width]
            if isinstance(choice, int):
                sides = (self._plan(queries - 1, each, made) for each in (choice, width - choice))
                made[queries, width] = Split(choice * self.step, *sides)
            else:
                length = max(choice.least, (width * self.step - sum(choice.fixed)) // choice.long)
                ends = tuple(accumulate((length,) * choice.long + choice.fixed))
                made[queries, width] = Teeth(ends[:-1], choice.rounds)
        return made[queries, width]

    def best(self, most: int) -> Comb | None:
        """The plan with the fewest queries, if one with at most so many is certified."""
        level = self.problem.level
        for queries in range(max(0, level * (self.rounds + 1) - _DEFICIT), most - self.opening + 1):
            self._solve(queries)
            if self._leaks[queries][-1] * level <= self.span / self.step + 1e-6:
                plan = halvings(self.units, self.opening, self._plan(queries, self.marks, {}))
                comb = Comb("planned", self.problem, self.units, plan, self.opening + queries)
                if (proof := certify(comb, 100_000)) and proof.passed:
                    comb.planned_queries = proof.queries
                    return comb
        return None


def planned(problem: Problem) -> Comb:
    """The best plan that the planner finds, which never needs more queries than two-phase."""
    published = TwoPhase(problem)
    published.name = "planned"
    searched = 1 < problem.level <= MOST_LEVEL
    return (searched and _Planner(problem).best(published.planned_queries - 1)) or published
