"""A strategy: the one kind of thing that is run, audited, compared and drawn."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any, ClassVar

from privgym.core.errors import PrivgymError, StrategyError
from privgym.core.numbers import as_scalar, is_finite
from privgym.search.coins import Coins, CoinSeed, coins_from
from privgym.search.leaves import Leaf, Point, as_point
from privgym.search.oracles import Ask, check_oracle, consult
from privgym.search.problem import Problem
from privgym.search.user_code import UserCode
from privgym.search.windows import Piece


@dataclass(frozen=True)
class Run:
    """One search. An adversary sees `queries` and `axes`, and nothing else."""

    queries: tuple[float, ...]
    responses: tuple[bool, ...]
    """For each query, whether the oracle said that the target is at least that point."""
    estimate: Point
    axes: tuple[int, ...] = ()
    """In several dimensions, the axis of each query."""
    range: tuple[float, float] = field(default=(0.0, 1.0), repr=False)
    """The bracket before any query."""

    @property
    def transcript(self) -> tuple[float, ...]:
        """Exactly what was sent: the queries, and in several dimensions the axis before each."""
        if not self.axes:
            return self.queries
        return tuple(chain.from_iterable(zip(self.axes, self.queries, strict=True)))

    @property
    def bracket(self) -> tuple[Point, Point]:
        """The interval or box [low, high) of the targets that give these responses."""
        dimensions = len(self.estimate) if isinstance(self.estimate, tuple) else 1
        low = [self.range[0]] * dimensions
        high = [self.range[1]] * dimensions
        for query, above, axis in zip(self.queries, self.responses, self.axes or repeat(0), strict=False):
            if above and query > low[axis]:
                low[axis] = query
            elif not above and query < high[axis]:
                high[axis] = query
        return as_point(low), as_point(high)


class Strategy(ABC):
    """A way to choose queries and an estimate.

    Subclasses implement `play`. They may also override `posterior` and `leaves`, which speed up the audit.

    Args:
        name: what tables and error messages call it.
        problem: the problem that it solves.
        description: a few words on how it works.
    """

    planned_queries: int | None = None
    """The most queries that a run makes, where that is known without an audit."""

    query_cost: int = 1
    """The work of choosing one query, relative to a plain function. It scales the audit's limits."""

    user_code: UserCode | None = None
    """The part that privgym did not write, if there is one."""

    other_mode: "Callable[[], Strategy] | None" = None
    """For a policy's greedy mode, what makes its sampled one, and the other way round."""

    starter: ClassVar[Callable[..., Any]]
    """What `start` calls. It needs the audit, which is built on this class, so `api/searches.py` sets it."""

    def __init__(self, name: str, problem: Problem, description: str = "") -> None:
        self.name = name
        self.problem = problem
        self.description = description
        if not type(self).__module__.startswith("privgym."):
            self.user_code = UserCode(self, "run")

    @abstractmethod
    def play(self, ask: Ask, coins: Coins) -> Point:
        """Search once. The run must depend on nothing but the responses and the coins.

        Queries and the estimate are in the units of the strategy's problem.

        Args:
            ask: `ask(query)`, or in several dimensions `ask(query, axis)`, says whether the target is at
                least the query.
            coins: the only source of randomness that the strategy may use.

        Returns:
            The estimate: a float, or in several dimensions a tuple with one for each axis.
        """

    def posterior(self, queries: tuple[float, ...]) -> list[Piece] | None:
        """The exact posterior of the target, for a strategy that can work it out directly.

        Args:
            queries: a run's whole `transcript`.

        Returns:
            The density up to a constant factor, or None to have the audit find it by running the strategy.
                It is that for a uniform target, and the audit multiplies it by any prior.
        """
        return None

    def leaves(self, effort: int) -> list[Leaf] | None:
        """Every way in which a run can end, for a strategy that can list them without a run for each.

        Args:
            effort: the most work that this may take, in queries of a plain function.

        Returns:
            The leaves of its tree, or None to have the audit find them by running the strategy.

        Raises:
            TooLarge: if the tree needs more than `effort`.
        """
        return None

    def transfer(self, problem: Problem) -> "Strategy":
        """The same agent on another problem, for one whose moves do not depend on ε.

        Raises:
            StrategyError: if it can play that problem, but is not accurate and private there.
            PrivgymError: if it cannot play it.
        """
        raise PrivgymError(f"{self.name} is for {self.problem}, not for {problem}")

    def forget(self) -> None:  # noqa: B027
        """Drop any cached moves, so that the next run works them out again."""

    def run(self, oracle: Ask, seed: CoinSeed | None = None, *, coins: Coins | None = None) -> Run:
        """Search once, with an oracle of your own.

        Args:
            oracle: takes a query, and in several dimensions an axis, and says whether the target is at least
                the query.
            seed: seeds the coins. By default they come from the operating system.
            coins: coins to use in place of those.

        Returns:
            The queries, the responses and the estimate.

        Raises:
            PrivgymError: if the oracle raises, or answers anything but True, False, 1 or 0.
            StrategyError: if a query or the estimate is not a finite number, or an axis does not exist.
        """
        check_oracle(oracle)
        queries: list[float] = []
        responses: list[bool] = []
        axes: list[int] = []
        dimensions = self.problem.dimensions

        def ask(query: float, axis: int = 0) -> bool:
            if type(query) is not float or query - query:  # The difference is NaN for NaN and infinity.
                query = self._read_number(query, "asked")
            if type(axis) is not int or not 0 <= axis < dimensions:
                axis = self._read_axis(axis)
            if dimensions == 1:
                response = consult(oracle, query)
            else:
                response = consult(oracle, query, axis)
                axes.append(axis)
            queries.append(query)
            responses.append(response)
            return response

        estimate = self.play(ask, coins or coins_from(seed))
        estimate = self._read_estimate(estimate)
        return Run(tuple(queries), tuple(responses), estimate, tuple(axes), self.problem.range)

    def start(self, seed: int | None = None, *, check: bool = True) -> Any:
        """Start a search that takes its answers one at a time, and can be saved between them.

        Args:
            seed: seeds the coins, for an experiment. By default they come from a secret key that the
                operating system draws.
            check: whether the strategy must pass the audit first.

        Returns:
            A `privgym.Search`, at its first query.

        Raises:
            StrategyError: if the audit does not find the strategy accurate and private for its problem.
        """
        return Strategy.starter(self, seed, check=check)

    def _read_axis(self, value: object) -> int:
        axis = as_scalar(value)
        if not isinstance(axis, int | float) or axis not in range(self.problem.dimensions):
            raise StrategyError(
                f"{self.name} asked about the axis {value!r}, and there are {self.problem.dimensions} from 0"
            )
        return int(axis)

    def _read_estimate(self, estimate: Any) -> Point:
        dimensions = self.problem.dimensions
        if dimensions == 1:
            return self._read_number(estimate, "returned the estimate")
        coordinates = estimate.tolist() if hasattr(estimate, "tolist") else estimate
        if not isinstance(coordinates, Sequence) or len(coordinates) != dimensions:
            raise StrategyError(
                f"{self.name} returned {estimate!r}, and not one number for each of {dimensions} axes"
            )
        return tuple(self._read_number(each, "returned the estimate") for each in coordinates)

    def _read_number(self, value: object, verb: str) -> float:
        if type(value) is float and math.isfinite(value):
            return value
        if not is_finite(number := as_scalar(value)):
            raise StrategyError(f"{self.name} {verb} {value!r}, which is not a finite number")
        return float(number)

    def __repr__(self) -> str:
        return f"<Strategy {self.name}: {self.problem}>"


def mode_of(strategy: Strategy) -> str | None:
    """For a policy, "greedy" or "sampled", with which its description starts. None for any other strategy."""
    first = strategy.description.partition(",")[0]
    return first if first in ("greedy", "sampled") else None


class Wrapper(Strategy):
    """A strategy that plays an `inner` one and changes what goes in or out. Subclasses implement `play`."""

    def __init__(self, inner: Strategy, problem: Problem | None = None) -> None:
        super().__init__(inner.name, problem or inner.problem, inner.description)
        self.inner = inner
        self.planned_queries = inner.planned_queries
        self.query_cost = inner.query_cost
        self.user_code = inner.user_code

    def forget(self) -> None:
        self.inner.forget()
