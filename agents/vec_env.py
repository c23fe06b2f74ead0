"""Many copies of a search environment in one batch, for Stable-Baselines3."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from privgym.core.adversary import PastEpisode
from privgym.core.errors import PrivgymError
from privgym.core.game import Episodes
from privgym.core.numbers import read_whole
from privgym.core.rules import Actions, Observations
from privgym.core.streams import stream
from privgym.envs import make_bare
from privgym.envs.search import describe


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


class SearchVecEnv(OneEnvVecEnv):
    """`copies` episodes of `gym.make(env_id, **arguments)` that move in step.

    The adversary sees them as one batch, which makes training against the exact adversary several times
    faster than with `make_vec_env`. As Stable-Baselines3 expects, the last step also resets.
    """

    finished: Episodes
    """The latest episodes that ended."""

    def __init__(self, env_id: str, copies: int = 256, seed: int | None = None, **arguments: Any) -> None:
        env = make_bare(env_id, **arguments)
        if env.render_mode:
            raise PrivgymError("SearchVecEnv does not render: use gym.make for a render_mode")
        super().__init__(env, read_whole("copies", copies, least=1))
        self.game = env.game
        self.seed(seed)
        self.reset()

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """Seed one stream for all copies. Seeds s + i would share most targets between runs s and s + 1."""
        self._random = stream("targets", seed)
        return [seed] * self.num_envs

    def reset(self) -> Observations:
        self._targets = self._random.random(self.num_envs)
        self._episodes = Episodes(self.game, self.num_envs)
        self._returns = np.zeros(self.num_envs)
        return self._episodes.observe()

    def step_wait(self) -> VecEnvStepReturn:
        episodes = self._episodes
        queries = episodes.read(self._actions)
        rewards = episodes.advance(queries, self._targets >= queries)
        observations, infos = episodes.observe(), describe(episodes)
        self._returns += rewards
        if episodes.over:
            for info, observation, total in zip(infos, observations, self._returns.tolist(), strict=True):
                info["terminal_observation"] = observation
                info["episode"] = {"r": total, "l": self.game.rules.queries}
            self.finished, self._revealed = episodes, self._targets
            observations = self.reset()
        return observations, rewards.astype(np.float32), np.full(self.num_envs, episodes.over), infos

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name != "last_episode" or not hasattr(self, "finished"):
            return super().get_attr(attr_name, indices)
        transcripts, targets = self.finished.transcripts.tolist(), self._revealed.tolist()
        return [PastEpisode(tuple(transcripts[i]), targets[i]) for i in self._get_indices(indices)]

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        masks = self.game.rules.masks(self._episodes.transcripts) if method_name == "action_masks" else None
        if masks is None:
            raise PrivgymError(f"SearchVecEnv cannot call {method_name} on its copies")
        return [masks[index] for index in self._get_indices(indices)]
