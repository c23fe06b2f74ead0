"""Training on the budget environment."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from privgym.agents.policies.allocators import Played
from privgym.agents.training.history import Progress
from privgym.agents.training.settings import Settings
from privgym.agents.training.trainer import Trainer
from privgym.baselines.allocation.allocators import scenarios
from privgym.envs.budget.rules import BEGUN_SEEN, VALUE_SEEN

_VALIDATION_EPISODES = 1000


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
        super().__init__(settings)
        self._scenarios = scenarios("validation", settings.seed, _VALIDATION_EPISODES)

    def _wrap(self, copies: VecEnv) -> VecEnv:
        if "reward_offsets" not in self.chosen:
            return copies
        return _Regret(copies, self.chosen["reward_offsets"], self.chosen["reward_scale"])

    def _judge(self, history: list[Progress], steps: int) -> Progress:
        earned = Played(self.model.policy, self.env).earnings(self._scenarios)
        return Progress(steps, 0, float(earned.mean()), False)
