"""The planner under a prior.

As in planner.py, a plan splits [0, 1) into regions in the open, and gives each a comb whose teeth start at
least δ apart. A window then holds each offset of at most one tooth. So a region adds to the leak at most the
integral, over the offset, of the greatest density among its teeth. Where the prior is thin that is little
even for plain bisection, which leaves more of the allowance of 1/L for the peak:

    prior     ▁▂▅███▆▅▃▂▂▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁
    regions   [=|=|=|=|=)[==|==|==)[=====)      many teeth, fewer and longer ones, and bisection

A region's leak now depends on where it lies, and not only on its width. So the dynamic program finds the
least leak, with q queries, of every interval between two points of a grid, and raises q until [0, 1) is
private. It weighs whole steps of that grid, so a plan is returned only once the audit has passed it.

The plan must also beat Replicated Bisection on quantiles in both its forms, and asking every multiple of ε.
Those are private even where the prior is too close to 1/L for any comb.

Under past values the audit allows for what they leave unknown, so a plan needs some room below 1/L, and the
quantiles have none. There the planner also tries teeth that are more than δ apart, since two round prices δ
apart are both within δ/2 of one guess.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np

from privgym.auditing.auditor import EFFORT, exact_audit
from privgym.baselines.search.combs import Comb, Plan, Split, Teeth
from privgym.baselines.search.quantiles import QuantileReplication
from privgym.baselines.search.strategies import Dense
from privgym.core.compiling import compiled
from privgym.core.errors import PrivgymError
from privgym.core.numbers import SLACK, Floats
from privgym.search.functions import MOST_QUERIES_A_RUN
from privgym.search.priors import Prior
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy

_MOST_STEPS = 320  # Of the grid on which regions and teeth end.
_MOST_QUERIES = 400  # That the dynamic program goes up to.
_MOST_AUDITS = 8  # Of one program's plans under past values, whose clusters its grid may be too coarse for.
_TIE = 1e-12  # Leaks that are this close count as equal.


@compiled
def _greatest(masses: Floats, first: int, end: int, stride: int) -> float:
    """The greatest of `masses[first:end:stride]`, or 0."""
    greatest = 0.0
    for step in range(first, end, stride):
        greatest = max(greatest, masses[step])
    return greatest


@compiled
def _try_combs(masses: Floats, tooth: int, teeth: int, leaks: Floats, choices: Floats) -> None:
    """Improve `leaks[start, end]` with the combs that have so many teeth, of which the last may be short.

    Such a choice is noted as minus the length of a tooth.
    """
    steps = len(masses)
    for start in range(steps - (teeth - 1) * tooth):
        last = start + (teeth - 1) * tooth
        leak = 0.0  # That of the teeth before the last, to which each of its steps may add.
        for offset in range(tooth if teeth > 1 else 0):
            leak += _greatest(masses, start + offset, last, tooth)
        for offset in range(min(tooth, steps - last)):
            leak += max(masses[last + offset] - _greatest(masses, start + offset, last, tooth), 0.0)
            if leak < leaks[start, last + offset + 1] - _TIE:
                leaks[start, last + offset + 1] = leak
                choices[start, last + offset + 1] = -tooth


@compiled
def _try_splits(sides: Floats, sides_by_end: Floats, leaks: Floats, choices: Floats) -> None:
    """Improve `leaks` with open splits, given the leaks with one query fewer. The choice is the point."""
    for start in range(len(leaks)):
        for end in range(start + 2, len(leaks)):
            for point in range(start + 1, end):
                leak = sides[start, point] + sides_by_end[end, point]
                if leak < leaks[start, end] - _TIE:
                    leaks[start, end] = leak
                    choices[start, end] = point


class _Grid(NamedTuple):
    """The cells in which a search ends, and what a step of the dynamic program must suit."""

    width: Fraction
    window_cells: int
    """How far apart teeth start at least."""
    unit_cells: int
    """A length that should be a whole number of steps."""


class _PriorPlanner:
    """The dynamic program. Regions and teeth end on its steps, each of which is some cells of the grid."""

    def __init__(self, problem: Problem, prior: Prior, grid: _Grid) -> None:
        self.problem = problem
        width, window_cells, unit_cells = grid
        self.cell, self.units = width.as_integer_ratio()
        cells = math.ceil(1 / width)
        # Of the steps that are few enough, take one that rounds the unit up least.
        finest = math.ceil(cells / _MOST_STEPS)
        self.step = min(range(finest, 2 * finest), key=lambda step: -unit_cells % step)
        self.shortest_tooth = math.ceil(window_cells / self.step)
        edges = np.arange(math.ceil(cells / self.step) + 1) * float(self.step * width)
        self.masses = prior.mass(edges[:-1], edges[1:])
        # By its start and its end, a region's least leak so far. One in which no target lies needs no query.
        self.leaks = np.where(prior.room(edges[:, None], edges) > SLACK / 2, np.inf, 0.0)
        self._choices: list[Floats] = []  # By queries. 0 stands for the choice with one query fewer.

    def add_query(self) -> None:
        """Work out the least leaks with one more query than before, or at first with none."""
        queries = len(self._choices)
        sides = self.leaks.copy()
        choices = np.zeros_like(sides)
        steps = len(self.masses)
        for tooth in range(1, steps + 1):
            # Each tooth costs its halvings, and all but the first a cut too.
            teeth, spare = divmod(queries + 1, (tooth * self.step - 1).bit_length() + 1)
            if not spare and (teeth == 1 or tooth >= self.shortest_tooth):
                _try_combs(self.masses, tooth, teeth, self.leaks, choices)
        if queries:
            _try_splits(sides, sides.T.copy(), self.leaks, choices)
        self._choices.append(choices)

    def comb(self) -> Comb:
        """The strategy with the least leak so far."""
        step = self.step * self.cell

        @cache
        def halving(cells: int) -> Plan:
            left = cells - cells // 2
            return Split(left * self.cell, halving(left), halving(cells // 2)) if cells > 1 else None

        def plan(queries: int, start: int, end: int) -> Plan:
            for fewer in range(queries, -1, -1):
                choice = int(self._choices[fewer][start, end])
                if choice > 0:
                    sides = plan(fewer - 1, start, choice), plan(fewer - 1, choice, end)
                    return Split((choice - start) * step, *sides)
                if choice < 0:
                    tooth = -choice
                    offsets = range(tooth * step, (end - start) * step, tooth * step)
                    return Teeth(offsets, halving(tooth * self.step))
            return None

        queries = len(self._choices) - 1
        return Comb("planned", self.problem, self.units, plan(queries, 0, len(self.masses)), queries)


def _best_comb(planner: _PriorPlanner, most_queries: int) -> Comb | None:
    """The audited plan with the fewest queries, or None if none has at most `most_queries`."""
    problem = planner.problem
    limit = 1 / problem.level - problem.sampling_error
    worth_auditing = limit + _TIE  # A plan that promises less than this.
    audits = 0
    for _ in range(min(most_queries, _MOST_QUERIES) + 1):
        planner.add_query()
        if (promised := planner.leaks[0, -1]) < worth_auditing:
            comb = planner.comb()
            found = exact_audit(comb.leaves(EFFORT) or [], problem)
            if found.passed:
                comb.planned_queries = found.queries
                return comb
            worth_auditing = promised - _TIE
            if problem.sampling_error:  # The next plan is likely to fall short of its promise by as much.
                worth_auditing *= math.sqrt(limit / (found.leak_interval[1] - problem.sampling_error))
                if (audits := audits + 1) == _MOST_AUDITS:
                    break
    return None


def _check_room(problem: Problem, prior: Prior) -> None:
    """Refuse past values under which even a strategy that shows nothing cannot be shown to be private."""
    blind = problem.blind_guess.window_mass + problem.blind_guess.window_error
    if problem.level > 1 and blind + problem.sampling_error > 1 / problem.level:
        raise PrivgymError(
            f"no search can be shown to be private under the prior {prior.name}: before any query, one guess "
            f"is within delta/2 of {blind:.1%} of them. Sampling error adds {problem.sampling_error:.1%}. "
            f"That is above 1/{problem.level}. Lower level or delta, or give more values"
        )


def _grids(problem: Problem, prior: Prior) -> Iterator[_Grid]:
    """The grids that are worth a try."""
    epsilon, delta = problem.epsilon, problem.delta
    if prior.sample_size:  # The decoys of a round price must be round prices too.
        span = problem.stated.span
        width, unit = (_round_below(each * span) / span for each in (epsilon, delta / 2))
        yield _Grid(width, delta // width + 1, math.ceil(unit / width))
    # Where ε does not divide δ, slightly finer cells that do allow shorter teeth. So do steps that divide δ.
    for width in (epsilon, delta / math.ceil(delta / epsilon)):
        for window in (delta + Fraction(prior.grain) / 2, delta):
            yield _Grid(width, math.ceil(window / width), math.ceil(window / width))


def _round_below(length: Fraction) -> Fraction:
    """The greatest of 1, 2, 2.5 and 5, times a power of ten, that is at most `length`."""
    power = Fraction(10) ** (math.floor(math.log10(length)) - 1)
    return max(each * power for each in (5, 10, 20, 25, 50, 100) if each * power <= length)


def plan_under_prior(problem: Problem) -> Strategy:
    """The private strategy with the fewest queries that the planner finds, for a problem on [0, 1).

    Raises:
        PrivgymError: if the prior is of past values, and they are too few or too clustered for any plan.
    """
    prior = problem.prior
    assert prior
    known: list[QuantileReplication | Comb] = [Dense(problem)]
    if prior.sample_size:
        _check_room(problem, prior)
    else:
        for halves_widest in (True, False):
            with suppress(PrivgymError):  # It has too many states.
                known.append(QuantileReplication(problem, halves_widest))
    best = min(known, key=lambda each: each.planned_queries)
    best.name = "planned"
    for grid in dict.fromkeys(_grids(problem, prior)):
        best = _best_comb(_PriorPlanner(problem, prior, grid), best.planned_queries - 1) or best
    if prior.sample_size and best.planned_queries > MOST_QUERIES_A_RUN:
        raise PrivgymError(
            f"the planner finds no private search under the prior {prior.name}: an adversary who has them "
            "could tell its decoys from the target, since no value lies there. Raise epsilon, to the step "
            "that they are rounded to if there is one, or give more values"
        )
    return best
