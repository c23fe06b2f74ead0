"""Wrappers that tell a meter of each step before it is taken, and change nothing."""

import os
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from privgym.core.errors import PrivgymError


class Meter:
    """Passes steps on to `count`. Copies of an environment share it, and other processes cannot."""

    def __init__(self, count: Callable[[int], None]) -> None:
        self._count, self._process = count, os.getpid()

    def __call__(self, steps: int) -> None:
        if os.getpid() != self._process:
            raise elsewhere()
        self._count(steps)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Meter":
        return self

    def __reduce__(self) -> str:
        raise elsewhere()


def elsewhere() -> PrivgymError:
    return PrivgymError(
        "steps in another process cannot be counted: step the task's environments in this one"
    )


class MeteredEnv(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], meter: Meter) -> None:
        super().__init__(env)
        self._meter = meter

    def step(self, action: Any) -> Any:
        self._meter(1)
        return self.env.step(action)


class MeteredVectorEnv(gym.vector.VectorWrapper):
    def __init__(self, env: Any, meter: Meter) -> None:
        super().__init__(env)
        self._meter, self.action_masks, self.call = meter, env.action_masks, env.call

    def step(self, actions: Any) -> Any:
        self._meter(self.num_envs)
        return self.env.step(actions)


class MeteredVecEnv(VecEnvWrapper):
    def __init__(self, env: VecEnv, meter: Meter) -> None:
        super().__init__(env)
        self._meter = meter

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        self._meter(self.num_envs)
        return self.venv.step_wait()
