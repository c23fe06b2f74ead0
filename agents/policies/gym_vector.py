"""Reducing a Gymnasium vector environment to one of its copies, with the normaliser if there is one."""

from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import vector
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from privgym.agents.policies.metering import MeteredVectorEnv
from privgym.core.errors import PrivgymError
from privgym.envs.vector import NativeVectorEnv

# These change neither what a policy sees nor what its actions do. The environments clip actions themselves.
_TRANSPARENT = (
    MeteredVectorEnv,
    gym.vector.VectorRewardWrapper,
    vector.ClipAction,
    vector.DictInfoToList,
    vector.HumanRendering,
    vector.NormalizeReward,
    vector.RecordEpisodeStatistics,
    vector.RecordVideo,
)


def _is_transparent(env: object) -> bool:
    """Whether it is such a wrapper, or a subclass of one that overrides neither `reset` nor `step`."""
    kind: Any = type(env)
    return any(
        isinstance(env, each) and (kind.reset, kind.step) == (each.reset, each.step) for each in _TRANSPARENT
    )


def one_copy(env: gym.vector.VectorEnv[Any, Any, Any]) -> gym.Env[Any, Any] | VecNormalize:
    """One copy of a vector environment, which shows a policy the same observations.

    A NormalizeObservation becomes a VecNormalize with its statistics, since `Wrappers` knows that one.

    Raises:
        PrivgymError: if it has any other wrapper that could change what a policy sees or does, or is neither
            native nor a SyncVectorEnv.
    """
    normalizer = None
    while _is_transparent(env) or (type(env) is vector.NormalizeObservation and normalizer is None):
        if isinstance(env, vector.NormalizeObservation):
            normalizer = env
        env = cast(gym.vector.VectorWrapper, env).env
    if not isinstance(env, NativeVectorEnv | gym.vector.SyncVectorEnv):
        raise PrivgymError(
            f"cannot play a policy through {type(env).__name__}: wrap each copy and use a SyncVectorEnv, or "
            "do that wrapper's work in the policy and pass an environment without it"
        )
    single = env.env if isinstance(env, NativeVectorEnv) else env.envs[0]
    if normalizer is None:
        return single
    equivalent = VecNormalize(
        DummyVecEnv([lambda: single]), norm_reward=False, clip_obs=np.inf, epsilon=normalizer.epsilon
    )
    vars(equivalent.obs_rms).update(vars(normalizer.obs_rms))
    return equivalent
