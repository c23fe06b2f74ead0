"""Agents on the budget environment."""

from typing import Any, cast

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from privgym.agents.actor import is_readable
from privgym.agents.frozen_env import FrozenEnv
from privgym.agents.greedy import GreedyPolicy
from privgym.agents.history import Progress
from privgym.agents.idle_guard import IdleGuard
from privgym.agents.policies import env_of, name_of, unpack, uses_masks
from privgym.agents.settings import Settings
from privgym.agents.trainer import Trainer
from privgym.agents.wrappers import snapshot
from privgym.baselines.allocators import Allocator, earnings, scenarios
from privgym.core.allocation import BEGUN_SEEN, VALUE_SEEN, Market
from privgym.core.errors import PrivgymError
from privgym.core.hidden_state import HiddenState
from privgym.core.numbers import Floats
from privgym.envs.budget import BudgetAllocation
from privgym.envs.budget_rendering import Decisions

_VALIDATION_EPISODES = 1000


def as_allocator(policy: Any, normalizer: Any = None, use_masking: bool = True) -> Allocator:
    """The greedy mode of a policy without memory, or a function of a batch of observations."""
    choose = GreedyPolicy(policy, name_of(policy), use_masking=use_masking, normalizer=normalizer)
    return lambda batch: choose(batch.observe(), batch.masks())


class Played:
    """What `from_policy` takes, on a budget environment as it was wrapped. `market` replaces its own."""

    def __init__(self, model: Any, env: Any, market: Market | None = None) -> None:
        policy, wrappers = unpack(model, env)
        if not isinstance(wrappers.base, BudgetAllocation):
            raise PrivgymError(
                f"{name_of(model)} is a search agent, which cannot play the budget environment"
            )
        name, masked = name_of(model), uses_masks(model)
        self._policy = GreedyPolicy(policy, name, use_masking=masked)
        self._guard = IdleGuard(name, HiddenState([policy, env_of(model, env)]).environments)
        self._env = FrozenEnv(wrappers)
        self._base = cast(BudgetAllocation, self._env.base)
        self._base.market = market or self._base.market
        self._base.episode = self._base.batch(1)
        batched = is_readable(policy) and not wrappers.opaque
        self._allocator = as_allocator(policy, snapshot(wrappers.normalizer), masked) if batched else None

    def earnings(self, chosen: Floats) -> Floats:
        if self._allocator:
            return earnings(self._allocator, self._base.market, chosen)
        return np.array([self._play(scenario) for scenario in chosen])

    def decisions(self, scenario: float) -> Decisions:
        self._play(scenario)
        return self._base.scene()

    def _play(self, scenario: float) -> float:
        with self._guard:
            return self._env.play(self._policy, scenario=scenario)[0]


class _Regret(VecEnvWrapper):
    """Takes a fixed amount for each question's value off the reward, and scales what is left.

    Every policy meets the same questions, so this changes no preference. It takes their luck out of the
    returns.
    """

    def __init__(self, env: VecEnv, amounts: list[float], scale: float) -> None:
        super().__init__(env)
        self._amounts, self._scale = np.array(amounts, np.float32), scale

    def reset(self) -> Any:
        self._seen: Any = self.venv.reset()
        return self._seen

    def step_wait(self) -> VecEnvStepReturn:
        due = self._seen[:, VALUE_SEEN : VALUE_SEEN + len(self._amounts)] @ self._amounts
        self._seen, rewards, ended, infos = self.venv.step_wait()
        return self._seen, (rewards - due * (1 - self._seen[:, BEGUN_SEEN])) * self._scale, ended, infos


class BudgetTrainer(Trainer[Progress]):
    """The score is the mean value that the greedy policy earns on scenarios that are kept for that alone."""

    entry = Progress

    def __init__(self, settings: Settings) -> None:
        self._build(settings, settings.hyperparameters["rollout_steps"])
        self._scenarios = scenarios("validation", settings.seed, _VALIDATION_EPISODES)

    def _wrap(self, env: VecEnv) -> VecEnv:
        chosen = self._settings.hyperparameters
        return _Regret(env, chosen["reward_offsets"], chosen["reward_scale"])

    def _judge(self, history: list[Progress], steps: int) -> Progress:
        earned = earnings(as_allocator(self.model.policy), self.env.batch.market, self._scenarios)
        return Progress(steps, 0, float(earned.mean()), False)
