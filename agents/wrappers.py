"""The wrappers between a model and an environment. They are part of the policy."""

import copy
from typing import Any, TypeVar

import cloudpickle
import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common import vec_env as sb3
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from privgym.agents.greedy import takes_masks
from privgym.agents.gym_vector import one_copy
from privgym.agents.metering import MeteredEnv, MeteredVecEnv
from privgym.agents.vec_env import OneEnvVecEnv
from privgym.core.adversary import Adversary, FunctionAdversary
from privgym.core.errors import PrivgymError
from privgym.envs.budget import BudgetAllocation
from privgym.envs.public import PublicSearch
from privgym.envs.search import DiscreteSearch, SearchEnv

T = TypeVar("T")

# These change nothing that a policy or another wrapper could act on, and several hold open files.
_RECORDERS = (
    gym.wrappers.HumanRendering,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.RecordEpisodeStatistics,
    gym.wrappers.RecordVideo,
    gym.wrappers.RenderCollection,
    MeteredEnv,
    MeteredVecEnv,
    Monitor,
    sb3.VecCheckNan,
    sb3.VecMonitor,
    sb3.VecVideoRecorder,
)


def snapshot(thing: T) -> T:
    """A copy. `deepcopy` refuses the tensors that an update leaves in a policy, and shares adversaries."""
    twin: T = cloudpickle.loads(cloudpickle.dumps(thing))
    return twin


def _acts_as(thing: object, *known: type) -> bool:
    """Whether `thing` resets, steps and masks exactly as one of the known classes does."""
    methods = ("reset", "step", "action_masks")
    return not any(name in vars(thing) for name in methods) and any(
        all(getattr(type(thing), name, None) is getattr(each, name, None) for name in methods)
        for each in known
    )


class Wrappers:
    """An environment, its Gymnasium wrappers and its VecEnv wrappers, each from the inside out."""

    def __init__(self, env: object) -> None:
        self.outer: list[sb3.VecEnvWrapper] = []
        self.inner: list[gym.Wrapper[Any, Any, Any, Any]] = []
        env = one_copy(env) if isinstance(env, gym.vector.VectorEnv) else env
        while isinstance(env, sb3.VecEnvWrapper):
            self.outer[:0] = [] if type(env) in _RECORDERS else [env]
            env = env.venv
        self.copies = 1
        if isinstance(env, sb3.VecEnv):  # A bound method brings its environment, even from a subprocess.
            self.copies, env = env.num_envs, env.get_attr("reset", [0])[0].__self__
        while isinstance(env, gym.Wrapper):
            self.inner[:0] = [] if type(env) in _RECORDERS and _acts_as(env, type(env)) else [env]
            env = env.env
        if not isinstance(env, SearchEnv | PublicSearch | BudgetAllocation):
            raise PrivgymError(f"expected a privgym environment, alone or in a vector environment, not {env}")
        self.base = env

    @property
    def opaque(self) -> list[str]:
        """The names of the layers whose effect on the policy only running them can tell."""
        base = [] if _acts_as(self.base, DiscreteSearch, SearchEnv, PublicSearch) else [self.base]
        inner = [
            each for each in self.inner if not _acts_as(each, gym.RewardWrapper, gym.wrappers.NormalizeReward)
        ]
        outer = self.outer[1:] if self.normalizer is not None else self.outer
        return [type(layer).__name__ for layer in (*base, *inner, *outer)]

    @property
    def normalizer(self) -> sb3.VecNormalize | None:
        """The innermost VecEnv wrapper, if it is a VecNormalize."""
        return next((each for each in self.outer[:1] if type(each) is sb3.VecNormalize), None)

    @property
    def has_own_masks(self) -> bool:
        """Whether a wrapper or a subclass replaces the environment's masks."""
        outermost: gym.Env[Any, Any] = self.inner[-1] if self.inner else self.base
        if not outermost.has_wrapper_attr("action_masks"):
            return False
        masks = outermost.get_wrapper_attr("action_masks")
        return getattr(masks, "__func__", None) is not DiscreteSearch.action_masks

    def check_statistics(self) -> None:
        """Fail on a normaliser that has met one observation at most: no policy was trained with it."""
        for layer in (*self.inner, *self.outer):
            found: Any = vars(layer).get("obs_rms")
            if hasattr(found, "count") and found.count < 2 and (found.count > 0.5 or not np.any(found.mean)):
                raise PrivgymError(
                    f"{type(layer).__name__} has no statistics: pass the very environment that the policy "
                    "was trained on, or give this one its obs_rms"
                )

    def check_adversary(self, adversary: Adversary) -> SearchEnv:
        """Fail unless the environment plays against this very object, which a callback is about to update."""
        if not isinstance(self.base, SearchEnv) or self.base.game.adversary is not adversary:
            raise PrivgymError(
                "the model's environment does not have this adversary: make it with adversary=<this object>, "
                "in this process (NativeVecEnv or DummyVecEnv, not SubprocVecEnv)"
            )
        return self.base

    def frozen(self) -> "Rig":
        """A copy of all this, with running statistics frozen, that plays episodes to order.

        The rewards stay as they are, since a wrapper may show them to the policy.
        """
        adversary = self.base.game.adversary if isinstance(self.base, SearchEnv) else None
        fixed = adversary if isinstance(adversary, FunctionAdversary) else snapshot(adversary)
        base = copy.deepcopy(self.base, {id(adversary): fixed})
        socket = _Socket(base)
        env: gym.Env[Any, Any] = socket
        for wrapper in self.inner:
            env = _rewrap(wrapper, "env", env)
            if isinstance(env, gym.wrappers.NormalizeObservation | gym.wrappers.NormalizeReward):
                env.update_running_mean = False
        vector: sb3.VecEnv = _Broadcast(env, self.copies)
        for vector_wrapper in self.outer:
            vector = _rewrap(vector_wrapper, "venv", vector)
            if isinstance(vector, sb3.VecNormalize):
                vector.training = False
        return Rig(socket, env, vector)


def _rewrap(wrapper: T, attribute: str, inner: object) -> T:
    """A deep copy of `wrapper` around another environment."""
    twin = object.__new__(type(wrapper))
    state = vars(wrapper)
    shared = {id(wrapper): twin, id(state[attribute]): inner}
    if "class_attributes" in state:  # A VecEnvWrapper's list of its own class's members.
        shared[id(state["class_attributes"])] = state["class_attributes"]
    try:
        vars(twin).update(copy.deepcopy(state, shared))
    except TypeError as error:
        raise PrivgymError(f"cannot copy the wrapper {type(wrapper).__name__}: {error}") from error
    return twin


class _Socket(gym.Wrapper[Any, Any, Any, Any]):
    """Fixes the episode beneath the user's wrappers, which need not pass options or rewards on."""

    options: dict[str, Any]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self.earned = 0.0
        return self.env.reset(options=self.options)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.earned, self.info = self.earned + float(result[1]), dict(result[-1])
        return result


class _Broadcast(OneEnvVecEnv):
    """One episode, shown in every copy, so that wrappers which were sized for many copies work unchanged."""

    def reset(self) -> Any:
        return self._spread(self.env.reset()[0])

    def step_wait(self) -> VecEnvStepReturn:
        observation, reward, terminated, truncated, info = self.env.step(self._actions[0])
        self.over = terminated or truncated
        copies = self.num_envs
        return self._spread(observation), np.full(copies, reward), np.zeros(copies, bool), [info] * copies

    def _spread(self, observation: Any) -> Any:
        if isinstance(observation, dict):
            return {key: self._spread(value) for key, value in observation.items()}
        return np.repeat(np.asarray(observation)[None], self.num_envs, axis=0)


class Rig:
    """Runs episodes of a frozen copy of the wrapped environment."""

    def __init__(self, socket: _Socket, env: gym.Env[Any, Any], vector: sb3.VecEnv) -> None:
        self._socket, self.env, self._vector = socket, env, vector

    @torch.no_grad()
    def play(self, policy: Any, **options: Any) -> tuple[float, dict[str, Any]]:
        """The return and the last `info` of a greedy episode. A policy may have recurrent state."""
        self._socket.options, inside = options, self._vector.unwrapped
        assert isinstance(inside, _Broadcast)
        predict = getattr(policy, "predict", policy)
        masked, state, first = takes_masks(predict), None, True
        observations: Any = self._vector.reset()
        while first or not inside.over:
            is_dict = isinstance(observations, dict)
            seen = {key: value[0] for key, value in observations.items()} if is_dict else observations[0]
            masks = {"action_masks": self.env.get_wrapper_attr("action_masks")()} if masked else {}
            if predict is policy:
                action = policy(seen, **masks)
            else:
                action, state = predict(
                    seen, state=state, episode_start=np.array([first]), deterministic=True, **masks
                )
            observations, first = self._vector.step(np.array([action] * inside.num_envs))[0], False
        return self._socket.earned, self._socket.info
