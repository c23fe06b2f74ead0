"""Checking that the audited strategy is the one that really runs.

An audit is right only if a run depends on the responses and the coins alone. Two checks back that up.

A replay runs the strategy again, on a real target inside a leaf and with the leaf's coins. It must give the
same leaf, bit for bit. That shows any source of randomness, but only one that acts often enough.

A state check takes checksums of all that the strategy can reach, before and after some work. If they differ,
the work is done again, and must then leave them as they are. That allows a cache, or a memory that each
episode resets. It refuses a generator or a running count, however rarely that would change a run.
"""

import math
import pickle
import random
import sys
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from privgym.auditing.hidden_state import HiddenState
from privgym.auditing.walk import RecordedCoins, leaf_of, run_on, unrepeatable
from privgym.search.coins import RandomCoins
from privgym.search.leaves import Leaf
from privgym.search.strategy import Strategy

T = TypeVar("T")

RISK = 1e-6
"""The chance that a statistical claim of the audit is wrong."""

_CALLS = 7500  # Each is made twice, which shows randomness that acts in one call in a thousand.

# A search function gets fewer runs once they pass either limit, but at least _CALLS queries.
_MOST_QUERIES = 150_000
_MOST_SECONDS = 3.0


def replay(strategy: Strategy, leaf: Leaf) -> None:
    """Run the strategy on a real target of the leaf, and raise StrategyError unless it ends in that leaf."""
    sides = zip(leaf.low, leaf.high, strict=True) if isinstance(leaf.low, tuple) else [(leaf.low, leaf.high)]
    # In a leaf that holds only one float, the middle may round up to `high`, which is outside.
    target = [(low + high) / 2 if (low + high) / 2 < high else low for low, high in sides]
    coins = RecordedCoins(RandomCoins(), leaf.draws)
    if leaf_of(run_on(strategy, target, coins), coins) != leaf:
        raise unrepeatable(strategy)


def replay_all(strategy: Strategy, leaves: Sequence[Leaf], afresh: bool = False) -> None:
    """Replay each leaf, under a state check.

    Args:
        strategy: what is replayed.
        leaves: the runs that it must repeat.
        afresh: whether it must drop its cached moves before each.

    Raises:
        StrategyError: if a replay differs, or the strategy's state keeps changing.
    """

    def replays() -> None:
        for leaf in leaves:
            if afresh:
                strategy.forget()
            replay(strategy, leaf)

    with_state_check(strategy, replays)


def with_state_check(strategy: Strategy, work: Callable[[], T]) -> T:
    """Return the result of `work`, which calls the strategy. It is done twice if it changes any state.

    Raises:
        StrategyError: naming the state, if the second time changes it again.
    """
    user = strategy.user_code
    before = (user and user.latest_state) or _state(strategy)
    result = work()
    if (after := _state(strategy)) == before:
        return result
    result = work()
    for cause, value in _state(strategy).items():
        if after.get(cause) != value:
            raise unrepeatable(strategy, cause)
    return result


def _state(strategy: Strategy) -> dict[str, object]:
    """All the state that can be seen to outlast a run, keyed by what an error should say if it changes."""
    torch = sys.modules.get("torch")
    state: dict[str, object] = {
        "it draws on the global generator of `random`": random.getstate(),
        "it draws on NumPy's global generator": pickle.dumps(np.random.get_state()),
        "it draws on torch's global generator": torch and torch.get_rng_state().numpy().tobytes(),
    }
    if user := strategy.user_code:
        own = HiddenState(user.code)
        state |= {
            f"it draws on a generator of its own ({name})": each for name, each in own.generators.items()
        }
        state["a wrapper draws on a generator of its own"] = HiddenState(user.wrappers).generators
        state |= {f"it keeps state from run to run ({name})": each for name, each in own.checksums.items()}
        user.latest_state = state
    return state


def replay_at_random(strategy: Strategy, audited: Strategy, draw: Callable[[], Leaf]) -> str:
    """Replay a user's code often enough to bound the randomness that no checksum shows, such as a clock's.

    Args:
        strategy: a strategy that has `user_code`.
        audited: the form of it that was audited, such as one with a cache. It must give the same runs.
        draw: runs the strategy on a random target.

    Returns:
        The bound, in words.

    Raises:
        StrategyError: if a replay differs.
    """
    user = strategy.user_code
    assert user
    leaves: list[Leaf] = []
    calls = queries = 0
    earlier_calls = user.calls
    deadline = time.monotonic() + _MOST_SECONDS
    while calls < _CALLS:
        strategy.forget()
        leaves.append(draw())
        queries += leaves[-1].queries
        calls = max(user.calls - earlier_calls, len(leaves))
        too_long = queries >= _MOST_QUERIES or time.monotonic() > deadline
        if user.unit == "run" and queries >= _CALLS and too_long:
            break
    replay_all(strategy, leaves[::-1], afresh=True)
    if audited is not strategy:
        replay_all(audited, list(dict.fromkeys(leaves)))  # Its moves are cached, so once is enough.
    # Randomness that changes one call in n escapes c calls with a chance below exp(−c/n).
    rarest = math.floor(2 * calls / -math.log(RISK))
    return (
        f"{2 * calls:,} {user.unit}s agreed on replay, so hidden randomness changes fewer than 1 {user.unit} "
        f"in {rarest:,}"
    )
