"""A user's plain function as a strategy, with guards against one that raises or never stops."""

import inspect
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from privgym.core.coins import Coins
from privgym.core.errors import PrivgymError, StrategyError
from privgym.core.numbers import is_finite
from privgym.core.problem import Problem
from privgym.core.strategy import Ask, Strategy

MOST_QUERIES_A_RUN = 20_000
MOST_DRAWS_A_RUN = 100_000
TIMEOUT = 5.0
_TICK = 0.1


class _Runaway(BaseException):
    """Stops a function that does not stop itself. Its `except Exception` lets this pass."""


class _CountedCoins(Coins):
    def __init__(self, coins: Coins) -> None:
        self._coins, self._count = coins, 0

    def draw(self, outcomes: int, bias: float | None) -> int:
        self._count += 1
        if self._count > MOST_DRAWS_A_RUN:
            raise _Runaway(f"it drew more than {MOST_DRAWS_A_RUN:,} coins in one run")
        return self._coins.draw(outcomes, bias)


class FunctionStrategy(Strategy):
    """`function(ask)` or `function(ask, coins)`, which returns its estimate.

    A run may take `timeout` seconds, not counting the time that the oracle takes.
    """

    def __init__(
        self,
        function: Callable[..., float],
        problem: Problem,
        name: str | None = None,
        timeout: float = TIMEOUT,
    ) -> None:
        super().__init__(name or str(getattr(function, "__name__", function)), problem, "function")
        if not is_finite(timeout) or timeout <= 0:
            raise PrivgymError(f"timeout must be a positive number of seconds, not {timeout!r}")
        self._function, self._timeout = function, timeout
        parameters = [
            each
            for each in inspect.signature(function).parameters.values()
            if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        ]
        # In `search(ask, steps=6)`, the second parameter is a setting.
        self._takes_coins = any(p.default is p.empty or p.name == "coins" for p in parameters[1:2])

    def play(self, ask: Ask, coins: Coins) -> float:
        asked, ticks, waiting = 0, 0, False

        def guarded(query: float) -> bool:
            nonlocal asked, waiting
            asked += 1
            if asked > MOST_QUERIES_A_RUN:
                raise _Runaway(f"it made more than {MOST_QUERIES_A_RUN:,} queries in one run")
            waiting = True
            response = ask(query)
            waiting = False
            return response

        def tick() -> None:
            nonlocal ticks
            ticks += not waiting
            if ticks * _TICK > self._timeout:
                raise _Runaway(f"one run took more than {self._timeout:g} s (the `timeout` argument)")

        try:
            with _ticking(tick):
                if self._takes_coins:
                    return self._function(guarded, _CountedCoins(coins))
                return self._function(guarded)
        except _Runaway as runaway:
            raise StrategyError(f"{self.name} does not stop: {runaway}") from None
        except (Exception, SystemExit) as error:
            if waiting:  # The oracle's error, not the function's.
                raise
            raise StrategyError(f"{self.name} raised {error!r} after {asked} queries") from error


@contextmanager
def _ticking(tick: Callable[[], None]) -> Iterator[None]:
    """Interrupt the body with `tick` at intervals. Python allows that only in the main thread on Unix."""
    if not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
        yield
        return
    started = time.monotonic()
    handler = signal.signal(signal.SIGALRM, lambda *_: tick())
    delay, interval = signal.setitimer(signal.ITIMER_REAL, _TICK, _TICK)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        if delay:  # The caller's own alarm.
            signal.setitimer(signal.ITIMER_REAL, max(delay - (time.monotonic() - started), 1e-6), interval)
