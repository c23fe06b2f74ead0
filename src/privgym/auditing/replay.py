"""Checking that the audited strategy is the one that really runs.

An audit is right only if a run depends on the responses and the coins alone. Two checks back that up.
Replays run the strategy again on a real target, and must give the same run bit for bit. And the state that
the strategy can reach must settle: the same work, done a second time, must leave it as the first time did.
That allows a cache, or a memory that each episode resets, and refuses a generator or a running count.
"""

import math
import pickle
import random
import sys
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from privgym.auditing.walk import Tape, leaf_of, run_on, unrepeatable
from privgym.core.hidden_state import HiddenState
from privgym.search.coins import RandomCoins
from privgym.search.leaves import Leaf
from privgym.search.strategy import Strategy

T = TypeVar("T")

RISK = 1e-6
"""The chance that a statistical claim of the audit is wrong."""

_CALLS = 7500  # Each is made twice, which shows randomness that acts in one call in a thousand.
_MOST_QUERIES, _MOST_SECONDS = 150_000, 3.0  # A search function that is long or slow gets fewer runs.


def replay(strategy: Strategy, leaf: Leaf) -> None:
    """Run the strategy on a real target of the leaf, and fail unless it does exactly the same again."""
    sides = zip(leaf.low, leaf.high, strict=True) if isinstance(leaf.low, tuple) else [(leaf.low, leaf.high)]
    target = [(low + high) / 2 if (low + high) / 2 < high else low for low, high in sides]
    coins = Tape(RandomCoins(), leaf.draws)
    if leaf_of(run_on(strategy, target, coins), coins) != leaf:
        raise unrepeatable(strategy)


def replay_all(strategy: Strategy, leaves: Sequence[Leaf], afresh: bool = False) -> None:
    """Replay each leaf, and fail if the strategy's state does not settle. `afresh` recalls no move."""

    def replays() -> None:
        for leaf in leaves:
            if afresh:
                strategy.forget()
            replay(strategy, leaf)

    settled(strategy, replays)


def settled(strategy: Strategy, work: Callable[[], T]) -> T:
    """The result of `work`, which calls the strategy. If that changes any state, it must not do so twice."""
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
    """Everything that can be seen to carry over between runs, each under the words that blame it."""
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
    """Replay a user's code often enough to bound what no checksum shows, and return that bound in words.

    A clock and the operating system's randomness are such things. `draw` runs the strategy on a random
    target. `audited` is what the audit read in its place, which must give the same runs.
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
        replay_all(audited, leaves)
    rarest = math.floor(2 * calls / -math.log(RISK))
    return (
        f"{2 * calls:,} {user.unit}s agreed on replay, so hidden randomness changes fewer than 1 {user.unit} "
        f"in {rarest:,}"
    )
