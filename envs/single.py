"""A batch of one episode as a Gymnasium environment."""

from abc import abstractmethod
from typing import Any, Generic, TypeVar

import gymnasium as gym
import numpy as np

from privgym.core.batch import Actions, Batch, Masks, Observations
from privgym.core.errors import PrivgymError
from privgym.core.oracles import check_oracle
from privgym.core.streams import stream
from privgym.envs.rendering import View

B = TypeVar("B", bound=Batch)

SETTINGS = frozenset(
    {"action_space", "observation_space", "metadata", "render_mode", "spec"}
    | {"budgets", "game", "market", "moves", "penalty", "problem", "problems", "rules", "view"}
)
"""The attributes of an environment that no episode changes."""


class BatchEnv(gym.Env[Observations, Any], Generic[B]):
    """What every environment shares. The rules are in its batch, which the vector environments use too."""

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(self, observation_size: int, render_mode: str | None) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise PrivgymError(f"unknown render_mode {render_mode!r}: choose 'ansi' or 'rgb_array'")
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Box(0, 1, (observation_size,), np.float32)
        self.episode = self.batch(1)
        self._all = np.ones(1, np.bool_)
        self.episode.restart(self._all, self.np_random)
        self._begin()

    @abstractmethod
    def batch(self, count: int) -> B:
        """`count` episodes under this environment's rules, yet to be started."""

    @abstractmethod
    def scene(self) -> View:
        """The episode so far, for people."""

    def _begin(self) -> None:
        """Take note of a new episode."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, dict[str, Any]]:
        super().reset(seed=seed)
        if (
            seed is not None
        ):  # Gymnasium's generator is default_rng(seed), which an agent seeded alike has too.
            self._np_random = stream("targets", seed)
        if (oracle := options.get("oracle") if options else None) is not None:
            check_oracle(oracle)
        self.episode.restart(self._all, self.np_random, options)
        self.episode.oracle = oracle
        self._begin()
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

    def _begin(self) -> None:
        self.actions: list[Actions] = []

    def step(self, action: Any) -> tuple[Observations, float, bool, bool, dict[str, Any]]:
        result = super().step(action := np.array(action))
        self.actions.append(action)
        return result
