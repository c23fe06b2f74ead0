"""Shaping the rewards of the budget games for training, in ways that change no policy's rank."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from privgym.agents.policies.vec_env import NativeVecEnv
from privgym.core.numbers import Actions
from privgym.envs.budget.rules import Field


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


def offset_rewards(vec_env: VecEnv, hyperparameters: dict[str, Any]) -> VecEnv:
    """The budget game with `reward_offsets` taken off its rewards, if the hyperparameters have any."""
    if "reward_offsets" not in hyperparameters:
        return vec_env
    return _OffsetRewards(vec_env, hyperparameters["reward_offsets"], hyperparameters["reward_scale"])


class _PricedRewards(VecEnvWrapper):
    """Adds the change in an episode's prospects to the reward, in units of its questions' mean value.

    The prospects are what the rest of the episode should earn, at the prices of `privgym.envs.budget.prices`.
    The changes add up to the same for every policy, so they alter no policy's rank. They make spending cost
    at once what it would otherwise cost many questions later. A small charge for privacy is taken off too, so
    that the agent does not squander an allowance that is more than enough.
    """

    def __init__(self, env: NativeVecEnv) -> None:
        super().__init__(env)
        self._native: Any = env

    def _look_ahead(self) -> None:
        batch = self._native.batch
        appraisal = batch.appraisal()
        self._prospects = appraisal.worths + appraisal.surpluses.max(axis=1, initial=0)
        self._outlays = np.pad(appraisal.outlays, ((0, 0), (1, 0)))  # By action.
        self._units = batch.episodes["mean_value"].copy()

    def reset(self) -> Any:
        observations = self.venv.reset()
        self._look_ahead()
        return observations

    def step_async(self, actions: Actions) -> None:
        self._outlay = self._outlays[np.arange(len(actions)), actions]
        self.venv.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        before = self._prospects + self._outlay
        units = self._units
        observations, rewards, ended, infos = self.venv.step_wait()
        self._look_ahead()
        return observations, (rewards + np.where(ended, 0, self._prospects) - before) / units, ended, infos


def priced_rewards(vec_env: VecEnv, hyperparameters: dict[str, Any]) -> VecEnv:
    """The workload game with priced rewards, which only its tuned algorithm gets."""
    if "algorithm" in hyperparameters or not isinstance(vec_env, NativeVecEnv):
        return vec_env
    return _PricedRewards(vec_env)
