"""The leaves of a strategy's tree.

The tree forks at each coin, and at each response that the earlier ones leave open. A leaf is one way for a
run to end: one sequence of coins, and the interval or box of the targets that give the same responses.
"""

import math
import operator
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

Point = Any
"""A float, or in several dimensions a tuple with a float for each axis."""


def as_point(coordinates: Sequence[float]) -> Point:
    """A list of coordinates as a Point."""
    return tuple(coordinates) if len(coordinates) > 1 else coordinates[0]


class Leaf(NamedTuple):
    """What happens to every target in [low, high), given coins that come up with probability `chance`."""

    transcript: bytes
    """A run's `transcript` as doubles, so that equal transcripts are equal bit for bit."""
    low: Point
    high: Point
    chance: float
    estimate: Point
    draws: tuple[int, ...] = ()
    """The outcome of each coin, with which the run can be replayed."""

    @property
    def queries(self) -> int:
        """The number of queries. Each takes 8 bytes, and in several dimensions 8 more for its axis."""
        return len(self.transcript) // (16 if isinstance(self.low, tuple) else 8)

    @property
    def mass(self) -> float:
        """The chance that a run ends here, if the target is uniform on [0, 1)."""
        sides = (
            map(operator.sub, self.high, self.low) if isinstance(self.low, tuple) else [self.high - self.low]
        )
        return math.prod(sides, start=self.chance)


class TooLarge(Exception):
    """Listing a tree's leaves would take more work than was allowed."""


def pack(queries: Iterable[float]) -> bytes:
    """A transcript in the form that a Leaf holds."""
    return array("d", queries).tobytes()
