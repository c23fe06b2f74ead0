"""Policies for the budget environment, played so that they can be compared with the scripted allocators."""

from typing import Any, cast

import numpy as np

from privgym.agents.policies.actor import is_readable
from privgym.agents.policies.frozen_env import FrozenEnv
from privgym.agents.policies.greedy import GreedyPolicy
from privgym.agents.policies.idle_guard import IdleGuard
from privgym.agents.policies.strategies import env_of, name_of, policy_and_wrappers, uses_masks
from privgym.agents.policies.wrappers import snapshot
from privgym.auditing.hidden_state import HiddenState
from privgym.baselines.allocation.allocators import Allocator, earnings
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats
from privgym.envs.budget import BudgetEnv, BudgetWorkload
from privgym.envs.budget.markets import AnyMarket
from privgym.envs.budget.rendering import Decisions


def as_allocator(policy: Any, normalizer: Any = None, use_masking: bool = True) -> Allocator:
    """The greedy mode of a policy without memory, or a function of a batch of observations."""
    choose = GreedyPolicy(policy, name_of(policy), use_masking=use_masking, normalizer=normalizer)
    return lambda batch: choose(batch.observe(), batch.masks())


def workload_allocator(source: Any) -> Allocator:
    """A model, a policy or a function, as an allocator for a real run.

    Raises:
        PrivgymError: if it is for another environment, or needs memory or wrappers other than VecNormalize.
    """
    if hasattr(source, "get_env") and source.get_env() is not None:
        policy, wrappers = policy_and_wrappers(source, None)
        if isinstance(wrappers.base, BudgetWorkload) and is_readable(policy) and not wrappers.opaque:
            return as_allocator(policy, snapshot(wrappers.normalizer), uses_masks(source))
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
        policy, wrappers = policy_and_wrappers(model, env)
        if not isinstance(wrappers.base, BudgetEnv):
            raise PrivgymError(
                f"{name_of(model)} is a search agent, which cannot play the budget environment"
            )
        name = name_of(model)
        if market is not None and type(market) is not type(wrappers.base.market):
            raise PrivgymError(
                f"{name} is for the {wrappers.base.name} environment: use --env {wrappers.base.name}"
            )
        masked = uses_masks(model)
        self._policy = GreedyPolicy(policy, name, use_masking=masked)
        self._guard = IdleGuard(name, HiddenState([policy, env_of(model, env)]).environments)
        self._env = FrozenEnv(wrappers)
        self._base = cast(BudgetEnv, self._env.base)
        self._base.market = market or self._base.market
        self._base.episode = self._base.batch(1)
        batched = is_readable(policy) and not wrappers.opaque
        self._allocator = as_allocator(policy, snapshot(wrappers.normalizer), masked) if batched else None

    def earnings(self, scenarios: Floats) -> Floats:
        """The value that the policy earns in each scenario."""
        if self._allocator:
            return earnings(self._allocator, self._base.market, scenarios)
        return np.array([self._play(scenario) for scenario in scenarios])

    def decisions(self, scenario: float) -> Decisions:
        """What it does in one scenario, question by question."""
        self._play(scenario)
        return self._base.scene()

    def _play(self, scenario: float) -> float:
        with self._guard:
            return self._env.play(self._policy, scenario=scenario)[0]
