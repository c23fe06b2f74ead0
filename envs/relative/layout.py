"""How the relative game divides [0, 1), and how many queries a private search needs on such a division.

    [0, 1)   |---------------- region ----------------|---------------- region ----------------|
    region   | part | part | part | part | part | part |      one action for each
    part     | : : : |                                        2^rounds cells, each at most ε wide

The first queries halve [0, 1) in the open, down to one region. That keeps the actions few when δ is small.
A part is at least δ wide, so no window holds the same cell of two parts.

Halving a region as far as leaves L parts together gives its *groups*, and replicating in each group is
private. Under a prior that takes larger groups, since the adversary prefers the likeliest part of each. The
layout's `level` is then the least size that is enough. It is all that the learner observes of the prior.
"""

import math
from contextlib import suppress
from fractions import Fraction
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from privgym.core.compiling import shared
from privgym.core.errors import PrivgymError
from privgym.core.numbers import ceil_log2, floor_log2, read_whole
from privgym.search.priors import Prior
from privgym.search.problem import Problem

MOST_LEVEL = 64
MOST_PARTS = 64
_MOST_GROUP = 16  # Under a prior, groups grow up to this size or, if L is larger, up to MOST_LEVEL.
_FREE_HALVINGS = 2  # By default, the learner makes so many of two-phase's open halvings by choice.
_FINEST_BITS = 15  # Under a prior ε is at least 2⁻¹⁶, and queries show all but the last halving.
_SHARE_OF_LIMIT = 0.9  # Under past values, since the audit widens each piece to whole cells of their grain.
_MARGIN = 1e-4  # Under a smooth prior, the audit cannot decide a leak that is nearer to 1/L.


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
    """The fewest parts of a group: L, or more under a prior."""

    @classmethod
    def of(cls, problem: Problem, parts: int | None = None) -> "Layout":
        """The layout with so many parts in a region, and as many regions as leave a part δ wide.

        Args:
            problem: one on [0, 1), with or without a prior.
            parts: by default those of two-phase, which is L, 2L or 4L as far as they fit, or under a
                prior the cheapest.

        Raises:
            PrivgymError: if L is above 64, the parts are too many, or the prior needs too large groups.
        """
        if problem.level > MOST_LEVEL:
            raise PrivgymError(
                f"the relative environment serves a level of at most {MOST_LEVEL}, not {problem.level}"
            )
        if parts is None and problem.prior:
            return cheapest_layout(problem)
        if parts is None:
            parts = problem.level << min(
                problem.open_rounds, _FREE_HALVINGS, floor_log2(Fraction(MOST_PARTS, problem.level))
            )
        most = min(math.floor(1 / problem.delta), MOST_PARTS)
        if not min(2, most) <= (parts := read_whole("parts", parts, least=1)) <= most:
            raise PrivgymError(
                f"parts must be from {min(2, most)} to {most}, not {parts}: each is at least delta wide, "
                f"and there are at most {MOST_PARTS}"
            )
        forced = floor_log2(1 / (parts * problem.delta))
        rounds = ceil_log2(1 / (problem.epsilon * (parts << forced)))
        prior = problem.prior
        level = _least_group(prior, problem.level, forced, parts) if prior else problem.level
        if level is None:
            raise _too_peaked(problem, f"{parts} parts")
        return cls(forced, parts, rounds, level)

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
    layouts = [] if problem.prior else [Layout.of(problem)]
    for parts in range(max(problem.level, 2), most + 1):
        with suppress(PrivgymError):  # The prior needs larger groups than these parts have.
            layouts.append(Layout.of(problem, parts))
    if not layouts:
        raise _too_peaked(problem, "any parts")
    return min(layouts, key=Layout.replication_queries)


def _largest_group(level: int) -> int:
    return _MOST_GROUP if level <= _MOST_GROUP else MOST_LEVEL


def _too_peaked(problem: Problem, parts: str) -> PrivgymError:
    return PrivgymError(
        f"the relative environment has no private strategy on {parts} for {problem}, since no groups of "
        f"up to {_largest_group(problem.level)} hide the target: use the strategy 'planned'"
    )


@cache
def group_sizes(parts: int, level: int) -> tuple[int, ...]:
    """From left to right, the groups that halving leaves of so many parts, if none may be below `level`."""
    left = split(parts, level)
    if min(left, parts - left) < level:
        return (parts,)
    return group_sizes(left, level) + group_sizes(parts - left, level)


@lru_cache(maxsize=1024)
def _least_group(prior: Prior, level: int, forced: int, parts: int) -> int | None:
    """The least size of groups in which replication is private under a prior, or None if none is.

    At each offset of each group, the adversary gets the likeliest part. It is weighed at as many offsets as
    the finest ε shows, so the size holds for any ε, and an agent can learn at a coarser one.
    """
    shape = 1 << forced, parts, 1 << max(_FINEST_BITS - forced - floor_log2(Fraction(parts)), 0)
    masses = np.diff(prior.below(np.linspace(0, 1, math.prod(shape) + 1))).reshape(shape)
    limit = 1 / level - _MARGIN
    if prior.sample_size:  # The audit allows for what past values leave unknown.
        limit = (limit - prior.sampling_error(level)) * _SHARE_OF_LIMIT
    for size in range(level, min(parts, _largest_group(level)) + 1):
        starts = np.cumsum([0, *group_sizes(parts, size)[:-1]])
        if level == 1 or np.maximum.reduceat(masses, starts, axis=1).sum() <= limit:
            return size
    return None
