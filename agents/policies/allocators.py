"""Policies for the budget environment, played so that they can be compared with the scripted allocators."""

from typing import Any

import numpy as np

from privgym.agents.policies.player import Player, name_of
from privgym.agents.policies.policy import Policy
from privgym.baselines.allocation.allocators import Allocator, earnings
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats
from privgym.envs.budget import BudgetEnv, BudgetWorkload
from privgym.envs.budget.markets import AnyMarket
from privgym.envs.budget.rendering import Decisions


def as_allocator(model: Any, masked: bool = True, normalizer: Any = None) -> Allocator:
    """The greedy mode of a policy without memory, or a function of a batch of observations."""
    policy = Policy(model, name_of(model), masked, normalizer)
    return lambda batch: policy.act(batch.observe(), batch.masks())[0]


def _in_batches(player: Player) -> Allocator | None:
    """A readable network with no opaque wrapper as an allocator. Any other policy gives None."""
    policy = player.direct
    return (
        as_allocator(policy.model, policy.masked, policy.normalizer) if policy and policy.is_network else None
    )


def workload_allocator(source: Any) -> Allocator:
    """A model, a policy or a function, as an allocator for a real run.

    Raises:
        PrivgymError: if it is for another environment, or needs memory or wrappers other than VecNormalize.
    """
    if hasattr(source, "get_env") and source.observation_space == BudgetWorkload().observation_space:
        player = Player(source, source.get_env() or BudgetWorkload())
        if isinstance(player.wrappers.base, BudgetWorkload) and (allocator := _in_batches(player)):
            return allocator
    elif hasattr(source, "predict"):
        if getattr(source, "observation_space", None) == BudgetWorkload().observation_space:
            return as_allocator(source)
    elif callable(source):
        return as_allocator(source)
    raise PrivgymError(
        f"{name_of(source)} cannot allocate here: that takes a function, or a model of BudgetWorkload-v0 "
        "with no memory, and no wrapper but VecNormalize"
    )


class AllocatorPolicy:
    """Plays a policy's greedy mode on the budget environment, through the wrappers that it was trained with.

    A scenario is a number in [0, 1) that fixes an episode. A readable policy with no opaque wrapper plays all
    its scenarios in one batch. Any other plays them one by one, in a FrozenEnv.

    Args:
        model: anything that `privgym.from_policy` takes.
        env: the environment as it was wrapped for the model, or None for the model's own.
        market: the questions and budgets to play on, in place of that environment's.

    Raises:
        PrivgymError: if it is not a budget environment, or does not fit the model.
    """

    def __init__(self, model: Any, env: Any, market: AnyMarket | None = None) -> None:
        self._player = Player(model, env, vouched=not hasattr(model, "get_env"))
        base = self._player.env.base
        if not isinstance(base, BudgetEnv):
            raise PrivgymError(
                f"{name_of(model)} is a search agent, which cannot play the budget environment"
            )
        if market is not None and type(market) is not type(base.market):
            raise PrivgymError(f"{name_of(model)} is for the {base.name} environment: use --env {base.name}")
        base.market = market or base.market
        base.episode = base.batch(1)
        self._base = base
        self._allocator = _in_batches(self._player)

    def earnings(self, scenarios: Floats) -> Floats:
        """The value that the policy earns in each scenario."""
        if self._allocator:
            return earnings(self._allocator, self._base.market, scenarios)
        return np.array([self._player.play(scenario=scenario)[0] for scenario in scenarios])

    def decisions(self, scenario: float) -> Decisions:
        """What it does in one scenario, question by question."""
        self._player.play(scenario=scenario)
        return self._base.scene()
