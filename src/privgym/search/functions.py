"""A user's plain function as a strategy, with guards against one that raises or never stops."""

import inspect
from collections.abc import Callable

from privgym.core.errors import StrategyError, reporting
from privgym.core.time_limits import TIMEOUT, Guard, Runaway
from privgym.search.coins import Coins
from privgym.search.leaves import Point
from privgym.search.oracles import Ask
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy
from privgym.search.user_code import UserCode

MOST_QUERIES_A_RUN = 20_000
MOST_DRAWS_A_RUN = 100_000


class _CountedCoins(Coins):
    """Coins that stop a run which draws too many of them."""

    def __init__(self, coins: Coins, guard: Guard) -> None:
        self._coins = coins
        self._guard = guard
        self._count = 0

    def draw(self, outcomes: int, bias: float | None) -> int:
        self._count += 1
        if self._count > MOST_DRAWS_A_RUN:
            self._guard.stop(f"it drew more than {MOST_DRAWS_A_RUN:,} coins in one run")
        return self._coins.draw(outcomes, bias)


class FunctionStrategy(Strategy):
    """A user's search function as a strategy.

    Its runs raise StrategyError if the function raises, or passes a limit on its time, queries or coins.

    Args:
        function: `function(ask)` or `function(ask, coins)`, which returns its estimate. A second parameter
            that has a default gets the coins only if it is named `coins`.
        problem: the problem that it solves.
        name: by default, the function's.
        timeout: the seconds that a run may take, not counting the time that the oracle takes.

    Raises:
        StrategyError: if the function's signature cannot be read.
    """

    def __init__(
        self,
        function: Callable[..., float],
        problem: Problem,
        name: str | None = None,
        timeout: float = TIMEOUT,
    ) -> None:
        super().__init__(name or str(getattr(function, "__name__", function)), problem, "function")
        self._function = function
        self._timeout = timeout
        self.user_code = UserCode(function, "run")
        with reporting(StrategyError, f"{self.name} cannot be a strategy", ValueError):
            parameters = list(inspect.signature(function).parameters.values())
        # In `search(ask, steps=6)`, the second parameter is a setting.
        self._second_is_coins = any(
            each.kind <= each.POSITIONAL_OR_KEYWORD and (each.default is each.empty or each.name == "coins")
            for each in parameters[1:2]
        )
        self._takes_coins_by_name = any(each.name == "coins" for each in parameters[1:])

    def play(self, ask: Ask, coins: Coins) -> Point:
        guard = Guard(self._timeout)
        asked = 0
        oracle_error: Exception | None = None

        def guarded_ask(query: float, axis: int = 0) -> bool:
            nonlocal asked, oracle_error
            asked += 1
            if asked > MOST_QUERIES_A_RUN:
                guard.stop(f"it made more than {MOST_QUERIES_A_RUN:,} queries in one run")
            guard.paused = True
            try:
                return ask(query, axis)
            except Exception as error:
                oracle_error = error
                raise
            finally:
                guard.paused = False

        try:
            with guard:
                if self._second_is_coins:
                    return self._function(guarded_ask, _CountedCoins(coins, guard))
                if self._takes_coins_by_name:
                    return self._function(guarded_ask, coins=_CountedCoins(coins, guard))
                return self._function(guarded_ask)
        except Runaway as runaway:
            raise StrategyError(f"{self.name} does not stop: {runaway}") from None
        except (Exception, SystemExit) as error:
            if error is oracle_error:
                raise
            raise StrategyError(f"{self.name} raised {error!r} after {asked} queries") from error
