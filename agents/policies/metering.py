"""Counting an algorithm's steps for the benchmark, with a wrapper for each kind of environment."""

import os
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from privgym.core.errors import PrivgymError


class Meter:
    """Tells `count` how many steps are about to be taken.

    Deep copies of an environment share its meter. Steps in another process would go uncounted, so pickling
    the meter, or calling it after a fork, raises PrivgymError.
    """

    def __init__(self, count: Callable[[int], None]) -> None:
        self._count = count
        self._process = os.getpid()

    def __call__(self, steps: int) -> None:
        if os.getpid() != self._process:
            raise _other_process_error()
        self._count(steps)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Meter":
        return self

    def __reduce__(self) -> str:
        raise _other_process_error()


def _other_process_error() -> PrivgymError:
    return PrivgymError(
        "steps in another process cannot be counted: step the task's environments in this one"
    )


class MeteredEnv(gym.Wrapper[Any, Any, Any, Any]):
    """Meters a Gymnasium environment."""

    def __init__(self, env: gym.Env[Any, Any], meter: Meter) -> None:
        super().__init__(env)
        self._meter = meter

    def step(self, action: Any) -> Any:
        self._meter(1)
        return self.env.step(action)


class MeteredVectorEnv(gym.vector.VectorWrapper):
    """Meters a native Gymnasium vector environment."""

    def __init__(self, env: Any, meter: Meter) -> None:
        super().__init__(env)
        self._meter = meter
        self.action_masks = env.action_masks
        self.call = env.call
        self.autoreset_mode = env.autoreset_mode

    def step(self, actions: Any) -> Any:
        self._meter(self.num_envs)
        return self.env.step(actions)


class MeteredVecEnv(VecEnvWrapper):
    """Meters a Stable-Baselines3 vector environment."""

    def __init__(self, env: VecEnv, meter: Meter) -> None:
        super().__init__(env)
        self._meter = meter

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        self._meter(self.num_envs)
        return self.venv.step_wait()
