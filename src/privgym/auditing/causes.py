"""Where a strategy fails: the targets that it misses, and the query that gives the target away.

Both are read from the audit's own leaves, if it walked a tree of moderate size, and are then exact. Otherwise
they come from a few random runs. All points here are on [0, 1).
"""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from privgym.auditing.beliefs import observe
from privgym.auditing.tally import best_guesses, columns, masses_of, missed_shares, weigh
from privgym.core.numbers import Floats
from privgym.search.leaves import Leaf
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy

_MOST_RANGES = 4
_LEAST_GAP = 0.1  # Where the missed ranges are more, only gaps this wide keep them apart.
_ROUNDING = 1e-9
_MOST_RUNS = 12
_SURE = 0.99  # Once the adversary ends a run this sure, no other run is followed.
_RUNS_EFFORT = 200_000  # The work that those aim at, in queries of a plain function.
_POSTERIOR_EFFORT = 600_000  # The most that one of them may take.


class Misses(NamedTuple):
    """The targets that some leaves miss, and the likeliest miss. Its points have a number for each axis."""

    ranges: list[tuple[float, float]]
    """A few ranges of the first axis that hold them all."""
    fill_ranges: bool
    """Whether every target in those ranges can be missed."""
    target: Floats
    estimate: Floats
    widest: float
    """The widest side of a bracket that one of the misses ends with, in units of ε."""


class Jump(NamedTuple):
    """The step from which the best adversary's chance of success stays above 1/L."""

    step: int
    """The queries seen by then."""
    before: float
    after: float
    target: tuple[float, ...] | None = None
    """That of the one run which it is about. None if it is about the mean over all runs."""
    query: float | None = None


def find_misses(leaves: Sequence[Leaf], problem: Problem) -> Misses | None:
    """What these leaves miss, or None if they miss nothing."""
    shares = missed_shares(leaves, problem)
    if not shares.any():
        return None
    missing = [leaf for leaf, share in zip(leaves, shares, strict=True) if share]
    low, high, estimate = columns(missing, problem, "low", "high", "estimate")
    epsilon = float(problem.unit.epsilon)
    # A leaf can miss a range below its estimate, and one above. These are indexed by side, axis and leaf.
    starts = np.array([low, np.maximum(estimate + epsilon / 2, low)])
    ends = np.array([np.minimum(estimate - epsilon / 2, high), high])
    prior = problem.prior
    is_missed = (prior.room(starts, ends) if prior else ends - starts) > problem.slack
    if not is_missed.any():
        return None
    likeliest = np.argmax(masses_of(missing, problem) * shares[shares > 0])
    middles = prior.quantile((prior.below(starts) + prior.below(ends)) / 2) if prior else (starts + ends) / 2
    target = np.select(list(is_missed), list(middles), (low + high) / 2)[:, likeliest]
    ranges = sorted(zip(starts[:, 0][is_missed[:, 0]], ends[:, 0][is_missed[:, 0]], strict=True))
    exact = _merged(ranges, problem.slack)
    ranges = exact if len(exact) <= _MOST_RANGES else _merged(exact, _LEAST_GAP)
    return Misses(ranges, ranges == exact, target, estimate[:, likeliest], (high - low).max() / epsilon)


def _merged(ranges: list[tuple[float, float]], gap: float) -> list[tuple[float, float]]:
    """Sorted ranges, with those joined that are at most `gap` apart."""
    merged = ranges[:1]
    for start, end in ranges[1:]:
        if start - merged[-1][1] <= gap:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def jump_in_tree(leaves: Sequence[Leaf], problem: Problem) -> Jump | None:
    """The jump in the leak, given all the leaves. Seeing more never hurts, so bisection finds it.

    The adversary that has seen k queries knows, too, whether the search ended before that.
    """
    size = 16 if problem.dimensions > 1 else 8  # The bytes of one query.

    @cache
    def leak(step: int) -> float:
        seen = (leaf._replace(transcript=leaf.transcript[: step * size]) for leaf in leaves)
        return sum(guess.window_mass for guess in best_guesses(seen, problem))

    steps = range(max(leaf.queries for leaf in leaves) + 1)
    step = bisect_right(steps, 1 / problem.level + _ROUNDING, key=leak)
    return Jump(step, leak(max(step - 1, 0)), leak(step)) if step in steps else None


def jump_in_runs(strategy: Strategy, queries: int) -> tuple[Jump | None, int]:
    """The jump in that one of a few random runs in which the adversary ends surest, or all but sure.

    Args:
        strategy: what is run.
        queries: the most that it makes. Following a run takes about their square.

    Returns:
        The jump, if the adversary ends above 1/L in any run, and the number of runs that could be followed.
    """
    problem = strategy.problem.unit
    limit = 1 / problem.level + _ROUNDING
    jumps = []
    followed = 0
    for index in range(min(1 + _RUNS_EFFORT // ((queries + 1) ** 2 * strategy.query_cost), _MOST_RUNS)):
        target, run, _, posteriors = observe(strategy, 0, index, _POSTERIOR_EFFORT)
        if len(posteriors) <= len(run.queries):
            break
        followed += 1
        chances = [best.window_mass / best.total for best in (weigh(each, problem) for each in posteriors)]
        if chances[-1] > limit:
            step = max((at + 1 for at, chance in enumerate(chances) if chance <= limit), default=0)
            query = run.queries[step - 1] if step else None
            jumps.append((chances[-1], Jump(step, chances[max(step - 1, 0)], chances[step], target, query)))
            if chances[-1] >= _SURE:
                break
    return max(jumps, key=lambda each: each[0])[1] if jumps else None, followed
