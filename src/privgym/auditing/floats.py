"""Judging a strategy for [0, 1) on the floats that it sends in the user's range.

The audit works on the strategy inside a `Rescaled`, which neglects that each query is rounded to a float of
the range. Far from 0 those are coarse: from 10¹² to 10¹² + 1 there are only 8,192. There the leaves are moved
to the floats that are sent, samples are drawn in the range itself, and a certificate is refused.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from privgym.core.numbers import MOST_ROUNDING
from privgym.search.leaves import Leaf, pack
from privgym.search.problem import Problem

FLOATS_ADVICE = (
    "Floats are coarse on this range, and rounding the queries to them can spoil a search: subtract a "
    "constant from the range."
)


def floats_matter(problem: Problem, leaves: Sequence[Leaf] = ()) -> bool:
    """Whether rounding to the range's floats could move more targets than a verdict may ignore.

    Args:
        problem: one in the user's units.
        leaves: those of a strategy for `problem.unit`, if they are known. They may be far narrower than ε.
    """
    if problem.is_unit:
        return False
    ends = np.array([(leaf.low, leaf.high) for leaf in leaves]).reshape(-1, 2).T
    slack = problem.slack
    near_ends = problem.prior.mass(ends - slack, ends + slack) if problem.prior else np.full_like(ends, slack)
    moved = max((near_ends @ [leaf.chance for leaf in leaves]).sum(), 2 * slack / problem.unit.epsilon)
    return bool(moved * problem.level > MOST_ROUNDING)


def as_sent(leaves: Sequence[Leaf], problem: Problem) -> list[Leaf]:
    """The leaves of a strategy for `problem.unit`, in the floats that it sends when it plays `problem`."""
    point = cache(problem.point_at)
    transcript = cache(lambda packed: pack(map(point, np.frombuffer(packed).tolist())))
    first, last = problem.range
    return [
        Leaf(transcript(leaf.transcript), low, high, leaf.chance, point(leaf.estimate), leaf.draws)
        for leaf in leaves
        if (low := point(leaf.low) if leaf.low else first)
        < (high := point(leaf.high) if leaf.high < 1 else last)
    ]
