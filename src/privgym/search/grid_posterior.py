"""The posterior on a grid under noise, kept as the number of responses that speak against each cell."""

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


@cache
def odds_table(noise: Fraction) -> Floats:
    """The weight of a cell, by how many more responses speak against it than against the best."""
    return float(noise / (1 - noise)) ** np.arange(MOST_QUERIES + 1.0)


@compiled
def count_against(misses: Counts, points: Any, responses: Masks, heard: Masks) -> None:
    """Count each response that is `heard` against the cells that it denies. The least count stays 0."""
    for at in range(len(misses)):
        if heard[at]:
            row, point, above, least = misses[at], points[at], responses[at], np.int16(2**14)
            for cell in range(len(row)):
                row[cell] += (cell >= point) != above
                least = min(least, row[cell])
            for cell in range(len(row)):
                row[cell] -= least


@compiled
def weigh(misses: Counts, odds: Floats, out: Floats) -> None:
    """The middle of the likeliest cell, and its posterior mass."""
    for at in range(len(misses)):
        total, best = 0.0, 0
        for cell in range(misses.shape[1] - 1, -1, -1):
            total += odds[np.uint16(misses[at, cell])]
            best = best if misses[at, cell] else cell
        out[0, at], out[1, at] = (best + 0.5) / misses.shape[1], 1 / total


def after_responses(misses: Counts, answered: Iterable[tuple[int, bool]]) -> Counts:
    """One posterior's counts, after responses about these points of the grid."""
    counts, heard = misses[None].copy(), np.ones(1, np.bool_)
    for point, above in answered:
        count_against(counts, np.array([point]), np.array([above]), heard)
    after: Counts = counts[0]
    return after
