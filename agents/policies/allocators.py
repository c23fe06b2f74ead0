"""Policies for the budget environment, played so that they can be compared with the scripted allocators."""

from typing import Any, cast

import numpy as np

from privgym.agents.policies.actor import is_readable
from privgym.agents.policies.frozen_env import FrozenEnv
from privgym.agents.policies.greedy import GreedyPolicy
from privgym.agents.policies.idle_guard import IdleGuard
from privgym.agents.policies.strategies import env_of, name_of, policy_and_wrappers, uses_masks
from privgym.agents.policies.wrappers import snapshot
from privgym.baselines.allocation.allocators import Allocator, earnings
from privgym.core.errors import PrivgymError
from privgym.core.hidden_state import HiddenState
from privgym.core.numbers import Floats
from privgym.envs.budget.env import BudgetAllocation
from privgym.envs.budget.rendering import Decisions
from privgym.envs.budget.rules import Market


def as_allocator(policy: Any, normalizer: Any = None, use_masking: bool = True) -> Allocator:
    """The greedy mode of a policy without memory, or a function of a batch of observations."""
    choose = GreedyPolicy(policy, name_of(policy), use_masking=use_masking, normalizer=normalizer)
    return lambda batch: choose(batch.observe(), batch.masks())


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

    def __init__(self, model: Any, env: Any, market: Market | None = None) -> None:
        policy, wrappers = policy_and_wrappers(model, env)
        if not isinstance(wrappers.base, BudgetAllocation):
            raise PrivgymError(
                f"{name_of(model)} is a search agent, which cannot play the budget environment"
            )
        name = name_of(model)
        masked = uses_masks(model)
        self._policy = GreedyPolicy(policy, name, use_masking=masked)
        self._guard = IdleGuard(name, HiddenState([policy, env_of(model, env)]).environments)
        self._env = FrozenEnv(wrappers)
        self._base = cast(BudgetAllocation, self._env.base)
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
