"""A batch of one episode as a Gymnasium environment."""

from abc import abstractmethod
from typing import Any, Generic, TypeVar

import gymnasium as gym
import numpy as np

from privgym.core.batch import Actions, Batch, Masks, Observations
from privgym.core.errors import PrivgymError
from privgym.core.streams import stream
from privgym.envs.rendering import View

B = TypeVar("B", bound=Batch)


class BatchEnv(gym.Env[Observations, Any], Generic[B]):
    """What every environment shares. The rules are in its batch, which the vector environments use too."""

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(self, observation_size: int, render_mode: str | None) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise PrivgymError(f"unknown render_mode {render_mode!r}: choose 'ansi' or 'rgb_array'")
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Box(0, 1, (observation_size,), np.float32)
        self.episode = self.batch(1)
        self._random, self._all = stream("targets", None), np.ones(1, np.bool_)
        self.episode.restart(self._all, self._random)
        self._begin({})

    @abstractmethod
    def batch(self, count: int) -> B:
        """`count` episodes under this environment's rules, yet to be started."""

    @abstractmethod
    def scene(self) -> View:
        """The episode so far, for people."""

    @abstractmethod
    def _begin(self, options: dict[str, Any]) -> None:
        """Take note of a new episode."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:  # np_random is default_rng(seed), which an agent seeded alike could read.
            self._random = stream("targets", seed)
        self.episode.restart(self._all, self._random, options)
        self._begin(options or {})
        return self.episode.observe()[0], self._info()

    def step(self, action: Any) -> tuple[Observations, float, bool, bool, dict[str, Any]]:
        episode = self.episode
        if episode.over.item():
            raise PrivgymError("the episode is over: call reset() before step()")
        reward = episode.step(np.asarray(action)).item()
        return episode.observe()[0], reward, episode.over.item(), False, self._info()

    def _info(self) -> dict[str, Any]:
        return dict(zip(self.episode.figures, self.episode.info().ravel().tolist()))  # noqa: B905

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return self.scene().text() if self.render_mode == "ansi" else self.scene().pixels()


class MaskedEnv(BatchEnv[B]):
    """An environment with discrete actions, of which only some are on offer."""

    def action_masks(self) -> Masks:
        """The actions on offer, under the name that MaskablePPO looks for."""
        masks = self.episode.masks()
        assert masks is not None
        mask: Masks = masks[0]
        return mask


class ReplayedEnv(MaskedEnv[B]):
    """An environment whose batch keeps no history. It renders by playing its actions again."""

    def _begin(self, options: dict[str, Any]) -> None:
        self.actions: list[Actions] = []

    def step(self, action: Any) -> tuple[Observations, float, bool, bool, dict[str, Any]]:
        result = super().step(action := np.array(action))
        self.actions.append(action)
        return result
