"""How the relative game divides [0, 1), and how many queries a private search needs on such a division.

    [0, 1)   |---------------- region ----------------|---------------- region ----------------|
    region   | part | part | part | part | part | part |      one action for each
    part     | : : : |                                        2^rounds cells, each at most ε wide

The first queries halve [0, 1) in the open, down to one region. That keeps the actions few when δ is small.
A part is at least δ wide, so no window holds the same cell of two parts.
"""

import math
from functools import cache
from typing import NamedTuple

from privgym.core.compiling import shared
from privgym.core.errors import PrivgymError
from privgym.core.numbers import ceil_log2, floor_log2, read_whole
from privgym.search.problem import Problem

MOST_LEVEL = 16
MOST_PARTS = 64
_FREE_HALVINGS = 2  # By default, the learner makes so many of two-phase's open halvings by choice.


@shared
def split(size: int, level: int) -> int:
    """The parts to the left of the boundary at which a gap of so many is cut.

    That is its middle. But where the gap holds an odd number of groups of L parts, no group is cut in two.
    """
    groups = size // level
    return size * (groups // 2) // groups if groups > 1 and groups % 2 else size // 2


class Layout(NamedTuple):
    """A division of [0, 1) into regions, parts and cells. Positions are counted in cells."""

    forced: int
    """The open halvings that lead to one region."""
    parts: int
    """The parts of a region."""
    rounds: int
    """The halvings that take a part down to one cell."""
    level: int

    @classmethod
    def of(cls, problem: Problem, parts: int | None = None) -> "Layout":
        """The layout with so many parts in a region, and as many regions as leave a part δ wide.

        Args:
            problem: one of the basic model.
            parts: by default those of two-phase, which is L, 2L or 4L.

        Raises:
            PrivgymError: if L is above 16, or the parts are too many.
        """
        if problem.level > MOST_LEVEL:
            raise PrivgymError(
                f"the relative environment serves a level of at most {MOST_LEVEL}, not {problem.level}"
            )
        if parts is None:
            parts = problem.level << min(problem.open_rounds, _FREE_HALVINGS)
        most = min(math.floor(1 / problem.delta), MOST_PARTS)
        if not min(2, most) <= (parts := read_whole("parts", parts, least=1)) <= most:
            raise PrivgymError(
                f"parts must be from {min(2, most)} to {most}, not {parts}: each is at least delta wide, "
                f"and there are at most {MOST_PARTS}"
            )
        forced = floor_log2(1 / (parts * problem.delta))
        return cls(forced, parts, ceil_log2(1 / (problem.epsilon * (parts << forced))), problem.level)

    @property
    def cells(self) -> int:
        """Those of all [0, 1)."""
        return self.parts << (self.forced + self.rounds)

    def replication_queries(self) -> float:
        """The queries that suffice to halve down to groups of at least L parts, and replicate in each.

        It is infinite if a region has fewer than L parts.
        """

        @cache
        def needed(size: int) -> float:
            if size < self.level:
                return math.inf
            left = split(size, self.level)
            halved = 1 + max(needed(left), needed(size - left)) if left else math.inf
            return min(size - 1 + size * self.rounds, halved)

        return self.forced + needed(self.parts)


def cheapest_layout(problem: Problem) -> Layout:
    """The layout on which replication needs the fewest queries. Two-phase's wins a tie."""
    most = min(math.floor(1 / problem.delta), MOST_PARTS)
    others = [Layout.of(problem, parts) for parts in range(max(problem.level, 2), most + 1)]
    return min([Layout.of(problem), *others], key=Layout.replication_queries)
