"""The scripted allocators of the budget environment, and their tuning.

They all weigh the same plans, one for each offer: keep buying that offer until the question is answered or
must be given up. A plan's chance of success and its expected costs follow from the forecasts that an agent
sees too. The allocators differ in which plan they take. They choose afresh at every step, and drop the
question if no plan suits them.

Each rule takes a `Situation` and its own parameters, and returns an action for each episode.
`TunableAllocator.tune` fits the parameters to an environment.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, differential_evolution
from scipy.special import ndtr

from privgym.core.numbers import Actions, Floats, Masks
from privgym.core.streams import stream
from privgym.envs.budget.rules import COMPUTE, MOST_BATCHES, PRIVACY, Allocations, Market, Situation

Allocator = Callable[[Allocations], Actions]
"""Chooses an action for each episode of a batch."""

_TUNING_EPISODES = 400

# Parameters are per lot, which keeps them near 1.
_PRIVACY_LOT = 1e7  # A privacy of 0.01, in units.
_COMPUTE_LOT = 1e3  # In blocks.


def scenarios(purpose: str, seed: int, count: int) -> Floats:
    """`count` scenarios: numbers in [0, 1) that each fix an episode. Each purpose has its own stream."""
    return stream(purpose, seed).random(count)


def earnings(allocator: Allocator, market: Market, chosen: Floats) -> Floats:
    """The value that an allocator earns in each of the `chosen` scenarios."""
    episodes = Allocations.of(market, chosen)
    earned = np.zeros(len(chosen))
    while not episodes.over.all():
        earned += episodes.step(allocator(episodes))
    return earned


class _Plans(NamedTuple):
    """The plan of each offer, with a row for each episode and a column for each offer."""

    chance: Floats
    """That it answers the question."""
    privacy: Floats
    """Its expected cost, in units."""
    compute: Floats
    """Its expected cost, in blocks."""

    @classmethod
    def of(cls, now: Situation) -> "_Plans":
        """Take the gain of a batch to be normal, and the same for every batch of a plan."""
        need = now.need[:, None]
        deviation = np.sqrt(now.gain_variances)
        privacy, compute = now.costs[PRIVACY], now.costs[COMPUTE]
        most_batches = np.minimum(now.privacy[:, None] / privacy, now.compute[:, None] / compute)
        most_batches = np.minimum(most_batches, MOST_BATCHES - now.batches[:, None])
        chance = np.zeros_like(now.gains)
        expected_batches = np.zeros_like(now.gains)
        for count in range(1, MOST_BATCHES + 1):
            possible = count <= most_batches
            expected_batches += possible * (1 - chance)
            chance = np.maximum(chance, possible * ndtr((now.gains - need / count) / deviation))
        return cls(chance, expected_batches * privacy, expected_batches * compute)


def _best_offer(scores: Floats) -> Actions:
    """The action that buys the offer with the highest score, or a drop if none is positive."""
    return np.where(scores.max(axis=1) > 0, scores.argmax(axis=1) + 1, 0)


def _thriftiest(now: Situation, plans: _Plans, allowed: Masks) -> Actions:
    """Of the allowed plans that will probably work, the one with the most chance per share of the budgets."""
    shares = plans.privacy / (now.privacy[:, None] + 1) + plans.compute / (now.compute[:, None] + 1)
    return _best_offer(np.where(allowed & (plans.chance > 0.5), plans.chance / (shares + 1e-9), 0))


def _thriftiest_within(now: Situation, share: Floats) -> Actions:
    """The thriftiest plan that fits in a share of what is left. A begun question has no such limit."""
    plans = _Plans.of(now)
    fits_privacy = plans.privacy <= (now.privacy * share)[:, None]
    fits_compute = plans.compute <= (now.compute * share)[:, None]
    is_begun = now.batches[:, None] > 0
    return _thriftiest(now, plans, is_begun | (fits_privacy & fits_compute))


def first_come(now: Situation) -> Actions:
    """BPMiner on every question, until a budget runs out."""
    return _thriftiest(now, _Plans.of(now), now.affordable)


def equal_split(now: Situation, shares: float) -> Actions:
    """Split what is left equally among the remaining questions, and let this one take so many `shares`."""
    return _thriftiest_within(now, shares / now.questions_left)


def unlocking(now: Situation, privacy: float, compute: float, value: float) -> Actions:
    """After DPF (Luo et al., 2021): the budgets start locked, and each question that arrives unlocks some.

    `privacy` and `compute` are the lots that stay locked for each question to come. DPF has a queue, but
    questions cannot wait here. Instead, the locked amounts are divided by the question's value to the power
    `value`.
    """
    locked = (now.questions_left - 1) / now.value**value
    free_privacy = 1 - locked * privacy * _PRIVACY_LOT / (now.privacy + 1)
    free_compute = 1 - locked * compute * _COMPUTE_LOT / (now.compute + 1)
    return _thriftiest_within(now, np.minimum(free_privacy, free_compute))


def value_threshold(now: Situation, value: float, share: float) -> Actions:
    """Answer a question that is worth at least `value`, with at most a `share` of what is left."""
    return _thriftiest_within(now, np.where(now.value >= value, share, 0.0))


def fixed_prices(now: Situation, privacy: float | Floats, compute: float | Floats) -> Actions:
    """The plan with the most expected value minus cost. `privacy` and `compute` are the prices of a lot."""
    plans = _Plans.of(now)
    privacy_cost = np.reshape(privacy, (-1, 1)) * plans.privacy / _PRIVACY_LOT
    compute_cost = np.reshape(compute, (-1, 1)) * plans.compute / _COMPUTE_LOT
    return _best_offer(now.value[:, None] * plans.chance - (privacy_cost + compute_cost))


def adaptive_prices(
    now: Situation, privacy: float, compute: float, privacy_power: float, compute_power: float, cross: float
) -> Actions:
    """`fixed_prices`, with prices that follow how scarce each budget is.

    A scarcity is 1 if each remaining question can have a privacy of 0.005, or 1,200 blocks. A price is
    multiplied by scarcity^power, and by (scarcity / the other scarcity)^cross.
    """
    privacy_scarcity = now.questions_left * 5e6 / (now.privacy + 1)
    compute_scarcity = now.questions_left * 1200 / (now.compute + 1)
    balance = (privacy_scarcity / compute_scarcity) ** cross
    privacy_price = privacy * privacy_scarcity**privacy_power * balance
    compute_price = compute * compute_scarcity**compute_power / balance
    return fixed_prices(now, privacy_price, compute_price)


class TunableAllocator(NamedTuple):
    """A scripted allocator before tuning: its rule, and the range of each parameter, in the rule's order."""

    rule: Callable[..., Actions]
    ranges: dict[str, tuple[float, float]]

    def allocator(self, parameters: Sequence[float]) -> Allocator:
        """The rule with these values of its parameters."""
        return lambda episodes: self.rule(episodes.situation(), *parameters)

    def tune(self, market: Market, seed: int) -> dict[str, float]:
        """Search for the parameters that earn most, by differential evolution on their logarithms.

        Args:
            market: the environment's settings.
            seed: fixes the search and its scenarios, which are used for nothing else.

        Returns:
            The value of each parameter, by name and in the rule's order.
        """
        if not self.ranges:
            return {}
        chosen = scenarios("tuning", seed, _TUNING_EPISODES)

        def loss(logs: Floats) -> float:
            return -float(earnings(self.allocator(np.exp(logs).tolist()), market, chosen).mean())

        found = differential_evolution(
            loss,
            Bounds(*np.log(list(self.ranges.values())).T),
            popsize=5,
            maxiter=3 * len(self.ranges),
            tol=0,
            polish=False,
            rng=stream("tuning search", seed),
        )
        return dict(zip(self.ranges, np.exp(found.x).tolist(), strict=True))


_PRICES = {"privacy": (0.05, 5.0), "compute": (0.02, 2.0)}
ALLOCATORS = {
    "first-come": TunableAllocator(first_come, {}),
    "equal-split": TunableAllocator(equal_split, {"shares": (1, 16)}),
    "unlocking": TunableAllocator(
        unlocking, {"privacy": (0.05, 5), "compute": (0.1, 10), "value": (0.05, 4)}
    ),
    "value-threshold": TunableAllocator(value_threshold, {"value": (0.5, 9), "share": (0.1, 1)}),
    "fixed-prices": TunableAllocator(fixed_prices, _PRICES),
    "adaptive-prices": TunableAllocator(
        adaptive_prices, _PRICES | {"privacy_power": (0.2, 2), "compute_power": (0.2, 2), "cross": (0.02, 1)}
    ),
}
"""The scripted allocators, by name."""
