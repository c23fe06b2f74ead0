"""A copy of a user's wrapped environment, in which a policy plays episodes to order."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common import vec_env as sb3
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from privgym.agents.policies.greedy import GreedyPolicy
from privgym.agents.policies.vec_env import OneEnvVecEnv
from privgym.agents.policies.wrappers import Wrappers, snapshot
from privgym.baselines import ADVERSARIES
from privgym.core.errors import PrivgymError, StrategyError
from privgym.core.hidden_state import is_layer
from privgym.core.numbers import SLACK
from privgym.envs.search.env import SearchEnv
from privgym.envs.single import BatchEnv
from privgym.search.adversary import Adversary, FunctionAdversary


class FrozenEnv:
    """The environment and its wrappers, copied, with running statistics frozen.

    The adversary and the wrappers that change rewards are copied too, if any layer could show the rewards
    to the policy. `shared` has, by id, what a user's policy can reach. It is not copied, so that what a
    wrapper writes there still gets to the policy.
    """

    def __init__(self, wrappers: Wrappers, shared: dict[int, Any] | None = None) -> None:
        self._opaque = wrappers.opaque
        shows_rewards = self._opaque or (shared is not None and wrappers.inner)
        twins: dict[int, Any] = {}  # What stands for each original, wherever a wrapper refers to it.
        if isinstance(wrappers.base, SearchEnv):
            adversary = wrappers.base.game.adversary
            twins[id(adversary)] = _frozen(adversary) if shows_rewards else ADVERSARIES["prior"]
        inner = wrappers.inner if shows_rewards else []
        self.base: BatchEnv[Any] = copy.deepcopy(wrappers.base, twins)
        statistics = {id(vars(each).get("obs_rms")) for each in (*inner, *wrappers.outer)}
        twins = {key: thing for key, thing in (shared or {}).items() if key not in statistics} | twins
        self._socket = _Socket(self.base)
        self._env: gym.Env[Any, Any] = self._socket
        for wrapper in inner:
            self._env = _rewrap(wrapper, "env", self._env, twins)
            if isinstance(self._env, gym.wrappers.NormalizeObservation | gym.wrappers.NormalizeReward):
                self._env.update_running_mean = False
        self._broadcast = _Broadcast(self._env, wrappers.copies)
        self._vector: sb3.VecEnv = self._broadcast
        for vector_wrapper in wrappers.outer:
            self._vector = _rewrap(vector_wrapper, "venv", self._vector, twins)
            if isinstance(self._vector, sb3.VecNormalize):
                self._vector.training = False
        self._layers = [twins[id(each)] for each in (*inner, *wrappers.outer)]

    def wrapper_contents(self) -> list[Any]:
        """The classes and attributes of the layers that can change what the policy does."""
        if not self._opaque:
            return []
        attributes = [each for layer in self._layers for each in vars(layer).values() if not is_layer(each)]
        return [*map(type, (self.base, *self._layers)), *attributes]

    def play(
        self, policy: GreedyPolicy, each_step: Callable[[], None] = lambda: None, **options: Any
    ) -> tuple[float, dict[str, Any]]:
        """The return and the last `info` of an episode that is reset with `options`.

        `each_step` is called before each action is chosen.
        """
        self._socket.prepare(options)
        observations: Any = self._vector.reset()
        if "oracle" in options and not self._socket.drew_as_usual():
            raise StrategyError(
                f"{' or '.join(self._opaque)} changes how episodes are drawn, and the audit holds for a "
                "target that is uniform on [0, 1). For that verdict, pass the environment without it"
            )
        state, first = None, True
        while first or not self._broadcast.over:
            each_step()
            is_dict = isinstance(observations, dict)
            seen = {key: value[0] for key, value in observations.items()} if is_dict else observations[0]
            masks = self._env.get_wrapper_attr("action_masks")() if policy.masked else None
            action, state = policy.act(seen, masks, state=state, episode_start=np.array([first]))
            observations, first = (
                self._vector.step(np.repeat(action[None], self._vector.num_envs, 0))[0],
                False,
            )
        if "oracle" in options and self._opaque and self._socket.drew_more():
            raise StrategyError(
                f"{' or '.join(self._opaque)} draws on the environment's generator, so the policy does not "
                "repeat itself on replay. Pass the environment as it will be used, with no random wrapper"
            )
        return self._socket.earned, self._socket.info


def _frozen(adversary: Adversary) -> Adversary:
    return adversary if isinstance(adversary, FunctionAdversary) else snapshot(adversary)


def _beneath(wrapper: Any, attribute: str) -> Iterator[Any]:
    while attribute in vars(wrapper):
        yield (wrapper := vars(wrapper)[attribute])


def _rewrap(wrapper: Any, attribute: str, inner: object, twins: dict[int, Any]) -> Any:
    """A deep copy of `wrapper`, with `inner` as the environment that it has under `attribute`."""
    twin = twins[id(wrapper)] = object.__new__(type(wrapper))
    state = vars(wrapper)
    for layer in _beneath(wrapper, attribute):  # Recorders are left out of the copy.
        twins.setdefault(id(layer), inner)
    if "class_attributes" in state:  # A VecEnvWrapper's list of its own class's members.
        twins[id(state["class_attributes"])] = state["class_attributes"]
    try:
        vars(twin).update(copy.deepcopy(state, twins) | {attribute: inner})
    except TypeError as error:
        raise PrivgymError(f"cannot copy the wrapper {type(wrapper).__name__}: {error}") from error
    return twin


class _Socket(gym.Wrapper[Any, Any, Any, Any]):
    """Fixes the episode beneath the user's wrappers, which need not pass options or rewards on."""

    env: BatchEnv[Any]

    def __init__(self, env: BatchEnv[Any]) -> None:
        super().__init__(env)
        self._shadow = copy.deepcopy(env.np_random)

    def prepare(self, options: dict[str, Any]) -> None:
        """Set the next episode's options, and draw the secrets that an unwrapped environment would get."""
        self._options = options
        self._shadow.bit_generator.state = self.env.np_random.bit_generator.state
        self._usual = self._shadow.random((len(self.env.episode.secrets), 1))

    def drew_as_usual(self) -> bool:
        episode = self.env.episode
        targets = getattr(episode, "targets", episode.latest_secrets[0]).ravel()
        same_targets = (abs(targets - self._usual[: len(targets), 0]) <= SLACK).all()
        return bool(same_targets) and np.array_equal(episode.latest_secrets, self._usual)

    def drew_more(self) -> bool:
        return self._shadow.bit_generator.state != self.env.np_random.bit_generator.state

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self.earned = 0.0
        result = self.env.reset(seed=seed, options=(options or {}) | self._options)
        self.env.episode.oracle = self._options.get("oracle")  # A subclass may have dropped the options.
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.earned, self.info = self.earned + float(result[1]), dict(result[-1])
        return result


class _Broadcast(OneEnvVecEnv):
    """One episode, shown in every copy, so that wrappers which were sized for many copies work unchanged."""

    def reset(self) -> Any:
        observation, _ = self.env.reset(seed=self._seeds[0], options=self._options[0] or None)
        self._reset_seeds()
        self._reset_options()
        return self._spread(observation)

    def step_wait(self) -> VecEnvStepReturn:
        observation, reward, terminated, truncated, info = self.env.step(self._actions[0])
        self.over = terminated or truncated
        copies = self.num_envs
        return self._spread(observation), np.full(copies, reward), np.zeros(copies, bool), [info] * copies

    def _spread(self, observation: Any) -> Any:
        if isinstance(observation, dict):
            return {key: self._spread(value) for key, value in observation.items()}
        return np.repeat(np.asarray(observation)[None], self.num_envs, axis=0)
