"""A strategy: the one kind of thing that is run, audited, compared and drawn."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from privgym.core.coins import Coins, RandomCoins
from privgym.core.errors import PrivgymError, StrategyError
from privgym.core.numbers import is_finite
from privgym.core.problem import Problem
from privgym.core.windows import Piece

if TYPE_CHECKING:
    from privgym.core.walk import Leaf

Ask = Callable[..., bool]
"""Takes a query q, and in several dimensions an axis, and says whether the target is at least q."""

Point = Any
"""A float, or in several dimensions a tuple with a float for each axis."""

_LAST = 1 - 2.0**-51


@dataclass(frozen=True)
class Run:
    """One search. An adversary sees `queries` and `axes`, and nothing else."""

    queries: tuple[float, ...]
    responses: tuple[bool, ...]
    estimate: Point
    axes: tuple[int, ...] = ()
    """In several dimensions, the axis of each query."""

    @property
    def transcript(self) -> tuple[float, ...]:
        """The queries. In several dimensions, q on axis a stands as a + q, which is exact."""
        return tuple(map(operator.add, self.axes, self.queries)) if self.axes else self.queries

    @property
    def bracket(self) -> tuple[Point, Point]:
        """The interval or box [low, high) of the targets that give these responses."""
        several = isinstance(self.estimate, tuple)
        low, high = (
            [0.0] * (len(self.estimate) if several else 1),
            [1.0] * (len(self.estimate) if several else 1),
        )
        for query, above, axis in zip(self.queries, self.responses, self.axes or repeat(0), strict=False):
            if above:
                low[axis] = max(low[axis], query)
            else:
                high[axis] = min(high[axis], query)
        return as_point(low), as_point(high)


def as_point(coordinates: Sequence[float]) -> Point:
    return tuple(coordinates) if len(coordinates) > 1 else coordinates[0]


class Strategy(ABC):
    """A way to choose queries and an estimate. Subclasses implement `play`."""

    planned_queries: int | None = None
    """The most queries that a run makes, where that is known without an audit."""

    query_cost: int = 1
    """The work of choosing one query, relative to a plain function. It scales the audit's limits."""

    def __init__(self, name: str, problem: Problem, description: str = "") -> None:
        self.name = name
        self.problem = problem
        self.description = description

    @abstractmethod
    def play(self, ask: Ask, coins: Coins) -> Point:
        """Search with `ask` and return the estimate. All randomness must come from `coins`."""

    def posterior(self, queries: tuple[float, ...]) -> list[Piece] | None:
        """The exact posterior given a transcript, up to a factor, if there is a quicker way than a walk."""
        return None

    def leaves(self, effort: int) -> "list[Leaf] | None":
        """The leaves of its tree, if there is a quicker way than a run for each. May raise TooLarge."""
        return None

    def run(self, oracle: Ask, seed: int | None = None, *, coins: Coins | None = None) -> Run:
        """Search with a real oracle. Without `seed` or `coins`, the coins come from the operating system."""
        if not callable(oracle):
            raise PrivgymError(
                f"the oracle must be a function such as `lambda q: target >= q`, not {oracle!r}"
            )
        queries: list[float] = []
        responses: list[bool] = []
        axes: list[int] = []
        dimensions = self.problem.dimensions

        def ask(query: float, axis: int = 0) -> bool:
            if type(query) is not float or query - query:  # Anything but a finite float.
                query = self._finite(query, "asked")
            if axis not in range(dimensions):
                raise StrategyError(
                    f"{self.name} asked about the axis {axis!r}, and there are {dimensions} from 0"
                )
            if dimensions == 1:
                response = oracle(query)
            else:
                axes.append(axis := int(axis))
                query = axis + min(max(query, 0.0), _LAST) - axis  # So that the transcript holds it exactly.
                response = oracle(query, axis)
            if response not in (True, False):
                raise PrivgymError(f"the oracle must answer True or False, not {response!r} (query {query})")
            queries.append(query)
            responses.append(bool(response))
            return responses[-1]

        estimate = self.play(ask, coins or RandomCoins(seed))
        if dimensions > 1 and np.shape(estimate) != (dimensions,):
            raise StrategyError(
                f"{self.name} returned {estimate!r}, and not one number for each of {dimensions} axes"
            )
        point = [
            self._finite(each, "returned the estimate")
            for each in (estimate if dimensions > 1 else [estimate])
        ]
        return Run(tuple(queries), tuple(responses), as_point(point), tuple(axes))

    def _finite(self, value: float, verb: str) -> float:
        if not is_finite(value):
            raise StrategyError(f"{self.name} {verb} {value!r}, which is not a finite number")
        return float(value)

    def __repr__(self) -> str:
        return f"<Strategy {self.name}: {self.problem}>"
