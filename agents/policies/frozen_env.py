"""A private copy of a user's wrapped environment, in which the audit plays a policy.

Wrappers are part of a policy: a frame stack or a normaliser changes what it does. The audit must answer the
queries itself, thousands of times, without disturbing the environment that the user trains on. So the layers
are copied, and two of privgym's are put between them:

    the policy
    VecEnv wrappers       copies, with running statistics frozen
    _Broadcast            shows one episode as the many copies that those wrappers were sized for
    Gymnasium wrappers    copies, with running statistics frozen
    _EpisodeControl       sets the oracle or the scenario, and records the true return and `info`
    the environment       a copy

Wrappers that only record are left out. So are the adversary and the wrappers that change rewards, unless some
layer could show the rewards to the policy. A counting adversary stays if its belief is in the observation.

A verdict holds for a uniform target, and for a policy that repeats itself. `_EpisodeControl` therefore checks
that no layer changes how the target is drawn, or draws on the environment's generator.
"""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common import vec_env as sb3
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from privgym.agents.policies.policy import Policy
from privgym.agents.policies.vec_env import OneEnvVecEnv
from privgym.agents.policies.wrappers import Wrappers, snapshot
from privgym.auditing.hidden_state import is_layer
from privgym.baselines import ADVERSARIES
from privgym.baselines.search.counting import CountingAdversary
from privgym.core.errors import PrivgymError, StrategyError, reporting
from privgym.core.numbers import SLACK
from privgym.envs import PieceSearch
from privgym.envs.search.env import SearchEnv
from privgym.envs.single import BatchEnv
from privgym.search.adversary import Adversary, FunctionAdversary
from privgym.search.coins import Coins


class FrozenEnv:
    """An environment and its wrappers, copied, with running statistics frozen.

    Args:
        wrappers: the layers to copy.
        shared: the objects that a user's policy can reach, by id, or None if it has no code of the user's.
            They are not copied, so that what a wrapper writes there still gets to the policy.

    Raises:
        PrivgymError: if a wrapper cannot be copied.
    """

    def __init__(self, wrappers: Wrappers, shared: dict[int, Any] | None = None) -> None:
        self._opaque = wrappers.opaque
        shows_rewards = self._opaque or (shared is not None and wrappers.inner)
        memo: dict[int, Any] = {}  # For `deepcopy`: what stands for each original, by the original's id.
        if isinstance(wrappers.base, SearchEnv):
            adversary = wrappers.base.game.adversary
            shows_belief = isinstance(wrappers.base, PieceSearch) and isinstance(adversary, CountingAdversary)
            is_seen = shows_rewards or shows_belief
            memo[id(adversary)] = _copy_adversary(adversary) if is_seen else ADVERSARIES["prior"]
        inner = wrappers.inner if shows_rewards else []
        self.base: BatchEnv[Any] = copy.deepcopy(wrappers.base, memo)
        # A normaliser's statistics are copied even if the policy can reach them, so that they stay frozen.
        statistics = {id(vars(each).get("obs_rms")) for each in (*inner, *wrappers.outer)}
        memo = {key: thing for key, thing in (shared or {}).items() if key not in statistics} | memo
        self._control = _EpisodeControl(self.base)
        self._env: gym.Env[Any, Any] = self._control
        for wrapper in inner:
            self._env = _rewrap(wrapper, "env", self._env, memo)
            if isinstance(self._env, gym.wrappers.NormalizeObservation | gym.wrappers.NormalizeReward):
                self._env.update_running_mean = False
        self._broadcast = _Broadcast(self._env, wrappers.copies)
        self._vector: sb3.VecEnv = self._broadcast
        for vector_wrapper in wrappers.outer:
            self._vector = _rewrap(vector_wrapper, "venv", self._vector, memo)
            if isinstance(self._vector, sb3.VecNormalize):
                self._vector.training = False
        self._layers = [memo[id(each)] for each in (*inner, *wrappers.outer)]

    def wrapper_contents(self) -> list[Any]:
        """The classes and attributes of the layers that can change what the policy does."""
        if not self._opaque:
            return []
        attributes = [each for layer in self._layers for each in vars(layer).values() if not is_layer(each)]
        return [*map(type, (self.base, *self._layers)), *attributes]

    def play(
        self,
        policy: Policy,
        each_step: Callable[[], None] = lambda: None,
        coins: Coins | None = None,
        **options: Any,
    ) -> tuple[float, dict[str, Any]]:
        """Play one episode.

        Args:
            policy: chooses the actions.
            each_step: called before each action is chosen.
            coins: if given, the policy plays its sampled mode, and draws from these.
            options: for the environment's `reset`: the `oracle` of a search, or a `scenario`.

        Returns:
            The return and the last `info`, as the environment gave them beneath the wrappers.

        Raises:
            StrategyError: if the policy fails or, in a search, if a layer changes how the target is drawn or
                draws on the environment's generator.
        """
        self._control.prepare(options)
        observations: Any = self._vector.reset()
        if "oracle" in options and not self._control.drew_as_usual():
            raise StrategyError(
                f"{' or '.join(self._opaque)} changes how episodes are drawn, and the audit holds for a "
                "target that is uniform on [0, 1). For that verdict, pass the environment without it"
            )
        has_masks = self._env.has_wrapper_attr("action_masks")
        state = None
        is_first_step = True
        while is_first_step or not self._broadcast.over:
            each_step()
            if isinstance(observations, dict):
                observation = {key: value[0] for key, value in observations.items()}
            else:
                observation = observations[0]
            masks = self._env.get_wrapper_attr("action_masks")() if policy.masked and has_masks else None
            action, state = policy.act(
                observation, masks, coins, state=state, episode_start=np.array([is_first_step])
            )
            observations = self._vector.step(action[None].repeat(self._vector.num_envs, 0))[0]
            is_first_step = False
        if "oracle" in options and self._opaque and self._control.drew_more():
            raise StrategyError(
                f"{' or '.join(self._opaque)} draws on the environment's generator, so the policy does not "
                "repeat itself on replay. Pass the environment as it will be used, with no random wrapper"
            )
        return self._control.earned, self._control.info


def _copy_adversary(adversary: Adversary) -> Adversary:
    """A copy that further training leaves alone. A user's function is not copied."""
    return adversary if isinstance(adversary, FunctionAdversary) else snapshot(adversary)


def _layers_beneath(wrapper: Any, attribute: str) -> Iterator[Any]:
    while attribute in vars(wrapper):
        wrapper = vars(wrapper)[attribute]
        yield wrapper


def _rewrap(wrapper: Any, attribute: str, inner: object, memo: dict[int, Any]) -> Any:
    """A deep copy of `wrapper`, with `inner` as the environment that it has under `attribute`."""
    clone = memo[id(wrapper)] = object.__new__(type(wrapper))
    state = vars(wrapper)
    for layer in _layers_beneath(wrapper, attribute):  # `inner` stands for any layer that was left out.
        memo.setdefault(id(layer), inner)
    if "class_attributes" in state:  # A VecEnvWrapper's list of its own class's members.
        memo[id(state["class_attributes"])] = state["class_attributes"]
    with reporting(PrivgymError, f"cannot copy the wrapper {type(wrapper).__name__}", TypeError):
        vars(clone).update(copy.deepcopy(state, memo) | {attribute: inner})
    return clone


class _EpisodeControl(gym.Wrapper[Any, Any, Any, Any]):
    """Sets up each episode beneath the user's wrappers, which may not pass options or rewards on.

    It runs a copy of the environment's generator, to see what an unwrapped environment would have drawn.
    """

    env: BatchEnv[Any]

    def __init__(self, env: BatchEnv[Any]) -> None:
        super().__init__(env)
        self._expected_random = copy.deepcopy(env.np_random)

    def prepare(self, options: dict[str, Any]) -> None:
        """Set the next episode's options, and draw the secrets that an unwrapped environment would get."""
        self._options = options
        self._expected_random.bit_generator.state = self.env.np_random.bit_generator.state
        self._expected_secrets = self.env.episode.draw(self._expected_random, 1)

    def drew_as_usual(self) -> bool:
        """Whether the episode that has just started got those secrets, and the target that they give."""
        episode = self.env.episode
        targets = getattr(episode, "targets", episode.latest_secrets[0]).ravel()
        same_targets = (abs(targets - self._expected_secrets[: len(targets), 0]) <= SLACK).all()
        return bool(same_targets) and np.array_equal(episode.latest_secrets, self._expected_secrets)

    def drew_more(self) -> bool:
        """Whether anything but those secrets has been drawn from the environment's generator."""
        return self._expected_random.bit_generator.state != self.env.np_random.bit_generator.state

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self.earned = 0.0
        result = self.env.reset(seed=seed, options=(options or {}) | self._options)
        self.env.episode.oracle = self._options.get("oracle")  # A subclass may have dropped the options.
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        _, reward, *_, info = result
        self.earned += float(reward)
        self.info = dict(info)
        return result


class _Broadcast(OneEnvVecEnv):
    """One episode, shown in every copy, so that wrappers which were sized for many copies work unchanged."""

    def reset(self) -> Any:
        observation, _ = self.env.reset(seed=self._seeds[0], options=self._options[0] or None)
        self._reset_seeds()
        self._reset_options()
        return self._repeat(observation)

    def step_wait(self) -> VecEnvStepReturn:
        observation, reward, terminated, truncated, info = self.env.step(self._actions[0])
        self.over = terminated or truncated
        copies = self.num_envs
        return self._repeat(observation), self._repeat(reward), np.zeros(copies, bool), [info] * copies

    def _repeat(self, observation: Any) -> Any:
        if isinstance(observation, dict):
            return {key: self._repeat(value) for key, value in observation.items()}
        return np.asarray(observation)[None].repeat(self.num_envs, 0)
