"""Many copies of an environment in one batch, for Stable-Baselines3."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from privgym.core.batch import Actions, Observations
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats, read_whole
from privgym.core.streams import stream
from privgym.envs import make_bare


class OneEnvVecEnv(VecEnv):
    """A VecEnv whose copies all have the attributes of one environment."""

    def __init__(self, env: gym.Env[Any, Any], copies: int) -> None:
        self.env = env
        super().__init__(copies, env.observation_space, env.action_space)

    def step_async(self, actions: Actions) -> None:
        self._actions = np.asarray(actions)

    def close(self) -> None:
        self.env.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [self.env.get_wrapper_attr(attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise PrivgymError(f"the copies share one environment, so {attr_name} cannot be set on them")

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: type[Any], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


class NativeVecEnv(OneEnvVecEnv):
    """`copies` episodes of `gym.make(env_id, **arguments)` in one compiled batch.

    As Stable-Baselines3 expects, an episode's last step also resets it. Only that step has an `info`.
    """

    endings: dict[str, Floats]
    """The last `info` of the episodes that ended latest."""

    def __init__(self, env_id: str, copies: int = 256, seed: int | None = None, **arguments: Any) -> None:
        env = make_bare(env_id, **arguments)
        if env.render_mode:
            raise PrivgymError("NativeVecEnv does not render: use gym.make for a render_mode")
        super().__init__(env, read_whole("copies", copies, least=1))
        self.batch = env.batch(self.num_envs)
        self.seed(seed)
        self.reset()

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """Seed one stream for all copies. Seeds s + i would share most targets between runs s and s + 1."""
        self._random = stream("targets", seed)
        return [seed] * self.num_envs

    def reset(self) -> Observations:
        self.batch.restart(np.ones(self.num_envs, np.bool_), self._random)
        self._returns, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, np.int64)
        observations: Observations = self.batch.observe()
        return observations

    def step_wait(self) -> VecEnvStepReturn:
        batch = self.batch
        rewards = batch.step(self._actions)
        observations, ended = batch.observe(), batch.over.copy()
        self._returns += rewards
        self._lengths += 1
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        if len(index := ended.nonzero()[0]):
            figures = batch.info()[:, index]
            self.endings = dict(zip(batch.figures, figures, strict=True))
            totals = zip(self._returns[index].tolist(), self._lengths[index].tolist(), strict=True)
            for at, row, (total, length) in zip(index.tolist(), figures.T.tolist(), totals, strict=True):
                info = infos[at] = dict(zip(batch.figures, row))  # noqa: B905
                info["terminal_observation"], info["episode"] = observations[at], {"r": total, "l": length}
            self._returns[index] = self._lengths[index] = 0
            batch.restart(ended, self._random)
            observations = batch.observe()
        return observations, rewards.astype(np.float32), ended, infos

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name == "last_episode":
            return [self.batch.last_episode(index) for index in self._get_indices(indices)]
        return super().get_attr(attr_name, indices)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        masks = self.batch.masks() if method_name == "action_masks" else None
        if masks is None:
            raise PrivgymError(f"NativeVecEnv cannot call {method_name} on its copies")
        rows: Any = masks if indices is None else masks[list(self._get_indices(indices))]
        return rows  # type: ignore[no-any-return]  # An array serves as the list of its rows.
