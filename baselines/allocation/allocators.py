"""The scripted allocators, and their tuning. All of them plan with the same forecasts that an agent sees."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, differential_evolution
from scipy.special import ndtr

from privgym.core.numbers import Actions, Floats, Masks
from privgym.core.streams import stream
from privgym.envs.budget.rules import MOST_BATCHES, Allocations, Market, Situation

Allocator = Callable[[Allocations], Actions]
"""Chooses an action for each episode of a batch."""

_TUNING_EPISODES = 400


def scenarios(purpose: str, seed: int, count: int) -> Floats:
    """The scenarios of `count` episodes. Different purposes share none."""
    return stream(purpose, seed).random(count)


def earnings(allocator: Allocator, market: Market, chosen: Floats) -> Floats:
    """The value that an allocator earns in each scenario."""
    batch, earned = Allocations.of(market, chosen), np.zeros(len(chosen))
    while not batch.over.all():
        earned += batch.step(allocator(batch))
    return earned


class _Plans(NamedTuple):
    """For each episode and offer: buy that offer until the question is answered or must be given up."""

    chance: Floats
    privacy: Floats
    compute: Floats

    @classmethod
    def of(cls, now: Situation) -> "_Plans":
        need, deviation = now.need[:, None], np.sqrt(now.gain_variances)
        chance, batches = np.zeros_like(now.gains), np.zeros_like(now.gains)
        room = np.minimum(now.privacy[:, None] / now.costs[0], now.compute[:, None] / now.costs[1])
        room = np.minimum(room, MOST_BATCHES - now.batches[:, None])
        for count in range(1, MOST_BATCHES + 1):
            possible = count <= room
            batches += possible * (1 - chance)
            chance = np.maximum(chance, possible * ndtr((now.gains - need / count) / deviation))
        return cls(chance, batches * now.costs[0], batches * now.costs[1])


def _thriftiest(now: Situation, allowed: Callable[[_Plans], Masks]) -> Actions:
    """Among the allowed plans that will probably work, the one that takes the least of the two budgets."""
    plans = _Plans.of(now)
    shares = plans.privacy / (now.privacy[:, None] + 1) + plans.compute / (now.compute[:, None] + 1)
    return _best(np.where(allowed(plans) & (plans.chance > 0.5), plans.chance / (shares + 1e-9), 0))


def _best(scores: Floats) -> Actions:
    """The offer with the highest score, or a drop if none is positive."""
    return np.where(scores.max(axis=1) > 0, scores.argmax(axis=1) + 1, 0)


def _within(now: Situation, share: Floats) -> Callable[[_Plans], Masks]:
    """Allow a question that was begun, or a plan that fits in a share of what is left."""
    privacy, compute, begun = (now.privacy * share)[:, None], (now.compute * share)[:, None], now.batches > 0
    return lambda plans: begun[:, None] | ((plans.privacy <= privacy) & (plans.compute <= compute))


def first_come(now: Situation) -> Actions:
    """BPMiner on every question, until a budget runs out."""
    return _thriftiest(now, lambda plans: now.affordable)


def equal_split(now: Situation, shares: float) -> Actions:
    """A question may take so many equal shares of what is left."""
    return _thriftiest(now, _within(now, shares / now.questions_left))


def unlocking(now: Situation, privacy: float, compute: float, value: float) -> Actions:
    """After DPF (Luo et al., 2021): each question unlocks some budget, and so much a question stays locked.

    Questions cannot wait here, so in place of its queue, a higher value makes more of the budgets free.
    """
    locked = (now.questions_left - 1) / now.value**value
    free = np.minimum(
        1 - locked * privacy * 1e7 / (now.privacy + 1), 1 - locked * compute * 1e3 / (now.compute + 1)
    )
    return _thriftiest(now, _within(now, free))


def value_threshold(now: Situation, value: float, share: float) -> Actions:
    """Answer a question that is worth at least `value`, with at most a share of what is left."""
    return _thriftiest(now, _within(now, np.where(now.value >= value, share, 0.0)))


def fixed_prices(now: Situation, privacy: float | Floats, compute: float | Floats) -> Actions:
    """The plan with the most expected value over cost, at prices for 0.01 of privacy and 1,000 blocks."""
    plans = _Plans.of(now)
    cost = (
        np.reshape(privacy, (-1, 1)) * plans.privacy / 1e7
        + np.reshape(compute, (-1, 1)) * plans.compute / 1e3
    )
    return _best(now.value[:, None] * plans.chance - cost)


def adaptive_prices(
    now: Situation, privacy: float, compute: float, privacy_power: float, compute_power: float, cross: float
) -> Actions:
    """Each price rises as its budget for each remaining question falls, and falls as the other does."""
    privacy_need = now.questions_left * 5e6 / (now.privacy + 1)
    compute_need = now.questions_left * 1200 / (now.compute + 1)
    balance = (privacy_need / compute_need) ** cross
    return fixed_prices(
        now, privacy * privacy_need**privacy_power * balance, compute * compute_need**compute_power / balance
    )


class Script(NamedTuple):
    """A rule, and the range of each of its parameters."""

    rule: Callable[..., Actions]
    ranges: dict[str, tuple[float, float]]

    def allocator(self, parameters: Sequence[float]) -> Allocator:
        return lambda batch: self.rule(batch.situation(), *parameters)

    def tune(self, market: Market, seed: int) -> dict[str, float]:
        """The parameters that earn most on scenarios of their own, by differential evolution."""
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
    "first-come": Script(first_come, {}),
    "equal-split": Script(equal_split, {"shares": (1, 16)}),
    "unlocking": Script(unlocking, {"privacy": (0.05, 5), "compute": (0.1, 10), "value": (0.05, 4)}),
    "value-threshold": Script(value_threshold, {"value": (0.5, 9), "share": (0.1, 1)}),
    "fixed-prices": Script(fixed_prices, _PRICES),
    "adaptive-prices": Script(
        adaptive_prices, _PRICES | {"privacy_power": (0.2, 2), "compute_power": (0.2, 2), "cross": (0.02, 1)}
    ),
}
