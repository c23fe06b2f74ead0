"""The target's posterior on a grid under noise, kept as whole numbers.

Each response is wrong with probability p. So a cell that m responses contradict has a posterior weight
proportional to (p/(1 − p))ᵐ, and it is enough to keep m for each cell. These counts are called `misses`.
Point k of the grid is the left edge of cell k.

    cell                     0  1  2  3
    "at least point 2"       1  1  0  0
    "below point 3"          1  1  0  1
    "below point 1"          1  2  1  2
    less the least count     0  1  0  1

Subtracting the least count leaves the posterior as it is, and gives the likeliest cells the weight 1. Equal
posteriors then have equal counts, with no rounding to tell them apart.
"""

from collections.abc import Iterable
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privgym.core.compiling import compiled
from privgym.core.numbers import Floats, Masks
from privgym.search.problem import MOST_QUERIES

Counts = NDArray[np.int16]

# The rows that `weigh` fills.
_ESTIMATE = 0
_MASS = 1


@cache
def odds_table(noise: Fraction) -> Floats:
    """The weight (p/(1 − p))ᵐ of a cell with m misses, for each m up to MOST_QUERIES. p is `noise`."""
    return float(noise / (1 - noise)) ** np.arange(MOST_QUERIES + 1.0)


@compiled
def count_against(misses: Counts, points: Any, responses: Masks, heard: Masks) -> None:
    """Update a batch of posteriors in place, each with one response.

    Args:
        misses: the counts, shaped (episodes, cells). The least of each row stays 0.
        points: for each episode, the index of the grid's point that was asked.
        responses: whether the response said that the target is at least that point.
        heard: which episodes to update.
    """
    for episode in range(len(misses)):
        if heard[episode]:
            row = misses[episode]
            point = points[episode]
            above = responses[episode]
            least = np.int16(2**14)
            for cell in range(len(row)):
                row[cell] += (cell >= point) != above
                least = min(least, row[cell])
            for cell in range(len(row)):
                row[cell] -= least


@compiled
def weigh(misses: Counts, odds: Floats, out: Floats) -> None:
    """Find each episode's likeliest cell, or the leftmost of them if there is a tie.

    Args:
        misses: the counts, shaped (episodes, cells).
        odds: from `odds_table`.
        out: shaped (2, episodes). Its first row gets that cell's middle, and its second the cell's
            posterior mass.
    """
    for episode in range(len(misses)):
        row = misses[episode]
        best = np.int16(len(row))
        for cell in range(len(row)):
            best = min(best, np.int16(len(row)) if row[cell] else np.int16(cell))
        even = odd = 0.0  # Two sums, so that each addition need not wait for the last.
        for cell in range(0, len(row) - 1, 2):
            even += odds[np.uint16(row[np.uint64(cell)])]
            odd += odds[np.uint16(row[np.uint64(cell + 1)])]
        total = even + odd + odds[np.uint16(row[-1])] * (len(row) % 2)
        out[_ESTIMATE, episode] = (best + 0.5) / misses.shape[1]
        out[_MASS, episode] = 1 / total


def after_responses(misses: Counts, answered: Iterable[tuple[int, bool]]) -> Counts:
    """A copy of one posterior's counts, updated with pairs of a point's index and its response."""
    counts = misses[None].copy()
    heard = np.ones(1, np.bool_)
    for point, above in answered:
        count_against(counts, np.array([point]), np.array([above]), heard)
    after: Counts = counts[0]
    return after
