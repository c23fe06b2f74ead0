"""A batch of episodes as a Stable-Baselines3 vector environment."""

import time
from functools import partial
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Actions, Floats, Masks, Observations, read_whole
from privgym.core.streams import stream
from privgym.envs.batch import Options
from privgym.envs.single import SETTINGS
from privgym.envs.vector import make_batched, refuse_unbatched

_HINT = "use make_vec_env for that"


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
    """Many episodes of `gym.make(env_id, **arguments)` in one compiled batch, for Stable-Baselines3.

    It behaves as `make_vec_env` does, with a Monitor on each copy, but one random stream serves all copies.
    Whatever would need separate environments is refused: rendering, truncation, oracles and `set_attr`.
    `get_attr` and `env_method` reach the environment's settings, `action_masks` and `last_episode`.

    Args:
        env_id: a registered environment's id or short name.
        copies: the episodes that are played side by side.
        seed: of the episodes and the action space. None takes one from the operating system.
        arguments: the environment's.

    Raises:
        PrivgymError: if an argument is out of range or needs separate environments, or if the environment
            overrides `reset`, `step` or `action_masks`.
    """

    def __init__(self, env_id: str, copies: int = 256, seed: int | None = None, **arguments: Any) -> None:
        env = make_batched(env_id, arguments, _HINT)
        super().__init__(env, read_whole("copies", copies, least=1))
        self.batch = env.batch(self.num_envs)
        self._started = time.time()
        self._random = stream("targets", seed)
        self.reset()
        if seed is not None:  # As under make_vec_env, the seed applies to the caller's first reset.
            self.seed(seed)
            self.action_space.seed(int(seed))

    def set_options(self, options: Options = None) -> None:
        """Set the options of the next `reset`.

        Args:
            options: one dictionary for all copies, or a list with one for each.

        Raises:
            PrivgymError: if the list has another length, or an option needs separate environments.
        """
        if isinstance(options, list) and len(options) != self.num_envs:
            raise PrivgymError(f"expected options for each of {self.num_envs} copies, not for {len(options)}")
        for own in options if isinstance(options, list) else [options]:
            refuse_unbatched(own or {}, _HINT)
        super().set_options(options)

    def reset(self) -> Observations:
        if self._seeds[0] is not None:  # One stream, since seeds s + i would share targets between runs.
            self._random = self.batch.reseed(self._seeds[0])
        options = [own or {} for own in self._options] if any(self._options) else None
        self._reset_seeds()
        self._reset_options()
        self.batch.restart(np.ones(self.num_envs, np.bool_), self._random, options)
        self._returns = np.zeros(self.num_envs)
        self._lengths = np.zeros(self.num_envs, np.int64)
        self.reset_infos = self._as_infos(self.batch.info())
        observations: Observations = self.batch.observe()
        return observations

    def step_wait(self) -> VecEnvStepReturn:
        batch = self.batch
        rewards = batch.step(self._actions)
        observations = batch.observe()
        infos = self._as_infos(batch.info())
        ended = batch.over.copy()
        self._returns += rewards
        self._lengths += 1
        for info in infos:
            info["TimeLimit.truncated"] = False
        if index := ended.nonzero()[0].tolist():
            seconds = round(time.time() - self._started, 6)
            totals = zip(self._returns[index].round(6).tolist(), self._lengths[index].tolist(), strict=True)
            for at, (total, length) in zip(index, totals, strict=True):
                infos[at]["episode"] = {"r": total, "l": length, "t": seconds}
                infos[at]["terminal_observation"] = observations[at]
            self._returns[index] = self._lengths[index] = 0
            batch.restart(ended, self._random)
            observations = batch.observe()
            for at, info in zip(index, self._as_infos(batch.info()[:, index]), strict=True):
                self.reset_infos[at] = info
        return observations, rewards.astype(np.float32), ended, infos

    def _as_infos(self, info_rows: Floats) -> list[dict[str, Any]]:
        """A dictionary for each copy, from a batch's `info`, which has a row for each key."""
        keys = self.batch.info_keys
        return [dict(zip(keys, row)) for row in info_rows.T.tolist()]  # noqa: B905

    def _copy_indices(self, indices: VecEnvIndices) -> list[int]:
        return [range(self.num_envs)[index] for index in self._get_indices(indices)]

    def _mask(self, index: int) -> Masks:
        mask: Masks = self.env_method("action_masks", indices=index)[0]
        return mask

    def has_attr(self, attr_name: str) -> bool:
        return self.env.has_wrapper_attr(attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        shared = super().get_attr(attr_name, self._copy_indices(indices))
        if attr_name == "action_masks":
            return [partial(self._mask, index) for index in self._copy_indices(indices)]
        if attr_name == "last_episode":
            return [self.batch.last_episode(index) for index in self._copy_indices(indices)]
        if attr_name not in SETTINGS:
            raise PrivgymError(f"the copies of a NativeVecEnv have no {attr_name} of their own: {_HINT}")
        return shared

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        if method_name == "get_wrapper_attr":
            return self.get_attr(*args, *kwargs.values(), indices=indices)  # type: ignore[misc]
        if method_name == "action_masks" and (masks := self.batch.masks()) is not None:
            return list(masks if indices is None else masks[self._copy_indices(indices)])
        return super().env_method(method_name, *args, indices=indices, **kwargs)

    def env_is_wrapped(self, wrapper_class: type[Any], indices: VecEnvIndices = None) -> list[bool]:
        """True for Monitor, which tells `evaluate_policy` that `info["episode"]` has the true return."""
        return [issubclass(Monitor, wrapper_class) for _ in self._copy_indices(indices)]

    def get_images(self) -> NoReturn:
        raise PrivgymError(f"a native vector environment does not render: {_HINT}")

    def render(self, mode: str | None = None) -> NoReturn:
        self.get_images()
