"""Working out how a Stable-Baselines3 model was trained, so that it is audited the same way.

A model that is audited without its normaliser, or with masks that it never trained with, is another policy,
and gets a wrong verdict with no sign of trouble. But a saved model keeps neither its environment nor the
arguments of `learn`. These checks use the traces that are left:

- Masks. The rollout buffer holds those of the last rollout, and privgym's callbacks leave a note on the
  model.
- A missing normaliser, or one too many. A model keeps its last observation, both as the policy saw it and as
  it was before any VecNormalize. privgym's observations lie in [0, 1], so a negative entry gives a normaliser
  away. Some ways of loading a model drop that trace. The model is then refused, until the user says.
- A fresh normaliser in place of the trained one. Its statistics count too few observations.
"""

import gc
from contextlib import suppress
from typing import Any

import numpy as np
from sb3_contrib import ARS
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecNormalize

from privgym.agents.policies.wrappers import Wrappers
from privgym.core.errors import PrivgymError

_MASKING = "privgym_use_masking"  # An attribute of the model, which is saved with it.


def note_masking(callback: BaseCallback) -> bool:
    """Whether the `learn` that this callback serves uses masks. The answer is also noted on the model."""
    use_masking = bool(callback.locals.get("use_masking", True))
    setattr(callback.model, _MASKING, use_masking)
    return use_masking


def trained_with_masks(model: Any) -> bool:
    """False if the model's last rollout, or a callback of privgym's, shows `use_masking=False`."""
    buffer: Any = getattr(model, "rollout_buffer", None)
    if hasattr(buffer, "action_masks") and buffer.pos:
        if not buffer.action_masks.all():
            return True
        # The buffer bars no action. If the environment does, its masks were not used.
        with suppress(AttributeError, EOFError, OSError):  # It has no masks, or its processes have ended.
            if not np.all(model.get_env().env_method("action_masks")):
                return False
    return bool(getattr(model, _MASKING, True))


def check_fit(model: Any, wrappers: Wrappers, is_own_env: bool, vouched: bool) -> None:
    """Check that a model can have been trained on an environment that is wrapped like this one.

    Args:
        model: a Stable-Baselines3 model or policy. For any other, only normalisers' statistics are checked.
        wrappers: the environment that it is to be played in.
        is_own_env: whether that is the one that the model holds.
        vouched: whether the caller knows that no normaliser is missing, should the model not show it.

    Raises:
        PrivgymError: if a normaliser is missing, untrained or one too many, if it cannot be known whether one
            is missing, or if the spaces differ.
    """
    if isinstance(model, BasePolicy) and not vouched:
        model = _owner(model) or model
    if isinstance(model, BaseAlgorithm | BasePolicy):
        _check_normalizer(model, wrappers, vouched)
    if not isinstance(model, BaseAlgorithm):
        _check_statistics(wrappers, 0)
        return
    if model.num_timesteps or not is_own_env:
        has_trained_here = is_own_env and model._last_obs is not None
        if isinstance(model, ARS) or has_trained_here:
            steps = 0  # ARS counts more steps than it takes, and a normaliser may have been frozen all along.
        else:
            steps = model.num_timesteps - model._num_timesteps_at_start
        _check_statistics(wrappers, steps)
    for kind in ("observation", "action"):
        trained = getattr(model, f"{kind}_space")
        given = getattr(wrappers.outermost, f"{kind}_space")
        if trained != given:
            raise PrivgymError(
                f"the model has {kind}s of shape {trained.shape} in {trained}, but the environment's are in "
                f"{given}: pass the environment as it was made and wrapped for training, with its normaliser"
            )


def _check_statistics(wrappers: Wrappers, steps: int) -> None:
    """Fail on a normaliser that has seen only first observations, or far fewer than the model's steps."""
    for layer in (*wrappers.inner, *wrappers.outer):
        stats: Any = vars(layer).get("obs_rms")
        if not hasattr(stats, "count"):
            continue
        untouched = stats.count < 0.5 and not np.any(stats.mean)
        never_varied = stats.count > 0.5 and np.max(stats.var) * stats.count < 1e-3
        too_few = isinstance(layer, VecNormalize) and 0.5 < stats.count < steps / 2
        if untouched or never_varied or too_few:
            raise PrivgymError(
                f"{type(layer).__name__} has no statistics from the policy's training: pass the very "
                "environment that it was trained on, or restore its obs_rms, as VecNormalize.load does"
            )


def _owner(policy: BasePolicy) -> BaseAlgorithm | None:
    """The model that has this policy, if it still exists. A policy has no link to it, and no trace itself."""
    models = (each for each in gc.get_objects() if BaseAlgorithm in type(each).__mro__)
    return next((each for each in models if vars(each).get("policy") is policy), None)


def _saw_normalized(model: BaseAlgorithm | BasePolicy) -> bool | None:
    """Whether a VecNormalize changed the observations that the model trained on, or None if nothing shows."""
    if isinstance(model, BasePolicy):
        return None
    if not model.num_timesteps:  # `set_parameters` brings other weights, and their optimiser's state.
        return None if any(each.get("state") for each in model.get_parameters().values()) else False
    if model._last_original_obs is None:
        return False
    if model._last_obs is None:  # Giving a model an environment drops it.
        return None
    seen, raw = (
        np.concatenate([*each.values()] if isinstance(each, dict) else [each], axis=None)
        for each in (model._last_obs, model._last_original_obs)
    )
    if isinstance(model, ARS):  # It keeps its first observation, which a normaliser takes to about 0.
        return bool((seen != raw).any())
    if raw.min() >= 0:  # Only a normaliser makes an entry negative, unless a wrapper beneath it has done so.
        return bool(seen.min() < 0)
    # A replay buffer is not saved with its model. So one that is not empty was filled where the model now is.
    buffer: Any = getattr(model, "replay_buffer", None)
    return False if buffer is not None and buffer.size() and not model.get_vec_normalize_env() else None


def _check_normalizer(model: BaseAlgorithm | BasePolicy, wrappers: Wrappers, vouched: bool) -> None:
    """Fail unless the wrappers normalise the observations just if the model's training did."""
    normalizers = [each for each in wrappers.outer if isinstance(each, VecNormalize)]
    saw_normalized = _saw_normalized(model)
    algorithm = model if isinstance(model, BaseAlgorithm) else None
    if any(each.norm_obs for each in normalizers):
        if saw_normalized is False and algorithm and algorithm.num_timesteps:
            raise PrivgymError("the model was trained on raw observations: leave out the VecNormalize")
        return
    own_normalizer = algorithm and algorithm.get_vec_normalize_env()
    if saw_normalized or (own_normalizer and own_normalizer.norm_obs):
        raise PrivgymError(
            "the model was trained under VecNormalize: pass the environment as it was wrapped, as from "
            "VecNormalize.load, or give a zip file its --normalizer"
        )
    # A VecNormalize that has seen rewards alone is the one that the model was trained under.
    if saw_normalized is None and not (vouched or any(each.ret_rms.count > 1 for each in normalizers)):
        raise PrivgymError(
            "nothing shows whether this policy was trained under VecNormalize. If it was, pass the "
            "environment as it was wrapped, as from VecNormalize.load. If it saw raw observations, say so "
            "with normalizer='none' (--normalizer none), or pass the whole model, loaded with no environment "
            "or with force_reset=False"
        )
