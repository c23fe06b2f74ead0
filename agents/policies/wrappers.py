"""The wrappers between a model and an environment. They are part of the policy.

    policy <-> VecEnv wrappers <-> VecEnv <-> Gymnasium wrappers <-> environment
               `outer`                        `inner`                `base`

Each layer is one of three kinds:

- A recorder, such as Monitor, changes nothing, and is left out.
- A layer whose effect is known: a Gymnasium wrapper that changes only rewards, or a VecNormalize that is the
  innermost VecEnv wrapper. The policy can be evaluated without running it.
- Any other is "opaque": only running it tells what the policy sees, and what its actions do. So is an
  environment whose subclass has changed the rules.
"""

from typing import Any, TypeVar

import cloudpickle
import gymnasium as gym
from stable_baselines3.common import vec_env as sb3
from stable_baselines3.common.monitor import Monitor

from privgym.agents.policies.gym_vector import one_copy
from privgym.agents.policies.metering import MeteredEnv, MeteredVecEnv
from privgym.agents.policies.vec_env import OneEnvVecEnv
from privgym.core.errors import PrivgymError
from privgym.envs.search.env import SearchEnv
from privgym.envs.single import BatchEnv, MaskedEnv
from privgym.search.adversary import Adversary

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
    """A deep copy, by pickling.

    `copy.deepcopy` would refuse the tensors that an update leaves in a policy, and would share an adversary.
    """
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
    """The layers of a wrapped environment, without the recorders.

    Args:
        env: a privgym environment, alone or in a vector environment, with any wrappers. The first copy of a
            vector environment stands for all.

    Attributes:
        base: the unwrapped environment.
        inner: its Gymnasium wrappers, from the inside out.
        outer: its VecEnv wrappers, from the inside out.
        copies: how many copies those wrap.

    Raises:
        PrivgymError: if there is no privgym environment inside.
    """

    def __init__(self, env: object) -> None:
        self.outer: list[sb3.VecEnvWrapper] = []
        self.inner: list[gym.Wrapper[Any, Any, Any, Any]] = []
        env = one_copy(env) if isinstance(env, gym.vector.VectorEnv) else env
        while isinstance(env, sb3.VecEnvWrapper):
            if type(env) not in _RECORDERS:
                self.outer.insert(0, env)
            env = env.venv
        self.copies = 1
        if isinstance(env, OneEnvVecEnv):
            self.copies = env.num_envs
            env = env.env
        elif isinstance(env, sb3.VecEnv):  # A bound method brings its environment, even from a subprocess.
            self.copies = env.num_envs
            env = env.get_attr("reset", [0])[0].__self__
        while isinstance(env, gym.Wrapper):
            if not (type(env) in _RECORDERS and _acts_as(env, type(env))):
                self.inner.insert(0, env)
            env = env.env
        if not isinstance(env, BatchEnv):
            raise PrivgymError(f"expected a privgym environment, alone or in a vector environment, not {env}")
        self.base = env

    @property
    def opaque(self) -> list[str]:
        """The class names of the opaque layers: those that must be run to know what they do to the policy."""
        base = [] if self.base.has_valid_shortcuts() and _acts_as(self.base, type(self.base)) else [self.base]
        inner = [
            each for each in self.inner if not _acts_as(each, gym.RewardWrapper, gym.wrappers.NormalizeReward)
        ]
        outer = self.outer[1:] if self.normalizer is not None else self.outer
        return [type(layer).__name__ for layer in (*base, *inner, *outer)]

    @property
    def outermost(self) -> Any:
        """The layer whose spaces the policy has."""
        return [self.base, *self.inner, *self.outer][-1]

    @property
    def normalizer(self) -> sb3.VecNormalize | None:
        """The innermost VecEnv wrapper, if it is a VecNormalize."""
        return next((each for each in self.outer[:1] if type(each) is sb3.VecNormalize), None)

    @property
    def masks(self) -> Any:
        """The `action_masks` that a policy would call, or None if there is no such method."""
        outermost: gym.Env[Any, Any] = self.inner[-1] if self.inner else self.base
        return (
            outermost.get_wrapper_attr("action_masks") if outermost.has_wrapper_attr("action_masks") else None
        )

    @property
    def has_own_masks(self) -> bool:
        """Whether a wrapper or a subclass replaces the environment's masks."""
        return bool(self.masks) and getattr(self.masks, "__func__", None) is not MaskedEnv.action_masks

    def check_adversary(self, adversary: Adversary) -> SearchEnv:
        """Return the environment if it plays against this very object, and otherwise raise PrivgymError.

        A callback that updated any other object, such as the original of a subprocess's copy, would do
        nothing.
        """
        if not isinstance(self.base, SearchEnv) or self.base.game.adversary is not adversary:
            raise PrivgymError(
                "the model's environment does not have this adversary: make it with adversary=<this object>, "
                "in this process (NativeVecEnv or DummyVecEnv, not SubprocVecEnv)"
            )
        return self.base
