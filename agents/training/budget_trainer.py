"""Training on the budget environment."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from privgym.agents.policies.allocators import AllocatorPolicy
from privgym.agents.training.history import Progress
from privgym.agents.training.settings import Settings
from privgym.agents.training.trainer import Trainer
from privgym.baselines.allocation.allocators import scenarios
from privgym.envs.budget.rules import Field

_VALIDATION_EPISODES = 1000


class _OffsetRewards(VecEnvWrapper):
    """Subtracts an offset from the reward as each question ends, and scales the result.

    There is one offset for each value that a question can have. Every policy meets the same questions, so
    this changes no policy's rank. It takes the luck of the draw out of the returns, and so lowers their
    variance.
    """

    def __init__(self, env: VecEnv, offsets: list[float], scale: float) -> None:
        super().__init__(env)
        self._offsets = np.array(offsets, np.float32)
        self._scale = scale

    def reset(self) -> Any:
        self._observations: Any = self.venv.reset()
        return self._observations

    def step_wait(self) -> VecEnvStepReturn:
        one_hot_values = self._observations[:, Field.VALUE : Field.VALUE + len(self._offsets)]
        offsets = one_hot_values @ self._offsets
        self._observations, rewards, ended, infos = self.venv.step_wait()
        question_ended = (
            1 - self._observations[:, Field.HAS_ONE_BATCH]
        )  # Nothing is bought for a new question yet.
        return self._observations, (rewards - offsets * question_ended) * self._scale, ended, infos


class BudgetTrainer(Trainer[Progress]):
    """Scores the greedy policy by the mean value that it earns on fixed validation episodes."""

    progress_type = Progress

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._scenarios = scenarios("validation", settings.seed, _VALIDATION_EPISODES)

    def _wrap(self, vec_env: VecEnv) -> VecEnv:
        if "reward_offsets" not in self.hyperparameters:
            return vec_env
        return _OffsetRewards(
            vec_env, self.hyperparameters["reward_offsets"], self.hyperparameters["reward_scale"]
        )

    def _evaluate(self, steps: int) -> Progress:
        earned = AllocatorPolicy(self.model.policy, self.env).earnings(self._scenarios)
        return Progress(steps, seconds=0, score=float(earned.mean()), passed=False)
