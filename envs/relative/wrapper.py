"""The relative game's actions and observations, on the continuous environment."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Observations
from privgym.envs.relative.layout import Layout
from privgym.envs.relative.rules import Searches, observation_size
from privgym.envs.search.env import ContinuousSearch


class RelativeActions(gym.Wrapper[Observations, Any, Observations, Any], gym.utils.RecordConstructorArgs):
    """Gives `ContinuousSearch` the actions and observations of `RelativeSearch`, and asks real queries.

    The adversary, the rewards and `info` stay those of the continuous environment. A policy for the relative
    environment plays here unchanged.

    Args:
        env: the continuous environment. With other than the default `parts`, it needs `resolution=None`.
        parts: as in `RelativeSearch`.

    Raises:
        PrivgymError: if it is another environment, or its resolution does not hold the relative queries.
    """

    def __init__(self, env: gym.Env[Observations, Any], parts: int | None = None) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, parts=parts)
        super().__init__(env)
        base = env.unwrapped
        if not isinstance(base, ContinuousSearch):
            raise PrivgymError(f"RelativeActions wraps ContinuousSearch-v0, not {env}")
        self._layout = Layout.of(base.problem, parts)
        self._queries = base.queries
        if base.rules.resolution and (base.rules.resolution * self._layout.cells).numerator != 1:
            raise PrivgymError(f"{self._layout.parts} parts need the environment with resolution=None")
        self.action_space = gym.spaces.Discrete(self._layout.parts)
        self.observation_space = gym.spaces.Box(0, 1, (observation_size(self._layout.parts),), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, dict[str, Any]]:
        _, info = self.env.reset(seed=seed, options=options)
        self._search = Searches(self._layout, self._queries, 1)
        return self._search.observe()[0], info

    def step(self, action: Any) -> tuple[Observations, SupportsFloat, bool, bool, dict[str, Any]]:
        query = self._search.aim(np.asarray(action)) / self._layout.cells
        _, *outcome = self.env.step(2 * query - 1)
        base: Any = self.env.unwrapped
        self._search.advance(base.episode.responses[-1])
        return self._search.observe()[0], *outcome  # type: ignore[return-value]
