"""The leaves of a strategy's tree: each is what happens to one interval or box of targets."""

import math
import operator
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

Point = Any
"""A float, or in several dimensions a tuple with a float for each axis."""


def as_point(coordinates: Sequence[float]) -> Point:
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

    @property
    def queries(self) -> int:
        return len(self.transcript) // (16 if isinstance(self.low, tuple) else 8)

    @property
    def mass(self) -> float:
        """The chance that a run ends here."""
        sides = (
            map(operator.sub, self.high, self.low) if isinstance(self.low, tuple) else [self.high - self.low]
        )
        return math.prod(sides, start=self.chance)


class TooLarge(Exception):
    """The walk would take more work than it was allowed."""


def pack(queries: Iterable[float]) -> bytes:
    return array("d", queries).tobytes()
