"""A Gymnasium vector environment, as one of its copies and the normaliser that stands before the policy."""

from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import vector
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from privgym.agents.policies.metering import MeteredVectorEnv
from privgym.core.errors import PrivgymError
from privgym.envs.vector import NativeVectorEnv

# These change neither what a policy sees nor what its actions do. The environments clip actions themselves.
_IDLE = (
    MeteredVectorEnv,
    gym.vector.VectorRewardWrapper,
    vector.ClipAction,
    vector.DictInfoToList,
    vector.HumanRendering,
    vector.NormalizeReward,
    vector.RecordEpisodeStatistics,
    vector.RecordVideo,
)


def _is_idle(env: object) -> bool:
    """Whether it is one of those, or a subclass that resets and steps as one does."""
    kind: Any = type(env)
    return any(isinstance(env, each) and (kind.reset, kind.step) == (each.reset, each.step) for each in _IDLE)


def one_copy(env: gym.vector.VectorEnv[Any, Any, Any]) -> gym.Env[Any, Any] | VecNormalize:
    """Something that shows a policy the same observations, and that Wrappers can read."""
    normalizer = None
    while _is_idle(env) or (type(env) is vector.NormalizeObservation and normalizer is None):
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
    same = VecNormalize(
        DummyVecEnv([lambda: single]), norm_reward=False, clip_obs=np.inf, epsilon=normalizer.epsilon
    )
    vars(same.obs_rms).update(vars(normalizer.obs_rms))
    return same
