"""The base of every environment: a batch of one episode."""

import inspect
from abc import abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

import gymnasium as gym
import numpy as np

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Actions, Masks, Observations
from privgym.envs.batch import Batch
from privgym.envs.rendering import Rendering
from privgym.search.oracles import check_oracle

B = TypeVar("B", bound=Batch)

SETTINGS = frozenset(
    {"action_space", "observation_space", "metadata", "render_mode", "spec"}
    | {"budgets", "game", "market", "moves", "penalty", "problem", "problems", "queries", "rules", "view"}
)
"""The attributes of an environment that no episode changes."""


class BatchEnv(gym.Env[Observations, Any], Generic[B]):
    """What every environment shares. The rules are in its batch, which the vector environments use too.

    It knows nothing of how agents train on it. CONTRIBUTING.md shows how to add one.

    A subclass implements `batch`, and sets `action_space`. It calls this constructor once `batch` can run.

    Args:
        observation_size: the length of an observation, whose entries are in [0, 1].
        render_mode: None, "ansi" or "rgb_array".

    Raises:
        PrivgymError: if the render mode is unknown.
    """

    name: ClassVar[str]
    """Its short name, on the command line and in suites."""

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(self, observation_size: int, render_mode: str | None) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise PrivgymError(f"unknown render_mode {render_mode!r}: choose 'ansi' or 'rgb_array'")
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Box(0, 1, (observation_size,), np.float32)
        self.episode = self.batch(1)
        self._all = np.ones(1, np.bool_)
        self.episode.restart(self._all, self.np_random)
        self._on_reset()

    @abstractmethod
    def batch(self, count: int) -> B:
        """`count` episodes under this environment's rules, yet to be started."""

    def scene(self) -> Rendering:
        """The episode so far, ready to render. By default it raises PrivgymError."""
        raise PrivgymError(f"the {self.name} environment does not render")

    @classmethod
    def parameters(cls) -> set[str]:
        """The names of its arguments, with those that it passes on to its parents."""
        names: set[str] = set()
        for kind in cls.__mro__:
            if "__init__" in vars(kind):
                parameters = inspect.signature(vars(kind)["__init__"]).parameters
                names |= set(parameters)
                if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
                    break
        return names

    @classmethod
    def _is_overridden(cls, method: str) -> bool:
        """Whether the class gets this method from outside privgym."""
        return not getattr(getattr(cls, method, None), "__module__", "privgym.").startswith("privgym.")

    @classmethod
    def has_own_arguments(cls) -> bool:
        """Whether its constructor comes from outside privgym, and so may take other arguments."""
        return cls._is_overridden("__init__")

    @classmethod
    def is_batched(cls) -> bool:
        """Whether a batch can stand for copies of it: no user's subclass overrides reset, step or masks."""
        return not any(map(cls._is_overridden, ("reset", "step", "action_masks")))

    @classmethod
    def has_valid_shortcuts(cls) -> bool:
        """Whether `as_strategy` and `observes_bracket` can be trusted.

        They cannot if it is not batched, or if a user's subclass overrides `batch` but not `as_strategy`.
        """
        return cls.is_batched() and (cls._is_overridden("as_strategy") or not cls._is_overridden("batch"))

    def _on_reset(self) -> None:
        """Called whenever an episode starts."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, dict[str, Any]]:
        """Start an episode.

        Args:
            seed: restarts the stream that the episodes are drawn from. The default adversary keeps what it
                has learned, unless this is the first or the latest seed again: see `CountingAdversary`.
            options: "oracle" is a function that answers a search's queries. A key that names one of the
                batch's `secrets`, such as "target", fixes it. Other keys are ignored.

        Returns:
            The first observation, and `info`.

        Raises:
            PrivgymError: if the oracle is not a function, or a secret is not a number in [0, 1).
        """
        super().reset(seed=seed)
        if seed is not None:
            self._np_random = self.episode.reseed(seed)
        if (oracle := options.get("oracle") if options else None) is not None:
            check_oracle(oracle)
        self.episode.restart(self._all, self.np_random, options)
        self.episode.oracle = oracle
        self._on_reset()
        return self.episode.observe()[0], self._info()

    def step(self, action: Any) -> tuple[Observations, float, bool, bool, dict[str, Any]]:
        """Take an action.

        Returns:
            Gymnasium's observation, reward, terminated, truncated and `info`. It never truncates.

        Raises:
            PrivgymError: if the episode is over, the action is invalid, or the oracle fails.
        """
        episode = self.episode
        if episode.over.item():
            raise PrivgymError("the episode is over: call reset() before step()")
        reward = episode.step(np.asarray(action)).item()
        return episode.observe()[0], reward, episode.over.item(), False, self._info()

    def _info(self) -> dict[str, Any]:
        return dict(zip(self.episode.info_keys, self.episode.info().ravel().tolist()))  # noqa: B905

    def render(self) -> Any:
        """The episode so far as text or as an RGB array, or None if there is no render mode."""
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

    def _on_reset(self) -> None:
        self.actions: list[Actions] = []

    def step(self, action: Any) -> tuple[Observations, float, bool, bool, dict[str, Any]]:
        action = np.array(action)  # A copy, since the caller may reuse its own.
        result = super().step(action)
        self.actions.append(action)
        return result
