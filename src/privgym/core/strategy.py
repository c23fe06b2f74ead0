"""A strategy: the one kind of thing that is run, audited, compared and drawn."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from privgym.core.coins import Coins, RandomCoins
from privgym.core.errors import PrivgymError, StrategyError
from privgym.core.numbers import is_finite
from privgym.core.problem import Problem
from privgym.core.windows import Piece

if TYPE_CHECKING:
    from privgym.core.walk import Leaf

Ask = Callable[[float], bool]
"""Takes a query q and says whether the target is at least q."""


@dataclass(frozen=True)
class Run:
    """One search. An adversary sees `queries` and nothing else."""

    queries: tuple[float, ...]
    responses: tuple[bool, ...]
    estimate: float

    @property
    def bracket(self) -> tuple[float, float]:
        """The interval [low, high) of the targets that give these responses."""
        answered = list(zip(self.queries, self.responses, strict=True))
        low = max([0.0, *(query for query, above in answered if above)])
        high = min([1.0, *(query for query, above in answered if not above)])
        return low, high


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
    def play(self, ask: Ask, coins: Coins) -> float:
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

        def ask(query: float) -> bool:
            if type(query) is not float or query - query:  # Anything but a finite float.
                query = self._finite(query, "asked")
            response = oracle(query)
            if response not in (True, False):
                raise PrivgymError(f"the oracle must answer True or False, not {response!r} (query {query})")
            queries.append(query)
            responses.append(bool(response))
            return responses[-1]

        estimate = self.play(ask, coins or RandomCoins(seed))
        return Run(tuple(queries), tuple(responses), self._finite(estimate, "returned the estimate"))

    def _finite(self, value: float, verb: str) -> float:
        if not is_finite(value):
            raise StrategyError(f"{self.name} {verb} {value!r}, which is not a finite number")
        return float(value)

    def __repr__(self) -> str:
        return f"<Strategy {self.name}: {self.problem}>"
