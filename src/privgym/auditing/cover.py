"""The cover: privacy in the worst case, as Tsitsiklis, Xu and Xu define it.

The target is fixed, with no prior. A transcript's information set is every target that makes it with positive
probability. Its cover is the fewest closed intervals of length δ that hold that set, and a strategy's cover
is the least over its transcripts. The strategy is private in this sense if that is at least L.

    information set   [─)      [──)  [─)           [────────────)
    a cover of 4      [───δ───][───δ───]           [───δ───][───δ───]

Pieces are half-open, so two whose left ends are exactly δ apart need two intervals.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from privgym.auditing.tally import by_transcript
from privgym.search.leaves import Leaf
from privgym.search.problem import Problem


def cover_of(pieces: Iterable[tuple[Any, Any]], delta: Any, slack: float = 0) -> int:
    """The fewest intervals that hold the pieces. Each starts at the first point that is not yet held.

    Args:
        pieces: the ends of each, in any order. They may overlap.
        delta: the length of an interval.
        slack: a piece counts as held if no more than this sticks out. With none, fractions stay exact.
    """
    count = 0
    reach = None  # The right end of the last interval.
    for low, high in sorted(pieces):
        start = low if reach is None else max(low, reach)
        if reach is None or high - reach > slack:
            needed = max(1, -int((start + slack - high) // delta))
            count += needed
            reach = start + needed * delta
    return count


def least_cover(leaves: Sequence[Leaf], problem: Problem) -> int | None:
    """The cover of the strategy with these leaves, or None in several dimensions.

    Where the rounding of floats leaves a doubt, it is the smaller number.
    """
    if problem.dimensions > 1:
        return None
    slack = 2 * problem.slack * float(problem.span)
    return min(
        cover_of({(leaf.low, leaf.high) for leaf in group}, float(problem.delta), slack)
        for group in by_transcript(leaves).values()
    )
