"""The scripted allocators of the budget environment, and their tuning.

They all weigh the same plans, one for each offer: buy it, and go on until the question is answered or must be
given up. A plan's chance of success and its expected costs follow from the forecasts that an agent sees too.
The allocators differ in which plan they take. They choose afresh at every step, and drop the question if no
plan suits them.

Each rule takes the episodes and its own parameters, and returns an action for each episode.
`TunableAllocator.tune` fits the parameters to an environment.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from privgym.core.compiling import compiled
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Actions, Floats
from privgym.core.streams import stream
from privgym.envs.budget.episodes import CHANCE, COMPUTE_COST, PRIVACY_COST, BudgetEpisodes, Situation
from privgym.envs.budget.markets import AnyMarket, started
from privgym.envs.budget.workloads import Workload

Allocator = Callable[[BudgetEpisodes], Actions]
"""Chooses an action for each episode of a batch."""

_TUNING_EPISODES = 400
_CRUMB = 1e-7  # Added to what is left of a budget, so that nothing is divided by 0.


def scenarios(purpose: str, seed: int, count: int) -> Floats:
    """`count` scenarios: numbers in [0, 1) that each fix an episode. Each purpose has its own stream."""
    return stream(purpose, seed).random(count)


def earnings(allocator: Allocator, market: AnyMarket, chosen: Floats) -> Floats:
    """The value that an allocator earns in each of the `chosen` scenarios."""
    episodes = started(market, chosen)
    earned = np.zeros(len(chosen))
    while not episodes.over.all():
        earned += episodes.step(allocator(episodes))
    return earned


@compiled
def _choose_thriftiest(now: Situation, shares: Floats, out: Actions) -> None:
    for at in range(len(out)):
        best = 0.0
        for offer in range(now.plans.shape[1]):
            chance = now.plans[at, offer, CHANCE]
            privacy = now.plans[at, offer, PRIVACY_COST] / (now.privacy[at] + _CRUMB)
            compute = now.plans[at, offer, COMPUTE_COST] / (now.compute[at] + _CRUMB)
            fits = now.batches[at] > 0 or max(privacy, compute) <= shares[at]
            if fits and chance > 0.5 and chance > best * (privacy + compute):
                best = chance / (privacy + compute)
                out[at] = offer + 1


def _thriftiest_within(now: Situation, shares: Floats) -> Actions:
    """Of the plans that will probably work, the one with the most chance per share of the budgets.

    It must fit in a share of what is left, unless the question is begun.
    """
    actions = np.zeros(len(shares), np.int64)
    _choose_thriftiest(now, shares, actions)
    return actions


@compiled
def _choose_by_prices(now: Situation, privacy_prices: Floats, compute_prices: Floats, out: Actions) -> None:
    for at in range(len(out)):
        best = 0.0
        for offer in range(now.plans.shape[1]):
            surplus = now.value[at] * now.plans[at, offer, CHANCE]
            surplus -= privacy_prices[at] * now.plans[at, offer, PRIVACY_COST]
            surplus -= compute_prices[at] * now.plans[at, offer, COMPUTE_COST]
            if surplus > best:
                best = surplus
                out[at] = offer + 1


def _best_at_prices(now: Situation, privacy_prices: Floats, compute_prices: Floats) -> Actions:
    """The plan with the most expected value minus cost, at these prices of a lot."""
    actions = np.zeros(len(now.value), np.int64)
    _choose_by_prices(now, privacy_prices, compute_prices, actions)
    return actions


def first_come(episodes: BudgetEpisodes) -> Actions:
    """Every question in order, until a budget runs out."""
    return _thriftiest_within(episodes.situation(), np.ones(len(episodes.over)))


def equal_split(episodes: BudgetEpisodes, shares: float) -> Actions:
    """Split what is left equally among the remaining questions, and let this one take so many `shares`."""
    now = episodes.situation()
    return _thriftiest_within(now, shares / now.questions_left)


def unlocking(episodes: BudgetEpisodes, privacy: float, compute: float, value: float) -> Actions:
    """After DPF (Luo et al., 2021): the budgets start locked, and each question that arrives unlocks some.

    `privacy` and `compute` are the lots that stay locked for each question to come. DPF has a queue, but
    questions cannot wait here. Instead, the locked amounts are divided by the question's value to the power
    `value`.
    """
    now = episodes.situation()
    locked = (now.questions_left - 1) / (now.value + _CRUMB) ** value
    free_privacy = 1 - locked * privacy / (now.privacy + _CRUMB)
    free_compute = 1 - locked * compute / (now.compute + _CRUMB)
    return _thriftiest_within(now, np.minimum(free_privacy, free_compute))


def value_threshold(episodes: BudgetEpisodes, value: float, share: float) -> Actions:
    """Answer a question that is worth at least `value`, with at most a `share` of what is left."""
    now = episodes.situation()
    return _thriftiest_within(now, np.where(now.value >= value, share, 0.0))


def fixed_prices(episodes: BudgetEpisodes, privacy: float, compute: float) -> Actions:
    """The plan with the most expected value minus cost. `privacy` and `compute` are the prices of a lot."""
    count = len(episodes.over)
    return _best_at_prices(episodes.situation(), np.full(count, privacy), np.full(count, compute))


def adaptive_prices(
    episodes: BudgetEpisodes,
    privacy: float,
    compute: float,
    privacy_power: float,
    compute_power: float,
    cross: float,
) -> Actions:
    """`fixed_prices`, with prices that follow how scarce each budget is.

    A scarcity is 1 if each remaining question can have its usual amount. A price is multiplied by
    scarcity^power, and by (scarcity / the other scarcity)^cross.
    """
    now = episodes.situation()
    privacy_scarcity = now.questions_left * 0.5 / (now.privacy + _CRUMB)
    compute_scarcity = now.questions_left * 1.2 / (now.compute + _CRUMB)
    balance = (privacy_scarcity / compute_scarcity) ** cross
    privacy_prices = privacy * privacy_scarcity**privacy_power * balance
    compute_prices = compute * compute_scarcity**compute_power / balance
    return _best_at_prices(now, privacy_prices, compute_prices)


def re_solving(episodes: BudgetEpisodes) -> Actions:
    """The offer with the largest surplus, at prices that are solved afresh for the demand that is to come."""
    surpluses = episodes.surpluses()
    return np.where(surpluses.max(axis=1) > 0, surpluses.argmax(axis=1) + 1, 0)


class TunableAllocator(NamedTuple):
    """A scripted allocator before tuning: its rule, and the range of each parameter, in the rule's order."""

    rule: Callable[..., Actions]
    ranges: dict[str, tuple[float, float]]
    for_workloads: tuple[float, ...] = ()
    """What `tune` found on generated workloads. `privgym mine` has no time to tune, and uses these."""

    def allocator(self, parameters: Sequence[float]) -> Allocator:
        """The rule with these values of its parameters."""
        return lambda episodes: self.rule(episodes, *parameters)

    def parameters_for(self, market: AnyMarket, seed: int) -> dict[str, float]:
        """The parameters to compare it with: in a workload those that `privgym mine` uses, and else tuned."""
        if isinstance(market, Workload):
            return dict(zip(self.ranges, self.for_workloads, strict=True))
        return self.tune(market, seed)

    def tune(self, market: AnyMarket, seed: int) -> dict[str, float]:
        """Search for the parameters that earn most, by differential evolution on their logarithms.

        Args:
            market: the environment's settings.
            seed: fixes the search and its scenarios, which are used for nothing else.

        Returns:
            The value of each parameter, by name and in the rule's order.
        """
        from scipy.optimize import Bounds, differential_evolution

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
    "equal-split": TunableAllocator(equal_split, {"shares": (1, 16)}, (4.55,)),
    "unlocking": TunableAllocator(
        unlocking, {"privacy": (0.05, 5), "compute": (0.1, 10), "value": (0.05, 4)}, (1.28, 6.52, 1.34)
    ),
    "value-threshold": TunableAllocator(
        value_threshold, {"value": (0.5, 9), "share": (0.1, 1)}, (2.95, 0.93)
    ),
    "fixed-prices": TunableAllocator(fixed_prices, _PRICES, (0.89, 0.17)),
    "adaptive-prices": TunableAllocator(
        adaptive_prices,
        _PRICES | {"privacy_power": (0.2, 2), "compute_power": (0.2, 2), "cross": (0.02, 1)},
        (0.85, 0.18, 0.41, 0.59, 0.25),
    ),
    "re-solving": TunableAllocator(re_solving, {}),
}
"""The scripted allocators, by name."""


def check_is_known(source: Any) -> None:
    """Raise PrivgymError for a name that is no script, no shipped agent and no folder."""
    if isinstance(source, str) and source not in ("pretrained", *ALLOCATORS) and not os.path.isdir(source):
        raise PrivgymError(
            f"unknown allocator {source!r}: choose from pretrained, {', '.join(ALLOCATORS)}, or give a "
            "run folder"
        )
